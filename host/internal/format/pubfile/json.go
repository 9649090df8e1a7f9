package pubfile

import (
	"crypto/ed25519"
	"encoding/base64"
	"regexp"
	"strings"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/keytext"
)

// A document has the members in which services answer with a public key.
type document struct {
	Kty       string         `json:"kty"`        // a JWK
	Keys      jsontext.Value `json:"keys"`       // a JWK Set
	Key       jsontext.Value `json:"key"`        // Azure Key Vault
	AWS       string         `json:"PublicKey"`  // AWS KMS
	Google    string         `json:"pem"`        // Google Cloud KMS
	Ours      string         `json:"public_key"` // our server, and key show
	Algorithm string         `json:"algorithm"`
	Vault     struct {
		Type string `json:"type"`
		Keys map[string]struct {
			PublicKey string `json:"public_key"`
		} `json:"keys"`
	} `json:"data"`
}

func fromJSON(text []byte) (*Key, error) {
	var doc document
	if err := json.Unmarshal(text, &doc); err != nil {
		return nil, invalid("the JSON is damaged, or is not that of a public key").WithHint("check it with: jq . FILE")
	}
	switch {
	case doc.Kty != "":
		return fromJWK(text)
	case doc.Key.Kind() == '{':
		return fromJWK(doc.Key)
	case doc.AWS+doc.Google+doc.Ours != "":
		key, err := fromMember(doc.AWS + doc.Google + doc.Ours)
		if err != nil {
			return nil, err
		}
		key.Algorithm, err = namedAlgorithm(doc.Algorithm)
		return key, err
	case len(doc.Vault.Keys) > 1:
		return nil, invalid("it has %d versions of a Vault key, want one", len(doc.Vault.Keys)).
			WithHint(`keep one with: jq '.data.keys |= {"1": ."1"}' FILE`)
	}
	for _, version := range doc.Vault.Keys {
		if raw, _ := keytext.Decode(version.PublicKey); doc.Vault.Type == "ed25519" {
			return fromPublic(ed25519.PublicKey(raw))
		}
		return fromMember(version.PublicKey)
	}
	var set []jsontext.Value
	if json.Unmarshal(doc.Keys, &set) != nil || len(set) == 0 {
		return nil, errNoKey()
	}
	if len(set) > 1 {
		return nil, invalid("the set has %d keys, want one", len(set)).
			WithHint(`take one with: jq '.keys[] | select(.kid == "KID")' FILE`)
	}
	return fromJWK(set[0])
}

// fromMember reads PEM, or DER in base64.
func fromMember(text string) (*Key, error) {
	if der, ok := keytext.Decode(text); ok {
		return fromDER(der)
	}
	return fromBlocks(keytext.Blocks([]byte(text)))
}

var googleRSA = regexp.MustCompile(`^RSA_SIGN_(PSS|PKCS1)_\d+_(SHA\d+)$`)

// namedAlgorithm reads our names and Google's. Only RSA's matter, since any other
// key has one algorithm.
func namedAlgorithm(name string) (interceptor.Algorithm, error) {
	name = googleRSA.ReplaceAllString(name, "RSA-$1-$2")
	if !strings.HasPrefix(name, "RSA") {
		return "", nil
	}
	return interceptor.ParseAlgorithm(name)
}

func fromJWK(text []byte) (*Key, error) {
	var members struct {
		Kty string `json:"kty"`
		Crv string `json:"crv,omitzero"`
		Alg string `json:"alg,omitzero"`
		X   string `json:"x,omitzero"`
		Y   string `json:"y,omitzero"`
		N   string `json:"n,omitzero"`
		E   string `json:"e,omitzero"`
		D   string `json:"d,omitzero"`
		K   string `json:"k,omitzero"`
	}
	errDamaged := invalid("the JWK is damaged, or is not an Ed25519, ECDSA or RSA key")
	if err := json.Unmarshal(text, &members); err != nil {
		return nil, errDamaged
	}
	if members.D != "" || members.K != "" {
		return nil, invalid("it holds a private key").
			WithHint("write the public half with: jq 'del(.d, .p, .q, .dp, .dq, .qi)' FILE")
	}
	// Azure has types of its own, and its command line prints standard base64.
	members.Kty = strings.TrimSuffix(members.Kty, "-HSM")
	toURL := strings.NewReplacer("+", "-", "/", "_", string(base64.StdPadding), "")
	for _, number := range []*string{&members.X, &members.Y, &members.N, &members.E} {
		*number = toURL.Replace(*number)
	}
	var jwk jose.JSONWebKey
	plain, err := json.Marshal(members)
	if err != nil || jwk.UnmarshalJSON(plain) != nil {
		return nil, errDamaged
	}
	key, err := fromPublic(jwk.Key)
	if err != nil {
		return nil, err
	}
	for _, algorithm := range interceptor.Algorithms() {
		if members.Alg != "" && algorithm.JOSE() == members.Alg {
			key.Algorithm = algorithm
		}
	}
	return key, nil
}
