package mirror

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
)

const (
	// holdPatience is how long a first entry waits for a mirror that is not required.
	holdPatience = 5 * time.Second
	// vettedFor is how long uploads go on before the sink's head is read again.
	// That finds a second host with a copy of this very chain.
	vettedFor = 30 * time.Second
)

// vetting is what the last look at the sink's head showed.
type vetting struct {
	mu     sync.Mutex
	origin string // of the chain that passed
	at     time.Time
	// against is a mark that the chain failed. It counts even while the sink is down.
	against *store.Mark
}

func (v *vetting) expire() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.origin = ""
}

// Hold is [Mirror.Check] for a chain that is about to take its first entry. A
// sink that does not answer is no evidence, and stops nothing: no line is sent
// before Check has passed, so a required mirror releases no signature either.
func (m *Mirror) Hold(ctx context.Context) error {
	limit := holdPatience
	if m.opts.Required {
		limit = patience
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := m.Check(ctx)
	if store.IsLoss(err) {
		return err
	} else if err != nil {
		m.opts.Logger.Debug("cannot hold the chain against the mirror yet", "error", err)
	}
	return nil
}

// vet runs Check unless the chain has passed it lately.
func (m *Mirror) vet(ctx context.Context, origin string) error {
	v := &m.vetting
	v.mu.Lock()
	fresh := v.origin == origin && time.Since(v.at) < vettedFor
	v.mu.Unlock()
	// A closed chain was checked while it was live, and is expected to have a successor.
	if _, closed := m.opts.Chain.(closedChain); fresh || closed {
		return nil
	}
	err := m.Check(ctx)
	if store.IsLoss(err) {
		m.opts.Chain.Doubt()
	}
	return err
}

// Check holds the chain against the sink's own head. It writes nothing. If the
// chain is behind or differs, the error wraps a [*store.Loss].
func (m *Mirror) Check(ctx context.Context) error {
	v := &m.vetting
	v.mu.Lock()
	against := v.against
	v.mu.Unlock()
	var marks []store.Mark
	if against != nil {
		marks = append(marks, *against)
	}
	ends, err := store.HoldSource(ctx, m.opts.Volume, marks)
	if err == nil && ends != nil {
		// The chain is read again afterwards, as others may append and send meanwhile.
		if marks, err = m.marks(ctx, ends.Head); err == nil {
			_, err = store.HoldSource(ctx, m.opts.Volume, marks)
		}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if loss, ok := errors.AsType[*store.Loss](err); ok {
		if loss.Mark.Origin != "" {
			v.against = &loss.Mark
		}
		return store.Chain.Stopped(m.opts.Volume.Name(), loss)
	}
	if err == nil && ends != nil {
		v.origin, v.at, v.against = ends.Head.Origin, time.Now(), nil
	}
	return err
}

// marks returns what the sink knows of the chain that has this head.
func (m *Mirror) marks(ctx context.Context, head journal.Head) ([]store.Mark, error) {
	closed, err := m.listCopy(ctx, head.Origin, "successors/")
	if err != nil {
		return nil, err
	}
	if len(closed.Successors) > 0 {
		return []store.Mark{{Source: "the mirror's newer chain", Head: journal.Head{Origin: closed.Successors[0]}}}, nil
	}
	c, err := m.listAround(ctx, head)
	if err != nil || len(c.segments) == 0 {
		return nil, err
	}
	furthest := c.segments[0]
	for _, s := range c.segments {
		if s.end >= furthest.end {
			furthest = s
		}
	}
	data, err := c.get(ctx, furthest.Object)
	if err != nil {
		return nil, err
	}
	data = bytes.TrimSuffix(data, []byte("\n"))
	last := data[bytes.LastIndexByte(data, '\n')+1:]
	return []store.Mark{
		{Source: "the mirror", Head: journal.Head{Origin: head.Origin, Size: furthest.end, Hash: sha256.Sum256(last)}},
	}, nil
}

// listAround lists the segments near a head, where listing all could take
// minutes. Segments leave no gap, so if the sink has lines past the head, then
// so does one of the last that start at or before it. Their names begin with the
// same digits as the head's size; fewer and fewer digits are tried.
func (m *Mirror) listAround(ctx context.Context, head journal.Head) (*Copy, error) {
	digits := fmt.Sprintf("%020d", head.Size)
	for n, span := len(digits)-2, int64(100); ; n, span = n-1, span*10 {
		c, err := m.listCopy(ctx, head.Origin, "entries/"+digits[:n])
		// The segment that ends at the head, if there is one, starts before it.
		if err != nil || (len(c.segments) > 0 && c.segments[0].first < head.Size) {
			return c, err
		}
		if span > head.Size {
			return m.listCopy(ctx, head.Origin, "entries/")
		}
	}
}
