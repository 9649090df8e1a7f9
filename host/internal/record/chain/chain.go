// Package chain is the audit chain as the host writes it, and keeps the first
// two rules of the record. It takes no entry before it has been held against
// all that is known of it. And it folds the entries into a [audit.State], which a
// writer can consult under the chain's lock.
package chain

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/singleflight"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/tree"
)

// The state is cached once so many bytes of lines have been folded, which bounds
// what the next process must read. A busy host does so once in cacheInterval, and
// with a large state so seldom that it takes one part in cacheShare of the lock's time.
const (
	cacheAfter    = 32 << 10
	cacheInterval = time.Second
	cacheShare    = 500
)

// indexAfter is how many lines a running host leaves for a look-up to index.
const indexAfter = 4096

// Options are the optional settings of a [Chain].
type Options struct {
	// Sources are what is known of the chain outside its store. They run before the
	// first entry, with no lock held, and again after each loss.
	Sources []Source
	// Meanwhile, if set, runs beside them.
	Meanwhile func(context.Context)
	// Admitted, if set, is called once they have passed. It may append.
	Admitted func(context.Context)
	// Appended, if set, is called after each entry.
	Appended func()
	// ReadOnly keeps a process that only reads from leaving a cache.
	ReadOnly bool
	Logger   hclog.Logger
}

// A Chain is safe for concurrent use.
type Chain struct {
	log   store.Log
	opts  Options
	index *tree.Index
	// writing is ahead of the durable lines during a commit, and reading never is.
	writing, reading *fold
	nextCache        time.Time // guarded by writing.mu
	// ahead is true after a failed commit, whose entries writing may still have.
	ahead atomic.Bool

	admitted  atomic.Bool
	admission singleflight.Group
	owed      owed
	flush     sync.Once

	// indexing is held while the index is extended in the background, and guards indexed.
	indexing sync.Mutex
	indexed  journal.Head

	ctx    context.Context // ends with Close
	cancel context.CancelFunc
}

// New returns the chain in a log. The caller must close it before the log.
func New(log store.Log, opts Options) *Chain {
	if opts.Logger == nil {
		opts.Logger = hclog.NewNullLogger()
	}
	c := &Chain{log: log, opts: opts, index: tree.NewIndex(log.Live()), writing: newFold(log), reading: newFold(log)}
	c.index.Broken = func(ctx context.Context) { c.Examine(ctx) }
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

// Index returns the index of the live volume.
func (c *Chain) Index() *tree.Index { return c.index }

// Memory returns what is kept of the chain apart from its lines.
func (c *Chain) Memory() store.Memory { return c.log }

// KeepIndexed has the index catch up in the background, if the chain has grown
// far enough, to this head. The next look-up would have to do that otherwise.
func (c *Chain) KeepIndexed(head journal.Head) {
	if !c.indexing.TryLock() {
		return
	}
	if head.Size < indexAfter || (head.Origin == c.indexed.Origin && head.Size < c.indexed.Size+indexAfter) {
		c.indexing.Unlock()
		return
	}
	c.indexed = head
	go func() {
		defer c.indexing.Unlock()
		if view, err := c.index.View(c.ctx); err == nil {
			view.Close()
		}
	}()
}

// State returns the state of the lines that are durable now. It writes nothing.
func (c *Chain) State(ctx context.Context) (*audit.State, error) { return c.reading.readLive(ctx) }

// Recent returns the state as of this process's last entry, without reading.
// It serves to refuse early; only a [Decision] is sure to see all entries.
func (c *Chain) Recent() *audit.State { return c.writing.state.Load() }

// A Turn is an entry's place in the chain, while the lock is held.
type Turn struct {
	// State is that of all entries before it.
	State *audit.State
	// Tail is the chain up to it.
	Tail *store.Tail
}

// Has reports whether e, which an earlier turn placed after a head, is in the chain.
func (t Turn) Has(before journal.Head, e *audit.Entry) bool {
	if before.Size == 0 {
		return false
	}
	line, err := e.Line()
	end := before.After(line)
	return err == nil && end.Offset <= t.Tail.Offset && journal.Holds(t.Tail.Lines, end)
}

// A Decision returns the entry for a turn, or nil to append none.
type Decision func(Turn) (*audit.Entry, error)

// Append writes the entry that decide returns, and returns the head that ends
// with it once it is durable. It does so even for a caller who has left: see [store.Outlast].
// After an error the entry may be in the chain or not.
func (c *Chain) Append(ctx context.Context, decide Decision) (journal.Head, error) {
	return c.AppendTo(ctx, c.log, decide)
}

// Record is Append for an entry that is decided already.
func (c *Chain) Record(ctx context.Context, e *audit.Entry) (journal.Head, error) {
	return c.Append(ctx, func(Turn) (*audit.Entry, error) { return e, nil })
}

// AppendTo is like Append, through an appender that a [store.Recorder] was given.
func (c *Chain) AppendTo(ctx context.Context, log store.Appender, decide Decision) (journal.Head, error) {
	ctx, cancel := store.Outlast(ctx)
	defer cancel()
	if err := c.admit(ctx); err != nil {
		return journal.Head{}, err
	}
	var cache []byte
	var folded bool
	head, err := log.Append(ctx, func(tail *store.Tail) (line []byte, err error) {
		line, cache, err = c.encode(ctx, tail, decide)
		folded = line != nil
		return line, err
	})
	if err != nil {
		if folded {
			c.ahead.Store(true)
		}
		return journal.Head{}, c.noteLoss(err)
	}
	c.saveCache(ctx, cache)
	if c.opts.Appended != nil {
		c.opts.Appended()
	}
	return head, nil
}

// encode runs under the chain's lock. It returns a cache too, if one is due,
// which may be saved once the line is durable.
func (c *Chain) encode(ctx context.Context, tail *store.Tail, decide Decision) (line, cache []byte, err error) {
	f := c.writing
	if err := f.mu.Lock(ctx); err != nil {
		return nil, nil, err
	}
	defer f.mu.Unlock()
	if f.at.Offset != tail.Offset || f.at.Hash != tail.Hash {
		if _, err := f.catchUp(ctx, tail.Lines, tail.Offset); err != nil {
			return nil, nil, err
		}
	}
	state := f.state.Load()
	e, err := decide(Turn{state, tail})
	if e == nil || err != nil {
		return nil, nil, err
	}
	if line, err = Place(e, tail.Head); err != nil {
		return nil, nil, err
	}
	state.Apply(e)
	head := tail.After(line)
	f.at.Offset, f.at.Hash = head.Offset, head.Hash
	return line, c.dueCache(), nil
}

// Place gives e the seq, prev and time of the entry after head, and returns its line.
func Place(e *audit.Entry, head journal.Head) ([]byte, error) {
	at := head.Next(e.Event)
	e.Seq, e.Prev, e.Time = at.Seq, at.Prev.String(), at.Time
	return e.Line()
}

// dueCache returns the state to cache, or nil. The caller holds writing.mu.
func (c *Chain) dueCache() []byte {
	f := c.writing
	grown := f.at.Offset-f.cached.Offset >= cacheAfter
	// Matching a checkpoint again is cheap while the chain is this small.
	matched := f.at.Checkpoint != f.cached.Checkpoint && f.at.Offset >= cacheAfter
	if (!grown && !matched) || time.Now().Before(c.nextCache) {
		return nil
	}
	start := time.Now()
	cache := f.encodeCache()
	c.nextCache = start.Add(max(cacheInterval, cacheShare*time.Since(start)))
	return cache
}

func (c *Chain) saveCache(ctx context.Context, cache []byte) {
	if cache == nil {
		return
	}
	if err := c.log.Live().Save(ctx, store.FoldedState, cache); err != nil {
		c.opts.Logger.Debug("cannot cache the chain's state; it will be rebuilt", "error", err)
	}
}

// Flush gives the entries that are owed a last try. No more can be owed after it.
func (c *Chain) Flush() { c.flush.Do(func() { c.owed.finish(c.opts.Logger) }) }

// Close flushes the chain, and caches its state.
func (c *Chain) Close() {
	c.Flush()
	if c.admitted.Load() {
		c.cacheDurable()
	} else if !c.opts.ReadOnly {
		c.cacheRead()
	}
	c.cancel()
	c.indexing.Lock() // it saves what it has, before the log is closed
	defer c.indexing.Unlock()
}

// cacheRead caches the state of a process that has only read, if it had to read
// far. Where no writer has left one, every check of a signature would otherwise
// read the whole chain.
func (c *Chain) cacheRead() {
	f := c.reading
	if !f.mu.TryLock() {
		return // closing does not wait for a reader
	}
	defer f.mu.Unlock()
	if f.at.Offset-f.cached.Offset > farBehind {
		c.saveIfDurable(f.at, f.encodeCache())
	}
}

// cacheDurable caches the state now, unless that would save the next process
// little, or a commit has failed and left the state ahead of the chain.
func (c *Chain) cacheDurable() {
	if c.writing.mu.Lock(c.ctx) != nil {
		return
	}
	c.nextCache = time.Time{}
	at, cache := c.writing.at, c.dueCache()
	c.writing.mu.Unlock()
	c.saveIfDurable(at, cache)
}

func (c *Chain) saveIfDurable(at position, cache []byte) {
	if cache == nil {
		return
	}
	lines, err := c.log.Live().Open(c.ctx)
	if err != nil {
		return
	}
	defer lines.Close()
	if at.heldBy(lines, lines.Size()) {
		c.saveCache(c.ctx, cache)
	}
}

// HeadOf returns a head as entries and reports give it. The hash is empty if it
// is not known.
func HeadOf(h journal.Head) audit.Head {
	head := audit.Head{Origin: h.Origin, Size: h.Size}
	if h.Hash != (journal.Hash{}) {
		head.Hash = h.Hash.String()
	}
	return head
}
