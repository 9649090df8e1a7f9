package interceptor

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"

	"filippo.io/edwards25519"
	"github.com/cloudflare/circl/pki"
	"github.com/cloudflare/circl/sign"
	"github.com/cloudflare/circl/sign/mldsa/mldsa65"
	"github.com/cloudflare/circl/sign/mldsa/mldsa87"
)

const minRSABits = 2048

// KeyID returns the ID of a public key: the hex SHA-256 of its SPKI's DER.
func KeyID(spki []byte) string {
	sum := sha256.Sum256(spki)
	return hex.EncodeToString(sum[:])
}

// NewPublicKey describes key with its [DefaultAlgorithm]. The key is of a
// standard library type or, for ML-DSA, one of circl's. It refuses an Ed25519 point
// of small order, under which anybody can sign.
func NewPublicKey(key crypto.PublicKey) (*PublicKey, error) {
	algorithm, err := DefaultAlgorithm(key)
	if err != nil {
		return nil, err
	}
	if point, ok := key.(ed25519.PublicKey); ok && hasSmallOrder(point) {
		return nil, Errorf(Invalid, "the Ed25519 key is a point of small order, under which anybody can sign").
			WithHint("it is no real key; get the public key again from whoever holds the private one")
	}
	var spki []byte
	if pq, ok := key.(sign.PublicKey); ok {
		spki, err = pki.MarshalPKIXPublicKey(pq)
	} else {
		spki, err = x509.MarshalPKIXPublicKey(key)
	}
	if err != nil {
		return nil, Errorf(Invalid, "encoding the public key: %w", err)
	}
	return &PublicKey{SPKI: spki, Algorithm: algorithm}, nil
}

// hasSmallOrder decodes as [ed25519.Verify] does, and so knows every encoding.
func hasSmallOrder(key ed25519.PublicKey) bool {
	point, err := new(edwards25519.Point).SetBytes(key)
	return err == nil && point.MultByCofactor(point).Equal(edwards25519.NewIdentityPoint()) == 1
}

// ParsePublicKey reads the DER of a SubjectPublicKeyInfo. It refuses a key
// that none of [Algorithms] can use, and any encoding but the canonical one.
func ParsePublicKey(spki []byte) (crypto.PublicKey, error) {
	key, err := x509.ParsePKIXPublicKey(spki)
	if err != nil {
		pq, pqErr := pki.UnmarshalPKIXPublicKey(spki)
		if pqErr != nil {
			return nil, Errorf(Invalid, "not a supported public key: %w", err)
		}
		key = pq
	}
	canonical, err := NewPublicKey(key)
	if err != nil {
		return nil, err
	}
	// The parsers pass over stray fields, which would give a key a second ID.
	if !bytes.Equal(canonical.SPKI, spki) {
		return nil, Errorf(Invalid, "the public key is not in its one DER form").
			WithHint("rewrite it with: openssl pkey -pubin -in FILE")
	}
	return key, nil
}

// DefaultAlgorithm returns the algorithm for key's type, which for RSA is PSS.
func DefaultAlgorithm(key crypto.PublicKey) (Algorithm, error) {
	switch key := key.(type) {
	case ed25519.PublicKey:
		if len(key) == ed25519.PublicKeySize {
			return Ed25519, nil
		}
	case *ecdsa.PublicKey:
		switch key.Curve {
		case elliptic.P256():
			return ECDSAP256, nil
		case elliptic.P384():
			return ECDSAP384, nil
		case elliptic.P521():
			return ECDSAP521, nil
		}
		return "", Errorf(Unsupported, "the curve %s is not supported", key.Params().Name).
			WithHint("use a key on P-256, P-384 or P-521")
	case *rsa.PublicKey:
		if bits := key.N.BitLen(); bits < minRSABits {
			return "", Errorf(Unsupported, "an RSA key of %d bits is too weak", bits).
				WithHint("use a key of %d bits or more", minRSABits)
		}
		return RSAPSS, nil
	case *mldsa65.PublicKey:
		return MLDSA65, nil
	case *mldsa87.PublicKey:
		return MLDSA87, nil
	}
	return "", Errorf(Unsupported, "keys of type %T are not supported", key).
		WithHint("use an Ed25519, ECDSA, RSA, ML-DSA-65 or ML-DSA-87 key")
}
