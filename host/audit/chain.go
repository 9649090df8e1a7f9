package audit

import (
	"context"
	"path/filepath"
	"time"

	"github.com/sealhost/sealhost/host/internal/auditdir"
	"github.com/sealhost/sealhost/host/internal/journal"
	"github.com/sealhost/sealhost/interceptor"
)

// FileName is the chain's name in its folder.
const FileName = auditdir.Chain

const lostHint = "put the whole file back, or run: sealhost audit restore; " +
	"to begin a new chain on purpose, move its whole folder away"

// Options are the optional settings of a [Chain].
type Options struct {
	// Synced is told how long each fsync took.
	Synced func(time.Duration)
	// Previous is the head that a new chain's genesis names.
	Previous *Head
}

// A Chain appends to the audit chain in a folder. It is safe for concurrent
// use, and any number of processes may share the folder. Callers who wait
// together share one fsync.
type Chain struct {
	dir     string
	journal *journal.Journal
}

// New returns the chain in dir. The first call that needs the file opens it,
// reading only its ends, or starts it if dir never had one.
func New(dir string, opts Options) *Chain {
	c := &Chain{dir: dir}
	var previous *journal.Head
	if p := opts.Previous; p != nil {
		previous = &journal.Head{Origin: p.Origin, Size: p.Size}
		_ = previous.Hash.UnmarshalText([]byte(p.Hash)) // a wrong hash fails verification
	}
	c.journal = journal.New(journal.Options{
		Path: filepath.Join(dir, FileName), Name: "audit chain", LostHint: lostHint,
		Previous: previous, Guard: c.guard, Synced: opts.Synced,
	})
	return c
}

// guard refuses a chain that has less than its last checkpoint saw.
func (c *Chain) guard(head journal.Head) error {
	last, err := LatestCheckpoint(c.dir)
	switch {
	case interceptor.KindOf(err) == interceptor.NotFound:
		return nil
	case err != nil:
		return interceptor.Errorf(interceptor.Unavailable, "cannot read the audit chain's last checkpoint: %w", err).
			WithHint("put a good copy in its place; %s has the stored ones", filepath.Join(c.dir, auditdir.Checkpoints))
	case head.Size < last.Size:
		err = interceptor.Errorf(interceptor.Unavailable, "has %d lines, but its last checkpoint covers %d", head.Size, last.Size)
	case head.Origin != last.Origin:
		err = interceptor.Errorf(interceptor.Unavailable, "has the origin %s, but its last checkpoint is of %q", head.Origin, last.Origin)
	default:
		return nil
	}
	return interceptor.Errorf(interceptor.Unavailable, "the audit chain in %s %w", c.dir, err).WithHint(lostHint)
}

// Append writes e with the next seq, prev and time, and returns the head that
// ends with it once it is on disk. After an error the entry may be in the
// chain or not.
func (c *Chain) Append(ctx context.Context, e *Entry) (Head, error) {
	if e.Event == "" || e.Event == EventGenesis || e.Event == EventRecovered {
		return Head{}, interceptor.Errorf(interceptor.Invalid, "an entry with the event %q cannot be appended", e.Event)
	}
	head, err := c.journal.Append(ctx, e.encode)
	return headOf(head), err
}

// Head checks that the chain can be used, and returns its head. Every line up
// to that is on disk.
func (c *Chain) Head(ctx context.Context) (Head, error) {
	head, err := c.journal.Head(ctx)
	return headOf(head), err
}

// Ready opens the chain if it is not open, and checks it if the last write
// failed. Otherwise it costs nothing.
func (c *Chain) Ready(ctx context.Context) error { return c.journal.Ready(ctx) }

// Close releases the file. The error is always nil.
func (c *Chain) Close() error {
	c.journal.Close()
	return nil
}
