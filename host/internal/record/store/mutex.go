package store

import (
	"context"
	"errors"
	"sync"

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
