package client

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	json "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/api"
)

const (
	batchItems, batchSenders = 256, 4
	// maxSignedBatch has room for the longest signatures.
	maxSignedBatch = 16 << 20
)

// A batcher has the signatures that wait for a request to travel in.
type batcher struct {
	mu      sync.Mutex
	waiting []*item
	senders int
	signed  atomic.Int64
}

type item struct {
	body jsontext.Value
	// Closing done gives it these.
	answer api.ItemAnswer
	from   *exchange
	err    error
	done   chan struct{}
}

// UseBatches has signatures that are asked for at once share requests, and an identity's key asked for
// only when it changes. Call it before the client is shared.
func (c *Client) UseBatches() { c.batch = new(batcher) }

// postSign sends a request to sign. Room is how large the body of a batch may be.
func (c *Client) postSign(ctx context.Context, req *api.SignRequest, room int) (*api.Signature, error) {
	body, err := json.Marshal(req, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return nil, err
	} else if c.batch == nil || len(body) > room {
		return ask[api.Signature](ctx, c, request{Route: api.Sign, body: body})
	}
	for try := 1; ; try++ {
		before, it := c.batch.signed.Load(), &item{body: body, done: make(chan struct{})}
		if c.batch.add(it) {
			go c.sendBatches(context.WithoutCancel(ctx), room)
		}
		select {
		case <-it.done:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		status := it.answer.Status
		if it.err != nil || (status == http.StatusOK && it.answer.Signature != nil) {
			c.batch.signed.Add(1)
			return it.answer.Signature, it.err
		}
		isBusy := status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable
		if !isBusy || try >= c.opts.Tries || !sleep(ctx, time.Second) {
			return nil, it.from.errorOf(status, it.answer.Error)
		}
		if c.batch.signed.Load() > before {
			try = 0 // under a rate limit, its turn will come
		}
	}
}

// add reports whether the caller must start a sender.
func (b *batcher) add(it *item) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting = append(b.waiting, it); b.senders == batchSenders {
		return false
	}
	b.senders++
	return true
}

// take returns the next batch. With none, its sender ends.
func (b *batcher) take(room int) (items []*item) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.waiting) > 0 && len(items) < batchItems && len(b.waiting[0].body) <= room {
		room -= len(b.waiting[0].body) + 1
		items, b.waiting = append(items, b.waiting[0]), b.waiting[1:]
	}
	if len(items) == 0 {
		b.senders--
	}
	return items
}

func (c *Client) sendBatches(ctx context.Context, room int) {
	for items := c.batch.take(room); len(items) > 0; items = c.batch.take(room) {
		var batch api.BatchRequest
		for _, it := range items {
			batch.Items = append(batch.Items, it.body)
		}
		req := request{Route: api.SignBatch, maxAnswer: maxSignedBatch}
		req.body, _ = json.Marshal(&batch) // each part is JSON
		var answer api.BatchAnswer
		x, body, err := c.do(ctx, req)
		if err == nil && (json.Unmarshal(body, &answer) != nil || len(answer.Items) != len(items)) {
			err = c.badAnswer("it does not answer each item")
		}
		for i, it := range items {
			if it.from, it.err = x, err; err == nil {
				it.answer = answer.Items[i]
			}
			close(it.done)
		}
	}
}
