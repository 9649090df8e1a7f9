package keys

import (
	"context"
	"errors"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// A signature that meets a rotation waits up to rotationPatience for its end.
const (
	rotationPatience = 20 * time.Second
	rotationPoll     = 5 * time.Millisecond
)

// errBehind is wrapped by a refusal that the chain alone is the cause of.
var errBehind = errors.New("the registry does not say so")

// ForSigning returns the key that may sign for a purpose now, or an error of
// kind NotFound if nothing is pinned. [Keys.Confirm] has the last word.
func (k *Keys) ForSigning(ctx context.Context, identity string, purpose interceptor.Purpose) (*registry.Key, error) {
	if key := k.justConfirmed(identity, purpose); key != nil {
		return key, nil
	}
	key, err := k.signingKey(ctx, k.chain.Recent(), identity, purpose)
	if interceptor.KindOf(err) != interceptor.Denied {
		return key, err
	}
	// What this process last saw may be out of date, or be half of a rotation.
	for deadline := time.Now().Add(rotationPatience); ; {
		rotating := k.stored.Claimed(ctx, identity)
		state, err := k.chain.State(ctx)
		if err != nil {
			return nil, err
		}
		key, err := k.signingKey(ctx, state, identity, purpose)
		if !errors.Is(err, errBehind) || !rotating || !pause(ctx, deadline) {
			return key, err
		}
	}
}

// pause waits a moment, and reports whether there is time for another look.
func pause(ctx context.Context, deadline time.Time) bool {
	select {
	case <-time.After(rotationPoll):
		return time.Now().Before(deadline)
	case <-ctx.Done():
		return false
	}
}

// signingKey is the one answer to "which key may sign this?".
func (k *Keys) signingKey(
	ctx context.Context, state *audit.State, identity string, purpose interceptor.Purpose,
) (*registry.Key, error) {
	if only := k.ReservedFor(identity); only != "" && only != purpose {
		return nil, interceptor.Errorf(interceptor.Denied, "%q signs each %s and nothing else", identity, only).
			WithHint("%s", secondKey(identity, purpose))
	}
	ring, err := k.registry.Keyring(ctx, identity)
	if err != nil {
		return nil, err
	}
	key := ring.Active()
	if key == nil {
		return nil, revokedError(identity)
	}
	if status, at := StatusInChain(state, ring, key); status != registry.Active {
		return nil, behindError(identity, status, at)
	}
	key = amendedIn(state, identity, key)
	revoked, err := k.revoked(ctx, key.ID)
	if err != nil {
		return nil, err
	}
	has, err := k.jobOf(ctx, state, identity, key)
	switch {
	case err != nil:
		return nil, err
	case revoked:
		return nil, revokedError(identity)
	case state.RetiredAs(key.ID) != "":
		return nil, retiredElsewhere(state, identity, key.ID)
	case !has.allows(purpose):
		return nil, interceptor.Errorf(interceptor.Denied, "the key of %q signs no %s: it %v", identity, purpose, has).
			WithHint("%s", secondKey(identity, purpose))
	case !key.Allows(purpose):
		return nil, interceptor.Errorf(interceptor.Denied, "the key of %q has the usage %v, which lacks %s",
			identity, key.Usage, purpose).
			WithHint("%s", secondKey(identity, purpose))
	case unrecorded(state, identity, key):
		return key, checkNoOtherKey(state, identity, key.ID)
	}
	return key, nil
}

// Amended returns a key with the additions that the chain has now, which a restored registry may lack.
func (k *Keys) Amended(ctx context.Context, identity string, key *registry.Key) (*registry.Key, error) {
	state, err := k.chain.State(ctx)
	if err != nil {
		return nil, err
	}
	return amendedIn(state, identity, key), nil
}

func amendedIn(state *audit.State, identity string, key *registry.Key) *registry.Key {
	if later := state.Key(identity, key.ID).Additions; later.Amended.After(key.Amended) {
		key = new(*key) // the registry's is shared
		key.CatchUp(later)
	}
	return key
}

func behindError(identity string, status registry.Status, at audit.Stamp) error {
	return interceptor.Errorf(interceptor.Denied, "the key of %q is %s, by entry %d of the audit chain, though %w",
		identity, status, at.Seq, errBehind).
		WithHint("the registry was put back from a backup, or a change was cut short; run: sealhost key repair")
}

// retiredElsewhere returns nil unless the key was retired under one of its names.
func retiredElsewhere(state *audit.State, identity, keyID string) error {
	name := state.RetiredAs(keyID)
	if name == "" {
		return nil
	}
	return interceptor.Errorf(interceptor.Denied, "the key of %q was retired as %q, and signs under no name",
		identity, name).
		WithHint("sealhost key rotate %s --generate", identity)
}

func revokedError(identity string) error {
	return interceptor.Errorf(interceptor.Denied, "the key of %q is revoked", identity).
		WithHint("sealhost key rotate %s --generate", identity)
}

// unrecorded reports whether a key is pinned only by a PEM file that somebody
// put in the registry.
func unrecorded(state *audit.State, identity string, key *registry.Key) bool {
	return key.ValidFrom.IsZero() && !key.Opaque() && state.Key(identity, key.ID).Pinned.IsZero()
}

// checkNoOtherKey keeps a file that has appeared from taking over an identity.
func checkNoOtherKey(state *audit.State, identity, keyID string) error {
	known, ok := state.Current(identity)
	if !ok || known == keyID {
		return nil
	}
	where := ""
	if holder := state.Key(identity, known).Holder; holder != "" {
		where = " in " + holder
	}
	return interceptor.Errorf(interceptor.Denied,
		"the audit chain has %q with the key %.16s%s, and nobody has pinned the key %.16s that is here now",
		identity, known, where, keyID).
		WithHint("is --config missing? If this key is to take over: sealhost key pin %s", identity)
}

// RecordPin writes the entry for a key from [Keys.ForSigning] if it is pinned
// only by a PEM file. No key signs before the chain has an entry that pins it,
// or a keyring has it.
func (k *Keys) RecordPin(ctx context.Context, identity string, key *registry.Key) error {
	if !unrecorded(k.chain.Recent(), identity, key) {
		return nil
	}
	_, err := k.chain.Append(ctx, func(turn chain.Turn) (*audit.Entry, error) {
		if !unrecorded(turn.State, identity, key) {
			return nil, nil
		}
		return keyEntry(ctx, identity, actionPin, key), checkNoOtherKey(turn.State, identity, key.ID)
	})
	return err
}

// CheckRoute keeps a copy in a file from standing in for a key that has signed
// in a back end, as it would if the configuration were left out.
func (k *Keys) CheckRoute(ctx context.Context, identity string, key *registry.Key, route *plugin.Route) error {
	if !k.chain.Recent().Key(identity, key.ID).Guarded {
		return nil
	}
	return k.CheckStandIn(ctx, identity, key, route)
}

// CheckStandIn is like CheckRoute, for a caller who has appended nothing.
func (k *Keys) CheckStandIn(ctx context.Context, identity string, key *registry.Key, route *plugin.Route) error {
	if !route.Fallback {
		return nil
	}
	state, err := k.durableState(ctx)
	if err != nil {
		return err
	}
	facts := state.Key(identity, key.ID)
	if _, err := route.PublicKey(ctx, identity); err != nil || !facts.Guarded {
		return err
	}
	return standInError(identity, facts.Holder)
}

func standInError(identity, holder string) error {
	return interceptor.Errorf(interceptor.Denied,
		"%q has signed in the interceptor %s, and would now sign with a PEM key", identity, holder).
		WithHint("is --config missing? If the PEM key is to take over: sealhost key pin %s", identity)
}

// Replaced reports whether the identity's key is no longer this one. If it is
// being replaced, it first waits for that to end.
func (k *Keys) Replaced(ctx context.Context, identity string, key *registry.Key) bool {
	for deadline := time.Now().Add(rotationPatience); ; {
		rotating := k.stored.Claimed(ctx, identity)
		if ring, err := k.registry.Keyring(ctx, identity); err == nil && ring.Active() != nil &&
			ring.Active().ID != key.ID {
			return true
		}
		if !rotating || !pause(ctx, deadline) {
			return false
		}
	}
}
