package cloud

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// A Lazy is a client that is made on first use, since Configure may read no
// credentials. A failure is not remembered. It is safe for concurrent use.
type Lazy[C any] struct {
	open           func() (*C, error)
	describe       func(doing string, err error) error
	badCredentials []error

	mu     sync.Mutex
	client *C
}

// NewLazy returns a client that open makes. Describe gives the error of a request
// its kind and its hint. If the result is one of badCredentials, the client is
// made anew for the next request.
func NewLazy[C any](
	open func() (*C, error), describe func(doing string, err error) error, badCredentials ...error,
) *Lazy[C] {
	return &Lazy[C]{open: open, describe: describe, badCredentials: badCredentials}
}

// Call makes a request that is safe to repeat, as [Retry] does.
func Call[C, T any](ctx context.Context, l *Lazy[C], doing string, request func(*C) (T, error)) (T, error) {
	return Retry(ctx, func() (T, error) { return send(l, doing, request) })
}

// CallOnce makes a request that must not take effect twice, as [Once] does.
func CallOnce[C, T any](ctx context.Context, l *Lazy[C], doing string, request func(*C) (T, error)) (T, error) {
	return Once(ctx, func() (T, error) { return send(l, doing, request) })
}

func send[C, T any](l *Lazy[C], doing string, request func(*C) (T, error)) (T, error) {
	var none T
	client, err := l.get()
	if err != nil {
		return none, err
	}
	result, err := request(client)
	if err == nil {
		return result, nil
	}
	err = l.describe(doing, err)
	if slices.ContainsFunc(l.badCredentials, func(target error) bool { return errors.Is(err, target) }) {
		l.drop(client)
	}
	return none, err
}

// get returns the client, and makes it if there is none.
func (l *Lazy[C]) get() (*C, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.client != nil {
		return l.client, nil
	}
	client, err := l.open()
	if err != nil {
		return nil, err
	}
	l.client = client
	return client, nil
}

// drop forgets a client whose credentials were refused, so that the next call
// reads them again. Calls that still use it are not disturbed.
func (l *Lazy[C]) drop(client *C) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.client == client {
		l.client = nil
	}
}
