package interceptor

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	_ "crypto/sha512" // registers SHA-384 and SHA-512
	"fmt"
	"slices"
	"strings"

	"github.com/cloudflare/circl/sign/mldsa/mldsa65"
	"github.com/cloudflare/circl/sign/mldsa/mldsa87"
)

// An Algorithm names a signature scheme. A value other than the constants
// below is opaque: only its interceptor can verify it.
type Algorithm string

// The algorithms. ECDSA signatures are DER, the PSS salt is as long as the
// hash, and ML-DSA is pure with an empty context.
const (
	Ed25519   Algorithm = "ED25519"
	ECDSAP256 Algorithm = "ECDSA-P256-SHA256"
	ECDSAP384 Algorithm = "ECDSA-P384-SHA384"
	ECDSAP521 Algorithm = "ECDSA-P521-SHA512"
	RSAPSS    Algorithm = "RSA-PSS-SHA256"
	RSAPKCS1  Algorithm = "RSA-PKCS1-SHA256"
	MLDSA65   Algorithm = "ML-DSA-65"
	MLDSA87   Algorithm = "ML-DSA-87"

	RSAPSSSHA384   Algorithm = "RSA-PSS-SHA384"
	RSAPSSSHA512   Algorithm = "RSA-PSS-SHA512"
	RSAPKCS1SHA384 Algorithm = "RSA-PKCS1-SHA384"
	RSAPKCS1SHA512 Algorithm = "RSA-PKCS1-SHA512"
)

// Algorithms returns every algorithm that is not opaque.
func Algorithms() []Algorithm {
	return []Algorithm{
		Ed25519, ECDSAP256, ECDSAP384, ECDSAP521,
		RSAPSS, RSAPSSSHA384, RSAPSSSHA512, RSAPKCS1, RSAPKCS1SHA384, RSAPKCS1SHA512,
		MLDSA65, MLDSA87,
	}
}

// ParseAlgorithm reads the name of an algorithm in any letter case.
func ParseAlgorithm(name string) (Algorithm, error) {
	for _, a := range Algorithms() {
		if strings.EqualFold(name, string(a)) {
			return a, nil
		}
	}
	return "", Errorf(Unsupported, "unknown algorithm %q", name).
		WithHint("use one of %s", strings.Trim(fmt.Sprint(Algorithms()), "[]"))
}

// JoinAlgorithms returns the names with commas between them.
func JoinAlgorithms(algorithms []Algorithm) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(algorithms), "[]"), " ", ",")
}

// Known reports whether a is one of [Algorithms].
func (a Algorithm) Known() bool { return slices.Contains(Algorithms(), a) }

// Hash returns the hash whose digest a signs, or 0 if a signs whole messages.
func (a Algorithm) Hash() crypto.Hash {
	switch a {
	case ECDSAP256, RSAPSS, RSAPKCS1:
		return crypto.SHA256
	case ECDSAP384, RSAPSSSHA384, RSAPKCS1SHA384:
		return crypto.SHA384
	case ECDSAP521, RSAPSSSHA512, RSAPKCS1SHA512:
		return crypto.SHA512
	default:
		return 0
	}
}

// IsRSA reports whether a takes an RSA key. Any such key suits all of them.
func (a Algorithm) IsRSA() bool {
	return a.isPSS() || a == RSAPKCS1 || a == RSAPKCS1SHA384 || a == RSAPKCS1SHA512
}

func (a Algorithm) isPSS() bool { return a == RSAPSS || a == RSAPSSSHA384 || a == RSAPSSSHA512 }

// Input returns what the key operates on: the digest under ECDSA and RSA,
// computed if p holds a message, and the message otherwise.
func (a Algorithm) Input(p Payload) ([]byte, error) {
	hash := a.Hash()
	switch {
	case len(p.Message) > MaxMessage:
		return nil, Errorf(Invalid, "the message is larger than the limit of 64 MiB")
	case len(p.Digest) == 0 && hash == 0:
		return p.Message, nil
	case len(p.Digest) == 0:
		h := hash.New()
		h.Write(p.Message)
		return h.Sum(nil), nil
	case len(p.Message) > 0:
		return nil, Errorf(Invalid, "got both a message and a digest").WithHint("send one of them")
	case hash == 0:
		return nil, Errorf(Invalid, "%s signs whole messages, not digests", a).WithHint("send the message")
	case len(p.Digest) != hash.Size():
		return nil, Errorf(Invalid, "%s needs a digest of %d bytes, got %d", a, hash.Size(), len(p.Digest))
	}
	return p.Digest, nil
}

// Sign signs p with key, in the form that [Algorithm.Verify] expects.
func (a Algorithm) Sign(key crypto.Signer, p Payload) ([]byte, error) {
	if err := a.Check(key.Public()); err != nil {
		return nil, err
	}
	input, err := a.Input(p)
	if err != nil {
		return nil, err
	}
	return key.Sign(rand.Reader, input, a.SignerOpts())
}

// Verify reports whether sig is key's signature of p under a. It is false for
// a key or a payload that does not suit a.
func (a Algorithm) Verify(key crypto.PublicKey, p Payload, sig []byte) bool {
	input, err := a.Input(p)
	if err != nil || a.Check(key) != nil {
		return false
	}
	switch key := key.(type) {
	case ed25519.PublicKey:
		return ed25519.Verify(key, input, sig)
	case *ecdsa.PublicKey:
		return ecdsa.VerifyASN1(key, input, sig)
	case *rsa.PublicKey:
		if a.isPSS() {
			return rsa.VerifyPSS(key, a.Hash(), input, sig, a.pssOptions()) == nil
		}
		return rsa.VerifyPKCS1v15(key, a.Hash(), input, sig) == nil
	case *mldsa65.PublicKey:
		return len(sig) == mldsa65.SignatureSize && mldsa65.Verify(key, input, nil, sig)
	case *mldsa87.PublicKey:
		return len(sig) == mldsa87.SignatureSize && mldsa87.Verify(key, input, nil, sig)
	}
	return false
}

// Check returns an error unless key can be used with a.
func (a Algorithm) Check(key crypto.PublicKey) error {
	own, err := DefaultAlgorithm(key)
	if err != nil {
		return err
	}
	if own != a && (!own.IsRSA() || !a.IsRSA()) {
		return Errorf(Invalid, "the key is for %s, not %s", own, a)
	}
	return nil
}
