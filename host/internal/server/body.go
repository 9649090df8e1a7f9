package server

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/interceptor"
)

// decode reads the JSON body. An unknown member is an error: a misspelt score
// must not turn into the default.
func decode[T any](c *call) (*T, error) {
	body, err := c.readBody()
	if err != nil {
		return nil, err
	}
	// Past the body, a read deadline would cancel the request.
	_ = http.NewResponseController(c.w).SetReadDeadline(time.Time{})
	return parseBody[T](bytes.TrimPrefix(body, []byte("\ufeff")))
}

func parseBody[T any](body []byte) (*T, error) {
	var v T
	if err := json.Unmarshal(body, &v, json.RejectUnknownMembers(true)); err != nil {
		return nil, describeJSON(err)
	}
	return &v, nil
}

// readBody takes nothing that other requests share until the client has sent
// more than a small body.
func (c *call) readBody() ([]byte, error) {
	if c.r.ContentLength > c.maxBody {
		return nil, c.bodyTooLarge()
	}
	source := http.MaxBytesReader(c.w, c.r.Body, c.maxBody)
	expected := min(max(c.r.ContentLength, 0), smallBody)
	body := bytes.NewBuffer(make([]byte, 0, expected+bytes.MinRead))
	_, err := io.CopyN(body, source, smallBody+1)
	switch {
	case err == nil:
		return c.readLargeBody(body, source)
	case errors.Is(err, io.EOF):
		return body.Bytes(), nil
	default:
		return nil, c.describeReadError(err)
	}
}

// readLargeBody reads the rest of a body within the budget for uploads. Only
// once it is whole does it get a share of the memory for work on bodies.
func (c *call) readLargeBody(body *bytes.Buffer, source io.Reader) ([]byte, error) {
	size := c.r.ContentLength
	if size < 0 {
		size = c.maxBody
	}
	upload, err := c.load.uploads.begin(c.ctx, size, func() {
		_ = http.NewResponseController(c.w).SetReadDeadline(time.Now())
	})
	if err != nil {
		return nil, err
	}
	defer upload.end()
	if c.r.ContentLength > 0 {
		body.Grow(int(size) - body.Len() + bytes.MinRead)
	}
	for err == nil {
		err = upload.move(func() error {
			_, err := io.CopyN(body, source, transferChunk)
			return err
		})
	}
	if !errors.Is(err, io.EOF) {
		return nil, c.describeReadError(err)
	}
	budget := c.load.bodies
	if c.r.URL.Path == api.SignBatch.Path {
		budget = c.load.batches
	}
	if err := c.hold(reserve(c.ctx, budget, int64(body.Len()))); err != nil {
		return nil, err
	}
	return body.Bytes(), nil
}

func (c *call) describeReadError(err error) error {
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return c.bodyTooLarge()
	}
	if errors.Is(err, errTooSlow) {
		return interceptor.Errorf(interceptor.Unavailable, "%w, and the body came too slowly to wait for", errBusy).
			WithHint("try again shortly, or send a digest")
	}
	return invalid("the body did not arrive whole: %v", err)
}

func (c *call) bodyTooLarge() error {
	return &statusError{http.StatusRequestEntityTooLarge,
		invalid("the body is larger than the limit of %d bytes", c.maxBody).
			WithHint("send a digest, or raise max_body_bytes under [server]")}
}

// describeJSON says where a body is wrong, without Go's names for things.
func describeJSON(err error) error {
	semantic, ok := errors.AsType[*json.SemanticError](err)
	switch {
	case errors.Is(err, api.ErrBatchSize):
		return api.ErrBatchSize
	case !ok:
		return invalid("the body is not valid JSON: %.200v", err)
	case errors.Is(err, json.ErrUnknownName):
		return invalid("the body has the unknown member %.80q", semantic.JSONPointer.LastToken()).
			WithHint("see /openapi.yaml")
	case semantic.JSONPointer == "":
		return invalid("the body must be a JSON object")
	}
	return invalid("the member %.80q has the wrong type or form", semantic.JSONPointer.LastToken()).
		WithHint("see /openapi.yaml; data and digest are standard base64, with padding")
}
