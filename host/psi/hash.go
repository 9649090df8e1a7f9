package psi

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/interceptor"
)

const digestPrefix = "sha256:"

// A Hash is a record's digest or a node of a Merkle tree. Its text is bare hex.
type Hash [sha256.Size]byte

// ParseDigest reads sha256:HEX, which is all that an issuer takes.
func ParseDigest(digest string) (Hash, error) {
	var h Hash
	if text, ok := strings.CutPrefix(digest, digestPrefix); !ok || h.UnmarshalText([]byte(text)) != nil {
		// The text is not repeated: it may be the record itself, sent by mistake.
		return Hash{}, interceptor.Errorf(interceptor.Invalid, "a digest is sha256: and then 64 hex digits").
			WithHint("sealhost psi digest FILE prints one for each record")
	}
	return h, nil
}

// Digest returns h as sha256:HEX.
func (h Hash) Digest() string { return digestPrefix + h.String() }

// String returns h in hex.
func (h Hash) String() string { return hex.EncodeToString(h[:]) }

// MarshalText implements [encoding.TextMarshaler].
func (h Hash) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, h[:]), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (h *Hash) UnmarshalText(text []byte) error { return (*journal.Hash)(h).UnmarshalText(text) }
