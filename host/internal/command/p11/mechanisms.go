package p11

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/x509/pkix"
	"encoding/asn1"
	"maps"
	"slices"
)

// A mechanism is a way to sign.
type mechanism struct {
	keyType uint64
	// hash is 0 if the program sends what the key operates on.
	hash crypto.Hash
	pss  bool
}

var mechanisms = map[uint64]mechanism{
	0x1:    {ckkRSA, 0, false},             // CKM_RSA_PKCS
	0x40:   {ckkRSA, crypto.SHA256, false}, // CKM_SHA256_RSA_PKCS
	0x41:   {ckkRSA, crypto.SHA384, false},
	0x42:   {ckkRSA, crypto.SHA512, false},
	0xd:    {ckkRSA, 0, true},             // CKM_RSA_PKCS_PSS
	0x43:   {ckkRSA, crypto.SHA256, true}, // CKM_SHA256_RSA_PKCS_PSS
	0x44:   {ckkRSA, crypto.SHA384, true},
	0x45:   {ckkRSA, crypto.SHA512, true},
	0x1041: {ckkEC, 0, false},             // CKM_ECDSA
	0x1044: {ckkEC, crypto.SHA256, false}, // CKM_ECDSA_SHA256
	0x1045: {ckkEC, crypto.SHA384, false},
	0x1046: {ckkEC, crypto.SHA512, false},
	0x1057: {ckkEdwards, 0, false}, // CKM_EDDSA
}

// hashes are those that may be signed, each with its mechanism, its MGF1, and the last
// number of its OID.
var hashes = map[crypto.Hash]struct {
	mechanism, mgf uint64
	oid            int
}{
	crypto.SHA256: {0x250, 2, 1}, crypto.SHA384: {0x260, 3, 2}, crypto.SHA512: {0x270, 4, 3},
}

// mechanisms returns all for the kind of key. One that the key is not pinned with is
// refused when it is used, so that the person is told why.
func (t *token) mechanisms() []uint64 {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(mechanisms)),
		func(kind uint64) bool { return mechanisms[kind].keyType != t.keyType })
}

func (t *token) describe(kind uint64) ([]byte, error) {
	const signs, namedPrimeCurves = 0x800, 0x100000 | 0x800000 | 0x1000000
	if m, known := mechanisms[kind]; known && m.keyType == t.keyType && t.keyType == ckkEC {
		return ulongs(t.bits, t.bits, signs|namedPrimeCurves), nil
	} else if known && m.keyType == t.keyType {
		return ulongs(t.bits, t.bits, signs), nil
	}
	for _, hash := range hashes {
		if hash.mechanism == kind { // Java asks this before it uses PSS
			return ulongs(0, 0, 0), nil
		}
	}
	return nil, ckrMechanismInvalid
}

// chosenHash returns the hash that the mechanism or its parameter names, or 0.
func (m mechanism) chosenHash(parameter []byte) (crypto.Hash, error) {
	switch {
	case m.pss:
		for hash, names := range hashes {
			if bytes.Equal(parameter, ulongs(names.mechanism, names.mgf, uint64(hash.Size()))) &&
				cmp.Or(m.hash, hash) == hash {
				return hash, nil
			}
		}
		return 0, invalid("PSS takes SHA-256, SHA-384 or SHA-512, MGF1 with the same, and a salt as long as that").
			WithHint("for openssl, add -sigopt rsa_pss_saltlen:digest")
	case len(parameter) == 0:
		return m.hash, nil
	case m.keyType == ckkEdwards && len(parameter) == 3*ulongSize && parameter[0] == 0 && ulongAt(parameter, 1) == 0:
		return 0, nil // neither a prehash nor a context
	}
	return 0, invalid("the mechanism takes no such parameter, and EdDSA neither a prehash nor a context")
}

// fromDigestInfo takes only the one encoding that a verifier compares with.
func fromDigestInfo(data []byte) (crypto.Hash, []byte, error) {
	for hash, names := range hashes {
		digest := data[max(len(data)-hash.Size(), 0):]
		info, _ := asn1.Marshal(struct {
			Hash   pkix.AlgorithmIdentifier
			Digest []byte
		}{pkix.AlgorithmIdentifier{
			Algorithm: asn1.ObjectIdentifier{2, 16, 840, 1, 101, 3, 4, 2, names.oid}, Parameters: asn1.NullRawValue,
		}, digest})
		if bytes.Equal(info, data) {
			return hash, digest, nil
		}
	}
	return 0, nil, invalid("CKM_RSA_PKCS signs only the DigestInfo of a SHA-256, SHA-384 or SHA-512").
		WithHint("have the program use one of those hashes, and not SHA-1")
}
