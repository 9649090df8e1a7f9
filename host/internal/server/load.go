package server

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sealhost/sealhost/interceptor"
)

const (
	// bodyBudget bounds the request bodies that have arrived and are being worked
	// on. Each is in memory several times over on its way to a plugin. Batches,
	// which hold theirs for long, have a budget of their own.
	bodyBudget = 8 << 20
	// uploadBudget bounds the bodies that are still arriving.
	uploadBudget = 32 << 20
	// answerBudget bounds the answers on their way out. Known callers and the
	// public each have one, so that strangers cannot cut a caller off.
	answerBudget = 64 << 20
	// Every connection may hold a body or an answer of these sizes, outside any budget.
	smallBody   = 8 << 10
	smallAnswer = 32 << 10
	// transferChunk is how much of a larger one is moved at a time. A client is
	// slow if that takes longer than the server's patience.
	transferChunk  = 256 << 10
	callerPatience = time.Second
	publicPatience = 250 * time.Millisecond
	// While there is signing to do, the public as a whole gets one chunk in this time.
	publicChunkEvery = 5 * time.Millisecond
	// queueTimeout is how long a request waits for its turn.
	queueTimeout = 5 * time.Second
	// While there is signing to do, public hashing rests restRatio times as long
	// as it works.
	restRatio  = 9
	signingLag = 250 * time.Millisecond
	// longestWork bounds what one rest makes up for, such as parsing a certificate.
	longestWork = 200 * time.Millisecond
)

var errBusy = interceptor.Errorf(interceptor.Unavailable, "the server is busy").WithHint("try again shortly")

// load shares the machine out. Each kind of work has its own bounded queue, so
// that no kind can crowd out another, and what anyone may ask for comes last. A
// place in a queue is never held while the server waits for a client.
type load struct {
	inFlight        *atomic.Int64 // requests to sign or to seal
	lastSigned      *atomic.Int64 // Unix nanoseconds
	draining        *atomic.Bool
	bodies, batches *semaphore.Weighted
	pacing          *sync.Mutex // held while a public answer rests

	uploads, callerAnswers, publicAnswers *transferBudget

	certifying, auditing, proving, verifying, downloading, reading, batching *pool
}

func newLoad() load {
	return load{
		inFlight: new(atomic.Int64), lastSigned: new(atomic.Int64), draining: new(atomic.Bool),
		bodies: semaphore.NewWeighted(bodyBudget), batches: semaphore.NewWeighted(bodyBudget),
		pacing: new(sync.Mutex),

		uploads:       newTransferBudget(uploadBudget, callerPatience),
		callerAnswers: newTransferBudget(answerBudget, callerPatience),
		publicAnswers: newTransferBudget(answerBudget, publicPatience),

		certifying: newPool(4, 64), auditing: newPool(2, 64), proving: newPool(2, 64), verifying: newPool(2, 32),
		downloading: newPool(4, 256), reading: newPool(8, 256), batching: newPool(8, 64),
	}
}

// A pool lets some requests work while a bounded number wait.
type pool struct{ working, admitted chan struct{} }

func newPool(workers, waiters int) *pool {
	return &pool{make(chan struct{}, workers), make(chan struct{}, workers+waiters)}
}

// enter returns what ends the turn, which may be called more than once.
func (p *pool) enter(ctx context.Context) (leave func(), err error) {
	select {
	case p.admitted <- struct{}{}:
	default:
		return nil, errBusy
	}
	select {
	case p.working <- struct{}{}:
		return sync.OnceFunc(func() { <-p.working; <-p.admitted }), nil
	case <-ctx.Done():
	case <-time.After(queueTimeout):
	}
	<-p.admitted
	return nil, errBusy
}

// enterSigning has no queue of its own: the plugin and the chain are the queue.
func (l *load) enterSigning(limit int64) (leave func(), err error) {
	if l.inFlight.Add(1) > limit {
		l.inFlight.Add(-1)
		return nil, errBusy
	}
	return l.leaveSigning, nil
}

func (l *load) leaveSigning() {
	l.lastSigned.Store(time.Now().UnixNano())
	l.inFlight.Add(-1)
}

// reserve sets memory aside for a body that has arrived.
func reserve(ctx context.Context, budget *semaphore.Weighted, size int64) (release func(), err error) {
	if size <= smallBody {
		return func() {}, nil
	}
	size = min(size, bodyBudget)
	ctx, cancel := context.WithTimeout(ctx, queueTimeout)
	defer cancel()
	if budget.Acquire(ctx, size) != nil {
		return nil, errBusy
	}
	return func() { budget.Release(size) }, nil
}

// giveWay returns a progress callback that makes hashing yield to signing. The
// hashing goroutines call it one at a time, so its sleep stops them all.
func (l *load) giveWay() func(done, total int64) {
	woke := time.Now()
	return func(_, _ int64) {
		worked := time.Since(woke)
		if worked < time.Millisecond {
			return
		}
		l.rest(restRatio * min(worked, longestWork))
		woke = time.Now()
	}
}

// pacePublic follows each chunk of a public answer. The answers rest in turn, so
// more of them do not take more from signing.
func (l *load) pacePublic() {
	l.pacing.Lock()
	defer l.pacing.Unlock()
	l.rest(publicChunkEvery)
}

// rest sleeps if there is signing to do.
func (l *load) rest(d time.Duration) {
	if l.inFlight.Load() > 0 || time.Since(time.Unix(0, l.lastSigned.Load())) < signingLag {
		time.Sleep(d)
	}
}
