package auditor

import (
	"context"
	"crypto/ed25519"
	"slices"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/keys"
)

// A Key is one whose checkpoints vouch for the chain.
type Key struct {
	Identity    string `json:"identity"`
	KeyID       string `json:"key_id,omitzero"`
	VerifierKey string `json:"verifier_key"`
	// Registry is where the key was taken from. It is empty for a given key.
	Registry    string `json:"registry,omitzero"`
	Checkpoints int    `json:"checkpoints"`
	// PinnedBy is the caller in the entry that pinned it, at PinnedSeq, if the
	// chain has one.
	PinnedBy  string `json:"pinned_by,omitzero"`
	PinnedSeq int64  `json:"pinned_seq,omitzero"`
}

// givenKeys are verifier keys that are trusted in place of a registry.
type givenKeys []string

func (g givenKeys) check() error {
	for _, key := range g {
		if err := audit.CheckVerifierKey(key); err != nil {
			return err
		}
	}
	return nil
}

func (g givenKeys) Signer(_ context.Context, c *audit.Checkpoint) (string, time.Time, error) {
	if i := slices.IndexFunc(g, c.SignedBy); i >= 0 {
		identity, _, _ := strings.Cut(g[i], "+")
		return identity, time.Time{}, nil
	}
	return "", time.Time{}, keys.Reject(certificate.BadSignature, "it is not signed by a given key")
}

// credit counts a trusted checkpoint for the identity's key that signed it.
func (r *run) credit(ctx context.Context, c *audit.Checkpoint, identity string) {
	signed := func(k *Key) bool { return k.Identity == identity && c.SignedBy(k.VerifierKey) }
	if i := slices.IndexFunc(r.report.Keys, signed); i >= 0 {
		r.report.Keys[i].Checkpoints++
		return
	}
	candidates := r.keysOf(ctx, identity)
	if i := slices.IndexFunc(candidates, signed); i >= 0 {
		candidates[i].Checkpoints = 1
		r.report.Keys = append(r.report.Keys, candidates[i])
	}
}

func (r *run) keysOf(ctx context.Context, identity string) (all []*Key) {
	for _, key := range r.given {
		all = append(all, &Key{Identity: identity, VerifierKey: key})
	}
	if len(r.given) > 0 || r.auditor.Registry == nil {
		return all
	}
	ring, err := r.auditor.Registry.Keyring(ctx, identity)
	if err != nil {
		return nil
	}
	for _, key := range ring.Keys {
		public, _ := key.Public().(ed25519.PublicKey)
		if verifierKey, err := audit.VerifierKey(identity, public); err == nil {
			all = append(all,
				&Key{Identity: identity, KeyID: key.ID, VerifierKey: verifierKey, Registry: r.auditor.Registry.Dir()})
		}
	}
	return all
}

// notePin finds who pinned the keys that vouch.
func (r *run) notePin(e *audit.Entry) {
	for _, key := range r.report.Keys {
		if key.PinnedBy == "" && key.Identity == e.Identity && key.KeyID == e.KeyID && key.KeyID != "" {
			key.PinnedBy, key.PinnedSeq = e.Caller, e.Seq
		}
	}
}

// checkChosenKeys keeps a chain that the auditor's own keys never signed from passing.
func (r *run) checkChosenKeys() {
	if r.passedOver > 0 {
		r.warn("%d stored checkpoint(s) are by other keys than those given, and do not count", r.passedOver)
	}
	if r.chosen && r.report.Checkpoints == 0 {
		r.fault("no checkpoint is signed by a key that was given")
	}
}
