package psi

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"iter"
	"math/big"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/interceptor"
)

const (
	maxDepth  = 1000
	saltBytes = 16
)

// A Record is a valid action record.
type Record struct {
	// JSON is the canonical form, and Digest its SHA-256.
	JSON   []byte
	Digest Hash
	// Prev is zero if the record has none.
	Prev Hash
	// Line is where the record starts, if it came from [Records].
	Line int

	salted bool
}

// ParseRecord checks one record. Its errors are of kind Invalid.
func ParseRecord(data []byte) (*Record, error) {
	r, err := parseRecord(data)
	if err != nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "bad record: %w", err)
	}
	return r, nil
}

// Records yields the records of a JSON or JSON Lines file as they arrive, and
// ends with the first error. That of a bad record names its line, and is of
// kind Invalid.
func Records(r io.Reader) iter.Seq2[*Record, error] {
	return func(yield func(*Record, error) bool) {
		for s := newStream(r); ; {
			value, line, err := s.next()
			if errors.Is(err, io.EOF) {
				return
			} else if err != nil {
				yield(nil, err)
				return
			}
			record, err := parseRecord(value)
			if err != nil {
				yield(nil, atLine(line, err))
				return
			}
			if record.Line = line; !yield(record, nil) {
				return
			}
		}
	}
}

func parseRecord(data []byte) (*Record, error) {
	canonical, err := canonicalize(data)
	if err != nil {
		return nil, err
	}
	if canonical.Kind() != '{' {
		return nil, errors.New("a record is a JSON object")
	}
	var m struct {
		Event   jsontext.Value `json:"event"`
		Name    jsontext.Value `json:"name"`
		Result  jsontext.Value `json:"result"`
		Outputs jsontext.Value `json:"outputs"`
		Salt    jsontext.Value `json:"salt"`
		Prev    jsontext.Value `json:"prev"`
	}
	if err := json.Unmarshal(canonical, &m); err != nil {
		return nil, err
	}
	r := &Record{JSON: canonical, Digest: sha256.Sum256(canonical), salted: given(m.Salt)}
	switch salt := text(m.Salt); {
	case text(m.Event) == "":
		return nil, errors.New(`"event" is missing, empty or not a string`)
	case text(m.Name) == "":
		return nil, errors.New(`"name" is missing, empty or not a string`)
	case m.Result == nil && m.Outputs == nil:
		return nil, errors.New(`it has neither "result" nor "outputs"`)
	case r.salted && (len(salt) < saltBytes || (len(salt) < 2*saltBytes && strings.Trim(salt, "0123456789abcdefABCDEF") == "")):
		return nil, errors.New(`"salt" must be a string of 128 bits or more, such as 32 hex digits`)
	case given(m.Prev) && r.Prev.UnmarshalText([]byte(strings.TrimPrefix(strings.ToLower(text(m.Prev)), digestPrefix))) != nil:
		return nil, errors.New(`"prev" is not sha256: and 64 hex digits`)
	}
	return r, nil
}

func given(v jsontext.Value) bool { return v != nil && v.Kind() != 'n' }

// text returns the string in v, or "" for any other value.
func text(v jsontext.Value) (s string) {
	if json.Unmarshal(v, &s) != nil {
		return ""
	}
	return s
}

// canonicalize returns a copy of data in the form of RFC 8785, unless that
// would lose something.
func canonicalize(data []byte) (jsontext.Value, error) {
	if len(data) > maxRecord {
		return nil, errTooLarge
	}
	for dec := jsontext.NewDecoder(bytes.NewBuffer(data)); ; {
		token, err := dec.ReadToken()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, plain(err)
		}
		if dec.StackDepth() > maxDepth {
			return nil, errors.New("it is nested deeper than the limit of 1,000 levels")
		}
		if token.Kind() == '0' && !survives(token) {
			return nil, fmt.Errorf("the number %.40s at %.80q does not survive as a double; write it as a string", token.String(), dec.StackPointer())
		}
	}
	value := jsontext.Value(data).Clone()
	if err := value.Canonicalize(); err != nil {
		return nil, plain(err)
	}
	if len(value) > maxRecord {
		return nil, errTooLarge
	}
	return value, nil
}

// survives reports whether a number is in range and, if it is an integer, is
// still the same one in canonical form. Any other is rounded, as in RFC 8785.
func survives(number jsontext.Token) bool {
	f, err := number.Float()
	if err != nil {
		return false
	}
	if -1<<53 < f && f < 1<<53 {
		return true
	}
	whole, fraction, _ := strings.Cut(number.String(), ".")
	if strings.ContainsAny(whole, "eE") || strings.Trim(fraction, "0") != "" {
		return true
	}
	canonical, ok := new(big.Rat).SetString(jsontext.Float(f).String())
	return ok && canonical.Num().String() == whole
}

// A Chain links the records of one run. The zero value starts a run.
type Chain struct {
	// Last is the digest of the latest record.
	Last Hash
	// NoSalt leaves records without a salt as they are.
	NoSalt bool
}

// Add returns r with prev, and with a random salt unless it has one. A record
// that already follows another than the last is refused.
func (c *Chain) Add(r *Record) (*Record, error) {
	if r.Prev != (Hash{}) && r.Prev != c.Last {
		return nil, interceptor.Errorf(interceptor.Invalid, `bad record: it has a "prev" that is not the digest of the record before it`).
			WithHint(`leave "prev" out, and it is filled in`)
	}
	var members map[string]jsontext.Value
	if err := json.Unmarshal(r.JSON, &members); err != nil {
		return nil, err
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
	linked, err := ParseRecord(data)
	if err != nil {
		return nil, err
	}
	c.Last, linked.Line = linked.Digest, r.Line
	return linked, nil
}

func newSalt() string {
	var salt [saltBytes]byte
	rand.Read(salt[:])
	return hex.EncodeToString(salt[:])
}
