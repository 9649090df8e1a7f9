package hosttest

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sealhost/sealhost/host/internal/record/store/file"
	"github.com/sealhost/sealhost/host/internal/record/store/storetest"
	"github.com/sealhost/sealhost/interceptor"
)

// A Hook is a place at which a test can make a call fail or wait.
type Hook struct{ fn atomic.Pointer[func() error] }

func (h *Hook) run() error {
	if fn := h.fn.Load(); fn != nil {
		return (*fn)()
	}
	return nil
}

// Set has fn run in each call from now on. Its error becomes the call's.
func (h *Hook) Set(fn func() error) { h.fn.Store(&fn) }

// Fail has each call return err from now on. Nil lets them pass again.
func (h *Hook) Fail(err error) { h.Set(func() error { return err }) }

// Stall holds the next call, and no other, until release is called or the test
// ends. The channel is closed once that call has come.
func (h *Hook) Stall(t testing.TB) (reached <-chan struct{}, release func()) {
	came, released := make(chan struct{}), make(chan struct{})
	var taken atomic.Bool
	h.Set(func() error {
		if !taken.Swap(true) {
			close(came)
			<-released
		}
		return nil
	})
	release = sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	return came, release
}

// Go starts work, and returns a function that waits for its result.
func Go[T any](work func() (T, error)) (wait func() (T, error)) {
	wait = sync.OnceValues(work)
	go wait() //nolint:errcheck // the caller's own call gets the result
	return wait
}

// WantError fails the test at once unless err is of the kind, and has the text
// in its message or in its hint.
func WantError(t testing.TB, err error, kind interceptor.Kind, text string) {
	t.Helper()
	storetest.WantError(t, err, kind, text)
}

// Equal fails the test unless got is want. What names the value.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

type hookedFile struct {
	file.Handle
	process *Process
}

func (f hookedFile) Write(p []byte) (int, error) {
	if err := f.process.Writes.run(); err != nil {
		return 0, err
	}
	return f.Handle.Write(p)
}

func (f hookedFile) Sync() error {
	if err := f.process.Syncs.run(); err != nil {
		return err
	}
	return f.Handle.Sync()
}
