package format

import (
	"crypto/ecdsa"
	"slices"
	"strconv"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/format/subject"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/ecsig"
)

// ParseClaims drops only the space between tokens, so each number keeps its
// digits. It also returns the entry's subject.
func ParseClaims(file []byte) (claims jsontext.Value, what string, err error) {
	claims = interceptor.DecodeText(file)
	// Verifiers differ on which of two members of one name counts.
	if err := claims.Compact(jsontext.AllowDuplicateNames(false), jsontext.AllowInvalidUTF8(false)); err != nil {
		return nil, "", err
	}
	if claims.Kind() != '{' {
		return nil, "", invalid("the claims are not a JSON object")
	}
	var names struct {
		Sub jsontext.Value `json:"sub"`
		Iss jsontext.Value `json:"iss"`
		Exp jsontext.Value `json:"exp"`
		Nbf jsontext.Value `json:"nbf"`
		Iat jsontext.Value `json:"iat"`
	}
	if err := json.Unmarshal(claims, &names); err != nil {
		return nil, "", err
	}
	for name, value := range map[string]jsontext.Value{"exp": names.Exp, "nbf": names.Nbf, "iat": names.Iat} {
		const year2001, year5138 = 1e9, 1e11
		seconds, _ := strconv.ParseFloat(string(value), 64)
		if value != nil && (seconds < year2001 || seconds >= year5138) {
			return nil, "", invalid("%s is %.40s, which is no time in seconds since 1970", name, value).
				WithHint("write a number without quotes, as date +%%s prints it")
		}
	}
	return claims, subject.JWT(claimText(names.Sub), claimText(names.Iss)), nil
}

// claimText returns a string's contents, and any other value as it is written.
func claimText(claim jsontext.Value) (text string) {
	if json.Unmarshal(claim, &text) != nil {
		return string(claim)
	}
	return text
}

// JWT returns the compact form of RFC 7515.
func JWT(signer *api.Signer, claims []byte) (string, error) {
	key := jose.SigningKey{Algorithm: jose.SignatureAlgorithm(signer.Algorithm().JOSE()), Key: joseSigner{signer}}
	maker, err := jose.NewSigner(key, new(jose.SignerOptions).WithType("JWT"))
	if err != nil {
		return "", err
	}
	token, err := maker.Sign(claims)
	if err != nil {
		return "", err
	}
	return token.CompactSerialize()
}

// A joseSigner signs whole messages, which the entry then describes. The library's
// own adapter would hash them first.
type joseSigner struct{ key *api.Signer }

func (s joseSigner) Public() *jose.JSONWebKey {
	return &jose.JSONWebKey{Key: s.key.Public(), KeyID: s.key.KeyID()}
}

func (s joseSigner) Algs() []jose.SignatureAlgorithm {
	return []jose.SignatureAlgorithm{jose.SignatureAlgorithm(s.key.Algorithm().JOSE())}
}

func (s joseSigner) SignPayload(payload []byte, _ jose.SignatureAlgorithm) ([]byte, error) {
	signature, err := s.key.SignMessage(nil, payload, s.key.Algorithm().SignerOpts())
	if public, ok := s.key.Public().(*ecdsa.PublicKey); ok && err == nil {
		return ecsig.FromDER(public.Curve, signature)
	}
	return signature, err
}

// KeySet returns the JWK Set of the keys that verify an identity's tokens, newest
// first. A token is a blob, so a retired key is in it, and a revoked one is not.
func KeySet(ring *registry.Keyring) ([]byte, error) {
	var set struct {
		Keys []jsontext.Value `json:"keys"`
	}
	for _, k := range slices.Backward(ring.Keys) {
		if k.Status == registry.Revoked || !k.Allows(interceptor.Blob) || k.Algorithm.CheckClassical() != nil {
			continue
		}
		jwk, err := k.JWK()
		if err != nil {
			return nil, err
		}
		set.Keys = append(set.Keys, jwk)
	}
	return json.Marshal(set)
}
