package keys

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/caller"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// The functions in this file edit a keyring in memory, and do no I/O.

// The actions of key entries.
const (
	actionGenerate = "generate"
	actionPin      = "pin"
	actionImport   = "import"
	actionRotate   = "rotate"
	actionX509     = "x509"
	actionPGP      = "pgp"
)

func keyEntry(ctx context.Context, identity, action string, key *registry.Key) *audit.Entry {
	e := &audit.Entry{
		Event: audit.EventKey, Outcome: audit.OK, Action: action, Identity: identity,
		Caller: caller.Of(ctx), Auth: caller.AuthOf(ctx),
		KeyID: key.ID, Algorithm: key.Algorithm,
	}
	e.Usage, e.Opaque = key.Usage, key.Opaque()
	if action != audit.ActionRevoke {
		e.PublicKey, e.Additions = key.SPKI, key.Additions
	}
	return e
}

// newKey builds the key that would follow those in ring, with the defaults filled in.
func (p Policy) newKey(ring *registry.Keyring, public *interceptor.PublicKey, opts Options) (*registry.Key, error) {
	var last *registry.Key
	if len(ring.Keys) > 0 {
		last = ring.Keys[len(ring.Keys)-1]
	}
	if err := opts.checkOnly(ring.Identity, public); err != nil {
		return nil, err
	}
	if opts.Algorithm == "" && len(public.Only) > 0 {
		opts.Algorithm, opts.OtherAlgorithms = public.Algorithm, public.Only
	} else if opts.Algorithm == "" && last != nil {
		if parsed, err := interceptor.ParsePublicKey(public.SPKI); err == nil && last.Algorithm.Check(parsed) == nil {
			opts.SetAlgorithms(last.Algorithms())
		}
	}
	key, err := registry.NewKey(public.SPKI, cmp.Or(opts.Algorithm, public.Algorithm), opts.Usage)
	if err != nil {
		return nil, err
	}
	key.OtherAlgorithms = opts.OtherAlgorithms
	if err := key.Complete(); err != nil {
		return nil, err
	}
	switch only := p.ReservedFor(ring.Identity); {
	case len(opts.Usage) > 0:
	case last != nil:
		key.Usage = last.Usage
	case only != "":
		key.Usage = []interceptor.Purpose{only}
	}
	if len(opts.Usage) == 0 && len(public.Usage) > 0 {
		if key.Usage, err = commonUsage(ring.Identity, key.Usage, public.Usage); err != nil {
			return nil, err
		}
	}
	return key, p.CheckReserved(ring.Identity, key.Algorithm)
}

// commonUsage returns the purposes that both this registry and the key's holder
// allow, so that neither widens what the other has limited.
func commonUsage(identity string, here, there []interceptor.Purpose) ([]interceptor.Purpose, error) {
	both := common(here, there)
	if len(both) == 0 {
		return nil, interceptor.Errorf(interceptor.Invalid,
			"the key of %q is for %.80q where it is kept, and for %q here", identity, there, here).
			WithHint("if that is meant, give --usage to sealhost key pin or key rotate")
	}
	return both, nil
}

// An adoption is what became of a key that was offered to a keyring.
type adoption struct {
	// key is the active key afterwards, and retired the one that it replaced.
	key, retired *registry.Key
	changed      bool
}

// adopt makes key the active one.
func adopt(ring *registry.Keyring, key *registry.Key, rotate bool) (adoption, error) {
	active := ring.Active()
	switch {
	case active != nil && active.ID == key.ID && rotate:
		return adoption{}, StillPinned(ring.Identity)
	case active != nil && active.ID == key.ID:
		return repin(ring.Identity, active, key)
	case key.Opaque() && slices.ContainsFunc(ring.Keys, func(k *registry.Key) bool { return !k.Opaque() }):
		return adoption{}, interceptor.Errorf(interceptor.Invalid,
			"%q has a pinned key, which outranks an opaque algorithm", ring.Identity)
	case active != nil && !rotate:
		return adoption{}, Differs(ring.Identity, key.ID, cmp.Or(active.ID, "(opaque)"))
	case ring.Find(key.ID) != nil:
		return adoption{}, retiredError(ring.Identity, key.ID)
	}
	if active != nil {
		active.Status, active.ValidUntil = registry.Retired, key.ValidFrom
	}
	ring.Keys = append(ring.Keys, key)
	return adoption{key: key, retired: active, changed: true}, nil
}

// StillPinned returns the refusal to rotate to the key that is active.
func StillPinned(identity string) error {
	return interceptor.Errorf(interceptor.Invalid, "the key of %q is still the pinned one", identity).
		WithHint("replace it in its back end first, or use --generate or --public-key FILE")
}

func retiredError(identity, keyID string) error {
	return interceptor.Errorf(interceptor.Invalid, "the key %s was retired, and cannot return", keyID).
		WithHint("use a new key: sealhost key rotate %s --generate", identity)
}

// repin gives the active key the usage with which it is pinned again, and any more algorithms.
func repin(identity string, active, key *registry.Key) (adoption, error) {
	had := active.Algorithms()
	dropped := func(algorithm interceptor.Algorithm) bool { return key.Under(algorithm) == nil }
	// A bare PEM file has no date, and never said which algorithm it meant.
	isBare := active.ValidFrom.IsZero() && active.Amended.IsZero()
	if (active.Algorithm != key.Algorithm || slices.ContainsFunc(had, dropped)) && !isBare {
		return adoption{}, interceptor.Errorf(interceptor.Invalid,
			"%q is pinned with %s, and its signatures depend on that", identity, interceptor.JoinAlgorithms(had)).
			WithHint("to add an algorithm, name it after those; to drop one, rotate the key")
	}
	gains := len(key.OtherAlgorithms) > len(active.OtherAlgorithms)
	if gains {
		active.OtherAlgorithms = key.OtherAlgorithms
		active.MarkAmended()
	}
	changed := gains || !slices.Equal(active.Usage, key.Usage) || active.Algorithm != key.Algorithm
	active.Usage, active.Algorithm = key.Usage, key.Algorithm
	return adoption{key: active, changed: changed}, nil
}

// level gives a keyring what the chain has and it lacks: a key's lower status, its
// additions, and the keys that succeeded its own. It returns the keys that it changed.
func level(ring *registry.Keyring, state *audit.State) (changed []*registry.Key) {
	for i, had := 0, len(ring.Keys); i < len(ring.Keys); i++ { // it grows
		key := ring.Keys[i]
		status, since := StatusInChain(state, ring, key)
		if key.CatchUp(state.Key(ring.Identity, key.ID).Additions) || status != key.Status || i >= had {
			changed = append(changed, key)
		}
		if status != key.Status {
			lower(key, status, since.Time)
		}
		if next := successor(ring, state, key); next != nil {
			ring.Keys = append(ring.Keys, next)
		}
	}
	return changed
}

// successor returns the key that the chain has in place of the last in ring.
func successor(ring *registry.Keyring, state *audit.State, key *registry.Key) *registry.Key {
	id := state.Key(ring.Identity, key.ID).Successor
	facts := state.Key(ring.Identity, id)
	if id == "" || len(facts.SPKI) == 0 || ring.Find(id) != nil || ring.Active() != nil {
		return nil
	}
	next, err := registry.NewKey(facts.SPKI, facts.Algorithm, nil)
	if err != nil || next.ID != id {
		return nil
	}
	next.Usage, next.Additions = facts.Usage, facts.Additions
	next.ValidFrom = facts.Pinned.Time.UTC().Truncate(time.Millisecond)
	return next
}
