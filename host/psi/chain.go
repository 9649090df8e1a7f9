package psi

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/internal/text"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	noteMember = "@sealhost"
	// maxMarked fits a record even if each byte takes six as JSON.
	maxMarked = 2 << 20
	maxLabel  = 512
)

// A kind tells the recorder's own records from a caller's, which have none.
type kind string

const (
	marker  kind = "marker"
	closing kind = "closing"
)

// A note is the value of noteMember.
type note struct {
	Kind      kind              `json:"kind,omitzero"`
	Reason    string            `json:"reason,omitzero"`
	Continues bool              `json:"continues,omitzero"`
	Decimals  map[string]string `json:"decimals,omitzero"`
}

// readNote takes a member that is not a note for none, as older records may have any.
func (r *Record) readNote() note {
	var n note
	if r.note == nil || json.Unmarshal(r.note, &n) != nil {
		return note{}
	}
	return n
}

// IsClosing reports whether r is a closing record.
func (r *Record) IsClosing() bool { return r.readNote().Kind == closing }

// A Chain links the records of one run. The zero value starts a run.
type Chain struct {
	// Last is the digest of the latest record.
	Last Hash
	// NoSalt leaves records without a salt as they are.
	NoSalt bool
}

// Add returns r with prev, with a random salt unless it has one, and with the
// text of any decimal that was rounded. It refuses a record that already follows
// another than the last, or that has the recorder's own member.
func (c *Chain) Add(r *Record) (*Record, error) {
	linked, err := c.add(r)
	if err != nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "bad record: %w", err)
	}
	return linked, nil
}

var errOtherPrev = interceptor.Errorf(interceptor.Invalid,
	`it has a "prev" that is not the digest of the record before it`).WithHint(`leave "prev" out, and it is filled in`)

func (c *Chain) add(r *Record) (*Record, error) {
	switch {
	case r.Prev != (Hash{}) && r.Prev != c.Last:
		return nil, errOtherPrev
	case r.decimals.size > maxRecord:
		return nil, errTooLarge
	}
	var members map[string]jsontext.Value
	err := json.Unmarshal(r.JSON, &members)
	if err != nil {
		return nil, err
	}
	if members[noteMember] != nil {
		return nil, fmt.Errorf("only the recorder writes the member %q", noteMember)
	}
	if len(r.decimals.text) > 0 {
		if members[noteMember], err = json.Marshal(note{Decimals: r.decimals.text}); err != nil {
			return nil, err
		}
	}
	if r.Prev == (Hash{}) {
		delete(members, "prev")
		if c.Last != (Hash{}) {
			members["prev"] = jsontext.Value(`"` + c.Last.Digest() + `"`)
		}
	}
	if !r.salted && !c.NoSalt {
		members["salt"] = jsontext.Value(`"` + newSalt() + `"`)
	}
	data, err := json.Marshal(members)
	if err != nil {
		return nil, err
	}
	return c.advance(data, r.Line)
}

func (c *Chain) advance(data []byte, line int) (*Record, error) {
	linked, err := parseRecord(data)
	if err != nil {
		return nil, err
	}
	c.Last, linked.Line = linked.Digest, line
	return linked, nil
}

// Keep adds the input as a record. If it cannot be one, Keep sets its Cause, and
// adds the markers that hold its bytes.
func (c *Chain) Keep(in *Input) ([]*Record, error) {
	if record := in.parse(); record != nil {
		linked, err := c.add(record)
		if err == nil {
			return []*Record{linked}, nil
		}
		in.Cause = err
	}
	var markers []*Record
	for rest := in.Text; len(rest) > 0 || markers == nil; {
		part := rest[:wholeRunes(rest, maxMarked)]
		rest = rest[len(part):]
		held := markedBytes{Base64: part}
		if utf8.Valid(part) {
			held = markedBytes{Text: new(string(part))}
		}
		n := note{Kind: marker, Reason: text.Clip(in.Cause.Error(), maxLabel), Continues: len(rest) > 0 || in.Continues}
		record, err := addOwn(c, "marker", in.source(), held, n)
		if err != nil {
			return nil, err
		}
		record.Line = in.Line
		markers = append(markers, record)
	}
	return markers, nil
}

// markedBytes is a marker's result.
type markedBytes struct {
	Text   *string `json:"text,omitzero"`
	Base64 []byte  `json:"base64,omitzero"`
}

// wholeRunes returns a length of at most limit that splits no character of data.
func wholeRunes(data []byte, limit int) int {
	if len(data) <= limit {
		return len(data)
	}
	for n := limit; n > limit-utf8.UTFMax; n-- {
		if utf8.RuneStart(data[n]) {
			return n
		}
	}
	return limit
}

// End adds a closing record, which says why the run ended.
func (c *Chain) End(why string) (*Record, error) {
	return addOwn(c, "run_closed", "recorder", text.Clip(why, maxLabel), note{Kind: closing})
}

// addOwn adds a record of the recorder's own.
func addOwn[T string | markedBytes](c *Chain, event, name string, result T, n note) (*Record, error) {
	own := struct {
		Event  string `json:"event"`
		Name   string `json:"name"`
		Result T      `json:"result"`
		Note   note   `json:"@sealhost"`
		Prev   string `json:"prev,omitzero"`
		Salt   string `json:"salt,omitzero"`
	}{Event: event, Name: name, Result: result, Note: n}
	if c.Last != (Hash{}) {
		own.Prev = c.Last.Digest()
	}
	if !c.NoSalt {
		own.Salt = newSalt()
	}
	data, err := json.Marshal(&own)
	if err != nil {
		return nil, err
	}
	return c.advance(data, 0)
}

func newSalt() string {
	var salt [saltBytes]byte
	rand.Read(salt[:])
	return hex.EncodeToString(salt[:])
}
