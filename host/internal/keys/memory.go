package keys

import (
	"cmp"
	"context"
	"slices"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/caller"
	"github.com/sealhost/sealhost/host/internal/chain"
	"github.com/sealhost/sealhost/host/internal/journal"
	"github.com/sealhost/sealhost/host/internal/store"
)

// A revocation is in three places: the chain, the registry, and the memory of each
// machine that has seen it. The first two can go back together. Any one is enough.

// revoked reports whether the registry has revoked a key, or this machine
// remembered so when it last looked.
func (k *Keys) revoked(keyID string) (bool, error) {
	if ids := k.remembered.Load(); ids != nil {
		if _, found := slices.BinarySearch(*ids, keyID); found {
			return true, nil
		}
	}
	return k.registry.Revoked(keyID)
}

// recall returns the IDs of the revoked keys in the memory, sorted.
func (k *Keys) recall(ctx context.Context) (ids []string, err error) {
	findings, err := k.chain.Memory().Findings(ctx)
	if err != nil {
		return nil, err
	}
	for _, f := range findings {
		if f.Kind == store.KeyRevoked {
			ids = append(ids, f.Hash.String())
		}
	}
	slices.Sort(ids)
	k.remembered.Store(&ids)
	return ids, nil
}

func revocations(keyIDs ...string) (findings []store.Finding) {
	for _, id := range keyIDs {
		var hash journal.Hash
		if hash.UnmarshalText([]byte(id)) == nil {
			findings = append(findings, store.Finding{Kind: store.KeyRevoked, Hash: hash})
		}
	}
	return findings
}

// Remember has this machine keep the revocations of all three places, and returns
// their keys' IDs. It works while the chain is stopped.
func (k *Keys) Remember(ctx context.Context) ([]string, error) {
	remembered, err := k.recall(ctx)
	if err != nil {
		return nil, err
	}
	pinned, err := k.registry.RevokedKeys()
	all := slices.Concat(remembered, pinned, k.chain.Recent().RevokedKeys())
	slices.Sort(all)
	all = slices.Compact(all)
	k.remembered.Store(&all)
	if err := k.chain.Memory().Keep(ctx, revocations(all...)...); err != nil {
		k.log.Debug("only this process can remember which keys are revoked", "error", err)
	}
	return all, err
}

// Settle is Remember, and records each revocation that the chain lacks. The error is
// only for what could not be read: a chain that is stopped gets them once it goes on.
func (k *Keys) Settle(ctx context.Context) error {
	all, err := k.Remember(ctx)
	if !k.settling.TryLock() { // an append can lead back here
		return err
	}
	defer k.settling.Unlock()
	for _, id := range all {
		if !k.chain.Recent().Revoked("", id).IsZero() {
			continue
		}
		decide := func(turn chain.Turn) (*audit.Entry, error) { return k.LateRevocation(ctx, turn.State, id), nil }
		if _, err := k.chain.Append(ctx, decide); err != nil {
			break
		}
	}
	return err
}

// LateRevocation returns the entry for a key that is known to be revoked, or nil if
// the state has one.
func (k *Keys) LateRevocation(ctx context.Context, state *chain.State, keyID string) *audit.Entry {
	if !state.Revoked("", keyID).IsZero() {
		return nil
	}
	return &audit.Entry{
		Event: audit.EventKey, Outcome: audit.OK, Action: chain.ActionRevoke, Identity: k.NameOf(state, keyID), KeyID: keyID,
		Caller: caller.Of(context.Background()), Reason: "it was revoked earlier, and the chain lacked that",
	}
}

// NameOf returns one of the identities that have had a key, or "".
func (k *Keys) NameOf(state *chain.State, keyID string) string {
	return cmp.Or(k.names(state, "", keyID)...)
}
