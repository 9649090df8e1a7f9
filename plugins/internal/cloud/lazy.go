package cloud

import (
	"context"
	"errors"
	"sync"
)

// A Lazy is a client that is made on first use, since Configure may read no
// credentials. A failure is not remembered. It is safe for concurrent use.
type Lazy[C any] struct {
	// Open returns a new client, or nil and an error.
	Open func(ctx context.Context) (*C, error)
	// Describe gives the error of a request its kind and its hint.
	Describe func(doing string, err error) error

	mu     sync.Mutex
	client *C
}

// BadCredentials marks an error after which a [Lazy] client is made anew: for the
// next request, and with TryAgain also for one more try of this one.
type BadCredentials struct {
	Err      error
	TryAgain bool
}

func (e BadCredentials) Error() string { return e.Err.Error() }
func (e BadCredentials) Unwrap() error { return e.Err }

// Call makes a request that is safe to repeat, as [Retry] does.
func Call[C, T any](ctx context.Context, l *Lazy[C], doing string, request func(*C) (T, error)) (T, error) {
	return Retry(ctx, func() (T, error) { return Send(ctx, l, doing, request) })
}

// CallOnce makes a request that must not take effect twice, as [Once] does.
func CallOnce[C, T any](ctx context.Context, l *Lazy[C], doing string, request func(*C) (T, error)) (T, error) {
	return Once(ctx, func() (T, error) { return Send(ctx, l, doing, request) })
}

// Send makes a request whose retries are the caller's.
func Send[C, T any](ctx context.Context, l *Lazy[C], doing string, request func(*C) (T, error)) (T, error) {
	var none T
	for first := true; ; first = false {
		client, err := l.get(ctx)
		if err != nil {
			return none, err
		}
		result, err := request(client)
		if err == nil {
			return result, nil
		}
		err = l.Describe(doing, err)
		bad, marked := errors.AsType[BadCredentials](err)
		if marked {
			l.drop(client)
		}
		if !first || !bad.TryAgain {
			return none, err
		}
	}
}

// get returns the client, and makes it if there is none.
func (l *Lazy[C]) get(ctx context.Context) (client *C, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.client == nil {
		l.client, err = l.Open(ctx)
	}
	return l.client, err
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
