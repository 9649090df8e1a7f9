// Package mirror copies an audit chain to a write-once sink, and reads it back.
//
// A chain's objects are ORIGIN/entries/FIRST-END.jsonl, the lines from seq FIRST
// up to END, and ORIGIN/checkpoints/NAME, for notes and their time stamps.
// Processes that share a chain upload without a lock, so segments may overlap;
// where they do, they must agree.
// ORIGIN/successors/ID says that the chain sealhost/ID has taken its place.
package mirror

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	// pace gathers a busy host's entries into fewer objects.
	pace       = time.Second
	maxBackoff = 30 * time.Second
	// patience bounds the wait for a required mirror, and the last catching up,
	// however large the backlog is.
	patience = 30 * time.Second
)

// A Chain says how far the volume may be copied.
type Chain interface {
	// Head fails while the chain is stopped.
	Head(ctx context.Context) (journal.Head, error)
	// Doubt stops the chain until [Mirror.Hold] passes again.
	Doubt()
}

// Options describe a mirror.
type Options struct {
	Sink interceptor.Sink
	// Target identifies the sink's settings, so that a new bucket gets the whole chain.
	Target string
	// Required makes [Mirror.Await] wait.
	Required bool
	Volume   store.Volume
	// Archive, if set, returns the volumes that rollovers have closed.
	Archive func(origin string) store.Volume
	Chain   Chain
	Logger  hclog.Logger
}

// A Mirror keeps a sink level with a chain. It is safe for concurrent use.
type Mirror struct {
	opts Options

	// reached is the last head that is known to be in the sink.
	reached atomic.Pointer[journal.Head]
	// closedAt is the same for the chain before a rollover. closedDone has the
	// live chain's origin while nothing is left to send of those before it.
	closedAt   atomic.Pointer[journal.Head]
	closedDone atomic.Pointer[string]

	mu      sync.Mutex
	round   *round // the upload under way, if any
	vetting vetting
	// lateNotes is true if a note or a stamp may be new, though the latest is not.
	lateNotes atomic.Bool

	start   sync.Once
	wake    chan struct{}
	stop    context.CancelFunc // nil until the first nudge
	stopped chan struct{}
}

type round struct {
	done chan struct{}
	err  error
}

// New returns a mirror, which the caller must close.
func New(opts Options) *Mirror {
	if opts.Logger == nil {
		opts.Logger = hclog.NewNullLogger()
	}
	m := &Mirror{opts: opts, wake: make(chan struct{}, 1), stopped: make(chan struct{})}
	m.reached.Store(&journal.Head{})
	return m
}

// ErrNone is the error where a mirror is needed and there is none.
var ErrNone error = interceptor.Errorf(interceptor.Invalid, "no mirror is configured").
	WithHint("add [audit.mirror] to the configuration")

// Required reports whether signatures wait for the mirror.
func (m *Mirror) Required() bool { return m.opts.Required }

// Nudge has the background copy what is new.
func (m *Mirror) Nudge() {
	m.start.Do(func() {
		var ctx context.Context
		ctx, m.stop = context.WithCancel(context.Background())
		go m.run(ctx)
	})
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

func (m *Mirror) run(ctx context.Context) {
	defer close(m.stopped)
	for pause := pace; ; {
		select {
		case <-m.wake:
		case <-ctx.Done():
			return
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
		if err := m.Sync(ctx); err == nil {
			pause = pace
		} else if ctx.Err() == nil {
			m.warn(err)
			pause = min(2*pause, maxBackoff)
			m.Nudge()
		}
	}
}

// Await returns once head is in the sink, if the mirror is required. Callers who
// wait together share uploads, and a failure.
func (m *Mirror) Await(ctx context.Context, head journal.Head) error {
	if !m.opts.Required {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for !m.has(head) {
		fresh, err := m.join(ctx)
		if err == nil && fresh && !m.has(head) {
			err = fmt.Errorf("the chain %s was replaced meanwhile", head.Origin)
		}
		if err != nil && !m.has(head) {
			return fmt.Errorf("the required mirror did not take it: %w", err)
		}
	}
	return nil
}

// AwaitCheckpoints has new checkpoints sent, and waits for that if the mirror is
// required.
func (m *Mirror) AwaitCheckpoints(ctx context.Context) error {
	m.closedDone.Store(new("")) // one may be of an archive
	m.lateNotes.Store(true)
	m.Nudge()
	if !m.opts.Required {
		return nil
	}
	if err := m.Sync(ctx); err != nil {
		return fmt.Errorf("mirror: %w", err)
	}
	return nil
}

func (m *Mirror) has(head journal.Head) bool {
	covers := func(sent *journal.Head) bool {
		return sent != nil && sent.Origin == head.Origin && sent.Size >= head.Size
	}
	return covers(m.reached.Load()) || covers(m.closedAt.Load())
}

// Sync returns once every line and checkpoint there is now is in the sink.
func (m *Mirror) Sync(ctx context.Context) error {
	for {
		if fresh, err := m.join(ctx); fresh || err != nil {
			return err
		}
	}
}

// join waits for the upload under way, or starts a fresh one.
func (m *Mirror) join(ctx context.Context) (fresh bool, err error) {
	m.mu.Lock()
	r := m.round
	fresh = r == nil
	if fresh {
		r = &round{done: make(chan struct{})}
		m.round = r
		go func() {
			r.err = m.upload(context.WithoutCancel(ctx)) // others depend on it
			m.mu.Lock()
			m.round = nil
			m.mu.Unlock()
			close(r.done)
		}()
	}
	m.mu.Unlock()
	select {
	case <-r.done:
		return fresh, r.err
	case <-ctx.Done():
		return fresh, ctx.Err()
	}
}

// Level copies whatever the sink lacks, and returns the head reached. If the
// sink has lost lines, that is logged and the whole chain is sent again.
func (m *Mirror) Level(ctx context.Context) (journal.Head, error) {
	head, err := m.opts.Chain.Head(ctx)
	if err != nil {
		return head, err
	}
	sent := m.Sent(ctx, head.Origin)
	held, err := m.Held(ctx, head.Origin)
	if err == nil && held < sent {
		m.opts.Logger.Warn("the mirror has lost lines; sending the chain again", "took", sent, "has", held)
		err = m.saveCursor(ctx, cursor{Target: m.opts.Target})
	}
	if err == nil {
		m.lateNotes.Store(true)
		err = m.Sync(ctx)
	}
	if err != nil {
		return head, fmt.Errorf("mirror: %w", err)
	}
	return head, nil
}

// LostLines words the fault of a sink that holds less than it acknowledged.
func LostLines(sent, held int64) string {
	return fmt.Sprintf("it has lost lines: it took %d, and now has %d", sent, held)
}

// Lag returns how many entries the sink is not known to have.
func (m *Mirror) Lag(ctx context.Context) (int64, error) {
	head, err := m.opts.Chain.Head(ctx)
	return max(head.Size-m.Sent(ctx, head.Origin), 0), err
}

// Close makes a last attempt to catch up, if there was a nudge.
func (m *Mirror) Close() {
	m.start.Do(func() {})
	if m.stop == nil {
		return
	}
	m.stop()
	<-m.stopped
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if err := m.Sync(ctx); err != nil {
		m.warn(err)
	}
}

func (m *Mirror) warn(err error) {
	if store.IsLoss(err) {
		m.opts.Logger.Error("nothing is sent to the mirror", "error", err, "hint", interceptor.HintOf(err))
		return
	}
	lag, _ := m.Lag(context.Background())
	m.opts.Logger.Warn("the mirror is behind the chain; sealhost audit mirror catches it up", "lag", lag, "error", err)
}
