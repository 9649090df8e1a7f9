// Package journal reads and writes the hash-chained lines that both the audit
// chain and the receipt ledger are made of. Package audit specifies the format,
// and package store keeps the lines.
package journal

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/interceptor"
)

const (
	// Version is the format that this package writes and reads.
	Version = 1
	// MaxEntry is the size of the largest entry.
	MaxEntry = 64 << 10
	// MaxLine bounds a line that is no entry. It is above the size of a batch,
	// which a power cut can turn into one line of zeros.
	MaxLine = 1 << 20
)

// The events that the journal writes by itself.
const (
	Genesis   = "genesis"
	Recovered = "recovered"
)

// A Hash is the SHA-256 of a line without its newline.
type Hash [sha256.Size]byte

// String returns the hash in hex.
func (h Hash) String() string { return hex.EncodeToString(h[:]) }

// MarshalText implements [encoding.TextMarshaler].
func (h Hash) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, h[:]), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (h *Hash) UnmarshalText(text []byte) error {
	if len(text) != 2*len(h) {
		return fmt.Errorf("a hash has %d hex digits, not %d", 2*len(h), len(text))
	}
	_, err := hex.Decode(h[:], text)
	return err
}

// A Head is a journal's state after some number of lines.
type Head struct {
	Origin string `json:"origin"`
	Size   int64  `json:"size"`
	Hash   Hash   `json:"hash"`
	// Offset is where the next line starts.
	Offset int64 `json:"offset,omitzero"`
}

// After returns the head that follows h once line is appended.
func (h Head) After(line []byte) Head {
	return Head{Origin: h.Origin, Size: h.Size + 1, Hash: sha256.Sum256(line), Offset: h.Offset + int64(len(line)) + 1}
}

// Next returns the envelope of an entry that is written now, after h.
func (h Head) Next(event string) Envelope {
	return Envelope{Seq: h.Size, Prev: h.Hash, Time: time.Now().UTC().Truncate(time.Microsecond), Event: event}
}

// An Envelope is what every entry has.
type Envelope struct {
	Seq   int64     `json:"seq"`
	Prev  Hash      `json:"prev"`
	Time  time.Time `json:"time"`
	Event string    `json:"event"`
}

// A Header is an envelope with the members of the journal's own events.
type Header struct {
	Envelope

	Version  int    `json:"version,omitzero"`
	Origin   string `json:"origin,omitzero"`
	Previous *Head  `json:"previous,omitzero"`
	// Supersedes lists the origins that a person has closed in favour of this one.
	Supersedes []string `json:"supersedes,omitempty"`

	BadLines  int64 `json:"bad_lines,omitzero"`
	BadSHA256 Hash  `json:"bad_sha256,omitzero"`
}

// parse reports whether line is an entry, and if so fills in h.
func (h *Header) parse(line []byte) bool {
	*h = Header{Envelope: Envelope{Seq: -1}}
	return len(line) > 0 && len(line) <= MaxEntry && line[0] == '{' && line[len(line)-1] == '}' &&
		json.Unmarshal(line, h) == nil && h.Seq >= 0 && h.Event != "" && !h.Time.IsZero()
}

// IsEntry reports whether a line is an entry and not the remains of one.
func IsEntry(line []byte) bool { return new(Header).parse(line) }

// Marshal returns an entry's line, in the form of RFC 8785.
func Marshal[E any](entry *E) ([]byte, error) {
	line, err := json.Marshal(entry, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return nil, err
	}
	value := jsontext.Value(line)
	if err := value.Canonicalize(); err != nil {
		return nil, err
	}
	if len(value) > MaxEntry {
		return nil, interceptor.Errorf(interceptor.Invalid, "the entry is larger than the limit of 64 KiB")
	}
	return value, nil
}
