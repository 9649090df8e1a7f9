package pkcs11

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"maps"

	"github.com/sealhost/sealhost/interceptor"
)

// Sign signs the request's payload with u's key. The proof has the token's
// serial number, the key's CKA_ID, and what the token says of the key's past.
// The caller must check the signature: req.KeyID only tells Sign when to look
// the key up again.
func (m *Module) Sign(ctx context.Context, u URI, req *interceptor.SignRequest) (*interceptor.Signature, error) {
	if err := checkAlgorithm(req.Algorithm); err != nil {
		return nil, err
	}
	input, err := req.Algorithm.Input(req.Payload)
	if err != nil {
		return nil, err
	}
	signature := &interceptor.Signature{Algorithm: req.Algorithm}
	sign := func(c *conn) error {
		k, err := c.key(ctx, u, req.KeyID)
		if err != nil {
			return err
		}
		signature.Proof = maps.Clone(k.proof)
		signature.Bytes, err = c.sign(ctx, k, req.Algorithm, input)
		return err
	}
	if err := m.do(ctx, u, func(c *conn) error {
		err := sign(c)
		if isStale(err) { // the key was deleted or replaced, which needs no new login
			c.forget(u)
			err = sign(c)
		}
		return err
	}); err != nil {
		return nil, err
	}
	return signature, nil
}

func (c *conn) sign(ctx context.Context, k *key, algorithm interceptor.Algorithm, input []byte) ([]byte, error) {
	if k.algorithm != algorithm && (k.algorithm != interceptor.RSAPSS || algorithm != interceptor.RSAPKCS1) {
		return nil, interceptor.Errorf(interceptor.Invalid, "the key %s is for %s, not %s", k.uri.describe(), k.algorithm, algorithm).
			WithHint("if it was replaced on purpose, adopt it with sealhost key rotate")
	}
	var opts crypto.SignerOpts = algorithm.Hash()
	if algorithm == interceptor.RSAPSS {
		opts = &rsa.PSSOptions{SaltLength: rsa.PSSSaltLengthEqualsHash, Hash: algorithm.Hash()}
	}
	if err := acquire(ctx, c.pool, 1); err != nil {
		return nil, err
	}
	defer c.pool.Release(1)
	signature, err := k.private.Sign(rand.Reader, input, opts)
	if err != nil {
		return nil, explain(err, "signing by %s with the key %s", algorithm, k.uri.describe())
	}
	return signature, nil
}

// Verify judges a signature by the public half of the key that u's token has now.
func (m *Module) Verify(ctx context.Context, u URI, req *interceptor.VerifyRequest) (bool, error) {
	public, err := m.public(ctx, u, req.KeyID)
	if err != nil {
		return false, err
	}
	return req.Algorithm.Verify(public, req.Payload, req.Signature), nil
}

func checkAlgorithm(algorithm interceptor.Algorithm) error {
	switch {
	case algorithm == interceptor.MLDSA65 || algorithm == interceptor.MLDSA87:
		return errMLDSA()
	case !algorithm.Known():
		return interceptor.Errorf(interceptor.Unsupported, "the algorithm %q is not supported on PKCS#11 tokens", algorithm).
			WithHint("use Ed25519, ECDSA or RSA")
	default:
		return nil
	}
}
