package chain

import (
	"context"
	"fmt"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/tree"
	"github.com/sealhost/sealhost/interceptor"
)

// A Source holds the chain against one thing that is known of its past. If the
// chain is behind that or differs, the error wraps a [*store.Loss].
type Source func(context.Context) error

// Check is the first rule of the record: it holds the chain against each source in
// turn. It adds no entry. On a long chain with no cache, it takes a while.
func (c *Chain) Check(ctx context.Context) error {
	for _, hold := range append([]Source{c.holdState, c.holdDamage, c.holdCheckpoint}, c.opts.Sources...) {
		if err := hold(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (c *Chain) holdMarks(ctx context.Context) error {
	marks, err := c.log.Marks(ctx)
	if err == nil {
		_, err = store.Chain.Check(ctx, c.log.Live(), marks)
	}
	return err
}

// holdState fails if the state cannot be rebuilt.
func (c *Chain) holdState(ctx context.Context) error {
	_, err := c.writing.readLive(ctx)
	return err
}

// Matched notes that the chain has the root of the checkpoint with this name, so
// that the next process need not work that out again.
func (c *Chain) Matched(ctx context.Context, name string) {
	if c.writing.mu.Lock(ctx) == nil {
		c.writing.at.Checkpoint = name
		c.writing.mu.Unlock()
	}
}

// holdCheckpoint compares the chain's root with that of its latest checkpoint,
// unless it has been matched.
func (c *Chain) holdCheckpoint(ctx context.Context) error {
	volume := c.log.Live()
	latest, err := Parse(volume.LatestNote(ctx))
	if err != nil {
		return interceptor.Errorf(interceptor.Unavailable, "cannot read the audit chain's last checkpoint: %w", err).
			WithHint("put a good copy in its place")
	}
	if latest == nil {
		return nil
	}
	name := store.NoteName(latest.Size, latest.Note)
	if err := c.writing.mu.Lock(ctx); err != nil {
		return err
	}
	matched := c.writing.at.Checkpoint
	c.writing.mu.Unlock()
	if name == matched {
		return nil
	}
	view, err := c.index.View(ctx)
	if interceptor.KindOf(err) == interceptor.Denied {
		problem := "cannot be held against its last checkpoint: " + err.Error()
		return store.Chain.Stopped(volume.Name(), &store.Loss{Problem: problem, Differs: true})
	} else if err != nil {
		return err
	}
	defer view.Close()
	if latest.Origin != view.Head.Origin {
		return nil // the store knows whether that origin was superseded
	}
	if same, err := Extends(view, latest); err != nil {
		return err
	} else if same {
		c.Matched(ctx, name)
		return nil
	}
	return store.Chain.Stopped(volume.Name(), &store.Loss{
		Problem: fmt.Sprintf("was rewritten: it does not match its last checkpoint, at %d lines", latest.Size),
		Mark: store.Mark{
			Source: "its last checkpoint", Head: journal.Head{Origin: latest.Origin, Size: latest.Size},
		},
		Differs: true,
	})
}

// Extends reports whether the view begins with what the checkpoint covers.
func Extends(view *tree.View, c *audit.Checkpoint) (bool, error) {
	return view.Matches(c.Origin, tlog.Tree{N: c.Size, Hash: c.Root})
}

// Parse reads what a store returned as a checkpoint, which is nil for no note.
func Parse(note *store.Note, err error) (*audit.Checkpoint, error) {
	if note == nil {
		return nil, err
	}
	c, err := audit.ParseCheckpoint(note.Text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", note.Where, err)
	}
	return c, nil
}
