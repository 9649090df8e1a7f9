// Package supervisor keeps one plugin's process running: it starts it on first
// use, bounds every call, and replaces it when it dies or hangs.
package supervisor

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/rpc"
)

const (
	minBackoff = 100 * time.Millisecond
	maxBackoff = 10 * time.Second
	// A process that lived this long was not failing in a loop.
	stableAfter = 10 * time.Second
	// A start may take longer than a call, as for an interpreter on a cold disk.
	minStartTimeout = 10 * time.Second
	pingTimeout     = 2 * time.Second
)

// A Plugin is a supervised process. It is safe for concurrent use.
type Plugin struct {
	// SignWait is added to the timeout of Sign. It is set before the first call.
	SignWait time.Duration

	opts    rpc.Options
	timeout time.Duration

	ctx    context.Context // ends with Close
	cancel context.CancelFunc
	wg     sync.WaitGroup

	current  atomic.Pointer[run] // nil while there is no process
	restarts atomic.Int64

	mu       sync.Mutex
	starting chan struct{} // closed when the start under way ends
	failures int
	retryAt  time.Time
	lastErr  error
}

type run struct {
	*rpc.Client
	started time.Time
	probing atomic.Bool
	misses  misses
}

// New returns a plugin whose calls take at most timeout. It starts nothing.
func New(opts rpc.Options, timeout time.Duration) *Plugin {
	if opts.Logger == nil {
		opts.Logger = hclog.NewNullLogger()
	}
	ctx, cancel := context.WithCancel(context.Background())
	return &Plugin{opts: opts, timeout: timeout, ctx: ctx, cancel: cancel}
}

// Timeout returns the bound on each call.
func (p *Plugin) Timeout() time.Duration { return p.timeout }

// Restarts counts the processes that died or were replaced.
func (p *Plugin) Restarts() int64 { return p.restarts.Load() }

// Ping starts the process if need be, and checks that it answers.
func (p *Plugin) Ping(ctx context.Context) error {
	_, err := call(ctx, p, pingTimeout, ping, func(ctx context.Context, c *rpc.Client) (struct{}, error) {
		return struct{}{}, c.Ping(ctx)
	})
	return err
}

// Warm starts the process in the background, unless it runs or is backing off.
func (p *Plugin) Warm() {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_, _ = p.acquire(ctx)
}

// Close ends the process. Later calls fail.
func (p *Plugin) Close() error {
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	p.wg.Wait()
	return nil
}

// acquire returns the running process, or waits for a new one. During a
// back-off it fails at once, so that callers do not pile up.
func (p *Plugin) acquire(ctx context.Context) (*run, error) {
	for waited := false; ; {
		r := p.current.Load()
		if r != nil {
			select {
			case <-r.Done():
				p.retire(r, "ended")
			default:
				return r, nil
			}
		}
		p.mu.Lock()
		var err error
		switch {
		case p.ctx.Err() != nil:
			err = errors.New("the host is closed")
		case p.current.Load() != nil:
			p.mu.Unlock()
			continue
		case p.starting != nil:
		case waited || time.Now().Before(p.retryAt):
			err = p.lastErr
		default:
			p.starting = make(chan struct{})
			p.wg.Go(p.start)
		}
		starting := p.starting
		p.mu.Unlock()
		if err != nil {
			return nil, err
		}
		select {
		case <-starting:
			waited = true
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// start runs one process from its start to its end.
func (p *Plugin) start() {
	ctx, cancel := context.WithTimeout(p.ctx, max(p.timeout, minStartTimeout))
	client, err := rpc.Start(ctx, p.opts)
	cancel()
	r := &run{Client: client, started: time.Now()}
	p.mu.Lock()
	if err != nil {
		p.backOff(err)
	} else {
		p.current.Store(r)
	}
	close(p.starting)
	p.starting = nil
	p.mu.Unlock()
	if err != nil {
		return
	}
	select {
	case <-client.Done():
		p.retire(r, "ended")
		client.Kill()
	case <-p.ctx.Done():
		client.Close()
	}
}

// retire takes a process out of service, once.
func (p *Plugin) retire(r *run, how string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.current.CompareAndSwap(r, nil) || p.ctx.Err() != nil {
		return
	}
	p.restarts.Add(1)
	if time.Since(r.started) > stableAfter {
		p.failures = 0
	}
	p.opts.Logger.Warn("the plugin "+how+"; the next call starts a new one", "pid", r.PID())
	p.backOff(interceptor.Errorf(interceptor.Unavailable, "the plugin %s and is waiting to be restarted", how).
		WithHint("try again shortly"))
}

// backOff lets the first failure be retried at once. The caller holds mu.
func (p *Plugin) backOff(cause error) {
	p.lastErr = cause
	p.failures++
	if p.failures > 1 {
		wait := min(minBackoff<<min(p.failures-2, 10), maxBackoff)
		p.retryAt = time.Now().Add(wait/2 + rand.N(wait/2))
	}
}

// handleTimeout decides whether a call that began at start and ran out of time
// shows that the process is stuck. One slow call costs no other caller anything.
func (p *Plugin) handleTimeout(r *run, m method, start time.Time) {
	if r.misses.add(m, start) >= maxMisses {
		p.replace(r)
	} else {
		p.probe(r, pingTimeout)
	}
}

// replace takes a hung process out of service, and kills it in the background.
func (p *Plugin) replace(r *run) {
	p.retire(r, "hung")
	go r.Kill() // start waits for it
}

// probe replaces the process unless it answers a ping in time.
func (p *Plugin) probe(r *run, timeout time.Duration) {
	if !r.probing.CompareAndSwap(false, true) {
		return
	}
	go func() {
		defer r.probing.Store(false)
		ctx, cancel := context.WithTimeout(p.ctx, timeout)
		defer cancel()
		if errors.Is(r.Ping(ctx), context.DeadlineExceeded) {
			p.replace(r)
		}
	}()
}

// call runs one request, and notes what its end shows of the process.
func call[T any](
	ctx context.Context, p *Plugin, timeout time.Duration, m method, do func(context.Context, *rpc.Client) (T, error),
) (T, error) {
	r, err := p.acquire(ctx)
	if err != nil {
		var zero T
		return zero, err
	}
	start := time.Now()
	bounded, cancel := bound(ctx, timeout)
	defer cancel()
	result, err := do(bounded, r.Client)
	return result, p.noteEnd(ctx, r, m, start, timeout, err)
}

// bound returns a context with the only deadline that the plugin sees. It takes a
// call that outlasts it for stuck, which a caller in a hurry must not be able to
// bring about.
func bound(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(noDeadline{ctx}, timeout)
}

// noteEnd takes the error of a call that began at start, and returns the caller's.
func (p *Plugin) noteEnd(
	ctx context.Context, r *run, m method, start time.Time, timeout time.Duration, err error,
) error {
	switch {
	case err != nil && ctx.Err() != nil:
		// If every caller gives up early, no deadline is ever missed.
		p.probe(r, max(timeout, pingTimeout))
	case errors.Is(err, context.DeadlineExceeded):
		p.handleTimeout(r, m, start)
		return interceptor.Errorf(interceptor.Unavailable, "timed out after %v: %w", timeout, err)
	default:
		r.misses.answered(m)
	}
	return err
}

// noDeadline is a context that still ends with its parent.
type noDeadline struct{ context.Context }

func (noDeadline) Deadline() (time.Time, bool) { return time.Time{}, false }
