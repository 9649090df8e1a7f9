package client

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"github.com/sealhost/sealhost/interceptor"
)

const defaultMaxAnswer = 1 << 20

// An exchange is one request with its retries.
type exchange struct {
	http *http.Client
	// name stands for url in errors, and holds no secret.
	name, url string
	// readToken is nil for a request without a token, and token is what it last gave.
	readToken func(context.Context) (string, error)
	token     string
	body      []byte // nil for a GET
	maxAnswer int64  // 0 for the default
	tries     int
	maxWait   time.Duration
}

type answer struct {
	status     int
	retryAfter string
	body       []byte
}

func (x *exchange) run(ctx context.Context) ([]byte, error) {
	for try := 1; ; try++ {
		a, err := x.send(ctx)
		if err != nil {
			return nil, err
		}
		if a.status == http.StatusOK {
			return a.body, nil
		}
		wait, ok := x.retryWait(a)
		if !ok || try >= x.tries || !sleep(ctx, wait) {
			return nil, x.statusError(a)
		}
	}
}

func (x *exchange) send(ctx context.Context) (*answer, error) {
	method := http.MethodGet
	if x.body != nil {
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(ctx, method, x.url, bytes.NewReader(x.body))
	if err != nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "cannot make a request of %s: %w", x.name, withoutURL(err))
	}
	if x.body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	if x.readToken != nil {
		if x.token, err = x.readToken(ctx); err != nil {
			return nil, err
		}
	}
	if x.token != "" {
		req.Header.Set("Authorization", "Bearer "+x.token)
	}
	resp, err := x.http.Do(req)
	if err != nil {
		return nil, x.transportError(err)
	}
	defer resp.Body.Close()
	body, err := x.readBody(resp.Body)
	if err != nil {
		return nil, err
	}
	return &answer{status: resp.StatusCode, retryAfter: resp.Header.Get("Retry-After"), body: body}, nil
}

func (x *exchange) readBody(r io.Reader) ([]byte, error) {
	limit := x.maxAnswer
	if limit == 0 {
		limit = defaultMaxAnswer
	}
	body, err := io.ReadAll(io.LimitReader(r, limit+1))
	switch {
	case err != nil:
		return nil, x.transportError(err)
	case int64(len(body)) <= limit:
		return body, nil
	case x.maxAnswer != 0:
		return nil, interceptor.Errorf(interceptor.Invalid, "the answer of %s is larger than the limit of %d bytes",
			x.name, limit)
	default:
		return nil, interceptor.Errorf(interceptor.Unavailable,
			"bad answer from %s: it is larger than the limit of 1 MiB", x.name).
			WithHint("check that the URL is that of a sealhost server")
	}
}

// retryWait reports whether the answer asks for another try, and after how long.
func (x *exchange) retryWait(a *answer) (time.Duration, bool) {
	busy := a.status == http.StatusTooManyRequests || a.status == http.StatusServiceUnavailable
	// After another failure, such as a proxy's timeout, a POST may have taken effect.
	failedGet := x.body == nil && a.status >= http.StatusInternalServerError
	if !busy && !failedGet {
		return 0, false
	}
	wait, ok := parseRetryAfter(a.retryAfter)
	if !ok || wait > x.maxWait {
		return 0, false
	}
	// Callers that were turned away together should not come back together.
	return wait + rand.N(wait/4+1), true
}

// parseRetryAfter reads a number of seconds, or a date.
func parseRetryAfter(value string) (time.Duration, bool) {
	if seconds, err := strconv.ParseUint(value, 10, 16); err == nil {
		return time.Duration(seconds) * time.Second, true
	}
	at, err := http.ParseTime(value)
	return max(time.Until(at), 0), err == nil
}

// sleep reports whether ctx outlasted the wait. It begins none that ctx cannot.
func sleep(ctx context.Context, wait time.Duration) bool {
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < wait {
		return false
	}
	select {
	case <-time.After(wait):
		return true
	case <-ctx.Done():
		return false
	}
}
