package psi

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/host/internal/text"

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
	// Rounded is true if the text had a decimal that JSON has only rounded. Digest
	// does not cover its last digits: seal what [Chain.Add] returns, which does.
	Rounded bool

	salted   bool
	decimals decimals       // those that were rounded
	note     jsontext.Value // the member that only a recorder writes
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
// kind Invalid. The digests are fit to seal: a record is bad if it has a decimal
// that its digest would round.
func Records(r io.Reader) iter.Seq2[*Record, error] { return records(r, false) }

// records takes rounded decimals if it is asked to, as receipts for them exist.
func records(r io.Reader, mayRound bool) iter.Seq2[*Record, error] {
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
			if err == nil && record.Rounded && !mayRound {
				at := slices.Min(slices.Collect(maps.Keys(record.decimals.text)))
				err = errLostDigits(record.decimals.text[at], at)
			}
			if err != nil {
				yield(nil, atLine(line, err))
				return
			}
			record.Line = line
			if !yield(record, nil) {
				return
			}
		}
	}
}

func parseRecord(data []byte) (*Record, error) {
	var rounded decimals
	canonical, err := canonicalize(data, &rounded)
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
		Note    jsontext.Value `json:"@sealhost"`
	}
	if err := json.Unmarshal(canonical, &m); err != nil {
		return nil, err
	}
	r := &Record{JSON: canonical, Digest: sha256.Sum256(canonical), salted: isGiven(m.Salt), note: m.Note}
	r.Rounded, r.decimals = len(rounded.text) > 0, rounded
	salt, prev := text.StringOf(m.Salt), strings.ToLower(text.StringOf(m.Prev))
	switch {
	case text.StringOf(m.Event) == "":
		return nil, errors.New(`"event" is missing, empty or not a string`)
	case text.StringOf(m.Name) == "":
		return nil, errors.New(`"name" is missing, empty or not a string`)
	case m.Result == nil && m.Outputs == nil:
		return nil, errors.New(`it has neither "result" nor "outputs"`)
	case r.salted &&
		(len(salt) < saltBytes || (len(salt) < 2*saltBytes && strings.Trim(salt, "0123456789abcdefABCDEF") == "")):
		return nil, errors.New(`"salt" must be a string of 128 bits or more, such as 32 hex digits`)
	case isGiven(m.Prev) && r.Prev.UnmarshalText([]byte(strings.TrimPrefix(prev, digestPrefix))) != nil:
		return nil, errors.New(`"prev" is not sha256: and 64 hex digits`)
	}
	return r, nil
}

func isGiven(v jsontext.Value) bool { return v != nil && v.Kind() != 'n' }

// canonicalize returns a copy of data in the form of RFC 8785, unless that would
// lose something. It adds the decimals that it rounds to rounded, if that is not nil.
func canonicalize(data []byte, rounded *decimals) (jsontext.Value, error) {
	if len(data) > maxRecord {
		return nil, errTooLarge
	}
	for dec := jsontext.NewDecoder(bytes.NewBuffer(data)); ; {
		token, err := dec.ReadToken()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, describeJSONError(err)
		}
		if dec.StackDepth() > maxDepth {
			return nil, errors.New("it is nested deeper than the limit of 1,000 levels")
		}
		if token.Kind() == '0' && !keepsItsValue(token) {
			return nil, errLostDigits(token.String(), string(dec.StackPointer()))
		}
		if token.Kind() == '0' && rounded != nil && isRounded(token) {
			rounded.add(token.String(), dec)
		}
	}
	value := jsontext.Value(data).Clone()
	if err := value.Canonicalize(); err != nil {
		return nil, describeJSONError(err)
	}
	if len(value) > maxRecord {
		return nil, errTooLarge
	}
	return value, nil
}
