package azurekv

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rsa"

	"github.com/Azure/azure-sdk-for-go/sdk/security/keyvault/azkeys"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/ecsig"
)

// A scheme has the vault's names for an algorithm and, under ECDSA, its curve.
type scheme struct {
	name  azkeys.SignatureAlgorithm
	curve azkeys.CurveName
}

// schemes are those of JOSE, where a PSS salt is as long as the hash.
var schemes = map[interceptor.Algorithm]scheme{
	interceptor.ECDSAP256:      {azkeys.SignatureAlgorithmES256, azkeys.CurveNameP256},
	interceptor.ECDSAP384:      {azkeys.SignatureAlgorithmES384, azkeys.CurveNameP384},
	interceptor.ECDSAP521:      {azkeys.SignatureAlgorithmES512, azkeys.CurveNameP521},
	interceptor.RSAPSS:         {name: azkeys.SignatureAlgorithmPS256},
	interceptor.RSAPSSSHA384:   {name: azkeys.SignatureAlgorithmPS384},
	interceptor.RSAPSSSHA512:   {name: azkeys.SignatureAlgorithmPS512},
	interceptor.RSAPKCS1:       {name: azkeys.SignatureAlgorithmRS256},
	interceptor.RSAPKCS1SHA384: {name: azkeys.SignatureAlgorithmRS384},
	interceptor.RSAPKCS1SHA512: {name: azkeys.SignatureAlgorithmRS512},
}

var curves = map[azkeys.CurveName]elliptic.Curve{
	azkeys.CurveNameP256: elliptic.P256(),
	azkeys.CurveNameP384: elliptic.P384(),
	azkeys.CurveNameP521: elliptic.P521(),
}

func schemeFor(algorithm interceptor.Algorithm) (scheme, error) {
	s, ok := schemes[algorithm]
	if !ok {
		return scheme{}, interceptor.Errorf(interceptor.Unsupported, "Azure Key Vault has no algorithm %q", algorithm).
			WithHint("use --algorithm %s, or another of ECDSA or RSA; or keep this key in another back end",
				interceptor.ECDSAP256)
	}
	return s, nil
}

// prepare returns the scheme and the digest with which v signs the payload.
func prepare(v *version, algorithm interceptor.Algorithm, payload interceptor.Payload) (scheme, []byte, error) {
	s, err := schemeFor(algorithm)
	if err != nil {
		return scheme{}, nil, err
	}
	if err := algorithm.Check(v.Public); err != nil {
		return scheme{}, nil, err
	}
	digest, err := algorithm.Input(payload)
	return s, digest, err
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
