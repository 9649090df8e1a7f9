// Package peer posts to the outside services that vouch for the chain: witnesses
// and time-stamping authorities.
package peer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
)

// An Answer is a whole response.
type Answer struct {
	Status int
	Body   []byte
}

// Refusal returns the error for an answer that the caller has no use for.
func (a *Answer) Refusal() error {
	if a.Status >= 300 && a.Status < 400 {
		return fmt.Errorf("it answers with a redirect (%d), which is not followed", a.Status)
	}
	return fmt.Errorf("it answers %d: %.100q", a.Status, bytes.TrimSpace(a.Body))
}

// Post returns an answer of at most limit bytes. It follows no redirect, and ends
// with ctx. No error has the address, whose path may hold a secret.
func Post(ctx context.Context, address, contentType string, body []byte, limit int64) (*Answer, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return nil, withoutAddress(err)
	}
	req.Header.Set("Content-Type", contentType)
	// Asking twice does no harm. This has the transport do so, and sends no header,
	// when it finds that an idle connection was closed.
	req.Header["Idempotency-Key"] = nil
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	resp, err := client.Do(req)
	if err != nil {
		return nil, withoutAddress(err)
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, limit+1))
	if err != nil {
		return nil, withoutAddress(err)
	}
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("its answer is larger than the limit of %d KiB", limit>>10)
	}
	return &Answer{Status: resp.StatusCode, Body: data}, nil
}

// ErrTimeout is the error of a call whose context reached its deadline.
var ErrTimeout = errors.New("it did not answer in time")

func withoutAddress(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return ErrTimeout
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	return err
}
