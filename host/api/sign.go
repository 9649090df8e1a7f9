package api

import (
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"unicode/utf8"

	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// DefaultIdentity is AgentV's, and signs where none is named.
const DefaultIdentity = "system_id"

// The limits on what a caller says of a signature, in bytes and in pairs.
const (
	MaxSubject       = 1024
	maxMetadata      = 2048
	maxMetadataPairs = 32
)

// A SignRequest asks for one signature.
type SignRequest struct {
	Identity string `json:"identity"`
	// Purpose is [interceptor.Blob] by default.
	Purpose interceptor.Purpose `json:"purpose,omitzero"`
	// Subject and Metadata are the caller's word on what is signed.
	Subject  string            `json:"subject"`
	Metadata map[string]string `json:"metadata,omitempty"`
	interceptor.Payload
	OpenPGP *OpenPGP `json:"openpgp,omitzero"`
	// Algorithm, if set, is one of the key's, in place of its default.
	Algorithm interceptor.Algorithm `json:"algorithm,omitzero"`
	// KeyID, if set, is the key that the caller expects. If the identity has
	// another by now, the error wraps [ErrRotated].
	KeyID string `json:"key_id,omitzero"`
	// SubjectClaimed has the entry say that nothing could check a certificate's subject.
	SubjectClaimed bool `json:"-"`
}

var metadataName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._/-]*$`)

// CheckWords returns an error if the subject or the metadata would not fit an entry.
func (r *SignRequest) CheckWords() error {
	if len(r.Subject) > MaxSubject {
		return interceptor.Errorf(interceptor.Invalid, "the subject is longer than the limit of 1,024 bytes")
	}
	size := 0
	for name, value := range r.Metadata {
		if len(name) > 64 || !metadataName.MatchString(name) {
			return interceptor.Errorf(interceptor.Invalid, "%.80q cannot be a name in the metadata", name).
				WithHint("use up to 64 letters, digits, '.', '_', '-' and '/'")
		}
		if !utf8.ValidString(value) {
			return interceptor.Errorf(interceptor.Invalid, "the metadata's value for %s is not UTF-8", name)
		}
		size += len(name) + len(value)
	}
	if size > maxMetadata || len(r.Metadata) > maxMetadataPairs {
		return interceptor.Errorf(interceptor.Invalid, "the metadata is past the limit of 32 pairs and 2,048 bytes")
	}
	return nil
}

// A Signature has been checked against the key, and is in the audit chain.
type Signature struct {
	Algorithm interceptor.Algorithm `json:"algorithm"`
	// KeyID is empty under an opaque algorithm.
	KeyID string `json:"key_id"`
	Bytes Hex    `json:"signature"`
	// AuditSeq is the seq of its entry.
	AuditSeq int64 `json:"audit_seq"`
	// OpenPGPSuffix is what was hashed after the file, if the request had OpenPGP.
	OpenPGPSuffix []byte `json:"openpgp_suffix,omitempty"`
	// Interceptor is the one that signed. A server does not tell.
	Interceptor string `json:"-"`
}

// Hex is bytes that JSON has in hex.
type Hex []byte

// MarshalText implements [encoding.TextMarshaler].
func (h Hex) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, h), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (h *Hex) UnmarshalText(text []byte) (err error) {
	*h, err = hex.AppendDecode(nil, text)
	return err
}

// ErrRotated is wrapped by the error of an attempt that met a rotation. Another
// attempt would use the new key.
var ErrRotated = errors.New("rotated")

// Rotated returns the error that wraps [ErrRotated].
func Rotated(identity string) error {
	return interceptor.Errorf(interceptor.Unavailable, "the key of %q was %w", identity, ErrRotated).
		WithHint("try again, with the new key")
}

// LacksAlgorithm returns the refusal of an algorithm that a key is not pinned with.
func LacksAlgorithm(identity string, key *registry.Key, wanted interceptor.Algorithm) error {
	return interceptor.Errorf(interceptor.Denied, "%.40s was asked for, but the key of %q is pinned with %s",
		wanted, identity, interceptor.JoinAlgorithms(key.Algorithms())).
		WithHint("%s", howToGet(identity, key, wanted))
}

func howToGet(identity string, key *registry.Key, wanted interceptor.Algorithm) string {
	if !wanted.IsRSA() || !key.Algorithm.IsRSA() {
		return fmt.Sprintf("make another key: sealhost key generate ID --algorithm %.40s", wanted)
	}
	return fmt.Sprintf("allow it where the key is: sealhost key pin %s --algorithm %s",
		identity, interceptor.JoinAlgorithms(append(key.Algorithms(), wanted)))
}

// AcrossRotations repeats work that met a rotation, so that it uses the new key.
func AcrossRotations[T any](work func() (T, error)) (T, error) {
	const maxRotations = 4
	for rotations := 0; ; rotations++ {
		result, err := work()
		if !errors.Is(err, ErrRotated) || rotations == maxRotations {
			return result, err
		}
	}
}
