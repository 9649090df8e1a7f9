package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	// DefaultTimeout bounds the wait for a log's lock and for its commit.
	DefaultTimeout = 10 * time.Second
	maxQueue       = 4096
	maxBatchBytes  = 512 << 10
	// encoderPatience is how long an encoder may run past its caller's deadline.
	encoderPatience = 100 * time.Millisecond
)

// CommitterOptions are what a [Committer] needs of a store.
type CommitterOptions struct {
	Kind    Kind
	Timeout time.Duration
	// StalledHint is the next step when the timeout passes.
	StalledHint string
	// Commit takes the log's lock, calls the batch's Encode once, and makes what
	// that returns durable. Finish releases the log after the last commit. Both
	// run on one goroutine. If the context ends, reading the stored lines must fail.
	Commit func(context.Context, *Batch) error
	Finish func()
}

// A Committer is the writing half of a [Log]: it lets the callers who wait
// together share one commit.
type Committer struct {
	opts    CommitterOptions
	queue   chan *request
	closing chan struct{}
	stopped chan struct{}
	close   sync.Once
	healthy atomic.Bool
	// abort ends the context of the commit under way.
	abort atomic.Pointer[context.CancelFunc]
}

type request struct {
	// mu is held while encode runs, so that a caller who gives up can withdraw it.
	mu     sync.Mutex
	encode Encoder // nil to only make the head durable

	head journal.Head // after the line
	err  error
	done chan struct{}
}

// NewCommitter returns a committer, which the caller must close.
func NewCommitter(opts CommitterOptions) *Committer {
	if opts.Timeout == 0 {
		opts.Timeout = DefaultTimeout
	}
	c := &Committer{
		opts: opts, queue: make(chan *request, maxQueue), closing: make(chan struct{}), stopped: make(chan struct{}),
	}
	go c.run()
	return c
}

// Append implements [Appender].
func (c *Committer) Append(ctx context.Context, encode Encoder) (journal.Head, error) {
	req := &request{encode: encode, done: make(chan struct{})}
	timeout := time.NewTimer(c.opts.Timeout)
	defer timeout.Stop()
	for queue := c.queue; ; {
		select {
		case queue <- req:
			queue = nil
		case <-req.done:
			return req.head, req.err
		case <-ctx.Done():
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				c.healthy.Store(false)
			}
			return c.withdraw(ctx, req, GaveUp(ctx))
		case <-c.stopped:
			return c.withdraw(ctx, req, fmt.Errorf("the %s is closed", c.opts.Kind.Name))
		case <-timeout.C:
			c.healthy.Store(false)
			return c.withdraw(ctx, req, c.stalled("for "+c.opts.Timeout.String()))
		}
	}
}

func (c *Committer) stalled(when string) error {
	return interceptor.Errorf(interceptor.Unavailable, "the %s took no entry %s", c.opts.Kind.Name, when).
		WithHint("%s", c.opts.StalledHint)
}

// withdraw keeps a request that is still queued from being written. It has to wait for
// an encoder that is running, so at the deadline it fails the reads of that commit.
func (c *Committer) withdraw(ctx context.Context, r *request, cause error) (journal.Head, error) {
	if !r.mu.TryLock() {
		if deadline, ok := ctx.Deadline(); ok {
			defer time.AfterFunc(max(time.Until(deadline), 0)+encoderPatience, *c.abort.Load()).Stop()
		}
		r.mu.Lock()
	}
	defer r.mu.Unlock()
	select {
	case <-r.done:
		return r.head, r.err
	default:
		r.encode = nil
		return journal.Head{}, cause
	}
}

// Head implements [Log].
func (c *Committer) Head(ctx context.Context) (journal.Head, error) { return c.Append(ctx, nil) }

// Ready implements [Log].
func (c *Committer) Ready(ctx context.Context) error {
	if c.healthy.Load() {
		return nil
	}
	_, err := c.Head(ctx)
	return err
}

// Waiting returns how many calls wait for the next commit.
func (c *Committer) Waiting() int { return len(c.queue) }

// Close commits what is queued and releases the log. It waits no longer than
// the timeout for a disk or a lock that hangs, and a second if one did already.
func (c *Committer) Close() {
	c.close.Do(func() { close(c.closing) })
	patience := time.Second
	if c.healthy.Load() {
		patience = c.opts.Timeout
	}
	select {
	case <-c.stopped:
	case <-time.After(patience):
	}
	c.healthy.Store(false)
}

func (c *Committer) run() {
	defer close(c.stopped)
	defer c.opts.Finish()
	batch := &Batch{queue: c.queue}
	for {
		select {
		case first := <-c.queue:
			runtime.Gosched() // let those who are ready share the commit
			c.serve(batch, first)
		case <-c.closing:
			for len(c.queue) > 0 {
				c.serve(batch, <-c.queue)
			}
			return
		}
	}
}

// serve commits first and whoever queues up behind it.
func (c *Committer) serve(b *Batch, first *request) {
	b.requests = append(b.requests[:0], first)
	ctx, abort := context.WithCancel(context.Background()) // the commit is no one caller's
	defer abort()
	c.abort.Store(&abort)
	err := c.opts.Commit(ctx, b)
	if errors.Is(err, context.Canceled) {
		err = c.stalled("in time")
	}
	c.healthy.Store(err == nil)
	for _, req := range b.requests {
		if err != nil {
			req.head, req.err = journal.Head{}, err
		}
		close(req.done)
	}
	clear(b.requests)
}

// batches numbers the batches of all logs in the process.
var batches atomic.Int64

// A Batch is the calls that share one commit.
type Batch struct {
	queue    <-chan *request
	requests []*request
	lines    pending
}

// Encode runs the encoders, the first of which follows head. Stored has the
// lines up to there. It returns the new lines, which are valid until the commit
// returns, and the head after them.
func (b *Batch) Encode(head journal.Head, stored io.ReaderAt) ([]byte, journal.Head) {
	b.lines = pending{stored: stored, start: head.Offset, added: b.lines.added[:0]}
	tail := &Tail{Head: head, Lines: &b.lines, Batch: batches.Add(1)}
	for req := b.requests[0]; ; b.requests = append(b.requests, req) {
		b.add(req, tail)
		if len(b.queue) == 0 || len(b.lines.added) > maxBatchBytes {
			return b.lines.added, tail.Head
		}
		req = <-b.queue
	}
}

func (b *Batch) add(req *request, tail *Tail) {
	req.mu.Lock()
	defer req.mu.Unlock()
	var line []byte
	if req.encode != nil {
		line, req.err = req.encode(tail)
	}
	if req.err == nil && line != nil {
		b.lines.added = append(append(b.lines.added, line...), '\n')
		tail.Head = tail.After(line)
	}
	req.head = tail.Head
}

// pending reads a log together with the lines that are about to be added to it.
type pending struct {
	stored io.ReaderAt
	start  int64 // of added
	added  []byte
}

func (p *pending) ReadAt(b []byte, offset int64) (n int, err error) {
	if offset < p.start {
		want := min(int64(len(b)), p.start-offset)
		n, err = p.stored.ReadAt(b[:want], offset)
		if int64(n) < want {
			return n, err
		}
	}
	if at := offset + int64(n) - p.start; at >= 0 && at < int64(len(p.added)) {
		n += copy(b[n:], p.added[at:])
	}
	if n < len(b) {
		return n, io.EOF
	}
	return n, nil
}
