package pkcs11

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/asn1"
	"math/big"
	"slices"

	"github.com/cloudflare/circl/sign/mldsa/mldsa65"
	"github.com/cloudflare/circl/sign/mldsa/mldsa87"
	"github.com/eclipse-keypont/pkcs11-go/cryptoki"

	"github.com/sealhost/sealhost/interceptor"
)

// trialPrefix starts the message of a trial signature, so that it is no document.
const trialPrefix = "sealhost: which public key is this key's?\n"

// PublicKey returns the public half of the key that u's token has now.
//
// Labels and IDs are whatever another tool left, and a public key can outlive
// its private half. So unless the private key states its public half, PublicKey
// makes one trial signature and takes the public key or certificate on the
// token that verifies it.
func (m *Module) PublicKey(ctx context.Context, u URI) (*interceptor.PublicKey, error) {
	public, err := m.public(ctx, u, "")
	if err != nil {
		return nil, err
	}
	return interceptor.NewPublicKey(public)
}

// public is PublicKey, but spares the trial signature if the key with the ID
// pin is filed under the private key's own name.
func (m *Module) public(ctx context.Context, u URI, pin string) (public crypto.PublicKey, err error) {
	find := func(c *conn) error {
		if err := acquire(ctx, c.searching, 1); err != nil {
			return err
		}
		defer c.searching.Release(1)
		k, err := c.lookUp(u, pin)
		if err != nil {
			return err
		}
		public, err = c.publicHalf(ctx, k, pin)
		return err
	}
	err = m.do(ctx, u, func(c *conn) error { return c.pointOutNearMiss(ctx, u, find(c)) })
	return public, err
}

func (c *conn) publicHalf(ctx context.Context, k *key, pin string) (crypto.PublicKey, error) {
	if public, err := c.readStated(k.handle, k.algorithm); public != nil || err != nil {
		return public, err
	}
	var verifies func(crypto.PublicKey) bool
	// First the objects named like the key, then every one.
	for i, name := range []URI{{Label: k.label, ID: k.id}, {ID: k.id}, {}} {
		candidates, err := c.publicKeys(name, k.algorithm)
		if err != nil {
			return nil, err
		}
		if i == 0 && len(candidates) == 1 && slices.Contains([]string{pin, c.matched[k.handle]}, idOf(candidates[0])) {
			return candidates[0], nil
		}
		for _, candidate := range candidates {
			if verifies == nil {
				if verifies, err = c.signTrial(ctx, k, k.algorithm); err != nil {
					return nil, err
				}
			}
			if verifies(candidate) {
				c.matched[k.handle] = idOf(candidate)
				return candidate, nil
			}
		}
	}
	return nil, interceptor.Errorf(interceptor.Unsupported, "the key %s has no public key or certificate on the token",
		k.uri.describe()).
		WithHint("pin it from a file with sealhost key import --public-key, or write its public key to the token")
}

// signTrial returns the test of whether a public key is k's. It needs c.searching.
func (c *conn) signTrial(
	ctx context.Context, k *key, algorithm interceptor.Algorithm,
) (func(crypto.PublicKey) bool, error) {
	trial := interceptor.Payload{Message: []byte(trialPrefix + rand.Text())}
	input, err := algorithm.Input(trial)
	if err != nil {
		return nil, err
	}
	signature, err := c.signOn(ctx, &c.session, k, algorithm, input)
	return func(public crypto.PublicKey) bool { return algorithm.Verify(public, trial, signature) }, err
}

func idOf(public crypto.PublicKey) string {
	described, err := interceptor.NewPublicKey(public)
	if err != nil {
		return "none"
	}
	return interceptor.KeyID(described.SPKI)
}

// publicKeys returns the keys for algorithm in the public key objects and the
// certificates that have name's label and ID.
func (c *conn) publicKeys(name URI, algorithm interceptor.Algorithm) ([]crypto.PublicKey, error) {
	var keys []crypto.PublicKey
	for class, read := range map[uint]func(cryptoki.ObjectHandle, interceptor.Algorithm) (crypto.PublicKey, error){
		cryptoki.CKO_PUBLIC_KEY:  c.readPublic,
		cryptoki.CKO_CERTIFICATE: c.readCertificate,
	} {
		handles, err := c.search(class, name.Label, name.ID)
		if err != nil {
			return nil, err
		}
		for _, handle := range handles {
			if public, err := read(handle, algorithm); err != nil {
				return nil, err
			} else if public != nil {
				keys = append(keys, public)
			}
		}
	}
	return keys, nil
}

// readCertificate returns a certificate's key, or nil if it has none for algorithm.
func (c *conn) readCertificate(
	handle cryptoki.ObjectHandle, algorithm interceptor.Algorithm,
) (crypto.PublicKey, error) {
	a, err := c.read(handle, cryptoki.CKA_VALUE)
	if err != nil {
		return nil, err
	}
	if cert, err := x509.ParseCertificate(a[cryptoki.CKA_VALUE]); err == nil && algorithm.Check(cert.PublicKey) == nil {
		return cert.PublicKey, nil
	}
	return nil, nil
}

// readPublic is readStated for a public key's object, which for ML-DSA has it as its value.
func (c *conn) readPublic(handle cryptoki.ObjectHandle, algorithm interceptor.Algorithm) (crypto.PublicKey, error) {
	if parameterSets[algorithm] == 0 {
		return c.readStated(handle, algorithm)
	}
	a, err := c.read(handle, cryptoki.CKA_VALUE)
	scheme := mldsa65.Scheme()
	if algorithm == interceptor.MLDSA87 {
		scheme = mldsa87.Scheme()
	}
	public, bad := scheme.UnmarshalBinaryPublicKey(a[cryptoki.CKA_VALUE])
	if err != nil || bad != nil {
		return nil, err
	}
	return public, nil
}

// readStated returns the public key that a key object states, or nil if it
// states none for algorithm.
func (c *conn) readStated(handle cryptoki.ObjectHandle, algorithm interceptor.Algorithm) (crypto.PublicKey, error) {
	kinds := []uint{cryptoki.CKA_PUBLIC_KEY_INFO, cryptoki.CKA_EC_POINT}
	if algorithm == interceptor.RSAPSS {
		kinds = []uint{cryptoki.CKA_PUBLIC_KEY_INFO, cryptoki.CKA_MODULUS, cryptoki.CKA_PUBLIC_EXPONENT}
	}
	a, err := c.read(handle, kinds...)
	if err != nil {
		return nil, err
	}
	if public := decodePublic(a, algorithm); algorithm.Check(public) == nil {
		return public, nil
	}
	return nil, nil
}

func decodePublic(a attributes, algorithm interceptor.Algorithm) crypto.PublicKey {
	if public, err := interceptor.ParsePublicKey(a[cryptoki.CKA_PUBLIC_KEY_INFO]); err == nil {
		return public
	}
	if algorithm == interceptor.RSAPSS {
		e := new(big.Int).SetBytes(a[cryptoki.CKA_PUBLIC_EXPONENT])
		if e.Sign() == 0 || e.BitLen() > 31 {
			return nil
		}
		return &rsa.PublicKey{N: new(big.Int).SetBytes(a[cryptoki.CKA_MODULUS]), E: int(e.Int64())}
	}
	// Tokens differ on whether the point is wrapped in an OCTET STRING. For one
	// curve the two forms differ in length, so at most one of them decodes.
	points := [][]byte{a[cryptoki.CKA_EC_POINT]}
	var inner []byte
	if rest, err := asn1.Unmarshal(points[0], &inner); err == nil && len(rest) == 0 {
		points = append(points, inner)
	}
	for _, point := range points {
		if algorithm != interceptor.Ed25519 {
			if public, err := ecdsa.ParseUncompressedPublicKey(curveOf(algorithm), point); err == nil {
				return public
			}
		} else if len(point) == ed25519.PublicKeySize {
			return ed25519.PublicKey(point)
		}
	}
	return nil
}

// curveOf returns the curve of an ECDSA algorithm.
func curveOf(algorithm interceptor.Algorithm) elliptic.Curve {
	switch algorithm {
	case interceptor.ECDSAP384:
		return elliptic.P384()
	case interceptor.ECDSAP521:
		return elliptic.P521()
	default:
		return elliptic.P256()
	}
}
