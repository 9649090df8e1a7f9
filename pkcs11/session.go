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

// signOn signs on a session that the caller has to itself.
func (c *conn) signOn(
	ctx context.Context, session *cryptoki.SessionHandle, k *key, algorithm interceptor.Algorithm, input []byte,
) (signature []byte, err error) {
	if k.needsPIN {
		// A card forgets the PIN if any other command comes before the signature.
		if err := acquire(ctx, c.pool, c.poolSize); err != nil {
			return nil, err
		}
		defer c.pool.Release(c.poolSize)
	}
	if err := c.lib.signInit(*session, algorithm, k.handle); err != nil {
		return nil, k.explainSigning(err, algorithm, input)
	}
	var try *pinTry
	if k.needsPIN {
		if try, err = c.sendPIN(ctx); err != nil {
			c.abandonOperation(session)
			return nil, err
		}
	}
	switch signature, err = c.lib.sign(*session, algorithm, dataFor(algorithm, input)); {
	case try != nil && isWrongPIN(err): // some modules pass the PIN to the card only now
		return nil, c.refusePIN(ctx, try)
	case err != nil:
		c.abandonOperation(session) // not every failure ends it
		return nil, k.explainSigning(err, algorithm, input)
	case algorithm.IsRSA() || algorithm.Hash() == 0:
		return signature, nil
	}
	return ecsig.ToDER(signature), nil
}

// signInPool needs a unit of the pool.
func (c *conn) signInPool(
	ctx context.Context, k *key, algorithm interceptor.Algorithm, input []byte,
) (_ []byte, err error) {
	var session cryptoki.SessionHandle
	c.mu.Lock()
	if last := len(c.idle) - 1; last >= 0 {
		session, c.idle = c.idle[last], c.idle[:last]
	}
	c.mu.Unlock()
	if session == cryptoki.CK_INVALID_HANDLE {
		if session, err = c.openSession(); err != nil {
			return nil, err
		}
	}
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.idle = append(c.idle, session)
	}()
	return c.signOn(ctx, &session, k, algorithm, input)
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
		return nil, explain(gave("C_GetTokenInfo", err), "reading token %v", c.as.token)
	}
	try, err := c.pins.begin(c.as, info, cryptoki.CKU_CONTEXT_SPECIFIC)
	if err != nil {
		return nil, err
	}
	err = c.lib.Login(c.session, cryptoki.CKU_CONTEXT_SPECIFIC, []byte(try.pin))
	return try, c.pins.end(try, gave("C_Login", err))
}

// refusePIN notes a refusal, even if the caller has given up meanwhile.
func (c *conn) refusePIN(ctx context.Context, try *pinTry) error {
	if err := acquire(context.WithoutCancel(ctx), loading, 1); err != nil {
		return err
	}
	defer loading.Release(1)
	return c.pins.refuse(try)
}

// abandonOperation replaces a session, which is the one way to end an operation
// before PKCS#11 3.0. The login stays, since another session holds it.
func (c *conn) abandonOperation(session *cryptoki.SessionHandle) {
	c.closeSession(*session)
	*session, _ = c.openSession() // if it fails, so does the next call, which connects again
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

// dataFor returns what an algorithm's mechanism takes.
func dataFor(algorithm interceptor.Algorithm, input []byte) []byte {
	if _, isPSS := algorithm.SignerOpts().(*rsa.PSSOptions); isPSS || !algorithm.IsRSA() {
		return input
	}
	named := pkix.AlgorithmIdentifier{Algorithm: hashes[algorithm.Hash()].oid, Parameters: asn1.NullRawValue}
	data, _ := asn1.Marshal(digestInfo{named, input}) // its OID is valid
	return data
}
