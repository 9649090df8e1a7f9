package server

import (
	"bytes"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Header values that answers share.
var (
	noSniff  = []string{"nosniff"}
	jsonType = []string{"application/json"}
)

func reply[T any](c *call, v T) error {
	body, err := json.Marshal(&v, jsontext.AllowInvalidUTF8(true), json.Deterministic(true))
	if err != nil {
		return err
	}
	return c.send(jsonType, append(body, '\n'))
}

// send gives up the call's places in queues, and then writes the answer. After
// an error nothing has been written. A failed write is no error, since nobody is
// left to tell.
func (c *call) send(contentType []string, body []byte) error {
	if len(body) > smallAnswer {
		return c.sendLarge(contentType, body)
	}
	c.endTurn()
	c.writeHeader(contentType, len(body))
	_, _ = c.w.Write(body)
	return nil
}

func (c *call) sendLarge(contentType []string, body []byte) error {
	budget := c.load.callerAnswers
	if c.caller == nil {
		budget = c.load.publicAnswers
	}
	control := http.NewResponseController(c.w)
	// Until the answer is in the budget, only its place in a queue bounds its memory.
	answer, err := budget.begin(c.ctx, int64(cap(body)), func() {
		_ = control.SetWriteDeadline(time.Now())
		_ = control.SetReadDeadline(time.Now()) // a write first waits for any unread body
	})
	if err != nil {
		return err
	}
	defer answer.end()
	c.endTurn()

	// Reading the answer may not take as long as hashing a run may.
	_ = control.SetWriteDeadline(time.Now().Add(c.timeout))
	c.writeHeader(contentType, len(body))
	for chunk := range slices.Chunk(body, transferChunk) {
		err := answer.move(func() error {
			_, err := c.w.Write(chunk)
			return err
		})
		if err != nil {
			break
		}
		if c.caller == nil && len(chunk) == transferChunk {
			c.load.pacePublic()
		}
	}
	return nil
}

func (c *call) writeHeader(contentType []string, size int) {
	c.w.Header()["Content-Type"] = contentType
	if size > 1024 { // net/http adds it for a body that fits its buffer
		c.w.Header().Set("Content-Length", strconv.Itoa(size))
	}
	c.w.WriteHeader(c.status)
}

// sendFrom lets a handler finish before any of its answer is sent, so that a
// slow client takes up nothing that the handler limits.
func (c *call) sendFrom(handler http.Handler) error {
	answer := &bufferedAnswer{header: http.Header{}, status: http.StatusOK}
	handler.ServeHTTP(answer, c.r)
	c.status = answer.status
	maps.Copy(c.w.Header(), answer.header)
	err := c.send(answer.header["Content-Type"], answer.Bytes())
	if err != nil {
		c.w.Header().Del("Content-Encoding") // the error goes out as it is
	}
	return err
}

// A bufferedAnswer is an [http.ResponseWriter] that keeps what it is given.
type bufferedAnswer struct {
	bytes.Buffer
	header http.Header
	status int
}

func (a *bufferedAnswer) Header() http.Header    { return a.header }
func (a *bufferedAnswer) WriteHeader(status int) { a.status = status }
