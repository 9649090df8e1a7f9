package chain

import (
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

const (
	owedRetry = 200 * time.Millisecond
	// maxOwed is above what can be under way when a chain stops, after which
	// nothing new is begun.
	maxOwed = 8192
	// owedPatience is how long Close waits for a chain that does not answer.
	owedPatience = 10 * time.Second
)

// owed is the entries that could not be written when they were due.
type owed struct {
	mu      sync.Mutex
	queue   []Decision
	closing bool
	done    chan struct{} // nil unless they are being written
}

// Later appends an entry in the background, as soon as the chain takes one again.
func (c *Chain) Later(decide Decision) {
	o := &c.owed
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.queue) >= maxOwed || o.closing {
		return
	}
	o.queue = append(o.queue, decide)
	if o.done == nil {
		o.done = make(chan struct{})
		go c.writeOwed(o.done)
	}
}

// Owed returns how many entries of [Chain.Later] are not written yet.
func (c *Chain) Owed() int {
	c.owed.mu.Lock()
	defer c.owed.mu.Unlock()
	return len(c.owed.queue)
}

func (c *Chain) writeOwed(done chan struct{}) {
	defer close(done)
	o := &c.owed
	for {
		o.mu.Lock()
		if len(o.queue) == 0 {
			o.done = nil
			o.mu.Unlock()
			return
		}
		next, lastTry := o.queue[0], o.closing
		o.mu.Unlock()
		// An attempt that fails may have been written all the same. The entry is
		// then there twice, which is better than not at all.
		err := c.Ready(c.ctx)
		if err == nil {
			_, err = c.Append(c.ctx, next)
		}
		switch {
		case err == nil:
			o.mu.Lock()
			o.queue = o.queue[1:]
			o.mu.Unlock()
		case lastTry:
			return
		default:
			time.Sleep(owedRetry)
		}
	}
}

// finish gives the owed entries a last try.
func (o *owed) finish(log hclog.Logger) {
	o.mu.Lock()
	o.closing = true
	done := o.done
	o.mu.Unlock()
	if done == nil {
		return
	}
	select {
	case <-done:
	case <-time.After(owedPatience):
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.queue) > 0 {
		log.Warn("the chain could not be told of attempts that failed, and may list their signatures as ok",
			"count", len(o.queue))
	}
}
