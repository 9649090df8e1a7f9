package keys

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/host/internal/record/caller"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// claimPatience bounds the wait for another rotation of the same identity.
const claimPatience = 3 * time.Minute

// A change is a key on its way into the registry.
type change struct {
	Options
	identity, action string
	// firstUse marks a pin that nobody asked for.
	firstUse bool
	route    *plugin.Route // nil for a key from a file
	public   *interceptor.PublicKey
	release  func()
}

// Generate has an interceptor make a key, and pins it.
func (k *Keys) Generate(ctx context.Context, identity string, opts Options) (*registry.Key, error) {
	c, ring, err := k.begin(ctx, actionGenerate, identity, opts)
	if err != nil {
		return nil, err
	}
	defer c.release()
	if ring != nil && !opts.Rotate {
		return nil, HasKey(identity)
	}
	if ring != nil && c.Algorithm == "" {
		last := *ring.Keys[len(ring.Keys)-1]
		last.CatchUp(k.chain.Recent().Key(identity, last.ID).Additions)
		c.Algorithm, c.OtherAlgorithms = last.Algorithm, last.OtherAlgorithms
	}
	c.Algorithm = cmp.Or(c.Algorithm, k.defaultAlgorithm(identity))
	if err := k.CheckReserved(identity, c.Algorithm); err != nil {
		return nil, err
	}
	req := &interceptor.GenerateRequest{Identity: identity, Algorithm: c.Algorithm, Rotate: opts.Rotate}
	if req.RSABits, err = c.sizeToAsk(ring); err != nil {
		return nil, err
	}
	c.route, c.public, err = k.backends.Generate(ctx, req)
	if err != nil {
		return nil, err
	}
	if err := c.checkSize(req.RSABits); err != nil {
		return nil, err
	}
	if err := c.trySigning(ctx, c.OtherAlgorithms); err != nil { // the plugin has tried the first
		return nil, interceptor.Errorf(interceptor.KindOf(err), "%s has made the key, but it is not pinned: %w",
			c.route.Name, err).
			WithHint("nothing signs as %s until you finish with: sealhost key %s %[1]s --algorithm %[3]s",
				identity, c.adoptAction(), c.Algorithm)
	}
	if err := c.checkOnly(identity, c.public); err != nil {
		return nil, interceptor.Errorf(interceptor.Unsupported, "%s has made the key, but it is not pinned: %w",
			c.route.Name, err).
			WithHint("accept it as it is with: sealhost key %s %s", c.adoptAction(), identity)
	}
	key, err := k.pin(ctx, c)
	if errors.Is(err, errUnsure) {
		return nil, interceptor.Errorf(interceptor.Unavailable, "%s has made the key, and as to its pin %w",
			c.route.Name, err).
			WithHint("%s; if it is not there, finish with: sealhost key %s %s",
				interceptor.HintOf(err), c.adoptAction(), identity)
	}
	if interceptor.KindOf(err) == interceptor.Unavailable && !errors.Is(err, errHalfDone) {
		return nil, interceptor.Errorf(interceptor.Unavailable, "%s has made the key, but it is not pinned: %w",
			c.route.Name, err).
			WithHint("%s; then finish with: sealhost key %s %s",
				cmp.Or(interceptor.HintOf(err), "mend the cause"), c.adoptAction(), identity)
	}
	return key, err
}

// HasKey returns the refusal to generate a first key for an identity that has one.
func HasKey(identity string) error {
	return interceptor.Errorf(interceptor.Invalid, "%q already has a key", identity).
		WithHint("to replace it: sealhost key rotate %s --generate", identity)
}

// adoptAction names the command that pins a key which the back end has made.
func (c *change) adoptAction() string {
	if c.Rotate {
		return actionRotate
	}
	return actionPin
}

// Pin pins the key that the identity's interceptor has.
func (k *Keys) Pin(ctx context.Context, identity string, opts Options) (*registry.Key, error) {
	c, ring, err := k.begin(ctx, actionPin, identity, opts)
	if err != nil {
		return nil, err
	}
	defer c.release()
	if c.route, c.public, err = k.backends.CurrentKey(ctx, caller.Request(ctx, identity, "", "")); err != nil {
		return nil, err
	}
	key, err := k.newKey(cmp.Or(ring, &registry.Keyring{Identity: identity}), c.public, c.Options)
	if err == nil { // or else the pin says why not
		if err := c.trySigning(ctx, key.Algorithms()); err != nil {
			return nil, err
		}
	}
	return k.pin(ctx, c)
}

// trySigning finds a key on a token that is of no use. The signatures are of random text, and go nowhere.
// Other back ends are not asked: whoever pins a key there may lack the right to sign.
func (c *change) trySigning(ctx context.Context, algorithms []interceptor.Algorithm) error {
	public, err := interceptor.ParsePublicKey(c.public.SPKI)
	if c.route.Bundled != "pkcs11" || err != nil {
		return nil //nolint:nilerr // the pin refuses such a key
	}
	for _, algorithm := range algorithms {
		req := &interceptor.SignRequest{
			Request:   *caller.Request(ctx, c.identity, interceptor.Blob, "trial"),
			Payload:   interceptor.Payload{Message: []byte("sealhost: can this key sign?\n" + rand.Text())},
			Algorithm: algorithm, KeyID: interceptor.KeyID(c.public.SPKI),
		}
		signature, err := c.route.Impl.Sign(ctx, req)
		if err == nil && !algorithm.Verify(public, req.Payload, signature.Bytes) {
			err = interceptor.Errorf(interceptor.Unsupported, "it does not verify").WithHint("choose another algorithm")
		}
		if err != nil {
			return fmt.Errorf("a trial signature by %s failed: %w", algorithm, c.route.Wrap(err))
		}
	}
	return nil
}

// Import pins the key with the given SPKI.
func (k *Keys) Import(ctx context.Context, identity string, spki []byte, opts Options) (*registry.Key, error) {
	if _, err := interceptor.ParsePublicKey(spki); err != nil {
		return nil, err
	}
	c, _, err := k.begin(ctx, actionImport, identity, opts)
	if err != nil {
		return nil, err
	}
	defer c.release()
	c.public = &interceptor.PublicKey{SPKI: spki}
	return k.pin(ctx, c)
}

// PinFirstUse pins the PEM key that is about to sign for a new identity. It
// refuses an identity that the chain knows with another key.
func (k *Keys) PinFirstUse(ctx context.Context, identity string, route *plugin.Route) error {
	public, err := route.PublicKey(ctx, identity)
	if err != nil {
		return err
	}
	key, err := k.pin(ctx, &change{identity: identity, action: actionPin, firstUse: true, route: route, public: public})
	if err == nil {
		k.log.Info("pinned a PEM key on its first use", "identity", identity, "key_id", key.ID)
	}
	return err
}

// begin finds what would make a change fail, before a key is made that could
// not be pinned. The keyring is nil for a new identity.
func (k *Keys) begin(
	ctx context.Context, action, identity string, opts Options,
) (c *change, ring *registry.Keyring, err error) {
	c = &change{Options: opts, identity: identity, action: action, release: func() {}}
	if err := c.Check(action == actionGenerate); err != nil {
		return nil, nil, err
	}
	if err := k.registry.checkNew(ctx, identity); err != nil {
		return nil, nil, err
	}
	ring, err = k.registry.Keyring(ctx, identity)
	if err != nil && (opts.Rotate || interceptor.KindOf(err) != interceptor.NotFound) {
		return nil, nil, err
	}
	if err := k.chain.Ready(ctx); err != nil {
		return nil, nil, err
	}
	if opts.Rotate {
		c.action = actionRotate
		if c.release, err = k.claim(ctx, identity); err != nil {
			return nil, nil, err
		}
		if err := k.checkFrom(ctx, identity); err != nil {
			c.release()
			return nil, nil, err
		}
	}
	return c, ring, nil
}

// claim makes rotations of one identity take turns. Two at once could lose a
// private key in the back end, or pin theirs in the wrong order. It also tells
// signers to wait for the new pin. Revoking and signing need no claim.
func (k *Keys) claim(ctx context.Context, identity string) (release func(), err error) {
	waiting, cancel := context.WithTimeout(ctx, claimPatience)
	defer cancel()
	release, err = k.stored.Claim(waiting, identity)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return nil, interceptor.Errorf(interceptor.Unavailable, "another rotation of %q has been under way for %v",
			identity, claimPatience).
			WithHint("wait for it, or end it")
	}
	return release, err
}

// pin makes the change's key the active one.
func (k *Keys) pin(ctx context.Context, c *change) (key *registry.Key, err error) {
	err = k.update(ctx, c.identity, c.finish(), func(ring *registry.Keyring, state *audit.State) (*audit.Entry, error) {
		levelled := level(ring, state)
		// A key whose keyring was lost gets back what the chain has of its pin.
		id, opts := interceptor.KeyID(c.public.SPKI), c.Options
		lost := state.Key(c.identity, id)
		if ring.Find(id) != nil {
			lost = audit.KeyFacts{}
		} else if opts.Algorithm == "" {
			opts.Algorithm, opts.OtherAlgorithms = lost.Algorithm, lost.OtherAlgorithms
		}
		next, err := k.newKey(ring, c.public, opts)
		if err != nil {
			return nil, err
		}
		next.CatchUp(lost.Additions)
		// The chain has this very change already, and only the registry lacked it.
		if active := ring.Active(); c.Rotate && active != nil && active.ID == next.ID && len(levelled) > 0 {
			key = active
			return nil, nil
		}
		if err := cmp.Or(k.checkMayPin(ctx, state, c, next), k.checkTo(ctx, state, ring, next)); err != nil {
			return nil, err
		}
		if err := k.fitUsage(ctx, state, ring, next, len(c.Usage) > 0); err != nil {
			return nil, err
		}
		result, err := adopt(ring, next, c.Rotate)
		if err != nil {
			return nil, err
		}
		key = result.key
		return c.entry(ctx, state, result), nil
	})
	if err != nil {
		return nil, err
	}
	return key, nil
}

// finish says what completes the change once the chain has it. A repair can only
// add a key to a keyring that has the key before it.
func (c *change) finish() string {
	switch {
	case c.Rotate:
		return repairCommand
	case c.action != actionGenerate:
		return "the same command again"
	case len(c.Usage) > 0:
		return "sealhost key pin " + c.identity + ", with the same --usage"
	}
	return "sealhost key pin " + c.identity
}

// checkMayPin refuses a key that is spent, whatever the keyring says.
func (k *Keys) checkMayPin(ctx context.Context, state *audit.State, c *change, key *registry.Key) error {
	revoked, err := k.revoked(ctx, key.ID)
	facts := state.Key(c.identity, key.ID)
	switch {
	case err != nil:
		return err
	case revoked || (!key.Opaque() && !state.Revoked(c.identity, key.ID).IsZero()):
		return interceptor.Errorf(interceptor.Denied, "the key %s is revoked", key.ID).
			WithHint("sealhost key rotate %s --generate", c.identity)
	case !facts.Retired.IsZero():
		return retiredError(c.identity, key.ID)
	case c.firstUse && facts.Guarded:
		return standInError(c.identity, facts.Holder)
	case c.firstUse:
		return checkNoOtherKey(state, c.identity, key.ID)
	}
	return nil
}

// entry returns nil if the chain has all that the adoption would tell it.
func (c *change) entry(ctx context.Context, state *audit.State, result adoption) *audit.Entry {
	facts := state.Key(c.identity, result.key.ID)
	current, known := state.Current(c.identity)
	takesOver := (known && current != result.key.ID) || (c.route != nil && c.route.IsPEM() && facts.Guarded)
	if !result.changed && !takesOver && !unrecorded(state, c.identity, result.key) {
		return nil
	}
	e := keyEntry(ctx, c.identity, c.action, result.key)
	if c.route != nil {
		e.Interceptor = c.route.Name
	}
	if result.retired != nil {
		e.PreviousKeyID = result.retired.ID
	}
	return e
}
