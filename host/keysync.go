package host

import (
	"context"

	"github.com/sealhost/sealhost/host/internal/keysync"
	"github.com/sealhost/sealhost/host/registry"
)

// A KeyQuestion asks a server how the keys that are pinned elsewhere stand.
type KeyQuestion = keysync.Question

// A KeyAnswer is the statement that a server's notary signs in reply.
type KeyAnswer = keysync.Answer

// A KeySyncReport says what [Host.SyncKeys] changed.
type KeySyncReport = keysync.Report

// AnswerKeyQuestion has the identity under [audit] sign how the keys stand now.
func (h *Host) AnswerKeyQuestion(ctx context.Context, q *KeyQuestion) (*KeyAnswer, error) {
	source := &keysync.Source{Keys: h.keys, Signer: h.signer, Notary: h.cfg.Audit.Identity}
	return source.Answer(ctx, q)
}

// SyncKeys brings over a server's rotations and revocations of the keys that are
// pinned here. The answer must be signed by one of [Options.Notaries], or else by
// the identity under [audit]. No revocation is undone. If some of the changes
// fail, it returns the others with the error.
func (h *Host) SyncKeys(ctx context.Context, ask func(context.Context, *KeyQuestion) (*KeyAnswer, error)) (*KeySyncReport, error) {
	follower := &keysync.Follower{Keys: h.keys, Notaries: h.gateTrust().Notaries}
	report, err := follower.Sync(ctx, ask)
	if err == nil && len(report.Changes) > 0 {
		err = h.tellRevoked(ctx)
	}
	return report, err
}

// KeyIsRemote reports whether a server signs with one of an identity's keys,
// through the plugin remote. It starts no plugin.
func (h *Host) KeyIsRemote(ctx context.Context, identity string, key *registry.Key) bool {
	return h.keys.IsRemote(ctx, identity, key)
}
