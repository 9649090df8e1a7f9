package audit

import (
	"context"
	"time"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/store/file"
	"github.com/sealhost/sealhost/interceptor"
)

// FileName is the chain's name in its folder.
const FileName = file.ChainName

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
type Chain struct{ log *file.Log }

// New returns the chain in dir. The first call that needs the file opens it,
// reading only its ends, or starts it if dir never had one.
func New(dir string, opts Options) *Chain {
	var previous *journal.Head
	if p := opts.Previous; p != nil {
		previous = &journal.Head{Origin: p.Origin, Size: p.Size}
		_ = previous.Hash.UnmarshalText([]byte(p.Hash)) // a wrong hash fails verification
	}
	return &Chain{file.NewLog(file.Options{Dir: dir, Kind: store.Chain, Previous: previous, Synced: opts.Synced})}
}

// Append writes e with the next seq, prev and time, and returns the head that
// ends with it once it is on disk. After an error the entry may be in the
// chain or not.
func (c *Chain) Append(ctx context.Context, e *Entry) (Head, error) {
	if e.Event == "" || e.Event == EventGenesis || e.Event == EventRecovered {
		return Head{}, interceptor.Errorf(interceptor.Invalid, "an entry with the event %q cannot be appended", e.Event)
	}
	placed := *e
	head, err := c.log.Append(ctx, func(tail *store.Tail) ([]byte, error) {
		at := tail.Next(placed.Event)
		placed.Seq, placed.Prev, placed.Time = at.Seq, at.Prev.String(), at.Time
		return placed.Line()
	})
	return headOf(head), err
}

// Head checks that the chain can be used, and returns its head. Every line up
// to that is on disk.
func (c *Chain) Head(ctx context.Context) (Head, error) {
	head, err := c.log.Head(ctx)
	return headOf(head), err
}

// Ready opens the chain if it is not open, and checks it if the last write
// failed. Otherwise it costs nothing.
func (c *Chain) Ready(ctx context.Context) error { return c.log.Ready(ctx) }

// Close releases the file. The error is always nil.
func (c *Chain) Close() error {
	c.log.Close()
	return nil
}
