package keys

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// FullKeyring is like [Keys.Keyring], with the keys that only the chain has yet, and
// each with the usage that counts. It is what another registry should follow.
func (k *Keys) FullKeyring(ctx context.Context, identity string) (*registry.Keyring, error) {
	ring, err := k.Keyring(ctx, identity)
	if err != nil {
		return nil, err
	}
	state, err := k.chain.State(ctx)
	if err != nil {
		return nil, err
	}
	level(ring, state)
	for _, key := range ring.Keys {
		key.Usage = k.Usage(identity, key)
	}
	return ring, nil
}

// RevokedAmong returns those of the keys that the registry or the chain has revoked.
func (k *Keys) RevokedAmong(ctx context.Context, keyIDs []string) (found []string, err error) {
	state, err := k.chain.State(ctx)
	if err != nil {
		return nil, err
	}
	for _, id := range keyIDs {
		revoked, err := k.revoked(ctx, id)
		if err != nil {
			return nil, err
		}
		if revoked || !state.Revoked("", id).IsZero() {
			found = append(found, id)
		}
	}
	return found, nil
}

// Followed is a change that another registry had made first.
type Followed struct {
	Identity string `json:"identity"`
	// Action is "revoke", "pin" if the key has gained additions, or "rotate" if it took
	// the place of PreviousKeyID.
	Action        string `json:"action"`
	KeyID         string `json:"key_id"`
	PreviousKeyID string `json:"previous_key_id,omitzero"`
}

// ErrUnrelated says that two keyrings have only their name in common.
var ErrUnrelated = errors.New("the keyrings share no key")

// FollowRevocations revokes each key of an identity whose ID is listed.
func (k *Keys) FollowRevocations(
	ctx context.Context, identity string, revoked []string, reason string,
) (done []Followed, err error) {
	ring, err := k.registry.Keyring(ctx, identity)
	if err != nil {
		return nil, err
	}
	for _, key := range ring.Keys {
		if key.Opaque() || key.Status == registry.Revoked || !slices.Contains(revoked, key.ID) {
			continue
		}
		if _, err := k.revoke(ctx, identity, key.ID, reason); err != nil {
			return done, err
		}
		done = append(done, Followed{Identity: identity, Action: audit.ActionRevoke, KeyID: key.ID})
	}
	return done, nil
}

// FollowRotations adds the keys that have followed the pinned one in theirs, one
// entry for each, and retires keys as of their dates. No key's status ever rises.
func (k *Keys) FollowRotations(
	ctx context.Context, theirs *registry.Keyring, reason string,
) (done []Followed, err error) {
	identity := theirs.Identity
	// A look at a copy spares the lock, and the write, where nothing has changed.
	ring, err := k.registry.Keyring(ctx, identity)
	if err != nil {
		return nil, err
	}
	if step, err := k.followStep(clone(ring), theirs); step == nil {
		return nil, err
	}
	for {
		var step *rotation
		var owesRevocation bool
		follow := func(ring *registry.Keyring, state *audit.State) (_ *audit.Entry, err error) {
			level(ring, state)
			if step, err = k.followStep(ring, theirs); step == nil {
				return nil, err
			}
			if err := k.keepSpent(state, identity, step.key); err != nil {
				return nil, err
			}
			owesRevocation = step.key.Status == registry.Revoked && state.Revoked(identity, step.key.ID).IsZero()
			return step.entry(ctx, state, identity, reason), nil
		}
		err := k.update(ctx, identity, "the same command again", follow)
		if err != nil || step == nil {
			return done, err
		}
		done = append(done, Followed{identity, actionRotate, step.key.ID, step.previous.ID})
		if step.isNew && owesRevocation {
			if _, err := k.revoke(ctx, identity, step.key.ID, reason); err != nil {
				return done, err
			}
			done = append(done, Followed{Identity: identity, Action: audit.ActionRevoke, KeyID: step.key.ID})
		}
	}
}

// keepSpent keeps a key that was revoked or retired here from coming back.
func (k *Keys) keepSpent(state *audit.State, identity string, key *registry.Key) error {
	if key.Status != registry.Active {
		return nil
	}
	// The registry is not asked: it is being updated, and a key that it has revoked
	// under another name is revoked under every one.
	if at := state.Revoked(identity, key.ID); !at.IsZero() {
		lower(key, registry.Revoked, at.Time)
	} else if !state.Key(identity, key.ID).Retired.IsZero() {
		return retiredError(identity, key.ID)
	}
	return nil
}

// A rotation is one key in the place of another. If the key is not new, only the
// date of the other's retirement has changed.
type rotation struct {
	key, previous *registry.Key
	isNew         bool
}

func (r *rotation) entry(ctx context.Context, state *audit.State, identity, reason string) *audit.Entry {
	e := keyEntry(ctx, identity, actionRotate, r.key)
	e.PreviousKeyID, e.Reason = r.previous.ID, reason
	if r.isNew {
		e.Interceptor = state.Key(identity, r.previous.ID).Holder
	}
	return e
}

// followStep takes ring one rotation nearer to theirs. It returns nil if there
// is none left, and does no I/O.
func (p Policy) followStep(ring, theirs *registry.Keyring) (*rotation, error) {
	// Their keys came as JSON, and Keyring.Find would take them for opaque.
	indexOf := func(key *registry.Key) int {
		return slices.IndexFunc(theirs.Keys, func(their *registry.Key) bool {
			return !key.Opaque() && their.ID == key.ID
		})
	}
	if !slices.ContainsFunc(ring.Keys, func(key *registry.Key) bool { return indexOf(key) >= 0 }) {
		return nil, ErrUnrelated
	}
	// A rotation by hand was dated when it was made here, which is too late.
	for i, key := range ring.Keys[:len(ring.Keys)-1] {
		if at := indexOf(key); at >= 0 && key.Status == registry.Retired &&
			endsBefore(theirs.Keys[at], key.ValidUntil) {
			key.ValidUntil = theirs.Keys[at].ValidUntil
			return &rotation{key: ring.Keys[i+1], previous: key}, nil
		}
	}
	last := ring.Keys[len(ring.Keys)-1]
	at := indexOf(last)
	switch {
	case at < 0:
		return nil, diverged(ring.Identity, "its newest key here, %.16s, is none of the server's", last.ID)
	case at+1 < len(theirs.Keys):
		return p.succeed(ring, theirs.Keys[at], theirs.Keys[at+1])
	case last.Status == registry.Active && theirs.Keys[at].Status == registry.Retired:
		return nil, diverged(ring.Identity, "the server has retired the key %.16s, and has none in its place", last.ID)
	}
	return nil, nil
}

func endsBefore(key *registry.Key, t time.Time) bool {
	return !key.ValidUntil.IsZero() && key.ValidUntil.Before(t)
}

// succeed appends their next key to ring, whose last key is their old one.
func (p Policy) succeed(ring *registry.Keyring, old, next *registry.Key) (*rotation, error) {
	last := ring.Keys[len(ring.Keys)-1]
	key, err := p.newKey(ring, &interceptor.PublicKey{SPKI: next.SPKI, Usage: next.Usage},
		Options{Algorithm: next.Algorithm, OtherAlgorithms: next.OtherAlgorithms})
	switch {
	case err != nil:
		return nil, err
	case key.Opaque() || key.ID != next.ID:
		return nil, diverged(ring.Identity, "the server has no public key for the one that follows %.16s", last.ID)
	case ring.Find(key.ID) != nil:
		return nil, diverged(ring.Identity, "the key %.16s came earlier here than on the server", key.ID)
	}
	if active := ring.Active(); active != nil {
		active.Status, active.ValidUntil = registry.Retired, key.ValidFrom
		if endsBefore(old, active.ValidUntil) {
			active.ValidUntil = old.ValidUntil
		}
	}
	key.CatchUp(next.Additions)
	if !next.ValidFrom.IsZero() {
		key.ValidFrom = next.ValidFrom
	}
	if next.Status == registry.Revoked { // so that it is never trusted, even between two entries
		lower(key, registry.Revoked, time.Now())
	}
	ring.Keys = append(ring.Keys, key)
	return &rotation{key: key, previous: last, isNew: true}, nil
}

func diverged(identity, format string, args ...any) error {
	return interceptor.Errorf(interceptor.Denied, "%q cannot follow the server's rotations: "+format,
		append([]any{identity}, args...)...).
		WithHint("compare the output of sealhost key show %s here and there", identity)
}
