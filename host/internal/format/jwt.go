package format

import (
	"crypto/ecdsa"
	"encoding/asn1"
	"encoding/base64"
	"fmt"
	"math/big"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/format/subject"
	"github.com/sealhost/sealhost/host/internal/text"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// ParseClaims drops only the space between tokens, so each number keeps its
// digits. It also returns the entry's subject.
func ParseClaims(file []byte) (claims jsontext.Value, what string, err error) {
	if claims, err = text.Decode(file); err != nil {
		return nil, "", err
	}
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
	}
	if err := json.Unmarshal(claims, &names); err != nil {
		return nil, "", err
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
	encode := base64.RawURLEncoding.EncodeToString
	header := fmt.Appendf(nil, `{"alg":%q,"kid":%q,"typ":"JWT"}`, signer.Algorithm().JOSE(), signer.KeyID())
	signed := encode(header) + "." + encode(claims)
	signature, err := signer.SignMessage(nil, []byte(signed), signer.Algorithm().SignerOpts())
	if err != nil {
		return "", err
	}
	if key, ok := signer.Public().(*ecdsa.PublicKey); ok { // JOSE has r and s side by side, each at full width
		var pair struct{ R, S *big.Int }
		if _, err := asn1.Unmarshal(signature, &pair); err != nil {
			return "", err
		}
		width := (key.Params().BitSize + 7) / 8
		signature = make([]byte, 2*width)
		pair.R.FillBytes(signature[:width])
		pair.S.FillBytes(signature[width:])
	}
	return signed + "." + encode(signature), nil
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
