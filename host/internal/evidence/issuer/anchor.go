package issuer

import (
	"cmp"
	"context"
	"time"

	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/interceptor"
)

// TrustAnchor lists every key that the issuer has had for receipts, each with
// the status that counts now.
func (i *Issuer) TrustAnchor(ctx context.Context) (*psi.TrustAnchor, error) {
	identities, err := i.identities()
	if err != nil {
		return nil, err
	}
	anchor := psi.NewTrustAnchor(cmp.Or(i.opts.Name, identities[0]))
	for _, identity := range identities {
		if err := i.addToAnchor(ctx, anchor, identity); err != nil {
			return nil, err
		}
	}
	return anchor, nil
}

func (i *Issuer) addToAnchor(ctx context.Context, anchor *psi.TrustAnchor, identity string) error {
	ring, err := i.opts.Keys.Keyring(ctx, identity)
	if err != nil {
		return err
	}
	found := false
	for _, key := range ring.Keys {
		if !i.opts.Keys.Permits(identity, key, interceptor.Receipt) {
			continue
		}
		listed := psi.Key{ID: key.ID, ValidFrom: key.ValidFrom, ValidUntil: key.ValidUntil, Status: string(key.Status)}
		if key.ValidFrom.IsZero() { // a bare PEM file has no date
			listed.ValidFrom = time.Unix(0, 0).UTC()
		}
		if anchor.Add(listed, key.Public()) {
			found = true
		}
	}
	if !found {
		return interceptor.Errorf(interceptor.Invalid, "%q has no Ed25519 or ML-DSA-65 key that may sign receipts",
			identity).
			WithHint("make one for another identity: sealhost key generate ID --usage receipt")
	}
	return nil
}
