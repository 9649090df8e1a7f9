package interceptor

import (
	"crypto"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/x509"
	"fmt"
)

// SignerOpts returns the options that ask a [crypto.Signer] for a signature
// under a.
func (a Algorithm) SignerOpts() crypto.SignerOpts {
	if a.isPSS() {
		return a.pssOptions()
	}
	return a.Hash()
}

func (a Algorithm) pssOptions() *rsa.PSSOptions {
	return &rsa.PSSOptions{SaltLength: rsa.PSSSaltLengthEqualsHash, Hash: a.Hash()}
}

// CheckSignerOpts returns an error unless opts ask for the hash and the padding
// of a. The error names both, and the algorithm that would do. Nil asks for
// whatever a is. [rsa.PSSSaltLengthAuto] leaves the salt's length to the signer,
// as it does in FIPS mode.
func (a Algorithm) CheckSignerOpts(opts crypto.SignerOpts) error {
	if opts == nil {
		return nil
	}
	hash := opts.HashFunc()
	pss, wantsPSS := opts.(*rsa.PSSOptions)
	wantsPSS = wantsPSS && a.IsRSA()
	if hash != a.Hash() || wantsPSS != a.isPSS() {
		return a.mismatch(hash, wantsPSS)
	}
	if wantsPSS && pss.SaltLength != rsa.PSSSaltLengthAuto && pss.SaltLength != rsa.PSSSaltLengthEqualsHash &&
		pss.SaltLength != hash.Size() {
		return Errorf(Invalid, "a PSS salt of %d bytes was asked for, but the key is pinned with %s, whose salt has %d",
			pss.SaltLength, a, hash.Size()).
			WithHint("ask for rsa.PSSSaltLengthEqualsHash")
	}
	if options, ok := opts.(*ed25519.Options); ok && options.Context != "" {
		return Errorf(Invalid, "Ed25519 with a context was asked for, but the key is pinned with %s, which has none",
			a).
			WithHint("leave the context empty")
	}
	return nil
}

// SignerPayload returns what the arguments of a [crypto.Signer]'s Sign ask to
// have signed under a: a digest or, if a has no hash, a message.
func (a Algorithm) SignerPayload(digest []byte, opts crypto.SignerOpts) (Payload, error) {
	if err := a.CheckSignerOpts(opts); err != nil {
		return Payload{}, err
	}
	if a.Hash() == 0 {
		return Payload{Message: digest}, nil
	}
	// A payload with an empty digest would stand for the empty message.
	if len(digest) != a.Hash().Size() {
		return Payload{}, Errorf(Invalid, "%s needs a digest of %d bytes, got %d", a, a.Hash().Size(), len(digest))
	}
	return Payload{Digest: digest}, nil
}

// X509 returns the SignatureAlgorithm for the template of a certificate that is
// signed under a, or 0 if there is none.
func (a Algorithm) X509() x509.SignatureAlgorithm {
	return map[Algorithm]x509.SignatureAlgorithm{
		Ed25519:   x509.PureEd25519,
		ECDSAP256: x509.ECDSAWithSHA256, ECDSAP384: x509.ECDSAWithSHA384, ECDSAP521: x509.ECDSAWithSHA512,
		RSAPSS: x509.SHA256WithRSAPSS, RSAPSSSHA384: x509.SHA384WithRSAPSS, RSAPSSSHA512: x509.SHA512WithRSAPSS,
		RSAPKCS1: x509.SHA256WithRSA, RSAPKCS1SHA384: x509.SHA384WithRSA, RSAPKCS1SHA512: x509.SHA512WithRSA,
	}[a]
}

// JOSE returns the "alg" of a JWT that is signed under a, or "" if there is none.
func (a Algorithm) JOSE() string {
	return map[Algorithm]string{
		Ed25519:   "EdDSA",
		ECDSAP256: "ES256", ECDSAP384: "ES384", ECDSAP521: "ES512",
		RSAPSS: "PS256", RSAPSSSHA384: "PS384", RSAPSSSHA512: "PS512",
		RSAPKCS1: "RS256", RSAPKCS1SHA384: "RS384", RSAPKCS1SHA512: "RS512",
	}[a]
}

func (a Algorithm) mismatch(hash crypto.Hash, pss bool) error {
	err := Errorf(Invalid, "%s was asked for, but the key is pinned with %s (%s)",
		a.scheme(hash, pss), a, a.scheme(a.Hash(), a.isPSS()))
	if other := a.Like(hash, pss); other != "" {
		return err.WithHint("use an identity that is pinned with %[1]s: sealhost key generate ID --algorithm %[1]s",
			other)
	}
	return err.WithHint("no algorithm does that with such a key; ask for %s", a.scheme(a.Hash(), a.isPSS()))
}

// Like returns the algorithm with this hash and padding, or "" if there is none. It
// is for RSA only if a is.
func (a Algorithm) Like(hash crypto.Hash, pss bool) Algorithm {
	for _, other := range Algorithms() {
		if other.Hash() == hash && other.IsRSA() == a.IsRSA() && other.isPSS() == pss {
			return other
		}
	}
	return ""
}

// scheme puts into words a way to sign with a's kind of key.
func (a Algorithm) scheme(hash crypto.Hash, pss bool) string {
	name := "the whole message, unhashed"
	if hash != 0 {
		name = hash.String()
	}
	switch {
	case pss:
		return fmt.Sprintf("%s with PSS padding", name)
	case a.IsRSA():
		return fmt.Sprintf("%s with PKCS#1 v1.5 padding", name)
	default:
		return name
	}
}

// CheckClassical returns an error unless a is Ed25519, ECDSA or RSA, the keys
// that X.509, SSH and JOSE libraries can use.
func (a Algorithm) CheckClassical() error {
	const hint = "use an Ed25519, ECDSA or RSA key; this one can still sign with: sealhost sign-blob"
	switch {
	case !a.Known():
		return Errorf(Unsupported, "the algorithm %.80q is opaque, so there is no public key for other tools", a).
			WithHint(hint)
	case a == MLDSA65 || a == MLDSA87:
		return Errorf(Unsupported,
			"the key is for %s, which cosign, OpenSSH and the X.509 and JOSE libraries do not take", a).WithHint(hint)
	}
	return nil
}
