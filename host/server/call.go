package server

import (
	"bytes"
	"context"
	"errors"
	"math"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/internal/usertext"
	"github.com/sealhost/sealhost/interceptor"
)

// Header values that every answer shares.
var (
	noSniff  = []string{"nosniff"}
	jsonType = []string{"application/json"}
)

// A call is one request, and what is known of it so far.
type call struct {
	*Server
	*generation
	w      http.ResponseWriter
	r      *http.Request
	ctx    context.Context
	caller *caller // nil on a public route

	held       []func()
	status     int
	retryAfter time.Duration
}

// await keeps a place in a queue until the turn ends.
func (c *call) await(leave func(), err error) error {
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

// public keeps the server's paths and settings out of an answer to anyone.
// What is absent is called what; any other failure is the server's own.
func public(err error, what string) error {
	if interceptor.KindOf(err) == interceptor.NotFound {
		return interceptor.Errorf(interceptor.NotFound, "there is no %s", what)
	}
	return &statusError{http.StatusServiceUnavailable, err}
}

func (c *call) fail(rt *route, err error) {
	c.status = statusOf(err)
	answer := struct {
		Error string           `json:"error"`
		Kind  interceptor.Kind `json:"kind"`
		Hint  string           `json:"hint,omitzero"`
	}{usertext.Clip(err.Error(), 4096), interceptor.KindOf(err), interceptor.HintOf(err)}
	if c.status == http.StatusServiceUnavailable || c.status == http.StatusTooManyRequests {
		c.w.Header().Set("Retry-After", strconv.Itoa(max(1, int(math.Ceil(c.retryAfter.Seconds())))))
	}
	if c.status >= http.StatusInternalServerError && !errors.Is(err, errBusy) {
		if c.r.Context().Err() == nil && c.metrics.logBudget.Allow() {
			c.log.Error("request failed", "route", rt.path, "status", c.status, "error", answer.Error, "hint", answer.Hint)
		}
		if c.caller == nil {
			answer.Error, answer.Kind, answer.Hint = "the server cannot answer now", interceptor.Unavailable, "its log has the cause"
		}
	}
	_ = reply(c, answer)
}

func reply[T any](c *call, v T) error {
	body, err := json.Marshal(&v, jsontext.AllowInvalidUTF8(true), json.Deterministic(true))
	if err != nil {
		return err
	}
	return c.send(jsonType, append(body, '\n'))
}

func (c *call) send(contentType []string, body []byte) error {
	// A slow reader may hold a place in a queue only while it also holds memory,
	// and not for as long as hashing may take.
	if len(body) <= smallAnswer {
		c.endTurn()
	} else {
		_ = http.NewResponseController(c.w).SetWriteDeadline(time.Now().Add(c.timeout))
	}
	c.w.Header()["Content-Type"] = contentType
	if len(body) > 1024 {
		c.w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	}
	c.w.WriteHeader(c.status)
	for chunk := range slices.Chunk(body, answerChunk) {
		if _, err := c.w.Write(chunk); err != nil {
			break // nobody is left to tell
		}
		if c.caller == nil && len(chunk) == answerChunk {
			c.load.rest(answerRest)
		}
	}
	return nil
}

// decode reads the JSON body. An unknown member is an error: a misspelt score
// must not turn into the default.
func decode[T any](c *call) (*T, error) {
	size := c.r.ContentLength
	tooLarge := func() error {
		return &statusError{http.StatusRequestEntityTooLarge, invalid("the body is larger than the limit of %d bytes", c.maxBody).
			WithHint("send a digest, or raise max_body_bytes under [server]")}
	}
	if size > c.maxBody {
		return nil, tooLarge()
	} else if size < 0 {
		size = c.maxBody
	}
	if err := c.await(c.load.reserve(c.ctx, size)); err != nil {
		return nil, err
	}
	body := bytes.NewBuffer(make([]byte, 0, max(c.r.ContentLength, 0)+bytes.MinRead))
	if _, err := body.ReadFrom(http.MaxBytesReader(c.w, c.r.Body, c.maxBody)); err != nil {
		if _, over := errors.AsType[*http.MaxBytesError](err); over {
			return nil, tooLarge()
		}
		return nil, invalid("the body did not arrive whole: %v", err)
	}
	// Past the body, a read deadline would cancel the request.
	_ = http.NewResponseController(c.w).SetReadDeadline(time.Time{})
	var v T
	if err := json.Unmarshal(bytes.TrimPrefix(body.Bytes(), []byte("\ufeff")), &v, json.RejectUnknownMembers(true)); err != nil {
		return nil, describeJSON(err)
	}
	return &v, nil
}

// describeJSON says where a body is wrong, without Go's names for things.
func describeJSON(err error) error {
	semantic, ok := errors.AsType[*json.SemanticError](err)
	switch {
	case !ok:
		return invalid("the body is not valid JSON: %.200v", err)
	case errors.Is(err, json.ErrUnknownName):
		return invalid("the body has the unknown member %.80q", semantic.JSONPointer.LastToken()).WithHint("see /openapi.yaml")
	case semantic.JSONPointer == "":
		return invalid("the body must be a JSON object")
	}
	return invalid("the member %.80q has the wrong type or form", semantic.JSONPointer.LastToken()).
		WithHint("see /openapi.yaml; data and digest are standard base64, with padding")
}

// intParam returns a query parameter from 0 to most, or else preset.
func (c *call) intParam(name string, preset, most int64) (int64, error) {
	text := c.r.URL.Query().Get(name)
	if text == "" {
		return preset, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 || n > most {
		return 0, invalid("%s must be a whole number from 0 to %d", name, most)
	}
	return n, nil
}
