package registry

import (
	"encoding/hex"
	"errors"
	"fmt"
	"time"
)

// PGP is a key's OpenPGP certificate, less the key itself.
type PGP struct {
	Fingerprint Fingerprint `json:"fingerprint"`
	// Created is a part of the fingerprint. Expires is zero if it never does.
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires,omitzero"`
	// Signed is the date in the newest of its signatures.
	Signed time.Time `json:"signed"`
	// Users has the primary one first.
	Users []PGPUser `json:"user_ids"`
}

// A PGPUser is a user ID, and the packets in which the key has signed it.
type PGPUser struct {
	ID        string `json:"user_id"`
	Signature []byte `json:"signature"`
}

// Expiry says when the certificate ends, for people.
func (p *PGP) Expiry() string {
	if p.Expires.IsZero() {
		return "never"
	}
	return p.Expires.Format(time.RFC3339)
}

// UserIDs returns those of its users.
func (p *PGP) UserIDs() (ids []string) {
	for _, user := range p.Users {
		ids = append(ids, user.ID)
	}
	return ids
}

// A Fingerprint names a version 4 OpenPGP key. As text it is hex, in upper case.
type Fingerprint [20]byte

func (f Fingerprint) String() string { return fmt.Sprintf("%X", f[:]) }

// MarshalText implements [encoding.TextMarshaler].
func (f Fingerprint) MarshalText() ([]byte, error) { return []byte(f.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (f *Fingerprint) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(f)) {
		return errors.New("a fingerprint has 40 hex digits")
	}
	_, err := hex.Decode(f[:], text)
	return err
}
