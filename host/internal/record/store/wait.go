package store

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sealhost/sealhost/interceptor"
)

// A Mutex is for a holder who may wait for a store. Whoever waits for it can give
// up, so a store that hangs keeps nobody past a deadline. The zero value is unlocked.
type Mutex struct {
	once sync.Once
	held chan struct{}
}

// Lock fails only if it has to wait, and ctx ends first.
func (m *Mutex) Lock(ctx context.Context) error {
	if m.TryLock() {
		return nil
	}
	select {
	case m.held <- struct{}{}:
		return nil
	case <-ctx.Done():
		return GaveUp(ctx)
	}
}

// TryLock is like that of [sync.Mutex].
func (m *Mutex) TryLock() bool {
	m.once.Do(func() { m.held = make(chan struct{}, 1) })
	select {
	case m.held <- struct{}{}:
		return true
	default:
		return false
	}
}

// Unlock may be called from any goroutine.
func (m *Mutex) Unlock() { <-m.held }

// GaveUp returns the error of one who has waited for a store until ctx ended.
func GaveUp(ctx context.Context) error {
	if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return ctx.Err()
	}
	return interceptor.Errorf(interceptor.Unavailable, "the record does not answer in time: %w", ctx.Err()).
		WithHint("check its database or its disk; sealhost goes on by itself once that answers")
}

// lastChance is how long a caller whose time has run out still waits for its entry.
const lastChance = 200 * time.Millisecond

// Outlast returns the context for putting on record what has happened under ctx. It
// goes on if the caller leaves, and ends at the deadline, or soon if that has passed.
func Outlast(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, ok := ctx.Deadline()
	if !ok {
		return context.WithoutCancel(ctx), func() {}
	}
	return context.WithTimeout(context.WithoutCancel(ctx), max(time.Until(deadline), lastChance))
}
