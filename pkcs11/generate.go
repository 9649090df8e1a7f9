package pkcs11

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/eclipse-keypont/pkcs11-go/cryptoki"

	"github.com/hashicorp/go-hclog"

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
) (*interceptor.PublicKey, error) {
	if err := checkAlgorithm(req.Algorithm); err != nil {
		return nil, err
	}
	for range 2 { // so that a passing fault does not weaken the key
		strict := &attempt{GenerateRequest: req}
		public, err := m.generate(ctx, u, strict)
		if !strict.cannotSign || strict.left != "" || !req.Algorithm.IsRSA() {
			return public, err
		}
	}
	// A token that pads the message itself may then sign it by decrypting.
	public, err := m.generate(ctx, u, &attempt{GenerateRequest: req, mayDecrypt: true})
	if err == nil {
		hclog.Default().Warn("the new key may decrypt too, since the token signs with no other", "label", u.Label)
	}
	return public, err
}

// An attempt is one to make a key.
type attempt struct {
	*interceptor.GenerateRequest
	mayDecrypt bool
	// cannotSign is set if the token has the mechanism, and the new key has failed its trial.
	cannotSign bool
	// left is the ID of a new key that is of no use, and could not be removed.
	left string
}

func (m *Module) generate(ctx context.Context, u URI, req *attempt) (public *interceptor.PublicKey, err error) {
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
		defer c.forget(u)
		public, err = c.generate(ctx, u, req, old)
		return withoutRetry(err) // the token may have acted before it failed
	})
	if req.left == "" {
		return public, err
	}
	// After a failed signature a token may hold the key until the next login. Only a random ID is surely ours.
	if u.ID != "" || m.do(ctx, u, func(c *conn) error { return c.remove(ctx, u.Label, req.left) }) != nil {
		return nil, fmt.Errorf("%w; and the new key, with the ID %x, could not be removed", err, req.left)
	}
	req.left = ""
	return nil, err
}

func (c *conn) remove(ctx context.Context, label, id string) error {
	if err := acquire(ctx, c.searching, 1); err != nil {
		return err
	}
	defer c.searching.Release(1)
	for _, class := range []uint{cryptoki.CKO_PRIVATE_KEY, cryptoki.CKO_PUBLIC_KEY} {
		halves, err := c.search(class, label, id)
		if err != nil {
			return err
		}
		for _, half := range halves {
			if err := c.lib.DestroyObject(c.session, half); err != nil {
				return explain(gave("C_DestroyObject", err), "removing a key")
			}
		}
	}
	return nil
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
	ctx context.Context, u URI, req *attempt, old []cryptoki.ObjectHandle,
) (*interceptor.PublicKey, error) {
	id, err := c.newID(u)
	if err != nil {
		return nil, err
	}
	pair, err := c.generatePair(u.Label, id, req)
	if err != nil {
		return nil, c.explainGenerating(err, req.Algorithm)
	}
	public, err := c.tryPair(ctx, u, pair, req.Algorithm)
	req.cannotSign = slices.Contains([]cryptoki.Error{
		cryptoki.CKR_GENERAL_ERROR, cryptoki.CKR_FUNCTION_FAILED, cryptoki.CKR_KEY_FUNCTION_NOT_PERMITTED,
	}, code(err))
	if err == nil {
		err = c.retireOldKey(u, old)
	}
	if err != nil {
		if c.lib.DestroyObject(c.session, pair[1]) != nil {
			req.left = id
		} else {
			_ = c.lib.DestroyObject(c.session, pair[0]) // some tokens have removed both
		}
		return nil, err
	}
	public.Algorithm = req.Algorithm
	return public, nil
}

// tryPair returns the public half of a new key, if that signs as it should.
func (c *conn) tryPair(
	ctx context.Context, u URI, pair [2]cryptoki.ObjectHandle, algorithm interceptor.Algorithm,
) (*interceptor.PublicKey, error) {
	k, err := c.inspect(u, pair[1])
	if err != nil {
		return nil, err
	}
	public, err := c.readPublic(pair[0], k.algorithm)
	if err != nil {
		return nil, err
	}
	verifies, err := c.signTrial(ctx, k, algorithm)
	if err != nil {
		return nil, err
	} else if public == nil || !verifies(public) {
		return nil, interceptor.Errorf(interceptor.Unsupported, "the token's signature by %s does not verify",
			algorithm).WithHint("choose another algorithm")
	}
	return interceptor.NewPublicKey(public)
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
	case parameterSets[algorithm] != 0 && code(err) == cryptoki.CKR_MECHANISM_INVALID:
		return interceptor.Errorf(interceptor.Unsupported, "token %v has no ML-DSA as in PKCS#11 3.2: %w",
			c.as.token, err).WithHint(`keep that key in another back end, by listing that one first for "*@pqc"`)
	case c.info.Model == modelGoogleKMS: // it wants attributes of its own
		return interceptor.Errorf(interceptor.Unsupported, "%w", explained).
			WithHint("use the gcpkms plugin, or %s", ownTool)
	}
	return interceptor.Errorf(interceptor.Unsupported, "%w", explained).
		WithHint("choose an algorithm and a size that pkcs11-tool --list-mechanisms shows, or %s", ownTool)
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
		return explain(gave("C_SetAttributeValue", err), "relabelling the old key %s", u.describe())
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
