package keys

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/caller"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

// A revocation is in three places: the chain, the registry, and the memory of each
// machine that has seen it. The first two can go back together. Any one is enough.
// The machine on which a key signs remembers its purpose likewise.

// storedPurposes are numbered from 1 in findings.
var storedPurposes = []interceptor.Purpose{
	interceptor.Blob, interceptor.Certificate, interceptor.Receipt, interceptor.Checkpoint,
}

// finding returns the one that a key has signed for a purpose or, without a purpose,
// that it is revoked. An opaque algorithm has no ID, and gets none.
func finding(keyID string, purpose interceptor.Purpose) (f store.Finding, ok bool) {
	f.Kind = store.KeyRevoked
	if purpose != "" {
		f.Kind, f.Size = store.KeyServes, int64(slices.Index(storedPurposes, purpose)+1)
	}
	return f, f.Hash.UnmarshalText([]byte(keyID)) == nil
}

// remembers reports whether this process has seen a [finding].
func (k *Keys) remembers(keyID string, purpose interceptor.Purpose) bool {
	f, ok := finding(keyID, purpose)
	_, seen := k.remembered.Load(f)
	return ok && seen
}

func (k *Keys) revoked(ctx context.Context, keyID string) (bool, error) {
	if k.remembers(keyID, "") {
		return true, nil
	}
	return k.registry.Revoked(ctx, keyID)
}

// recall reads the memory, and returns the IDs of the revoked keys in it.
func (k *Keys) recall(ctx context.Context) (revoked []string, err error) {
	findings, err := k.chain.Memory().Findings(ctx)
	for _, f := range findings {
		k.remembered.LoadOrStore(f, true)
		if f.Kind == store.KeyRevoked {
			revoked = append(revoked, f.Hash.String())
		}
	}
	return revoked, err
}

// share is recall for a reader, which adds no entry. It tells the other machines of
// each revocation that the chain lacks, since this one may never sign.
func (k *Keys) share(ctx context.Context, state *audit.State) error {
	revoked, err := k.recall(ctx)
	for _, id := range revoked {
		if !state.Revoked("", id).IsZero() {
			continue
		}
		if _, tried := k.shared.LoadOrStore(id, true); !tried {
			f, _ := finding(id, "")
			_ = k.chain.Memory().Share(ctx, f) // a reader may have no right to
		}
	}
	return err
}

// keep has this machine remember a [finding] for each key.
func (k *Keys) keep(ctx context.Context, purpose interceptor.Purpose, keyIDs ...string) {
	var findings []store.Finding
	for _, id := range keyIDs {
		if f, ok := finding(id, purpose); ok {
			k.remembered.LoadOrStore(f, true)
			findings = append(findings, f)
		}
	}
	if err := k.chain.Memory().Keep(ctx, findings...); err != nil {
		k.log.Debug("only this process can remember what became of the keys", "error", err)
	}
}

// Warm does ahead the reading that [Keys.Remember] needs, which meets any error again.
func (k *Keys) Warm(ctx context.Context) { _, _ = k.registry.survey(ctx, k.Cache) }

// Remember has this machine keep the revocations of all three places, and returns
// their keys' IDs. It works while the chain is stopped.
func (k *Keys) Remember(ctx context.Context) ([]string, error) {
	remembered, err := k.recall(ctx)
	if err != nil {
		return nil, err
	}
	all := slices.Concat(remembered, k.chain.Recent().RevokedKeys())
	pinned, err := k.registry.survey(ctx, k.Cache)
	if err == nil {
		all = slices.AppendSeq(all, maps.Keys(pinned.Revoked))
	}
	all = slices.Compact(slices.Sorted(slices.Values(all)))
	k.keep(ctx, "", all...)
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
		var late *audit.Entry
		decide := func(turn chain.Turn) (*audit.Entry, error) {
			late = k.LateRevocation(ctx, turn.State, id)
			return late, nil
		}
		if _, err := k.chain.Append(ctx, decide); err != nil {
			break
		}
		if late == nil || k.updating.Load() > 0 {
			continue // another has recorded it, or the caller may hold the registry's lock
		}
		names, _ := k.Names(ctx, k.chain.Recent(), "", id)
		for _, name := range names {
			_, _ = k.repair(ctx, name) // the chain's word counts without the pin's
		}
	}
	return err
}

// LateRevocation returns the entry for a key that is known to be revoked, or nil if
// the state has one.
func (k *Keys) LateRevocation(ctx context.Context, state *audit.State, keyID string) *audit.Entry {
	if !state.Revoked("", keyID).IsZero() {
		return nil
	}
	return &audit.Entry{
		Event: audit.EventKey, Outcome: audit.OK, Action: audit.ActionRevoke,
		Identity: k.NameOf(ctx, state, keyID), KeyID: keyID,
		Caller: caller.Of(context.Background()), Reason: "it was revoked earlier, and the chain lacked that",
	}
}

// NameOf returns one of the identities that have had a key, or "".
func (k *Keys) NameOf(ctx context.Context, state *audit.State, keyID string) string {
	names, _ := k.Names(ctx, state, "", keyID) // a revocation needs no name
	return cmp.Or(names...)
}
