package keys

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// Keyring returns an identity's keys, each with the status that counts.
func (k *Keys) Keyring(ctx context.Context, identity string) (*registry.Keyring, error) {
	if _, err := k.registry.Keyring(ctx, identity); err != nil {
		return nil, err
	}
	state, err := k.durableState(ctx)
	if err != nil {
		return nil, err
	}
	if err := k.share(ctx, state); err != nil {
		return nil, err
	}
	// Read after the chain, the keyring has the key that follows one retired there.
	ring, err := k.registry.Keyring(ctx, identity)
	if err != nil {
		return nil, err
	}
	return k.stricter(ctx, ring, state)
}

// durableState fails for a user who may not read the chain, which may have a
// revocation that the registry lacks, unless that user has named the pins.
func (k *Keys) durableState(ctx context.Context) (*audit.State, error) {
	state, err := k.chain.State(ctx)
	switch {
	case !errors.Is(err, fs.ErrPermission):
		return state, err
	case k.PinsNamed:
		return audit.NewState(), nil
	}
	return nil, interceptor.Errorf(interceptor.Unavailable, "cannot tell which keys the audit chain has revoked: %w",
		err).
		WithHint("let this user read the chain, or trust the pins alone with: --trust-root %s", k.registry.Dir())
}

// stricter returns a copy of ring, in which a key may have a lower status or a
// narrower usage because of the chain or of another identity, and has the chain's additions.
func (k *Keys) stricter(ctx context.Context, ring *registry.Keyring, state *audit.State) (*registry.Keyring, error) {
	ring = clone(ring)
	narrow(ring, state)
	for _, key := range ring.Keys {
		key.CatchUp(state.Key(ring.Identity, key.ID).Additions)
		key.Reason = state.Revoked(ring.Identity, key.ID).Reason
		status, since := StatusInChain(state, ring, key)
		revoked, err := k.revoked(ctx, key.ID)
		if err != nil {
			return nil, err
		}
		if revoked {
			status = registry.Revoked
		}
		if status != key.Status {
			lower(key, status, since.Time)
		}
	}
	return ring, nil
}

// StatusInChain returns the stricter of a key's own status and the chain's. If
// that is the chain's, it also returns the entry that says so.
func StatusInChain(state *audit.State, ring *registry.Keyring, key *registry.Key) (registry.Status, audit.Stamp) {
	if key.Status == registry.Revoked || (key.Opaque() && key.Status != registry.Active) {
		return key.Status, audit.Stamp{}
	}
	if at := state.Revoked(ring.Identity, key.ID); !at.IsZero() {
		return registry.Revoked, at
	}
	if at := state.Key(ring.Identity, key.ID).Retired; !at.IsZero() && key.Status == registry.Active {
		return registry.Retired, at
	}
	return key.Status, audit.Stamp{}
}

// Conflict returns an error if an identity's keyring cannot be read, lacks a
// change that the chain has, or has a key that the chain would not let sign.
func (k *Keys) Conflict(ctx context.Context, identity string) error {
	ring, err := k.registry.Keyring(ctx, identity)
	if err != nil {
		return err
	}
	state, err := k.durableState(ctx)
	if err != nil {
		return err
	}
	return conflict(state, ring)
}

func conflict(state *audit.State, ring *registry.Keyring) error {
	identity := ring.Identity
	for _, key := range slices.Backward(ring.Keys) {
		if status, at := StatusInChain(state, ring, key); status != key.Status {
			return behindError(identity, status, at)
		}
	}
	switch key := ring.Active(); {
	case key == nil:
		return nil
	case unrecorded(state, identity, key):
		return checkNoOtherKey(state, identity, key.ID)
	default:
		return retiredElsewhere(state, identity, key.ID)
	}
}

// lower sets a key's status, and the end of its validity unless it has one.
func lower(key *registry.Key, status registry.Status, since time.Time) {
	key.Status = status
	if key.ValidUntil.IsZero() || (status == registry.Retired && since.Before(key.ValidUntil)) {
		key.ValidUntil = since.UTC().Truncate(time.Millisecond) // as precise as certificates and receipts
	}
}

// Reject returns the error for a signature that is not to be trusted.
func Reject(reason certificate.Reason, format string, args ...any) *interceptor.Error {
	return interceptor.Errorf(interceptor.Denied, "%w",
		&certificate.Failure{Reason: reason, Detail: fmt.Sprintf(format, args...)})
}

// IsRejection reports whether err is a verdict, and not a failure to reach one.
func IsRejection(err error) bool {
	_, ok := errors.AsType[*certificate.Failure](err)
	return ok
}

// Trusted is like Keyring, for an identity that a document names.
func (k *Keys) Trusted(ctx context.Context, identity string) (*registry.Keyring, error) {
	if registry.CheckIdentity(identity) != nil {
		reason := certificate.UnknownIdentity
		if strings.ContainsAny(identity, `/\`) || identity == ".." {
			reason = certificate.PathEscape
		}
		return nil, Reject(reason, "%.140q cannot be an identity", identity)
	}
	ring, err := k.Keyring(ctx, identity)
	if interceptor.KindOf(err) == interceptor.NotFound {
		return nil, Reject(certificate.UnknownIdentity, "%q has no key in %s", identity, k.registry.Dir()).
			WithHint("sealhost key import %s --public-key FILE (on a runner: key pin %[1]s), "+
				"or choose the registry with --trust-root", identity)
	}
	return ring, err
}

// A Use is what a key is asked to vouch for.
type Use struct {
	Identity string
	Purpose  interceptor.Purpose
	// SignedAt is the document's own date, and At the time of checking. Either
	// may be zero.
	SignedAt, At time.Time
}

// MayVerify decides whether a key from [Keys.Trusted] vouches for what it signed.
func (p Policy) MayVerify(key *registry.Key, use Use) error {
	switch {
	case key.Status == registry.Revoked || (key.Opaque() && key.Status != registry.Active):
		return Reject(certificate.RevokedKey, "the key %.16s of %q is revoked", key.ID, use.Identity)
	case !p.Permits(use.Identity, key, use.Purpose):
		return Reject(certificate.BadSignature, "the key of %q is not trusted to sign a %s", use.Identity, use.Purpose).
			WithHint("its purpose is %v; to trust it for another, import it with --usage into a new --root, "+
				"and verify there", p.Usage(use.Identity, key))
	case key.Status == registry.Active:
		return nil
	}
	retired := key.ValidUntil.Format(time.RFC3339)
	if use.SignedAt.After(key.ValidUntil) {
		return Reject(certificate.RevokedKey, "the key %.16s of %q was retired at %s, before this was signed",
			key.ID, use.Identity, retired)
	}
	if use.At.IsZero() {
		use.At = time.Now()
	}
	// Whoever still holds a retired key can give a new certificate an old date.
	// Without a limit, that would pass for ever.
	if use.Purpose == interceptor.Certificate && use.At.After(key.ValidUntil.AddDate(0, 0, p.RetiredGraceDays)) {
		return Reject(certificate.RevokedKey,
			"the key %.16s of %q was retired at %s, more than retired_grace_days (%d) ago",
			key.ID, use.Identity, retired, p.RetiredGraceDays)
	}
	return nil
}

// Holder names the interceptor that has a key: the one that the chain last saw
// it in, or else the one that the configuration has for the identity. It returns
// "" for a key that only verifies. Of the plugins, only pem may be asked.
func (k *Keys) Holder(ctx context.Context, identity string, key *registry.Key) (string, error) {
	state, err := k.durableState(ctx)
	if err != nil {
		return "", err
	}
	facts := state.Key(identity, key.ID)
	_, keepers := k.backends.RoutesFor(identity)
	if facts.Holder != "" || key.Status != registry.Active || len(keepers) == 0 {
		return facts.Holder, nil
	}
	// Of several that are not ours, the last is taken for the one that signs.
	last := keepers[len(keepers)-1]
	for _, route := range keepers {
		if route.IsPEM() {
			if has, err := route.PublicKey(ctx, identity); err == nil && interceptor.KeyID(has.SPKI) == key.ID {
				return route.Name, nil
			}
		} else if route.Bundled != "" || route == last {
			return route.Name, nil
		}
	}
	return "", nil
}

// IsRemote reports whether the key is in the plugin remote, as far as the chain
// knows, or else by the configuration.
func (k *Keys) IsRemote(ctx context.Context, identity string, key *registry.Key) bool {
	var holder string
	if state, err := k.durableState(ctx); err == nil {
		holder = state.Key(identity, key.ID).Holder
	}
	routes, _ := k.backends.RoutesFor(identity)
	return slices.ContainsFunc(routes, func(route *plugin.Route) bool {
		return route.Bundled == "remote" && (holder == "" || holder == route.Name)
	})
}
