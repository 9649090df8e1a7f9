package pkcs11

import (
	"context"
	"crypto"
	"crypto/rsa"
	"crypto/x509/pkix"
	"encoding/asn1"

	"github.com/eclipse-keypont/pkcs11-go/cryptoki"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/ecsig"
)

// signDirectly signs on c.session, without crypto11. It needs c.searching, so the
// keys that crypto11 cannot use sign one at a time.
func (c *conn) signDirectly(
	ctx context.Context, k *key, algorithm interceptor.Algorithm, input []byte,
) ([]byte, error) {
	mechanism, data, err := mechanismFor(algorithm, input)
	if err != nil {
		return nil, err
	}
	if k.needsPIN {
		// A card forgets the PIN if any other command comes before the signature.
		if err := acquire(ctx, c.pool, c.poolSize); err != nil {
			return nil, err
		}
		defer c.pool.Release(c.poolSize)
	}
	if err := c.lib.SignInit(c.session, mechanism, k.handle); err != nil {
		return nil, k.explainSigning(err, algorithm, input)
	}
	var try *pinTry
	if k.needsPIN {
		if try, err = c.sendPIN(ctx); err != nil {
			c.abandonOperation()
			return nil, err
		}
	}
	signature, err := c.lib.Sign(c.session, data)
	switch {
	case try != nil && isWrongPIN(err): // some modules pass the PIN to the card only now
		return nil, c.refusePIN(ctx, try)
	case err != nil:
		return nil, k.explainSigning(err, algorithm, input)
	case algorithm == interceptor.Ed25519 || algorithm.IsRSA():
		return signature, nil
	}
	return ecsig.ToDER(signature), nil
}

// sendPIN logs in for the operation that c.session has begun, under the same
// rules as any login.
func (c *conn) sendPIN(ctx context.Context) (*pinTry, error) {
	if err := acquire(ctx, loading, 1); err != nil {
		return nil, err
	}
	defer loading.Release(1)
	done, err := lockSoftHSM(ctx, c.module)
	if err != nil {
		return nil, err
	}
	defer done()
	info, err := c.lib.GetTokenInfo(c.slot) // another client may have spent tries since we logged in
	if err != nil {
		return nil, explain(err, "reading token %v", c.as.token)
	}
	try, err := c.pins.begin(c.as, info, cryptoki.CKU_CONTEXT_SPECIFIC)
	if err != nil {
		return nil, err
	}
	return try, c.pins.end(try, c.lib.Login(c.session, cryptoki.CKU_CONTEXT_SPECIFIC, []byte(try.pin)))
}

// refusePIN notes a refusal, even if the caller has given up meanwhile.
func (c *conn) refusePIN(ctx context.Context, try *pinTry) error {
	if err := acquire(context.WithoutCancel(ctx), loading, 1); err != nil {
		return err
	}
	defer loading.Release(1)
	return c.pins.refuse(try)
}

// abandonOperation replaces c.session, which is the one way to end an operation
// before PKCS#11 3.0. The login stays, since crypto11 has a session open.
func (c *conn) abandonOperation() {
	_ = c.lib.CloseSession(c.session)
	_ = c.openSession() // if it fails, so does the next call, which connects again
}

// hashes has the names of a hash in PSS parameters and in a DigestInfo.
var hashes = map[crypto.Hash]struct {
	mechanism, mgf uint
	oid            asn1.ObjectIdentifier
}{
	crypto.SHA256: {cryptoki.CKM_SHA256, cryptoki.CKG_MGF1_SHA256, []int{2, 16, 840, 1, 101, 3, 4, 2, 1}},
	crypto.SHA384: {cryptoki.CKM_SHA384, cryptoki.CKG_MGF1_SHA384, []int{2, 16, 840, 1, 101, 3, 4, 2, 2}},
	crypto.SHA512: {cryptoki.CKM_SHA512, cryptoki.CKG_MGF1_SHA512, []int{2, 16, 840, 1, 101, 3, 4, 2, 3}},
}

// digestInfo is what PKCS#1 v1.5 signs.
type digestInfo struct {
	Algorithm pkix.AlgorithmIdentifier
	Digest    []byte
}

// mechanismFor returns the token's mechanism for an algorithm, and the data that it takes.
func mechanismFor(algorithm interceptor.Algorithm, input []byte) (*cryptoki.Mechanism, []byte, error) {
	hash := hashes[algorithm.Hash()]
	_, isPSS := algorithm.SignerOpts().(*rsa.PSSOptions)
	switch {
	case algorithm == interceptor.Ed25519:
		return cryptoki.NewMechanism(cryptoki.CKM_EDDSA, nil), input, nil
	case !algorithm.IsRSA():
		return cryptoki.NewMechanism(cryptoki.CKM_ECDSA, nil), input, nil
	case isPSS:
		params := cryptoki.NewPSSParams(hash.mechanism, hash.mgf, algorithm.Hash().Size())
		return cryptoki.NewMechanismWithParams(cryptoki.CKM_RSA_PKCS_PSS, params), input, nil
	}
	named := pkix.AlgorithmIdentifier{Algorithm: hash.oid, Parameters: asn1.NullRawValue}
	data, err := asn1.Marshal(digestInfo{named, input})
	return cryptoki.NewMechanism(cryptoki.CKM_RSA_PKCS, nil), data, err
}
