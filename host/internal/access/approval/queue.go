package approval

import (
	"context"
	"sync"
)

// queues line up the attempts that ask for the same thing. Of many retries, one then
// reaches the back end, and the others learn that it has used their approval.
type queues struct {
	mu     sync.Mutex
	byWhat map[string]*queue
}

type queue struct {
	turn    chan struct{} // full while an attempt is under way
	members int           // guarded by queues.mu
	// approval is the last that an attempt went on with. Whoever has the turn owns it.
	approval string
}

// join waits for the turn, which lasts until leave is called.
func (qs *queues) join(ctx context.Context, what string) (q *queue, leave func(), err error) {
	qs.mu.Lock()
	if qs.byWhat == nil {
		qs.byWhat = map[string]*queue{}
	}
	if q = qs.byWhat[what]; q == nil {
		q = &queue{turn: make(chan struct{}, 1)}
		qs.byWhat[what] = q
	}
	q.members++
	qs.mu.Unlock()

	quit := func() {
		qs.mu.Lock()
		defer qs.mu.Unlock()
		if q.members--; q.members == 0 {
			delete(qs.byWhat, what)
		}
	}
	select {
	case q.turn <- struct{}{}:
		return q, func() { <-q.turn; quit() }, nil
	case <-ctx.Done():
		quit()
		return nil, nil, ctx.Err()
	}
}
