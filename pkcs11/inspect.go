package pkcs11

import (
	"cmp"
	"encoding/asn1"
	"encoding/hex"
	"fmt"
	"math/big"

	"github.com/eclipse-keypont/pkcs11-go/cryptoki"

	"github.com/sealhost/sealhost/interceptor"
)

const minRSABits = 2048

// inspect describes a private key, or refuses one that cannot sign for us.
func (c *conn) inspect(u URI, handle cryptoki.ObjectHandle) (*key, error) {
	a, err := c.read(handle, cryptoki.CKA_LABEL, cryptoki.CKA_ID, cryptoki.CKA_KEY_TYPE, cryptoki.CKA_SIGN,
		cryptoki.CKA_PRIVATE, cryptoki.CKA_ALWAYS_AUTHENTICATE, cryptoki.CKA_NEVER_EXTRACTABLE, cryptoki.CKA_LOCAL)
	if err != nil {
		return nil, err
	}
	switch {
	case a.isFalse(cryptoki.CKA_SIGN):
		return nil, unusable(u, "may not sign (CKA_SIGN is false)")
	case a.isTrue(cryptoki.CKA_ALWAYS_AUTHENTICATE) && c.as.pinSource == NoPIN:
		return nil, unusable(u, "needs a PIN for every signature (CKA_ALWAYS_AUTHENTICATE), and has no PIN source")
	case a.isFalse(cryptoki.CKA_PRIVATE) && c.needsLogin():
		return nil, unusable(u, "can be used, and could have been put there, without the PIN (CKA_PRIVATE is false)")
	}
	algorithm, err := c.algorithm(u, handle, cryptoki.BytesToULong(a[cryptoki.CKA_KEY_TYPE]))
	if err != nil {
		return nil, err
	}
	k := &key{
		uri: u, handle: handle, label: string(a[cryptoki.CKA_LABEL]), id: string(a[cryptoki.CKA_ID]),
		algorithm: algorithm,
	}
	k.needsPIN = a.isTrue(cryptoki.CKA_ALWAYS_AUTHENTICATE)
	k.proof = interceptor.Proof{
		"token_serial":      c.info.SerialNumber,
		"object_id":         hex.EncodeToString(a[cryptoki.CKA_ID]),
		"never_extractable": a.flag(cryptoki.CKA_NEVER_EXTRACTABLE),
		"made_on_token":     a.flag(cryptoki.CKA_LOCAL),
	}
	return k, nil
}

func (a attributes) flag(kind uint) string {
	if len(a[kind]) == 0 {
		return "unknown"
	}
	return fmt.Sprint(a.isTrue(kind))
}

func (c *conn) algorithm(u URI, handle cryptoki.ObjectHandle, keyType uint) (interceptor.Algorithm, error) {
	switch keyType {
	case cryptoki.CKK_RSA:
		a, err := c.read(handle, cryptoki.CKA_MODULUS)
		if bits := new(big.Int).SetBytes(a[cryptoki.CKA_MODULUS]).BitLen(); bits > 0 && bits < minRSABits {
			return "", unusable(u, fmt.Sprintf("is an RSA key of %d bits, and %d are needed", bits, minRSABits))
		}
		return interceptor.RSAPSS, err
	case cryptoki.CKK_EC, cryptoki.CKK_EC_EDWARDS:
		a, err := c.read(handle, cryptoki.CKA_EC_PARAMS)
		if err != nil {
			return "", err
		}
		curve := curveName(a[cryptoki.CKA_EC_PARAMS])
		if algorithm, ok := curves[curve]; ok {
			return algorithm, nil
		}
		return "", unusable(u, fmt.Sprintf("is on the curve %q, not Ed25519, P-256, P-384 or P-521", curve))
	case cryptoki.CKK_ML_DSA:
		a, err := c.read(handle, cryptoki.CKA_PARAMETER_SET)
		for algorithm, set := range parameterSets {
			if cryptoki.BytesToULong(a[cryptoki.CKA_PARAMETER_SET]) == set {
				return algorithm, nil
			}
		}
		return "", cmp.Or(err, unusable(u, "is for ML-DSA, but not ML-DSA-65 or ML-DSA-87"))
	default:
		return "", unusable(u, fmt.Sprintf("has the key type %#x, not Ed25519, ECDSA, RSA or ML-DSA", keyType))
	}
}

// lunaEd25519 is the OID that Ed25519 had before RFC 8410, which Thales Luna keeps.
const lunaEd25519 = "1.3.6.1.4.1.11591.15.1"

var curves = map[string]interceptor.Algorithm{
	"1.3.101.112":         interceptor.Ed25519,
	lunaEd25519:           interceptor.Ed25519,
	"edwards25519":        interceptor.Ed25519,
	"1.2.840.10045.3.1.7": interceptor.ECDSAP256,
	"1.3.132.0.34":        interceptor.ECDSAP384,
	"1.3.132.0.35":        interceptor.ECDSAP521,
}

// curveName returns the OID or the name in a CKA_EC_PARAMS.
func curveName(params []byte) string {
	var oid asn1.ObjectIdentifier
	if _, err := asn1.Unmarshal(params, &oid); err == nil {
		return oid.String()
	}
	var name string
	if _, err := asn1.Unmarshal(params, &name); err == nil {
		return name
	}
	return "unnamed"
}

func unusable(u URI, why string) error {
	return interceptor.Errorf(interceptor.Unsupported, "the key %s %s", u.describe(), why).
		WithHint("use another key; sealhost key generate makes a suitable one under a new identity")
}
