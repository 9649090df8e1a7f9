package keys

import (
	"context"
	"slices"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// An Oversight limits a change that an administrator asks for from afar to what was approved.
type Oversight struct {
	// From is the ID of the active key that the change must find, or "" for none. To, if
	// it is set, is that of the only key that it may pin.
	From, To string
	// Confirm has the last word on the change's entry.
	Confirm func(chain.Turn, *audit.Entry) error
}

type oversightKey struct{}

// Overseen returns the context for such a change.
func Overseen(ctx context.Context, o *Oversight) context.Context {
	return context.WithValue(ctx, oversightKey{}, o)
}

func oversightOf(ctx context.Context) *Oversight {
	o, _ := ctx.Value(oversightKey{}).(*Oversight)
	return o
}

// ActiveID returns that of a keyring's active key, or "".
func ActiveID(ring *registry.Keyring) string {
	if ring == nil || ring.Active() == nil {
		return ""
	}
	return ring.Active().ID
}

// checkFrom comes before a back end is asked, since that would replace its key whatever the chain then says.
func (k *Keys) checkFrom(ctx context.Context, identity string) error {
	o := oversightOf(ctx)
	if o == nil {
		return nil
	}
	ring, err := k.Keyring(ctx, identity)
	if err == nil && ActiveID(ring) != o.From {
		return changedMeanwhile(identity)
	}
	return err
}

// checkTo keeps an administrator from pinning another key than was shown, or another identity's.
func (k *Keys) checkTo(ctx context.Context, state *audit.State, ring *registry.Keyring, key *registry.Key) error {
	o := oversightOf(ctx)
	if o == nil || ring.Find(key.ID) != nil {
		return nil
	}
	if o.To != "" && o.To != key.ID {
		return changedMeanwhile(ring.Identity)
	}
	return k.CheckUnshared(ctx, state, ring.Identity, key.ID)
}

// CheckUnshared refuses a key that another identity has, or had.
func (k *Keys) CheckUnshared(ctx context.Context, state *audit.State, identity, keyID string) error {
	names, err := k.names(ctx, state, identity, keyID)
	if keyID != "" && slices.ContainsFunc(names, func(name string) bool { return name != identity }) {
		return interceptor.Errorf(interceptor.Denied, "the key %.16s is already another identity's", keyID).
			WithHint("make a new one: sealhost key generate ID")
	}
	return err
}

func changedMeanwhile(identity string) error {
	return interceptor.Errorf(interceptor.Denied, "the key of %q has changed meanwhile", identity).
		WithHint("see whether that is what you meant: sealhost key show %s", identity)
}
