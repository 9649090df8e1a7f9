package keys

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// Revoke withdraws all trust in one of an identity's keys, or in its active key
// if keyID is empty, under every identity that has it. It does not wait for a
// chain that is stopped, which gets the entry once it goes on.
func (k *Keys) Revoke(ctx context.Context, identity, keyID, reason string) (*registry.Key, error) {
	if _, err := k.registry.Keyring(ctx, identity); err != nil {
		return nil, err
	}
	// The first entry ends the key under every name. The rest tells the keyrings.
	key, err := k.revoke(ctx, identity, keyID, reason)
	if interceptor.KindOf(err) == interceptor.Unavailable && !errors.Is(err, errHalfDone) {
		return k.revokeUnrecorded(ctx, identity, keyID, err)
	} else if err != nil {
		return nil, err
	}
	others, err := k.registry.Identities(ctx)
	if err != nil {
		return nil, err
	}
	for _, other := range others {
		ring, err := k.registry.Keyring(ctx, other)
		if other == identity || err != nil || ring.Find(key.ID) == nil {
			continue
		}
		if _, err := k.revoke(Overseen(ctx, nil), other, key.ID, reason); err != nil {
			return nil, err
		}
	}
	return key, nil
}

// revokeUnrecorded revokes a key although the chain has failed with the cause.
func (k *Keys) revokeUnrecorded(ctx context.Context, identity, keyID string, cause error) (*registry.Key, error) {
	ring, err := k.registry.Keyring(ctx, identity)
	if err != nil {
		return nil, cause
	}
	ring = clone(ring)
	if state, err := k.chain.State(ctx); err == nil {
		level(ring, state)
	}
	key := ring.Find(keyID)
	if keyID == "" {
		key = cmp.Or(ring.Active(), ring.Keys[len(ring.Keys)-1])
	}
	if key == nil {
		return nil, cause
	}
	f, ok := finding(key.ID, "")
	if !ok {
		return nil, cause
	}
	if err := k.chain.Memory().Share(ctx, f); err != nil {
		if revoked, _ := k.recall(ctx); slices.Contains(revoked, key.ID) {
			return nil, interceptor.Errorf(interceptor.Unavailable,
				"only this machine knows that the key is revoked: %w", cause).
				WithHint("%s; then run the command again", interceptor.HintOf(cause))
		}
		return nil, cause
	}
	k.keep(ctx, "", key.ID)
	lower(key, registry.Revoked, time.Now())
	// For those who get only the pins. A database takes a keyring only with its chain.
	err = k.registry.Update(ctx, identity, func(stored *registry.Keyring) error {
		if pinned := stored.Find(key.ID); pinned != nil {
			lower(pinned, registry.Revoked, key.ValidUntil)
		}
		return nil
	}, nil)
	if err != nil && !store.IsLoss(err) {
		return nil, interceptor.Errorf(interceptor.Unavailable,
			"the key is revoked, but its pin does not say so yet: %w", err).
			WithHint("%s; then finish with: %s", interceptor.HintOf(err), repairCommand)
	}
	k.log.Warn("the key is revoked, and the audit chain gets the entry once it goes on; "+
		"to record a reason, run this again then", "error", cause)
	return key, nil
}

func (k *Keys) revoke(ctx context.Context, identity, keyID, reason string) (key *registry.Key, err error) {
	withdraw := func(ring *registry.Keyring, state *audit.State) (*audit.Entry, error) {
		stored := ring.Active()
		storedStatus := map[string]registry.Status{}
		for _, key := range ring.Keys {
			storedStatus[key.ID] = key.Status
		}
		level(ring, state)
		key = ring.Find(keyID)
		if keyID == "" {
			// Without an active one, this finishes an earlier try.
			key = cmp.Or(ring.Active(), stored, ring.Keys[len(ring.Keys)-1])
		}
		if key == nil {
			return nil, interceptor.Errorf(interceptor.NotFound, "%q has no %s key", identity, keyID).
				WithHint("sealhost key show %s lists the IDs for --key-id", identity)
		}
		at := state.Revoked(identity, key.ID)
		if storedStatus[key.ID] == registry.Revoked && !at.IsZero() && cmp.Or(reason, at.Reason) == at.Reason {
			return nil, nil
		}
		lower(key, registry.Revoked, time.Now())
		e := keyEntry(ctx, identity, audit.ActionRevoke, key)
		e.Reason = reason
		return e, nil
	}
	err = k.update(ctx, identity, repairCommand, withdraw)
	if err == nil || errors.Is(err, errHalfDone) {
		_, _ = k.Remember(ctx) // the chain has it
	}
	return key, err
}

// A Repair is a key that the registry and the chain disagreed on.
type Repair struct {
	Identity string `json:"identity"`
	// Key is as it is now, and In is where it was changed: "registry" or "chain".
	Key *registry.Key `json:"key"`
	In  string        `json:"in"`
}

// Repair brings each keyring up to the changes that the chain has, and records
// the revocations and rotations that only the registry has.
func (k *Keys) Repair(ctx context.Context) (repairs []Repair, err error) {
	if err := k.chain.Ready(ctx); err != nil {
		return nil, err
	}
	identities, err := k.registry.Identities(ctx)
	if err != nil {
		return nil, err
	}
	var firstErr error // one damaged keyring must not keep the others behind
	for _, identity := range identities {
		done, err := k.repair(ctx, identity)
		repairs, firstErr = append(repairs, done...), cmp.Or(firstErr, err)
	}
	return repairs, firstErr
}

// Level is Repair, with a line for each change.
func (k *Keys) Level(ctx context.Context) (changes []string, err error) {
	repairs, err := k.Repair(ctx)
	for _, r := range repairs {
		changes = append(changes,
			fmt.Sprintf("the key %.16s of %q is %s, which the %s lacked", r.Key.ID, r.Identity, r.Key.Status, r.In))
	}
	return changes, err
}

func (k *Keys) repair(ctx context.Context, identity string) (repairs []Repair, err error) {
	ring, err := k.registry.Keyring(ctx, identity)
	if err != nil {
		return nil, err
	}
	state, err := k.chain.State(ctx)
	if err != nil {
		return nil, err
	}
	if len(level(clone(ring), state)) > 0 || narrow(clone(ring), state) {
		var changed []*registry.Key
		catchUp := func(ring *registry.Keyring, state *audit.State) (*audit.Entry, error) {
			changed = level(ring, state)
			return nil, nil
		}
		if err := k.update(ctx, identity, repairCommand, catchUp); err != nil {
			return nil, err
		}
		for _, key := range changed {
			repairs = append(repairs, Repair{identity, key, "registry"})
		}
	}
	for i, key := range ring.Keys {
		entry := missingEntry(ctx, ring, i, state)
		if entry == nil {
			continue
		}
		if _, err := k.chain.Append(ctx, func(chain.Turn) (*audit.Entry, error) { return entry, nil }); err != nil {
			return repairs, err
		}
		repairs = append(repairs, Repair{identity, key, "chain"})
	}
	return repairs, nil
}

// missingEntry returns the entry that ended the keyring's key i, if the chain
// lacks it. Without that entry an older keyring would bring the key back.
func missingEntry(ctx context.Context, ring *registry.Keyring, i int, state *audit.State) *audit.Entry {
	key := ring.Keys[i]
	if key.Opaque() || !state.Revoked(ring.Identity, key.ID).IsZero() {
		return nil
	}
	if key.Status == registry.Revoked {
		return keyEntry(ctx, ring.Identity, audit.ActionRevoke, key)
	}
	replaced := key.Status == registry.Retired && i+1 < len(ring.Keys)
	if !replaced || !state.Key(ring.Identity, key.ID).Retired.IsZero() {
		return nil
	}
	entry := keyEntry(ctx, ring.Identity, actionRotate, ring.Keys[i+1])
	entry.PreviousKeyID = key.ID
	return entry
}

func clone(ring *registry.Keyring) *registry.Keyring {
	c := &registry.Keyring{Identity: ring.Identity}
	for _, key := range ring.Keys {
		copied := *key
		c.Keys = append(c.Keys, &copied)
	}
	return c
}
