package server

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	// minTransfers is how many transfers fit a budget, however large they are.
	minTransfers = 4
	// roomPoll is how often a transfer that waits for room looks again.
	roomPoll = 20 * time.Millisecond
)

var errTooSlow = errors.New("the transfer was slow, and its memory was needed")

// A transferBudget bounds the memory of bodies or answers that are crossing the
// network. The client sets their pace, so a transfer holds no place in any
// queue, and has no right to its memory either: when another needs the room, the
// one that has kept the server waiting longest is cut off. While there is room,
// a client may be as slow as the request's timeout allows.
type transferBudget struct {
	limit int64
	// patience is how long one chunk may take before its transfer counts as slow.
	patience time.Duration

	mu     sync.Mutex
	used   int64
	active map[*transfer]struct{}
}

// A transfer is one body or answer within a budget.
type transfer struct {
	budget *transferBudget
	size   int64
	// interrupt makes the read or write under way fail. It must not block.
	interrupt func()

	// The budget's lock guards these.
	waitingSince time.Time // zero unless a chunk is under way
	cutOff       bool
}

func newTransferBudget(limit int64, patience time.Duration) *transferBudget {
	return &transferBudget{limit: limit, patience: patience, active: map[*transfer]struct{}{}}
}

// begin sets memory aside for a transfer, which the caller must end. It waits
// only for transfers that are not slow, and gives up with errBusy.
func (b *transferBudget) begin(ctx context.Context, size int64, interrupt func()) (*transfer, error) {
	t := &transfer{budget: b, size: min(size, b.limit/minTransfers), interrupt: interrupt}
	deadline := time.Now().Add(queueTimeout)
	for !b.admit(t) {
		if time.Now().After(deadline) {
			return nil, errBusy
		}
		select {
		case <-time.After(roomPoll):
		case <-ctx.Done():
			return nil, errBusy
		}
	}
	return t, nil
}

// admit adds t if it fits. If not, it makes room for a later try.
func (b *transferBudget) admit(t *transfer) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	lacking := b.used + t.size - b.limit
	if lacking > 0 {
		b.cutOffSlow(lacking)
		return false
	}
	b.used += t.size
	b.active[t] = struct{}{}
	return true
}

// cutOffSlow interrupts slow transfers until their end will free enough bytes.
// The caller holds the lock, so none of them has left its handler.
func (b *transferBudget) cutOffSlow(lacking int64) {
	for t := range b.active {
		if t.cutOff {
			lacking -= t.size
		}
	}
	for lacking > 0 {
		t := b.slowest()
		if t == nil {
			return
		}
		t.cutOff = true
		t.interrupt()
		lacking -= t.size
	}
}

// slowest returns the slow transfer that has waited longest, or nil.
func (b *transferBudget) slowest() *transfer {
	var slowest *transfer
	earliest := time.Now().Add(-b.patience)
	for t := range b.active {
		if !t.cutOff && !t.waitingSince.IsZero() && t.waitingSince.Before(earliest) {
			slowest, earliest = t, t.waitingSince
		}
	}
	return slowest
}

// move reads or writes one chunk. Only the time spent in here counts against
// the client. It returns errTooSlow if the transfer was cut off meanwhile.
func (t *transfer) move(chunk func() error) error {
	t.budget.mu.Lock()
	t.waitingSince = time.Now()
	t.budget.mu.Unlock()

	err := chunk()

	t.budget.mu.Lock()
	defer t.budget.mu.Unlock()
	t.waitingSince = time.Time{}
	if t.cutOff {
		return errTooSlow
	}
	return err
}

func (t *transfer) end() {
	t.budget.mu.Lock()
	defer t.budget.mu.Unlock()
	t.budget.used -= t.size
	delete(t.budget.active, t)
}
