package node

import (
	"context"

	"github.com/sealhost/sealhost/interceptor"
)

// attend remembers the revocations that others have made, and lets them know. What
// cannot be read now is read at the next call.
func (h *Host) attend(ctx context.Context) {
	look := func() error { return h.Keys.Settle(ctx) }
	if h.record.database == nil {
		_ = look()
	} else {
		_ = h.record.database.Attend(ctx, look)
	}
}

// tellReplicas returns once every running replica has seen what is in the database.
// Processes that share files see one another's changes without being told.
func (h *Host) tellReplicas(ctx context.Context) error {
	if h.record.database == nil {
		return nil
	}
	err := h.record.database.AwaitReplicas(ctx)
	// If a failover has come in between, this finds it, and stops them.
	_, _ = h.record.Chain().Marks(ctx)
	return err
}

// tellRevoked is tellReplicas after a revocation.
func (h *Host) tellRevoked(ctx context.Context) error {
	if err := h.tellReplicas(ctx); err != nil {
		return interceptor.Errorf(interceptor.Unavailable, "the key is revoked, but a failover could undo that: %w",
			err)
	}
	return nil
}

// examine is for a check that has failed. If the chain is damaged, it stops every process.
func (h *Host) examine(ctx context.Context) {
	if h.Chain.Examine(ctx) {
		_ = h.tellReplicas(ctx) // one that does not answer stops when it next looks
	}
}
