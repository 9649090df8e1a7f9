package node

import (
	"context"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/keys/keysync"
	"github.com/sealhost/sealhost/host/registry"
)

// RevokeKey withdraws all trust in one of an identity's keys, or in its active
// key if keyID is empty, under every identity that has it. It works on a chain that
// has stopped. After a success, every running replica remembers it.
func (h *Host) RevokeKey(ctx context.Context, identity, keyID, reason string) (*registry.Key, error) {
	key, err := h.Keys.Revoke(ctx, identity, keyID, reason)
	if err != nil {
		return nil, err
	}
	return key, h.tellRevoked(ctx)
}

// StateKeys has the identity under [audit] sign how the keys stand now.
func (h *Host) StateKeys(ctx context.Context, q *api.KeyQuestion) (*api.KeyAnswer, error) {
	source := &keysync.Source{Keys: h.Keys, Signer: h.Signer, Notary: h.Config.Audit.Identity}
	return source.Answer(ctx, q)
}

// SyncKeys brings over a server's rotations and revocations of the keys that are
// pinned here. The answer must be signed by one of [Options.Notaries], or else by
// the identity under [audit]. No revocation is undone. If some of the changes
// fail, it returns the others with the error.
func (h *Host) SyncKeys(ctx context.Context, ask keysync.Ask) (*keysync.Report, error) {
	follower := &keysync.Follower{Keys: h.Keys, Notaries: h.GateTrust().Notaries}
	report, err := follower.Sync(ctx, ask)
	if err == nil && len(report.Changes) > 0 {
		err = h.tellRevoked(ctx)
	}
	return report, err
}
