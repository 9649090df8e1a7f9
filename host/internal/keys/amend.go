package keys

import (
	"bytes"
	"context"
	"slices"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/format"
	"github.com/sealhost/sealhost/host/registry"
)

// AttachX509 gives an identity's active key, which must have the ID, an X.509 chain
// in place of any that it has.
func (k *Keys) AttachX509(ctx context.Context, identity, keyID string, chain *format.X509Chain) (*registry.Key, error) {
	return k.amend(ctx, identity, keyID, func(key *registry.Key) *audit.Entry {
		if slices.EqualFunc(key.X509, chain.DER(), bytes.Equal) {
			return nil
		}
		key.X509 = chain.DER()
		key.MarkAmended()
		e := keyEntry(ctx, identity, actionX509, key)
		e.Subject = chain.Name()
		return e
	})
}

// amend has change edit the active key, and return the entry for that, or nil if there
// was nothing to do.
func (k *Keys) amend(
	ctx context.Context, identity, keyID string, change func(*registry.Key) *audit.Entry,
) (key *registry.Key, err error) {
	if err := k.chain.Ready(ctx); err != nil {
		return nil, err
	}
	edit := func(ring *registry.Keyring, state *audit.State) (*audit.Entry, error) {
		level(ring, state)
		if key = ring.Active(); key == nil {
			return nil, revokedError(identity)
		} else if key.ID != keyID {
			return nil, api.Rotated(identity)
		}
		return change(key), conflict(state, ring)
	}
	err = k.update(ctx, identity, repairCommand, edit)
	return key, err
}

// FollowAdditions gives the active key what it has gained in theirs.
func (k *Keys) FollowAdditions(ctx context.Context, theirs *registry.Keyring, reason string) ([]Followed, error) {
	identity, their := theirs.Identity, theirs.Active()
	ring, err := k.registry.Keyring(ctx, identity)
	if err != nil {
		return nil, err
	}
	if ours := ring.Active(); ours == nil || their == nil || ours.ID != their.ID || !their.Amended.After(ours.Amended) {
		return nil, nil
	}
	_, err = k.amend(ctx, identity, their.ID, func(key *registry.Key) *audit.Entry {
		key.CatchUp(their.Additions)
		e := keyEntry(ctx, identity, actionPin, key)
		e.Reason = reason
		return e
	})
	if err != nil {
		return nil, err
	}
	return []Followed{{Identity: identity, Action: actionPin, KeyID: their.ID}}, nil
}
