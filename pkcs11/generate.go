package pkcs11

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/eclipse-keypont/crypto11/v2"
	"github.com/eclipse-keypont/pkcs11-go/cryptoki"

	"github.com/sealhost/sealhost/interceptor"
)

const (
	rsaBits = 3072
	idSize  = 16
)

// Generate makes u's key on its token: sensitive, not extractable, and for
// signing only. It has a random ID unless u names one.
//
// A key that is already there is an error, unless req.Rotate is set. Then it
// stays on the token, with ".retired-" and the time added to its label.
func (m *Module) Generate(ctx context.Context, u URI, req *interceptor.GenerateRequest) (public *interceptor.PublicKey, err error) {
	if err := checkAlgorithm(req.Algorithm); err != nil {
		return nil, err
	}
	err = m.do(ctx, u, func(c *conn) error {
		if err := acquire(ctx, c.searching, 1); err != nil {
			return err
		}
		defer c.searching.Release(1)
		old, err := c.privateKeys(u)
		switch {
		case err != nil:
			return err
		case len(old) > 0 && !req.Rotate:
			return errExists(u)
		case len(old) > 1:
			return c.ambiguous(u, old)
		case len(old) > 0 && u.ID != "":
			return interceptor.Errorf(interceptor.Unsupported, "the key %s is selected by its ID, which a successor cannot share", u.describe()).
				WithHint("make a key with the vendor's tool, put its URI in the setting keys, then run sealhost key rotate")
		}
		if err := acquire(ctx, c.pool, 1); err != nil {
			return err
		}
		defer c.pool.Release(1)
		defer c.forget(u)
		public, err = c.generate(u, req.Algorithm, old)
		return final(err) // the token may have acted before it failed
	})
	return public, err
}

// generate makes the new key before it retires the old one, if there is one. A
// crash in between leaves both under one label, which look-ups refuse and list.
func (c *conn) generate(u URI, algorithm interceptor.Algorithm, old []cryptoki.ObjectHandle) (*interceptor.PublicKey, error) {
	pair, err := c.generatePair(u, algorithm)
	if err != nil {
		return nil, explain(err, "generating a key for %s", algorithm)
	}
	public, err := interceptor.NewPublicKey(pair.Public())
	if err == nil {
		err = c.claim(u, old)
	}
	if err != nil {
		if undo := pair.Delete(); undo != nil {
			return nil, fmt.Errorf("%w; and the new key could not be removed: %w", err, undo)
		}
		return nil, err
	}
	public.Algorithm = algorithm
	return public, nil
}

func (c *conn) generatePair(u URI, algorithm interceptor.Algorithm) (crypto11.Signer, error) {
	if u.ID == "" {
		id := make([]byte, idSize)
		_, _ = rand.Read(id) // it never fails
		u.ID = string(id)
	}
	public, private := crypto11.NewAttributeSet(), crypto11.NewAttributeSet()
	public.AddIfNotPresent(append(selector(u.Label, u.ID),
		cryptoki.NewAttribute(cryptoki.CKA_PRIVATE, false),
		cryptoki.NewAttribute(cryptoki.CKA_ENCRYPT, false),
		cryptoki.NewAttribute(cryptoki.CKA_WRAP, false),
	))
	private.AddIfNotPresent(append(selector(u.Label, u.ID),
		cryptoki.NewAttribute(cryptoki.CKA_SENSITIVE, true),
		cryptoki.NewAttribute(cryptoki.CKA_EXTRACTABLE, false),
		cryptoki.NewAttribute(cryptoki.CKA_DECRYPT, false),
		cryptoki.NewAttribute(cryptoki.CKA_UNWRAP, false),
		cryptoki.NewAttribute(cryptoki.CKA_DERIVE, false),
	))
	switch algorithm {
	case interceptor.Ed25519:
		return c.signer.GenerateEd25519KeyPairWithAttributes(public, private)
	case interceptor.RSAPSS, interceptor.RSAPKCS1:
		return c.signer.GenerateRSAKeyPairWithAttributes(public, private, rsaBits)
	default:
		return c.signer.GenerateECDSAKeyPairWithAttributes(public, private, curveOf(algorithm))
	}
}

// claim leaves the new key as the only one that u selects. PKCS#11 has no
// locks, so it is here that a rival client's key shows.
func (c *conn) claim(u URI, old []cryptoki.ObjectHandle) error {
	now, err := c.privateKeys(u)
	switch {
	case err != nil:
		return err
	case len(now) != len(old)+1:
		return interceptor.Errorf(interceptor.Invalid, "another client changed the key %s at the same time", u.describe()).
			WithHint("try again")
	case len(old) == 0:
		return nil
	}
	a, err := c.read(old[0], cryptoki.CKA_ID)
	if err != nil {
		return err
	}
	retired := selector(u.Label+".retired-"+time.Now().UTC().Format("20060102T150405Z"), "")
	if err := c.lib.SetAttributeValue(c.session, old[0], retired); err != nil {
		return explain(err, "relabelling the old key %s", u.describe())
	}
	// The rotation has now happened. The public half follows only for the sake of
	// whoever lists the token, since no look-up relies on its label.
	if id := string(a[cryptoki.CKA_ID]); id != "" {
		halves, _ := c.search(cryptoki.CKO_PUBLIC_KEY, u.Label, id)
		for _, half := range halves {
			_ = c.lib.SetAttributeValue(c.session, half, retired)
		}
	}
	return nil
}

func errExists(u URI) error {
	return interceptor.Errorf(interceptor.Invalid, "a key %s already exists", u.describe()).
		WithHint("adopt it with sealhost key pin, or replace it with sealhost key rotate --generate")
}
