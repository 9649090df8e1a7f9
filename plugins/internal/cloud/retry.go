package cloud

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"github.com/sealhost/sealhost/interceptor"
)

const (
	firstWait = 50 * time.Millisecond
	maxWait   = 2 * time.Second
	// maxFailures bounds the tries during an outage, so that it is reported soon.
	maxFailures = 4
	// patience stands in for the deadline of a context that has none.
	patience = 30 * time.Second
	// margin is kept of the deadline for the last error to reach the host.
	margin = 100 * time.Millisecond
)

// Retry calls try, which must be safe to repeat, until it succeeds. It repeats
// a throttled call for as long as the deadline allows and an unavailable one a
// few times, with jittered exponential back-off.
func Retry[T any](ctx context.Context, try func() (T, error)) (T, error) {
	failures := 0
	return While(ctx, func(err error) bool {
		if interceptor.KindOf(err) != interceptor.Unavailable {
			return isThrottled(err)
		}
		failures++
		return failures < maxFailures
	}, try)
}

// Once is [Retry] for a call that must not take effect twice. It repeats only
// a throttled call, which the service did not carry out.
func Once[T any](ctx context.Context, try func() (T, error)) (T, error) {
	return While(ctx, isThrottled, try)
}

func isThrottled(err error) bool { return interceptor.KindOf(err) == interceptor.Throttled }

// While repeats try as long as its error is one that may pass and the deadline
// allows, and returns its last result. The context bounds only the waits between tries.
func While[T any](ctx context.Context, mayPass func(error) bool, try func() (T, error)) (T, error) {
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = time.Now().Add(patience)
	}
	for ceiling := firstWait; ; ceiling = min(2*ceiling, maxWait) {
		result, err := try()
		if err == nil || !mayPass(err) {
			return result, err
		}
		asked, _ := errors.AsType[retryAfter](err)
		// Giving up early reports the service's own answer, not a timeout.
		wait := max(ceiling/2+rand.N(ceiling/2), asked.wait)
		if time.Until(deadline) < wait+margin {
			return result, err
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return result, err
		}
	}
}

type retryAfter struct {
	error
	wait time.Duration
}

func (e retryAfter) Unwrap() error { return e.error }

// WithRetryAfter adds to err the wait that an answer's Retry-After asks for, in
// seconds or as a date. [Retry] and [Once] then wait at least that long.
func WithRetryAfter(err error, header http.Header) error {
	value := header.Get("Retry-After")
	if seconds, parseErr := strconv.ParseUint(value, 10, 32); parseErr == nil {
		return retryAfter{err, time.Duration(seconds) * time.Second}
	}
	if date, parseErr := http.ParseTime(value); parseErr == nil {
		return retryAfter{err, min(time.Until(date), 24*time.Hour)}
	}
	return err
}
