package gcpkms

import (
	"crypto"
	"crypto/rsa"
	"encoding"
	"slices"

	"cloud.google.com/go/kms/apiv1/kmspb"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

// The sizes of the largest messages that are sent whole.
const (
	maxData    = 64 << 10
	maxDataHSM = 8 << 10
)

// A scheme is an algorithm of Cloud KMS. A version has exactly one, so an RSA
// key has a fixed padding and hash.
type scheme struct {
	name       kmspb.CryptoKeyVersion_CryptoKeyVersionAlgorithm
	algorithm  interceptor.Algorithm
	rsaBits    int
	externalMu bool
}

// schemes has first, for each algorithm, the scheme that a new key gets.
var schemes = []scheme{
	{name: kmspb.CryptoKeyVersion_EC_SIGN_ED25519, algorithm: interceptor.Ed25519},
	{name: kmspb.CryptoKeyVersion_EC_SIGN_P256_SHA256, algorithm: interceptor.ECDSAP256},
	{name: kmspb.CryptoKeyVersion_EC_SIGN_P384_SHA384, algorithm: interceptor.ECDSAP384},
	{name: kmspb.CryptoKeyVersion_RSA_SIGN_PSS_3072_SHA256, algorithm: interceptor.RSAPSS, rsaBits: 3072},
	{name: kmspb.CryptoKeyVersion_RSA_SIGN_PSS_2048_SHA256, algorithm: interceptor.RSAPSS, rsaBits: 2048},
	{name: kmspb.CryptoKeyVersion_RSA_SIGN_PSS_4096_SHA256, algorithm: interceptor.RSAPSS, rsaBits: 4096},
	{name: kmspb.CryptoKeyVersion_RSA_SIGN_PSS_4096_SHA512, algorithm: interceptor.RSAPSSSHA512, rsaBits: 4096},
	{name: kmspb.CryptoKeyVersion_RSA_SIGN_PKCS1_3072_SHA256, algorithm: interceptor.RSAPKCS1, rsaBits: 3072},
	{name: kmspb.CryptoKeyVersion_RSA_SIGN_PKCS1_2048_SHA256, algorithm: interceptor.RSAPKCS1, rsaBits: 2048},
	{name: kmspb.CryptoKeyVersion_RSA_SIGN_PKCS1_4096_SHA256, algorithm: interceptor.RSAPKCS1, rsaBits: 4096},
	{name: kmspb.CryptoKeyVersion_RSA_SIGN_PKCS1_4096_SHA512, algorithm: interceptor.RSAPKCS1SHA512, rsaBits: 4096},
	{name: kmspb.CryptoKeyVersion_PQ_SIGN_ML_DSA_65_EXTERNAL_MU, algorithm: interceptor.MLDSA65, externalMu: true},
	{name: kmspb.CryptoKeyVersion_PQ_SIGN_ML_DSA_65, algorithm: interceptor.MLDSA65},
	{name: kmspb.CryptoKeyVersion_PQ_SIGN_ML_DSA_87_EXTERNAL_MU, algorithm: interceptor.MLDSA87, externalMu: true},
	{name: kmspb.CryptoKeyVersion_PQ_SIGN_ML_DSA_87, algorithm: interceptor.MLDSA87},
}

const algorithmsHint = "use ED25519, ECDSA on P-256 or P-384, RSA-PSS or RSA-PKCS1 with SHA256 or SHA512, or ML-DSA"

// schemeNamed returns the scheme of the key or version called owner.
func schemeNamed(owner string, name kmspb.CryptoKeyVersion_CryptoKeyVersionAlgorithm) (scheme, error) {
	i := slices.IndexFunc(schemes, func(s scheme) bool { return s.name == name })
	if i < 0 {
		return scheme{}, cloud.Unsupported("%s is for %s, which sealhost cannot sign with", owner, name).
			WithHint(algorithmsHint)
	}
	return schemes[i], nil
}

// schemeFor returns the scheme of a new key. An rsaBits of 0 leaves the size open.
func schemeFor(algorithm interceptor.Algorithm, rsaBits int) (scheme, error) {
	var sizes []int
	for _, s := range schemes {
		if s.algorithm != algorithm {
			continue
		}
		if rsaBits == 0 || s.rsaBits == rsaBits {
			return s, nil
		}
		sizes = append(sizes, s.rsaBits)
	}
	if len(sizes) == 0 {
		return scheme{}, cloud.Unsupported("Cloud KMS has no algorithm %q", algorithm).
			WithHint(algorithmsHint)
	}
	if !algorithm.IsRSA() {
		return scheme{}, cloud.Invalid("a key for %s has no RSA size", algorithm).WithHint("leave the size out")
	}
	slices.Sort(sizes)
	return scheme{}, cloud.Unsupported("Cloud KMS has no key of %d bits for %s", rsaBits, algorithm).
		WithHint("use one of the sizes %v", sizes)
}

func (s scheme) isMLDSA() bool {
	return s.algorithm == interceptor.MLDSA65 || s.algorithm == interceptor.MLDSA87
}

// suits reports whether the key is of the scheme's type and size.
func (s scheme) suits(public crypto.PublicKey) bool {
	if key, ok := public.(*rsa.PublicKey); ok {
		return key.N.BitLen() == s.rsaBits
	}
	return s.algorithm.Check(public) == nil
}

// maxMessage returns the size of the largest message, or 0 if only a hash is sent.
func (s scheme) maxMessage(level kmspb.ProtectionLevel) int {
	switch {
	case s.algorithm.Hash() != 0 || s.externalMu:
		return 0
	case inHSM(level):
		return maxDataHSM
	default:
		return maxData
	}
}

// signRequest returns the request for v's signature of the payload.
func signRequest(
	v *version, algorithm interceptor.Algorithm, payload interceptor.Payload,
) (*kmspb.AsymmetricSignRequest, error) {
	if algorithm != v.Info.Algorithm {
		return nil, cloud.Invalid("%s signs only with %s, not %s", v.Name, v.Info.Algorithm, algorithm).
			WithHint("pin it with its own algorithm, or rotate to a new version")
	}
	input, err := algorithm.Input(payload)
	if err != nil {
		return nil, err
	}
	var digest kmspb.Digest
	switch {
	case algorithm.Hash() == crypto.SHA256:
		digest.Digest = &kmspb.Digest_Sha256{Sha256: input}
	case algorithm.Hash() == crypto.SHA384:
		digest.Digest = &kmspb.Digest_Sha384{Sha384: input}
	case algorithm.Hash() == crypto.SHA512:
		digest.Digest = &kmspb.Digest_Sha512{Sha512: input}
	case v.Detail.externalMu:
		public, err := v.Public.(encoding.BinaryMarshaler).MarshalBinary()
		if err != nil {
			return nil, err
		}
		input = cloud.ExternalMu(public, input)
		digest.Digest = &kmspb.Digest_ExternalMu{ExternalMu: input}
	default:
		return dataRequest(v, input)
	}
	return &kmspb.AsymmetricSignRequest{Name: v.Name, Digest: &digest, DigestCrc32C: checksum(input)}, nil
}

func dataRequest(v *version, message []byte) (*kmspb.AsymmetricSignRequest, error) {
	if len(message) == 0 { // on the wire, empty data cannot be told from none
		return nil, cloud.Unsupported("%s cannot sign an empty message", v.Name).
			WithHint("use an ECDSA or RSA key")
	}
	if len(message) > v.Info.MaxMessage {
		return nil, cloud.Unsupported("%s signs at most %d bytes, and the message has %d",
			v.Name, v.Info.MaxMessage, len(message)).
			WithHint("certify with --prehash, or use an ECDSA or RSA key")
	}
	return &kmspb.AsymmetricSignRequest{Name: v.Name, Data: message, DataCrc32C: checksum(message)}, nil
}
