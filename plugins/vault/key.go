package vault

import (
	"cmp"
	"context"
	"crypto"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

// maxEd25519 is the size of the largest message whose base64 fits the 1 MiB
// that Vault, by default, allows a JSON string.
const maxEd25519 = 768 << 10

// schemes has Transit's names for each algorithm, and for a new key of it.
var schemes = map[interceptor.Algorithm]struct{ keyType, hash, padding, salt string }{
	interceptor.Ed25519:   {keyType: "ed25519"},
	interceptor.ECDSAP256: {keyType: "ecdsa-p256", hash: "sha2-256"},
	interceptor.ECDSAP384: {keyType: "ecdsa-p384", hash: "sha2-384"},
	interceptor.ECDSAP521: {keyType: "ecdsa-p521", hash: "sha2-512"},
	interceptor.RSAPSS:    {keyType: "rsa-3072", hash: "sha2-256", padding: "pss", salt: "hash"},
	interceptor.RSAPKCS1:  {keyType: "rsa-3072", hash: "sha2-256", padding: "pkcs1v15"},

	interceptor.RSAPSSSHA384:   {keyType: "rsa-3072", hash: "sha2-384", padding: "pss", salt: "hash"},
	interceptor.RSAPSSSHA512:   {keyType: "rsa-3072", hash: "sha2-512", padding: "pss", salt: "hash"},
	interceptor.RSAPKCS1SHA384: {keyType: "rsa-3072", hash: "sha2-384", padding: "pkcs1v15"},
	interceptor.RSAPKCS1SHA512: {keyType: "rsa-3072", hash: "sha2-512", padding: "pkcs1v15"},
}

// keyType returns Transit's name for the kind of key that req asks for.
func keyType(req *interceptor.GenerateRequest) (string, error) {
	scheme, ok := schemes[req.Algorithm]
	switch {
	case !ok:
		return "", cloud.Unsupported("the vault plugin cannot make %q keys", req.Algorithm).
			WithHint("use Ed25519, ECDSA or RSA, or keep this key in another back end")
	case !req.Algorithm.IsRSA() || req.RSABits == 0:
		return scheme.keyType, nil
	case !slices.Contains([]int{2048, 3072, 4096}, req.RSABits):
		return "", cloud.Unsupported("Transit has no RSA keys of %d bits", req.RSABits).
			WithHint("use --rsa-bits 2048, 3072 or 4096")
	}
	return fmt.Sprintf("rsa-%d", req.RSABits), nil
}

// A key is a Transit key that can sign. It does not change once made.
type key struct {
	name       string
	keyType    string
	exportable bool
	current    *version
	versions   map[string]*version // those that the settings allow, by key ID
}

// A version's detail is its number.
type version = cloud.Version[int]

// keyData is the server's description of a key.
type keyData struct {
	Type       string `json:"type"`
	Derived    bool   `json:"derived"`
	Exportable bool   `json:"exportable"`
	Backup     bool   `json:"allow_plaintext_backup"`
	Latest     int    `json:"latest_version"`
	// Keys has objects, but numbers for a symmetric key.
	Keys map[int]jsontext.Value `json:"keys"`
}

// pinned returns the identity's key, and the version that keyID names.
func (p *Interceptor) pinned(ctx context.Context, identity, keyID string) (*key, *version, error) {
	find := func(k *key) *version {
		if keyID == "" {
			return k.current
		}
		return k.versions[keyID]
	}
	k, err := p.keys.Get(ctx, identity, func(k *key) bool { return find(k) != nil })
	if err != nil {
		return nil, nil, err
	}
	v := find(k)
	if v == nil {
		return nil, nil, cloud.Invalid("no usable version of %s is the pinned key of %q", p.path("keys",
			k.name), identity).
			WithHint("check min_decryption_version and the entry under keys or, if the change was meant, run: "+
				"sealhost key rotate %s", identity)
	}
	return k, v, nil
}

func (p *Interceptor) lookUp(ctx context.Context, identity string) (*key, error) {
	s, err := p.selector(identity)
	if err != nil {
		return nil, err
	}
	path := p.path("keys", s.name)
	var reply struct {
		Data keyData `json:"data"`
	}
	if err := p.client.call(ctx, path, nil, &reply); interceptor.KindOf(err) == interceptor.NotFound {
		return nil, interceptor.Errorf(interceptor.NotFound, "no key %s at %s", path, p.client).
			WithHint("check the mount and the namespace, or run: sealhost key generate %s", identity)
	} else if err != nil {
		return nil, err
	}
	return reply.Data.key(path, s)
}

func (d *keyData) key(path string, s selector) (*key, error) {
	family, _, _ := strings.Cut(d.Type, "-")
	switch {
	case d.Type == "":
		return nil, strangeAnswer(path, "Transit key")
	case family != "ed25519" && family != "ecdsa" && family != "rsa":
		return nil, cloud.Unsupported("%s is of type %s, which the vault plugin cannot sign with",
			path, cloud.Line(d.Type)).
			WithHint("use an ed25519, ecdsa or rsa key")
	case d.Derived:
		return nil, cloud.Unsupported("%s is a derived key, which has no single public key", path).
			WithHint("use a key made without derived=true")
	}
	k := &key{name: s.name, keyType: d.Type, exportable: d.Exportable || d.Backup, versions: map[string]*version{}}
	current := cmp.Or(s.version, d.Latest)
	for number, entry := range d.Keys {
		if s.version != 0 && number != s.version {
			continue
		}
		v, err := parseVersion(s.name, number, entry)
		if err != nil {
			return nil, fmt.Errorf("version %d of %s: %w", number, path, err)
		}
		k.versions[v.KeyID] = v
		if number == current {
			k.current = v
		}
	}
	if k.current == nil {
		return nil, cloud.Invalid("%s has no usable version %d; its latest is %d", path, current, d.Latest).
			WithHint("check the entry under keys, and the key's min_decryption_version")
	}
	return k, nil
}

// parseVersion reads a public key: bare base64 for Ed25519, else PEM.
func parseVersion(name string, number int, entry jsontext.Value) (*version, error) {
	var fields struct {
		PublicKey string `json:"public_key"`
	}
	if err := json.Unmarshal(entry, &fields); err != nil {
		return nil, cloud.Unsupported("it has no public key")
	}
	raw, err := base64.StdEncoding.DecodeString(fields.PublicKey)
	var public crypto.PublicKey = ed25519.PublicKey(raw)
	if block, _ := pem.Decode([]byte(fields.PublicKey)); block != nil {
		public, err = interceptor.ParsePublicKey(block.Bytes)
	}
	if err != nil {
		return nil, err
	}
	v, err := cloud.NewVersion(name, public, number)
	if err == nil && v.Info.Algorithm == interceptor.Ed25519 {
		v.Info.MaxMessage = maxEd25519
	}
	return v, err
}

// prefix returns what Transit writes before the base64 of a signature.
func prefix(v *version) string { return fmt.Sprintf("vault:v%d:", v.Detail) }

// newOperation returns what the requests to sign and to verify have in common.
func newOperation(v *version, algorithm interceptor.Algorithm, payload interceptor.Payload) (*operation, error) {
	input, err := v.Input(algorithm, payload)
	if err != nil {
		return nil, err
	}
	if len(input) > maxEd25519 {
		return nil, cloud.Unsupported("Transit signs at most %d bytes with Ed25519, and the message has %d",
			maxEd25519, len(input)).
			WithHint("certify with --prehash, or use an ECDSA or RSA key")
	}
	s := schemes[algorithm]
	return &operation{
		Input: input, Prehashed: s.hash != "", HashAlgorithm: s.hash, SignatureAlgorithm: s.padding, SaltLength: s.salt,
	}, nil
}
