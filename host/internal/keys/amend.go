package keys

import (
	"bytes"
	"context"
	"reflect"
	"slices"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/format"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// AttachX509 gives an identity's active key, which must have the ID, an X.509 chain
// in place of any that it has.
func (k *Keys) AttachX509(ctx context.Context, identity, keyID string, chain *format.X509Chain) (*registry.Key, error) {
	return k.amend(ctx, identity, keyID, func(key *registry.Key) (*audit.Entry, error) {
		if slices.EqualFunc(key.X509, chain.DER(), bytes.Equal) {
			return nil, nil
		}
		key.X509 = chain.DER()
		key.MarkAmended()
		e := keyEntry(ctx, identity, actionX509, key)
		e.Subject = chain.Name()
		return e, nil
	})
}

// AttachPGP gives an identity's active key, which must still be as it was read, an OpenPGP certificate.
func (k *Keys) AttachPGP(
	ctx context.Context, identity string, read *registry.Key, c *registry.PGP,
) (*registry.Key, error) {
	return k.amend(ctx, identity, read.ID, func(key *registry.Key) (*audit.Entry, error) {
		if reflect.DeepEqual(key.PGP, c) {
			return nil, nil
		} else if !reflect.DeepEqual(key.PGP, read.PGP) {
			return nil, interceptor.Errorf(interceptor.Unavailable, "the OpenPGP certificate of %q has just changed",
				identity).WithHint("run the command again")
		}
		key.PGP = c
		key.MarkAmended()
		e := keyEntry(ctx, identity, actionPGP, key)
		e.Subject = c.Fingerprint.String()
		return e, nil
	})
}

// amend has change edit the active key, and return the entry for that, or nil if there
// was nothing to do.
func (k *Keys) amend(
	ctx context.Context, identity, keyID string, change func(*registry.Key) (*audit.Entry, error),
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
		if err := conflict(state, ring); err != nil {
			return nil, err
		}
		return change(key)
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
	_, err = k.amend(ctx, identity, their.ID, func(key *registry.Key) (*audit.Entry, error) {
		key.CatchUp(their.Additions)
		e := keyEntry(ctx, identity, actionPin, key)
		e.Reason = reason
		return e, nil
	})
	if err != nil {
		return nil, err
	}
	return []Followed{{Identity: identity, Action: actionPin, KeyID: their.ID}}, nil
}
