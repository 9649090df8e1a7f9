package notary

import (
	"context"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/caller"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

// A Rollover says which chain was closed, and which goes on.
type Rollover struct {
	// Needed is false for a record in a database. Nothing else is then set.
	Needed bool       `json:"needed"`
	Closed audit.Head `json:"closed,omitzero"`
	// Archive is where the closed chain is, and Origin that of the new one.
	Archive string `json:"archive,omitzero"`
	Origin  string `json:"origin,omitzero"`
}

// A Rolling chain can begin a new volume.
type Rolling interface {
	Rollover(ctx context.Context, log store.Roller, e *audit.Entry) (closed, started journal.Head, err error)
}

// Rollover closes the live chain under a checkpoint of the identity, and starts a new one.
func (n *Notary) Rollover(ctx context.Context, c Rolling, identity string) (*Rollover, error) {
	log, ok := n.Log.(store.Roller)
	if !ok {
		return &Rollover{}, nil
	}
	// This shows that the closing checkpoint can be signed, while nothing has changed.
	if _, err := n.Checkpoint(ctx, identity); err != nil {
		return nil, err
	}
	closed, started, err := c.Rollover(ctx, log,
		&audit.Entry{Event: audit.EventRollover, Outcome: audit.OK, Caller: caller.Of(ctx), Auth: caller.AuthOf(ctx)})
	if err != nil {
		return nil, err
	}
	// A checkpoint's own entry comes after it, so only the new chain can take that of the last.
	if _, err := n.Checkpoint(ctx, identity); err != nil {
		return nil, interceptor.Errorf(interceptor.Unavailable,
			"the record goes on as %s, but the closing checkpoint failed: %w", started.Origin, err).
			WithHint("mend the cause, and run: sealhost audit checkpoint")
	}
	return &Rollover{
		Needed: true, Closed: chain.HeadOf(closed), Archive: n.Log.Archive(closed.Origin).Name(),
		Origin: started.Origin,
	}, nil
}
