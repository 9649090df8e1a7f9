package keys

import (
	"context"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// This file is for a runner: a machine that signs through a server, and has only pins.

// Match refuses a server's key for an identity that is pinned here with another. An
// identity without a pin may have any key that is not revoked here.
func (k *Keys) Match(ctx context.Context, identity string, theirs *registry.Key) error {
	const hint = "if the server's key was rotated on purpose: sealhost key sync"
	ring, err := k.Keyring(ctx, identity)
	if err != nil && interceptor.KindOf(err) != interceptor.NotFound {
		return err
	}
	revoked, err := k.revoked(ctx, theirs.ID)
	switch {
	case err != nil:
		return err
	case revoked:
		return interceptor.Errorf(interceptor.Denied, "the server's key for %q is revoked on this machine", identity).
			WithHint("have it rotated on the server; then: sealhost key sync")
	case ring == nil:
		return nil
	case ring.Active() == nil:
		return interceptor.Errorf(interceptor.Denied, "the key that is pinned here for %q is revoked", identity).
			WithHint(hint)
	}
	if pinned := ring.Active(); pinned.ID != theirs.ID {
		return interceptor.Errorf(interceptor.Denied,
			"the server's key for %q is %s, which differs from the pinned key %s",
			identity, theirs.ID, pinned.ID).WithHint(hint)
	} else if pinned.Algorithm != theirs.Algorithm && !pinned.ValidFrom.IsZero() { // a bare PEM file names none
		return interceptor.Errorf(interceptor.Denied, "the server signs for %q with %s, and it is pinned here with %s",
			identity, theirs.Algorithm, pinned.Algorithm).WithHint("pin it anew, in another --trust-root")
	}
	return nil
}

// NoChain is the [Chain] of a runner. It lets pins change, and writes no entry: the
// server has the record.
type NoChain struct {
	// Earlier is what the machine remembers from a time when it had a chain.
	Earlier store.Memory
}

// Ready implements [Chain].
func (NoChain) Ready(context.Context) error { return nil }

// Memory implements [Chain].
func (c NoChain) Memory() store.Memory { return readOnly{c.Earlier} }

// Recent implements [Chain].
func (NoChain) Recent() *audit.State { return audit.NewState() }

// State implements [Chain].
func (NoChain) State(context.Context) (*audit.State, error) { return audit.NewState(), nil }

// Append implements [Chain].
func (NoChain) Append(_ context.Context, decide chain.Decision) (journal.Head, error) {
	_, err := decide(chain.Turn{State: audit.NewState(), Tail: &store.Tail{}})
	return journal.Head{}, err
}

// AppendTo implements [Chain].
func (c NoChain) AppendTo(ctx context.Context, _ store.Appender, decide chain.Decision) (journal.Head, error) {
	return c.Append(ctx, decide)
}

type readOnly struct{ store.Memory }

func (readOnly) Keep(context.Context, ...store.Finding) error { return nil }
func (readOnly) Share(context.Context, store.Finding) error   { return nil }
