package doctor

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/host/internal/plugin/fips"
	"github.com/sealhost/sealhost/host/internal/record/caller"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

func (d *Doctor) checkKeys(ctx context.Context, f *findings) {
	identities, err := d.Keys.Registry().Identities(ctx)
	if f.failed("registry", "check --trust-root", err) {
		return
	}
	if len(identities) == 0 {
		f.add(Warn, "registry", "sealhost key generate ID", "%s has no keys", d.Keys.Registry().Dir())
	}
	for _, identity := range []string{d.Keys.Notary, d.Keys.Issuer, d.Keys.PQIssuer} {
		if identity != "" && !slices.Contains(identities, identity) {
			f.add(Fail, "key "+identity, "sealhost key generate "+identity,
				"the configuration names it, but it has no pinned key")
		}
	}
	for _, identity := range identities {
		d.checkKey(ctx, f, identity)
	}
}

func (d *Doctor) checkKey(ctx context.Context, f *findings, identity string) {
	subject := "key " + identity
	ring, err := d.Keys.Keyring(ctx, identity)
	if f.failed(subject, "restore its folder from a copy that you trust", err) ||
		f.failed(subject, "", d.Keys.Conflict(ctx, identity)) {
		return
	}
	pinned := ring.Active()
	if pinned == nil {
		f.add(Warn, subject, "to sign again: sealhost key rotate "+identity+" --generate", "it is revoked")
		return
	}
	for _, purpose := range pinned.Usage {
		if !slices.Contains(interceptor.Purposes(), purpose) {
			f.add(Warn, subject, "correct it, unless a newer sealhost wrote it",
				"its usage %q is unknown, and allows nothing", purpose)
		}
	}
	f.failed(subject, "sealhost key rotate "+identity+" --generate --algorithm NAME",
		d.Keys.CheckReserved(identity, pinned.Algorithm))
	checkKeyInMode(f, subject, fips.Current().Mode, pinned)
	checkExpiry(f, identity, pinned)
	d.comparePin(ctx, f, identity, pinned)
}

// checkExpiry warns of an X.509 chain or an OpenPGP certificate in its last 30 days, and after.
func checkExpiry(f *findings, identity string, key *registry.Key) {
	check := func(what string, expires time.Time, hint string) {
		verb := "expires"
		if expires.Before(time.Now()) {
			verb = "expired"
		}
		if !expires.IsZero() && expires.Before(time.Now().AddDate(0, 0, 30)) {
			f.add(Warn, "key "+identity, hint, "its %s %s on %s", what, verb, expires.Format(time.DateOnly))
		}
	}
	check("X.509 chain", key.X509Expiry(), "have it renewed, and then: sealhost key x509 "+identity+" FILE")
	if key.PGP != nil {
		check("OpenPGP certificate", key.PGP.Expires, "sealhost key pgp "+identity+" --expires DATE")
	}
}

func (d *Doctor) comparePin(ctx context.Context, f *findings, identity string, pinned *registry.Key) {
	subject := "key " + identity
	route, current, err := d.Router.CurrentKey(ctx, caller.Request(ctx, identity, "", ""))
	switch {
	case (route.Fallback && interceptor.KindOf(err) == interceptor.NotFound) || errors.Is(err, plugin.ErrUnrouted):
		f.add(OK, subject, "", "%s, for verifying only", pinned.Algorithm)
	case pinned.Opaque() && err == nil:
		f.add(Warn, subject, "if its public key can be had: sealhost key rotate "+identity+" --public-key FILE",
			"it is opaque: only the interceptor %s can verify its signatures", route.Name)
	case errors.Is(err, interceptor.ErrNotImplemented) || (err == nil && len(current.SPKI) == 0):
		f.add(OK, subject, "", "%s; %s cannot tell its key, so each signature is the test",
			pinned.Algorithm, route.Name)
	case f.failed(subject, "check the interceptor's settings and its back end", err):
	case interceptor.KeyID(current.SPKI) != pinned.ID:
		f.failed(subject, "", keys.Differs(identity, interceptor.KeyID(current.SPKI), pinned.ID))
	case f.failed(subject, "", d.Keys.CheckStandIn(ctx, identity, pinned, route)):
	default:
		f.add(OK, subject, "", "%s in %s matches its pin", pinned.Algorithm, route.Name)
	}
}
