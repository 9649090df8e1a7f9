package keys

import (
	"context"
	"time"

	"github.com/sealhost/sealhost/interceptor"
)

// Ready returns an error if no key can sign, as when one keyring is so damaged
// that nobody can tell which keys it has revoked.
func (k *Keys) Ready(ctx context.Context) error {
	if _, err := k.registry.Revoked(ctx, ""); err != nil {
		// A file can be put back while a server runs, so that is no reason not to start.
		return interceptor.Errorf(interceptor.Unavailable, "%w", err)
	}
	return nil
}

// Broken returns, by identity, why a pinned key cannot sign. FailsPin says which
// pins the back ends have failed.
func (k *Keys) Broken(ctx context.Context, failsPin func(identity, keyID string) bool) (map[string]error, error) {
	identities, err := k.registry.Identities(ctx)
	if err != nil {
		return nil, err
	}
	state, err := k.chain.State(ctx)
	if err != nil {
		return nil, err
	}
	broken := map[string]error{}
	for _, identity := range identities {
		ring, err := k.registry.Keyring(ctx, identity)
		if err == nil {
			err = conflict(state, ring)
		}
		if err == nil && ring.Active() != nil && failsPin(identity, ring.Active().ID) {
			err = interceptor.Errorf(interceptor.Invalid, "the last signature for %q failed its pin", identity).
				WithHint("sealhost doctor")
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		} else if err != nil {
			broken[identity] = err
		}
	}
	return broken, nil
}

// X509Expiries returns when the X.509 chain of each active key expires, by identity. It
// leaves out the keyrings that cannot be read, of which [Keys.Broken] tells.
func (k *Keys) X509Expiries(ctx context.Context) map[string]time.Time {
	expiries := map[string]time.Time{}
	identities, _ := k.registry.Identities(ctx)
	for _, identity := range identities {
		ring, err := k.registry.Keyring(ctx, identity)
		if err != nil || ring.Active() == nil {
			continue
		}
		key := *ring.Active()
		key.CatchUp(k.chain.Recent().Key(identity, key.ID).Additions)
		if expires := key.X509Expiry(); !expires.IsZero() {
			expiries[identity] = expires
		}
	}
	return expiries
}
