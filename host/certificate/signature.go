package certificate

import (
	"context"
	"encoding/base64"
	"encoding/hex"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/internal/evidence/vc"
	"github.com/sealhost/sealhost/interceptor"
)

// A Key describes what an identity signs with. For an opaque identity, KeyID is
// empty and the algorithm is not known.
type Key struct {
	Identity, KeyID string
	Algorithm       interceptor.Algorithm
}

// A Claim is that an identity signed a message. It comes from the document
// under test, so none of it can be trusted, the form of Identity included.
type Claim struct {
	Identity, RunID string
	// Algorithm is what the signature's label implies of the key. An unknown
	// label is passed as it is.
	Algorithm          interceptor.Algorithm
	Message, Signature []byte
	// SignedAt is the certificate's own date, and At the time of checking.
	SignedAt, At time.Time
}

// A Verifier decides who is trusted.
type Verifier interface {
	// Verify returns the trusted key that made the signature, or a [*Failure]
	// if there is none. Any other error means that it could not finish.
	Verify(ctx context.Context, claim *Claim) (Key, error)
}

// A Signature is an entry of the provenance chain, which nothing signs.
type Signature struct {
	Identity string
	// Label is the algorithm as the entry spells it, and Algorithm what that
	// implies of the key.
	Label     string
	Algorithm interceptor.Algorithm
	// KeyID is what the entry says; for [Policy.Audited], the verified one.
	KeyID string
	// Bytes is empty if the entry's text cannot be decoded.
	Bytes []byte
}

func (s Signature) isBy(i vc.Issuer) bool {
	return i.Identity == s.Identity && strings.EqualFold(i.Label, s.Label)
}

func newSignature(identity, label, keyID, text string) Signature {
	s := Signature{Identity: identity, Label: label, Algorithm: vc.KeyAlgorithm(label), KeyID: keyID}
	decoded, err := hex.DecodeString(text)
	if err != nil && vc.PostQuantum(s.Algorithm) {
		decoded, err = base64.StdEncoding.DecodeString(text)
	}
	if err == nil {
		s.Bytes = decoded
	}
	return s
}

// Message returns the bytes that the key behind s has signed, if s is valid. It
// returns nil unless the certificate came from [Parse]. For the zero Signature,
// these are the signed bytes.
func (c *Certificate) Message(s Signature) []byte {
	if c.signed == nil {
		return nil
	}
	return vc.Message(s.Label, c.signed)
}
