package pkcs11

import (
	"context"
	"maps"
	"slices"

	"github.com/eclipse-keypont/pkcs11-go/cryptoki"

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
		signature.Bytes, err = c.signOnAnySession(ctx, k, req.Algorithm, input)
		return err
	}
	if err := m.do(ctx, u, func(c *conn) error {
		err := sign(c)
		if isStale(err) { // the key was deleted or replaced, which needs no new login
			c.forget(u)
			err = sign(c)
		}
		return c.pointOutNearMiss(ctx, u, err)
	}); err != nil {
		return nil, err
	}
	return signature, nil
}

// signOnAnySession signs on a session of the pool, or on c.session if those are
// all busy and it is not. On a token across a network, sessions limit the rate.
func (c *conn) signOnAnySession(
	ctx context.Context, k *key, algorithm interceptor.Algorithm, input []byte,
) ([]byte, error) {
	if err := k.checkSuits(algorithm); err != nil {
		return nil, err
	}
	if k.needsPIN {
		if err := acquire(ctx, c.searching, 1); err != nil {
			return nil, err
		}
		defer c.searching.Release(1)
		return c.signOn(ctx, &c.session, k, algorithm, input)
	}
	if err := acquire(ctx, c.signing, 1); err != nil {
		return nil, err
	}
	defer c.signing.Release(1)
	if c.pool.TryAcquire(1) {
		defer c.pool.Release(1)
		return c.signInPool(ctx, k, algorithm, input)
	}
	if c.searching.TryAcquire(1) {
		defer c.searching.Release(1)
		return c.signOn(ctx, &c.session, k, algorithm, input)
	}
	if err := acquire(ctx, c.pool, 1); err != nil {
		return nil, err
	}
	defer c.pool.Release(1)
	return c.signInPool(ctx, k, algorithm, input)
}

func (k *key) checkSuits(algorithm interceptor.Algorithm) error {
	if k.algorithm != algorithm && (!k.algorithm.IsRSA() || !algorithm.IsRSA()) {
		return invalid("the key %s is for %s, not %s", k.uri.describe(), k.algorithm, algorithm).
			WithHint("if it was replaced on purpose, adopt it with sealhost key rotate")
	}
	return nil
}

// explainSigning is explain for a signature that failed.
func (k *key) explainSigning(err error, algorithm interceptor.Algorithm, input []byte) error {
	const long = 1024 // a YubiHSM 2 takes 2 or 3 KB
	refusals := []cryptoki.Error{cryptoki.CKR_ARGUMENTS_BAD, cryptoki.CKR_DATA_LEN_RANGE, cryptoki.CKR_DATA_INVALID}
	if len(input) > long && slices.Contains(refusals, code(err)) {
		return interceptor.Errorf(interceptor.Unsupported, "the token refused a message of %d bytes for the key %s: %w",
			len(input), k.uri.describe(), err).
			WithHint("if it is too long, use certify --prehash, or an ECDSA or RSA key")
	}
	return explain(err, "signing by %s with the key %s", algorithm, k.uri.describe())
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
	if algorithm.Known() {
		return nil
	}
	return interceptor.Errorf(interceptor.Unsupported, "the algorithm %q is not supported on PKCS#11 tokens",
		algorithm).WithHint("use Ed25519, ECDSA, RSA or ML-DSA")
}
