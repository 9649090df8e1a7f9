package pgp

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/fips140"
	"crypto/rsa"
	"crypto/sha1"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// The numbers of the kinds of key.
const (
	kindRSA   = 1
	kindECDSA = 19
	kindEdDSA = 22
)

// A scheme is how OpenPGP names one of our algorithms.
type scheme struct {
	algorithm interceptor.Algorithm
	kind      byte
	curve     string // the content of its OID
}

// schemes has the one to prefer first.
var schemes = []scheme{
	{interceptor.Ed25519, kindEdDSA, "\x2b\x06\x01\x04\x01\xda\x47\x0f\x01"},
	{interceptor.ECDSAP256, kindECDSA, "\x2a\x86\x48\xce\x3d\x03\x01\x07"},
	{interceptor.ECDSAP384, kindECDSA, "\x2b\x81\x04\x00\x22"},
	{interceptor.ECDSAP521, kindECDSA, "\x2b\x81\x04\x00\x23"},
	{interceptor.RSAPKCS1, kindRSA, ""},
	{interceptor.RSAPKCS1SHA512, kindRSA, ""},
	{interceptor.RSAPKCS1SHA384, kindRSA, ""},
}

// hashNumbers are those that OpenPGP gives the hashes.
var hashNumbers = map[crypto.Hash]byte{crypto.SHA256: 8, crypto.SHA384: 9, crypto.SHA512: 10}

// hashName spells a hash as gpg does.
func hashName(h crypto.Hash) string { return strings.ReplaceAll(h.String(), "-", "") }

// ParseHash reads gpg's name for a hash, in any letter case. It returns 0 for one that is not in use here.
func ParseHash(name string) crypto.Hash {
	for h := range hashNumbers {
		if strings.EqualFold(name, hashName(h)) {
			return h
		}
	}
	return 0
}

// Algorithm returns the key's algorithm for OpenPGP, with the hash unless that is 0. If it has
// none, the error says how to get one.
func Algorithm(identity string, key *registry.Key, h crypto.Hash) (interceptor.Algorithm, error) {
	for _, s := range schemes {
		if key.Under(s.algorithm) != nil && (h == 0 || h == api.OpenPGPHash(s.algorithm)) {
			return s.algorithm, nil
		}
	}
	const another = "make a key that fits: sealhost key generate ID --usage blob --algorithm RSA-PKCS1-SHA256"
	err := denied("the key of %q is pinned with %s, which gives no OpenPGP signature%s",
		identity, interceptor.JoinAlgorithms(key.Algorithms()), with(h))
	switch {
	case key.Algorithm.IsRSA():
		lacks := api.LacksAlgorithm(identity, key, key.Algorithm.Like(cmp.Or(h, crypto.SHA256), false))
		return "", err.WithHint("%s; or %s", interceptor.HintOf(lacks), another)
	case h != 0:
		return "", err.WithHint("name no hash, and the key's own is used")
	}
	return "", err.WithHint(another)
}

func with(h crypto.Hash) string {
	if h == 0 {
		return ""
	}
	return " with " + h.String()
}

// schemeOf returns the zero scheme for an algorithm that OpenPGP lacks.
func schemeOf(algorithm interceptor.Algorithm) scheme {
	if i := slices.IndexFunc(schemes, func(s scheme) bool { return s.algorithm == algorithm }); i >= 0 {
		return schemes[i]
	}
	return scheme{}
}

// keyPacket returns the key as a certificate has it, which is also how it is hashed.
func keyPacket(key *registry.Key, created time.Time) []byte {
	s := schemeOf(key.Algorithm)
	body := slices.Concat([]byte{4}, seconds(created.Unix()))
	onCurve := slices.Concat(body, []byte{s.kind, byte(len(s.curve))}, []byte(s.curve))
	switch public := key.Public().(type) {
	case *rsa.PublicKey:
		body = number(number(append(body, kindRSA), public.N.Bytes()), big.NewInt(int64(public.E)).Bytes())
	case *ecdsa.PublicKey:
		point, _ := public.Bytes() // a pinned key is on its curve
		body = number(onCurve, point)
	case ed25519.PublicKey:
		body = number(onCurve, append([]byte{0x40}, public...))
	}
	return packet(tagPublicKey, body)
}

// fingerprint is a name, on which nothing is trusted here, so any mode may compute its SHA-1.
func fingerprint(key *registry.Key, created time.Time) (f registry.Fingerprint) {
	fips140.WithoutEnforcement(func() { f = sha1.Sum(keyPacket(key, created)) })
	return f
}
