package pkcs11

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/eclipse-keypont/crypto11/v2"
	"github.com/eclipse-keypont/pkcs11-go/cryptoki"

	"github.com/sealhost/sealhost/interceptor"
)

const idSize = 16

// Generate makes u's key on its token: sensitive, not extractable, and for
// signing only. It has a random ID unless u names one.
//
// A key that is already there is an error, unless req.Rotate is set. Then it
// stays on the token, with ".retired-" and the time added to its label.
func (m *Module) Generate(
	ctx context.Context, u URI, req *interceptor.GenerateRequest,
) (public *interceptor.PublicKey, err error) {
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
		case len(old) == 1:
			if err := c.checkRotatable(u, old[0]); err != nil {
				return err
			}
		}
		if err := acquire(ctx, c.pool, 1); err != nil {
			return err
		}
		defer c.pool.Release(1)
		defer c.forget(u)
		public, err = c.generate(u, req, old)
		return withoutRetry(err) // the token may have acted before it failed
	})
	return public, err
}

// checkRotatable refuses a key that a successor cannot replace by taking its label.
func (c *conn) checkRotatable(u URI, old cryptoki.ObjectHandle) error {
	const hint = "make a key with the vendor's tool, put its URI in the setting keys, then run sealhost key rotate"
	name, err := c.nameOf(old)
	switch {
	case err != nil:
		return err
	case u.ID != "":
		return interceptor.Errorf(interceptor.Unsupported,
			"the key %s is selected by its ID, which a successor cannot share", u.describe()).WithHint(hint)
	case name.Label != u.Label:
		return interceptor.Errorf(interceptor.Unsupported,
			"the key %s is selected by its public half, which a successor cannot share", u.describe()).WithHint(hint)
	}
	return nil
}

// generate makes the new key before it retires the old one, if there is one. A
// crash in between leaves both under one label, which look-ups refuse and list.
func (c *conn) generate(
	u URI, req *interceptor.GenerateRequest, old []cryptoki.ObjectHandle,
) (*interceptor.PublicKey, error) {
	id, err := c.newID(u)
	if err != nil {
		return nil, err
	}
	// nShield takes a public key only with CKA_PRIVATE false, and AWS CloudHSM
	// only with true. A refused template has made nothing.
	pair, err := c.generatePair(u.Label, id, req, false)
	if code(err) == cryptoki.CKR_ATTRIBUTE_VALUE_INVALID {
		pair, err = c.generatePair(u.Label, id, req, true)
	}
	if err != nil {
		return nil, c.explainGenerating(err, req.Algorithm)
	}
	public, err := interceptor.NewPublicKey(pair.Public())
	if err == nil {
		err = c.retireOldKey(u, old)
	}
	if err != nil {
		if undo := pair.Delete(); undo != nil {
			return nil, fmt.Errorf("%w; and the new key could not be removed: %w", err, undo)
		}
		return nil, err
	}
	public.Algorithm = req.Algorithm
	return public, nil
}

// newID returns u's ID, or a random one if it has none.
func (c *conn) newID(u URI) (string, error) {
	if u.ID != "" {
		return u.ID, nil
	}
	id := make([]byte, idSize)
	if c.info.Model != modelYubiHSM {
		_, _ = rand.Read(id) // it never fails
		return string(id), nil
	}
	// A YubiHSM 2 spends one of its 256 objects on any ID over two bytes. So short
	// an ID may be taken, and the device reserves the lowest and the highest.
	for {
		_, _ = rand.Read(id)
		short := string(id[:2])
		taken, err := c.search(cryptoki.CKO_PRIVATE_KEY, "", short)
		if err != nil {
			return "", err
		}
		if len(taken) == 0 && id[0] != 0 && id[0] != 0xff {
			return short, nil
		}
	}
}

// explainGenerating is explain for a key that could not be made.
func (c *conn) explainGenerating(err error, algorithm interceptor.Algorithm) error {
	const ownTool = "make the key with the vendor's tool, put its URI in the setting keys, " +
		"then run sealhost key pin or key rotate"
	explained := explain(err, "generating a key for %s", algorithm)
	switch {
	case code(err) == cryptoki.CKR_USER_TYPE_INVALID: // a YubiKey
		return interceptor.Errorf(interceptor.Unsupported, "token %v makes keys only for its security officer: %w",
			c.as.token, err).WithHint(ownTool)
	case interceptor.KindOf(explained) != interceptor.Unsupported:
		return explained
	case c.info.Model == modelGoogleKMS: // it wants attributes of its own
		return interceptor.Errorf(interceptor.Unsupported, "%w", explained).
			WithHint("use the gcpkms plugin, or %s", ownTool)
	}
	return interceptor.Errorf(interceptor.Unsupported, "%w", explained).
		WithHint("choose an algorithm and a size that pkcs11-tool --list-mechanisms shows, or %s", ownTool)
}

func (c *conn) generatePair(
	label, id string, req *interceptor.GenerateRequest, hidePublic bool,
) (crypto11.Signer, error) {
	public, private := crypto11.NewAttributeSet(), crypto11.NewAttributeSet()
	public.AddIfNotPresent(append(selector(label, id),
		cryptoki.NewAttribute(cryptoki.CKA_PRIVATE, hidePublic),
		cryptoki.NewAttribute(cryptoki.CKA_ENCRYPT, false),
		cryptoki.NewAttribute(cryptoki.CKA_WRAP, false),
	))
	private.AddIfNotPresent(append(selector(label, id),
		cryptoki.NewAttribute(cryptoki.CKA_SENSITIVE, true),
		cryptoki.NewAttribute(cryptoki.CKA_EXTRACTABLE, false),
		cryptoki.NewAttribute(cryptoki.CKA_DECRYPT, false),
		cryptoki.NewAttribute(cryptoki.CKA_UNWRAP, false),
		cryptoki.NewAttribute(cryptoki.CKA_DERIVE, false),
	))
	switch req.Algorithm {
	case interceptor.Ed25519:
		return c.signer.GenerateEd25519KeyPairWithAttributes(public, private)
	case interceptor.RSAPSS, interceptor.RSAPSSSHA384, interceptor.RSAPSSSHA512,
		interceptor.RSAPKCS1, interceptor.RSAPKCS1SHA384, interceptor.RSAPKCS1SHA512:
		return c.signer.GenerateRSAKeyPairWithAttributes(public, private,
			cmp.Or(req.RSABits, interceptor.DefaultRSABits))
	default:
		return c.signer.GenerateECDSAKeyPairWithAttributes(public, private, curveOf(req.Algorithm))
	}
}

// retireOldKey leaves the new key as the only one that u selects. PKCS#11 has no
// locks, so it first checks that no other client made a key meanwhile.
func (c *conn) retireOldKey(u URI, old []cryptoki.ObjectHandle) error {
	now, err := c.privateKeys(u)
	switch {
	case err != nil:
		return err
	case len(now) != len(old)+1:
		return invalid("another client changed the key %s at the same time", u.describe()).WithHint("try again")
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
	return invalid("a key %s already exists", u.describe()).
		WithHint("adopt it with sealhost key pin, or replace it with sealhost key rotate --generate")
}
