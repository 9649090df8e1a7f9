package server

import (
	"context"
	"errors"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/access"
	"github.com/sealhost/sealhost/host/internal/server/console"
	"github.com/sealhost/sealhost/host/internal/text"
	"github.com/sealhost/sealhost/interceptor"
)

// A call is one request, and what is known of it so far.
type call struct {
	*Server
	*generation
	w      http.ResponseWriter
	r      *http.Request
	ctx    context.Context
	caller *access.Caller // nil on a public route
	query  url.Values

	held       []func()
	status     int
	retryAfter time.Duration
}

// hold takes the result of entering a queue, and keeps the place until endTurn.
func (c *call) hold(leave func(), err error) error {
	if err == nil {
		c.held = append(c.held, leave)
	}
	return err
}

func (c *call) endTurn() {
	for _, leave := range c.held {
		leave()
	}
	c.held = nil
}

// A statusError has a more exact status than its kind implies.
type statusError struct {
	status int
	error
}

func (e *statusError) Unwrap() error { return e.error }

func statusOf(err error) int {
	if exact, ok := errors.AsType[*statusError](err); ok {
		return exact.status
	}
	switch interceptor.KindOf(err) {
	case interceptor.Denied:
		return http.StatusForbidden
	case interceptor.NotFound:
		return http.StatusNotFound
	case interceptor.Invalid, interceptor.Unsupported:
		return http.StatusBadRequest
	case interceptor.Throttled:
		return http.StatusTooManyRequests
	default:
		return http.StatusServiceUnavailable
	}
}

func invalid(format string, args ...any) *interceptor.Error {
	return interceptor.Errorf(interceptor.Invalid, format, args...)
}

// public makes err fit for a stranger, who must not see the server's paths and
// settings. Something missing is reported as "there is no " and what. Any other
// failure becomes a 503, whose cause goes only to the log.
func public(err error, what string) error {
	if interceptor.KindOf(err) == interceptor.NotFound {
		return interceptor.Errorf(interceptor.NotFound, "there is no %s", what)
	}
	return &statusError{http.StatusServiceUnavailable, err}
}

func (c *call) fail(rt *route, err error) {
	c.status = statusOf(err)
	if c.status == http.StatusServiceUnavailable || c.status == http.StatusTooManyRequests {
		c.w.Header().Set("Retry-After", strconv.Itoa(max(1, int(math.Ceil(c.retryAfter.Seconds())))))
	}
	if answer := c.describe(rt.Path, err); rt.page {
		c.showFailure(answer)
	} else {
		_ = reply(c, answer)
	}
}

// describe returns what the caller is told of an error, and logs one that is the server's.
func (c *call) describe(path string, err error) api.Error {
	status := statusOf(err)
	answer := api.Error{
		Error: text.Clip(err.Error(), 4096), Kind: interceptor.KindOf(err), Hint: interceptor.HintOf(err),
	}
	if proof := interceptor.ProofOf(err); status == http.StatusForbidden {
		if link := c.cfg.Server.Link(console.Root); link != "" {
			answer.Hint = strings.Replace(answer.Hint, " "+console.Root, " "+link, 1)
		}
		answer.ApprovalID = proof[interceptor.ProofApprovalID]
		answer.ApprovalState = proof[interceptor.ProofApprovalState]
		if answer.ApprovalID != "" {
			answer.ApprovalURL = c.cfg.Server.Link(api.ApprovalPath(answer.ApprovalID))
		}
	}
	if status >= http.StatusInternalServerError && !errors.Is(err, errBusy) {
		if c.r.Context().Err() == nil && c.metrics.logBudget.Allow() {
			c.log.Error("request failed",
				"route", path, "status", status, "error", answer.Error, "hint", answer.Hint)
		}
		if c.caller == nil {
			answer.Kind = interceptor.Unavailable
			answer.Error, answer.Hint = "the server cannot answer now", "its log has the cause"
		}
	}
	return answer
}

// intParam returns a query parameter from 0 to most, or else preset.
func (c *call) intParam(name string, preset, most int64) (int64, error) {
	given := c.query.Get(name)
	if given == "" {
		return preset, nil
	}
	n, err := strconv.ParseInt(given, 10, 64)
	if err != nil || n < 0 || n > most {
		return 0, invalid("%s must be a whole number from 0 to %d", name, most)
	}
	return n, nil
}
