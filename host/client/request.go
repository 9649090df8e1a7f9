package client

import (
	"context"
	"errors"
	"net/url"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/api"
)

// A request is one call of a route.
type request struct {
	api.Route
	// id takes the place of the variable in the path.
	id    string
	query url.Values
	body  []byte
	// A public request has no token. One that is sent once does not wait for a busy server.
	public, once bool
	// maxAnswer is in bytes, or 0 for 1 MiB.
	maxAnswer int64
}

// do returns the body of the answer, if its status is 200. The error for any other
// status wraps a [StatusError].
func (c *Client) do(ctx context.Context, req request) (*exchange, []byte, error) {
	path, variable, found := strings.Cut(req.Path, "{")
	if found {
		_, rest, _ := strings.Cut(variable, "}")
		path += url.PathEscape(req.id) + rest
	}
	x := &exchange{
		http: c.http, name: c.base, url: c.base + path,
		body: req.body, maxAnswer: req.maxAnswer, tries: c.opts.Tries, maxWait: c.opts.MaxWait,
	}
	if len(req.query) > 0 {
		x.url += "?" + req.query.Encode()
	}
	if !req.public {
		x.readToken = c.Token
	}
	if req.once {
		x.tries = 1
	}
	body, err := x.run(ctx)
	return x, body, err
}

// ask makes a request, and decodes its answer.
func ask[Answer any](ctx context.Context, c *Client, req request) (*Answer, error) {
	x, body, err := c.do(ctx, req)
	if err != nil {
		return nil, err
	}
	answer := new(Answer)
	if err := json.Unmarshal(body, answer); err != nil {
		return nil, c.badAnswer(x.quote(err.Error()))
	}
	return answer, nil
}

// post is ask with a body.
func post[Answer, Body any](ctx context.Context, c *Client, req request, body *Body) (_ *Answer, err error) {
	if req.body, err = json.Marshal(body, jsontext.AllowInvalidUTF8(true)); err != nil {
		return nil, err
	}
	return ask[Answer](ctx, c, req)
}

// lookUp is ask for evidence. See [noVerdict].
func lookUp[Answer any](ctx context.Context, c *Client, req request) (*Answer, error) {
	answer, err := ask[Answer](ctx, c, req)
	return answer, noVerdict(err)
}

// Answered reports whether err is a sealhost server's own answer.
func Answered(err error) bool { return statusOf(err).Kind != "" }

// statusOf returns the answer that err is about, or a zero one.
func statusOf(err error) *StatusError {
	if answer, ok := errors.AsType[*StatusError](err); ok {
		return answer
	}
	return &StatusError{}
}
