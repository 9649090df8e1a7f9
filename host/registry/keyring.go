// Package registry is the format of the pinned public keys, which decide who is trusted
// for what. A registry holds no secret, and is meant to be committed or handed out.
//
// Each identity has a folder with keyring.json:
//
//	{"version": 1, "keys": [{"key_id": HEX, "public_key": BASE64, "algorithm": "ED25519",
//	  "usage": ["blob"], "status": "active", "valid_from": TIME, "valid_until": TIME}]}
//
// public_key is the DER of a SubjectPublicKeyInfo and key_id its SHA-256; an
// identity with an opaque algorithm has neither. At most one key is active. A
// retired key verifies what is dated before its valid_until. A revoked key
// verifies nothing, under any identity. A usage that this release does not know
// is kept, and allows nothing. A key may also have the members of [Additions].
//
// public_key.pem repeats the active key. Alone, it is the one active key, with
// its type's default algorithm and every usage. If the two disagree, the
// identity cannot be used.
package registry

import (
	"cmp"
	"crypto"
	"encoding/pem"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sealhost/sealhost/interceptor"
)

const maxIdentity = 128

// CheckIdentity returns an error unless name can be an identity: up to 128
// ASCII letters, digits, '.', '_', '-' and '@', the first not '.', '-' or '@'.
func CheckIdentity(name string) error {
	plain := !strings.ContainsFunc(name, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("._-@", r)
	})
	if !plain || !filepath.IsLocal(name) || len(name) > maxIdentity || strings.ContainsAny(name[:1], ".-@") {
		return interceptor.Errorf(interceptor.Invalid, "%.140q is not a valid identity", name).
			WithHint("use up to 128 letters, digits, '.', '_', '-' and '@', starting with a letter, a digit or '_'")
	}
	return nil
}

// A Status says what a key may still do.
type Status string

// The statuses.
const (
	Active  Status = "active"
	Retired Status = "retired"
	Revoked Status = "revoked"
)

// A Key is one pinned key.
type Key struct {
	ID         string                `json:"key_id,omitzero"`
	SPKI       []byte                `json:"public_key,omitempty"`
	Algorithm  interceptor.Algorithm `json:"algorithm"`
	Usage      []interceptor.Purpose `json:"usage"`
	Status     Status                `json:"status"`
	ValidFrom  time.Time             `json:"valid_from,omitzero"`
	ValidUntil time.Time             `json:"valid_until,omitzero"`
	Additions
	// Reason is why it was revoked. Only the chain stores that.
	Reason string `json:"reason,omitzero"`

	public crypto.PublicKey
}

// NewKey returns an active key, valid from now. An empty algorithm means the
// key's default, no usage means all, and no SPKI means an opaque algorithm.
func NewKey(spki []byte, algorithm interceptor.Algorithm, usage []interceptor.Purpose) (*Key, error) {
	usage, err := ParseUsage(usage)
	if err != nil {
		return nil, err
	}
	k := &Key{SPKI: spki, Algorithm: algorithm, Usage: usage, Status: Active}
	k.ValidFrom = time.Now().UTC().Truncate(time.Millisecond) // as precise as certificates and receipts
	if len(usage) == 0 {
		k.Usage = interceptor.Purposes()
	}
	return k, k.Complete()
}

// Complete checks a key as a file or a caller gave it, and derives the rest.
func (k *Key) Complete() error {
	k.Status = Status(strings.ToLower(string(k.Status)))
	if k.Status != Active && k.Status != Retired && k.Status != Revoked {
		return interceptor.Errorf(interceptor.Invalid, "status %q is not active, retired or revoked", k.Status)
	}
	if k.Status == Retired && k.ValidUntil.IsZero() {
		return interceptor.Errorf(interceptor.Invalid, "a retired key needs valid_until")
	}
	if k.Usage == nil {
		k.Usage = interceptor.Purposes()
	}
	k.Usage = foldUsage(k.Usage)
	known, unknown := interceptor.ParseAlgorithm(string(k.Algorithm))
	if len(k.SPKI) == 0 {
		if unknown == nil || k.Algorithm == "" || k.ID != "" || len(k.OtherAlgorithms) > 0 {
			return interceptor.Errorf(interceptor.Invalid, "the public key is missing")
		}
		return nil
	}
	var err error
	if k.public, err = interceptor.ParsePublicKey(k.SPKI); err != nil {
		return err
	}
	// The ID must not depend on how the key was encoded, or a revoked key could
	// come back under another.
	canonical, err := interceptor.NewPublicKey(k.public)
	if err != nil {
		return err
	}
	id := interceptor.KeyID(canonical.SPKI)
	if k.ID != "" && !strings.EqualFold(k.ID, id) {
		return interceptor.Errorf(interceptor.Invalid, "key_id %q is not the SHA-256 of its public key", k.ID)
	}
	if k.Algorithm == "" {
		known, unknown = canonical.Algorithm, nil
	}
	if unknown != nil {
		return unknown
	}
	k.ID, k.SPKI, k.Algorithm = id, canonical.SPKI, known
	return cmp.Or(known.Check(k.public), k.completeOthers())
}

// ParseUsage reads purposes in any letter case, and drops repeats.
func ParseUsage(usage []interceptor.Purpose) ([]interceptor.Purpose, error) {
	parsed := foldUsage(usage)
	for _, purpose := range parsed {
		if !slices.Contains(interceptor.Purposes(), purpose) {
			return nil, interceptor.Errorf(interceptor.Invalid, "unknown usage %q", purpose).
				WithHint("use blob, certificate, receipt or checkpoint")
		}
	}
	return parsed, nil
}

func foldUsage(usage []interceptor.Purpose) []interceptor.Purpose {
	folded := []interceptor.Purpose{}
	for _, name := range usage {
		purpose := interceptor.Purpose(strings.ToLower(string(name)))
		if !slices.Contains(folded, purpose) {
			folded = append(folded, purpose)
		}
	}
	return folded
}

// Opaque reports whether only the identity's interceptor can verify for k.
func (k *Key) Opaque() bool { return k.public == nil }

// Public returns the parsed key, or nil if it is opaque.
func (k *Key) Public() crypto.PublicKey { return k.public }

// Allows reports whether purpose is among the key's usages.
func (k *Key) Allows(purpose interceptor.Purpose) bool { return slices.Contains(k.Usage, purpose) }

// PEM returns the key as openssl reads it, or nil if it is opaque.
func (k *Key) PEM() []byte {
	if k.Opaque() {
		return nil
	}
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: k.SPKI})
}

// ParsePEM returns the SPKI of the one public key in a PEM text.
func ParsePEM(data []byte) ([]byte, error) {
	var keys [][]byte
	for block, rest := pem.Decode(interceptor.DecodeText(data)); block != nil; block, rest = pem.Decode(rest) {
		if strings.HasSuffix(block.Type, "PRIVATE KEY") {
			return nil, interceptor.Errorf(interceptor.Invalid, "it holds a private key").
				WithHint("write the public half with: openssl pkey -pubout -in FILE")
		}
		if block.Type == "PUBLIC KEY" {
			keys = append(keys, block.Bytes)
		}
	}
	if len(keys) != 1 {
		return nil, interceptor.Errorf(interceptor.Invalid, "found %d public keys in PEM form, want one", len(keys)).
			WithHint("it needs one BEGIN PUBLIC KEY block, as from: openssl pkey -pubout")
	}
	return keys[0], nil
}

// A Keyring is every key that an identity has had, oldest first.
type Keyring struct {
	Identity string `json:"identity"`
	Keys     []*Key `json:"keys"`
}

// Active returns the key that signs now, or nil.
func (r *Keyring) Active() *Key {
	for _, k := range r.Keys {
		if k.Status == Active {
			return k
		}
	}
	return nil
}

// Find returns the key with the given ID, or nil.
func (r *Keyring) Find(id string) *Key {
	for _, k := range r.Keys {
		if !k.Opaque() && strings.EqualFold(k.ID, id) {
			return k
		}
	}
	return nil
}
