package chain

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"sync/atomic"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
)

const (
	cacheMagic = "sealhost state 6\n"
	// farBehind is the gap, in bytes, above which another process's cache is worth
	// a look. An idle replica would otherwise fold hours of lines under the lock.
	farBehind = 1 << 20
)

// A fold keeps a [audit.State] level with a log. It starts from the cache if that is
// of these very lines, and otherwise from their beginning.
type fold struct {
	log   store.Log
	state atomic.Pointer[audit.State]

	mu store.Mutex
	at position // of state
	// cached is where the cache is, as far as this process knows.
	cached position
}

// A position says which lines a state is of.
type position struct {
	// Offset is the end of the last line, and Hash is its hash. That commits to
	// every line before it, and through the genesis to the archives.
	Offset int64        `json:"offset"`
	Hash   journal.Hash `json:"hash"`
	// Checkpoint names the last one that these lines were found to match.
	Checkpoint string `json:"checkpoint,omitzero"`
}

func (p position) heldBy(lines io.ReaderAt, size int64) bool {
	return p.Offset > 0 && p.Offset <= size && journal.Holds(lines, journal.Head{Offset: p.Offset, Hash: p.Hash})
}

type cache struct {
	At    position     `json:"at"`
	Facts *audit.State `json:"facts"`
}

func newFold(log store.Log) *fold {
	f := &fold{log: log}
	f.state.Store(audit.NewState())
	return f
}

// readLive brings the state up to the live volume's durable lines.
func (f *fold) readLive(ctx context.Context) (*audit.State, error) {
	if err := f.mu.Lock(ctx); err != nil {
		return nil, err
	}
	defer f.mu.Unlock()
	lines, err := f.log.Live().Open(ctx)
	if errors.Is(err, store.ErrMissing) {
		return f.state.Load(), nil
	} else if err != nil {
		return nil, err
	}
	defer lines.Close()
	return f.catchUp(ctx, lines, lines.Size())
}

// catchUp brings the state up to the first size bytes of lines. Work that is
// interrupted is not lost. The caller holds mu.
func (f *fold) catchUp(ctx context.Context, lines io.ReaderAt, size int64) (*audit.State, error) {
	if !f.at.heldBy(lines, size) {
		if err := f.restart(ctx, lines, size); err != nil {
			return nil, err
		}
	} else if size-f.at.Offset > farBehind {
		f.adoptCache(ctx, lines, size, f.at.Offset)
	}
	state := f.state.Load()
	err := eachEntry(ctx, journal.NewForward(lines, f.at.Offset, size), state.Apply, func(end int64, line []byte) {
		f.at.Offset, f.at.Hash = end, sha256.Sum256(line)
	})
	return state, err
}

// restart replaces a state that is not of these lines, as after a failed commit.
func (f *fold) restart(ctx context.Context, lines io.ReaderAt, size int64) error {
	if f.adoptCache(ctx, lines, size, 0) {
		return nil
	}
	state, err := stateBefore(ctx, f.log, lines, size)
	if err != nil {
		return err
	}
	f.at, f.cached = position{}, position{}
	f.state.Store(state)
	return nil
}

// adoptCache takes the cached state, if it is of these lines and past the offset.
func (f *fold) adoptCache(ctx context.Context, lines io.ReaderAt, size, offset int64) bool {
	c := store.Unpack[cache](cacheMagic, f.log.Live().Load(ctx, store.FoldedState))
	if c == nil || c.Facts == nil || c.At.Offset <= offset || !c.At.heldBy(lines, size) {
		return false
	}
	f.at, f.cached = c.At, c.At
	f.state.Store(c.Facts)
	return true
}

// An entry that can change a state is a genesis, or has one of these.
var succeeded, withheld = []byte(`"outcome":"ok"`), []byte(`"withheld":`)

// eachEntry applies the entries that can change a state, and then tells reached
// of the last whole line that it read. It checks no links, so that damage in one
// line hides no revocation in another.
func eachEntry(
	ctx context.Context, lines *journal.Forward, apply func(*audit.Entry), reached func(end int64, line []byte),
) error {
	var last []byte
	var end int64
	defer func() {
		if end > 0 {
			reached(end, last)
		}
	}()
	for ctx.Err() == nil {
		first := lines.Offset() == 0
		line, err := lines.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, journal.ErrLongLine):
			continue
		case err != nil:
			return err
		}
		if first || bytes.Contains(line, succeeded) || bytes.Contains(line, withheld) {
			if e, err := audit.ParseEntry(line); err == nil {
				apply(e)
			}
		}
		// A line that lacks its newline is read again. Applying it twice is harmless.
		if lines.Terminated() {
			last, end = append(last[:0], line...), lines.Offset()
		}
	}
	return ctx.Err()
}

// encodeCache returns the state as the cache holds it. The caller holds mu.
func (f *fold) encodeCache() []byte {
	f.cached = f.at
	return store.Pack(cacheMagic, &cache{f.at, f.state.Load()})
}
