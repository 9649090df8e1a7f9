package azurekv

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rsa"

	"github.com/Azure/azure-sdk-for-go/sdk/security/keyvault/azkeys"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/ecsig"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

// newCurves has the curve of a new key for ECDSA.
var newCurves = map[interceptor.Algorithm]azkeys.CurveName{
	interceptor.ECDSAP256: azkeys.CurveNameP256,
	interceptor.ECDSAP384: azkeys.CurveNameP384,
	interceptor.ECDSAP521: azkeys.CurveNameP521,
}

var curves = map[azkeys.CurveName]elliptic.Curve{
	azkeys.CurveNameP256: elliptic.P256(),
	azkeys.CurveNameP384: elliptic.P384(),
	azkeys.CurveNameP521: elliptic.P521(),
}

// checkAlgorithm accepts ECDSA and RSA, which the vault names as JOSE does. There
// too a PSS salt is as long as the hash.
func checkAlgorithm(algorithm interceptor.Algorithm) error {
	if algorithm.Hash() == 0 {
		return cloud.Unsupported("Azure Key Vault has no algorithm %q", algorithm).
			WithHint("use --algorithm %s, or another of ECDSA or RSA; or keep this key in another back end",
				interceptor.ECDSAP256)
	}
	return nil
}

// prepare returns the scheme and the digest with which v signs the payload.
func prepare(v *version, a interceptor.Algorithm, p interceptor.Payload) (azkeys.SignatureAlgorithm, []byte, error) {
	digest, err := v.Input(a, p)
	return azkeys.SignatureAlgorithm(a.JOSE()), digest, cmp.Or(checkAlgorithm(a), err)
}

// fromService returns the vault's signature in our form: DER in place of r‖s.
// It reports false if the signature has the wrong size.
func fromService(public crypto.PublicKey, signature []byte) ([]byte, bool) {
	switch key := public.(type) {
	case *rsa.PublicKey:
		return signature, len(signature) == key.Size()
	case *ecdsa.PublicKey:
		return ecsig.ToDER(signature), len(signature) == ecsig.Size(key.Curve)
	}
	return nil, false
}

// toService undoes fromService. It reports false for anything that fromService
// would not have returned.
func toService(public crypto.PublicKey, signature []byte) ([]byte, bool) {
	key, ok := public.(*ecdsa.PublicKey)
	if !ok {
		return fromService(public, signature)
	}
	pair, err := ecsig.FromDER(key.Curve, signature)
	return pair, err == nil
}
