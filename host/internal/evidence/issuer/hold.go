package issuer

import (
	"context"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/evidence/ledger"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
)

// A boundLog is the ledger's log, with the chain's numbers read anew for each
// batch. This process's own entries would not do: another may have signed since,
// and a backup have taken the ledger back to just where this one left it.
type boundLog struct {
	store.Log
	chain Chain

	// Only encoders touch these.
	batch int64
	state *audit.State
}

func (l *boundLog) Append(ctx context.Context, encode store.Encoder) (journal.Head, error) {
	return l.Log.Append(ctx, func(tail *store.Tail) ([]byte, error) {
		if tail.Batch != l.batch {
			state, err := l.chain.State(ctx)
			if err != nil {
				return nil, err
			}
			l.batch, l.state = tail.Batch, state
		}
		return encode(tail)
	})
}

// used is the [ledger.Bound] for an encoder.
func (l *boundLog) used(ledgerID string) int64 { return l.state.LastReceipt(ledgerID) }

// Marks returns all that is known of the ledger apart from its lines: what its
// store knows, and the last number that the chain has signed.
func (i *Issuer) Marks(ctx context.Context) ([]store.Mark, error) {
	state, err := i.opts.Chain.State(ctx)
	if err != nil {
		return nil, err
	}
	marks, err := i.opts.Log.Marks(ctx)
	if err != nil {
		return nil, err
	}
	if genesis, err := store.Genesis(ctx, i.opts.Log.Live()); err == nil {
		marks = append(marks, ledger.Bound(state.LastReceipt).Mark(genesis.Origin))
	}
	return marks, nil
}

// Check returns the error that would stop the ledger, and otherwise how many
// lines it has. It writes nothing.
func (i *Issuer) Check(ctx context.Context) (lines int64, err error) {
	marks, err := i.Marks(ctx)
	if err != nil {
		return 0, err
	}
	ends, err := store.Ledger.Check(ctx, i.opts.Log.Live(), marks)
	if ends == nil || err != nil {
		return 0, err
	}
	return ends.Head.Size, nil
}

// Ready returns nil if the ledger can take a digest. It starts one if there is none.
func (i *Issuer) Ready(ctx context.Context) error {
	// The bound is read first, or it could be ahead of the head by right.
	state, err := i.opts.Chain.State(ctx)
	if err != nil {
		return err
	}
	signed := state.Receipts()
	head, err := i.opts.Log.Head(ctx)
	if err != nil {
		return err
	}
	used := ledger.Bound(func(ledgerID string) int64 { return signed[ledgerID] })
	if mark := used.Mark(head.Origin); mark.Size > head.Size {
		return store.Ledger.Stopped(i.opts.Log.Live().Name(), mark.Cut(head))
	}
	return nil
}
