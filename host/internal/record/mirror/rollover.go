package mirror

import (
	"context"
	"errors"

	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
)

var errRolledOver = errors.New("the chain was rolled over meanwhile")

// A closedChain is one that a rollover has ended at this head.
type closedChain journal.Head

func (c closedChain) Head(context.Context) (journal.Head, error) { return journal.Head(c), nil }
func (closedChain) Doubt()                                       {}

// uploadClosed sends what the sink lacks of the chain that was rolled over into
// the one with this origin, and of those before it.
func (m *Mirror) uploadClosed(ctx context.Context, origin string, lateNotes bool) error {
	done := m.closedDone.Load()
	if m.opts.Archive == nil || (done != nil && *done == origin) {
		return nil
	}
	end, err := chain.RolledOver(ctx, m.opts.Volume)
	if err != nil {
		return err
	}
	if end != nil {
		if err := m.uploadArchive(ctx, *end, lateNotes); err != nil {
			return err
		}
	}
	m.closedDone.CompareAndSwap(done, &origin) // unless a checkpoint was signed meanwhile
	return nil
}

// uploadArchive passes over one that has been moved to other storage.
func (m *Mirror) uploadArchive(ctx context.Context, end journal.Head, lateNotes bool) error {
	opts := m.opts
	opts.Volume = m.opts.Archive(end.Origin)
	ends, err := store.HoldSource(ctx, opts.Volume, nil)
	if store.IsLoss(err) || (ends != nil && ends.Head.Hash != end.Hash) {
		m.opts.Logger.Warn("an archived chain is damaged, and is not mirrored; run sealhost audit verify",
			"archive", opts.Volume.Name())
		return nil
	} else if ends == nil || err != nil {
		return err
	}
	opts.Chain = closedChain(ends.Head)
	closed := New(opts)
	closed.lateNotes.Store(lateNotes)
	if err := closed.upload(ctx); err != nil {
		return err
	}
	m.closedAt.Store(&ends.Head)
	return nil
}
