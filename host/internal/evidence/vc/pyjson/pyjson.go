// Package pyjson prints JSON as Python's json.dumps(v, sort_keys=True) does.
//
// It refuses what Python would read but two readers could disagree on:
// duplicate members, lone surrogates, NaN, and numbers past a float's range.
package pyjson

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/go-json-experiment/json/jsontext"
)

// MaxDepth is how deeply arrays and objects may nest.
const MaxDepth = 1000

// Format returns what Python prints for the one JSON value in data. If that is
// an object, its members named in omit are left out.
func Format(data []byte, omit ...string) ([]byte, error) {
	f := formatter{dec: jsontext.NewDecoder(bytes.NewBuffer(data)), flat: make([]byte, 0, len(data))}
	var whole span
	if err := f.value(&whole, omit); err != nil {
		if errors.Is(err, io.EOF) {
			err = errors.New("there is no JSON value")
		}
		return nil, err
	}
	end := f.dec.InputOffset()
	if _, err := f.dec.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("more text follows the JSON value, after offset %d", end)
	}
	whole.end = len(f.flat)
	return f.emit(make([]byte, 0, len(data)), whole), nil
}

// A formatter prints values into flat in the order of the input, and notes
// where the objects are. Sorting is left to emit, so that no byte is moved
// once for each object around it.
type formatter struct {
	dec  *jsontext.Decoder
	flat []byte
}

// A span is a value in flat, with the outermost objects in it.
type span struct {
	start, end int
	objects    []object
}

// An object covers the values of its members in flat.
type object struct {
	start, end int
	members    []member
}

type member struct {
	name  string
	value span
}

func (f *formatter) value(in *span, omit []string) error {
	token, err := f.dec.ReadToken()
	if err != nil {
		return err
	}
	if f.dec.StackDepth() > MaxDepth {
		return fmt.Errorf("nested deeper than the limit of %d", MaxDepth)
	}
	switch token.Kind() {
	case '{':
		return f.object(in, omit)
	case '[':
		return f.array(in)
	case '"':
		f.flat = appendString(f.flat, token.String())
	case '0':
		return f.number(token.String())
	default:
		f.flat = append(f.flat, token.String()...)
	}
	return nil
}

func (f *formatter) array(in *span) error {
	f.flat = append(f.flat, '[')
	for separator := ""; f.dec.PeekKind() != ']'; separator = ", " {
		f.flat = append(f.flat, separator...)
		if err := f.value(in, nil); err != nil {
			return err
		}
	}
	f.flat = append(f.flat, ']')
	_, err := f.dec.ReadToken()
	return err
}

func (f *formatter) object(in *span, omit []string) error {
	o := object{start: len(f.flat)}
	for f.dec.PeekKind() != '}' {
		name, err := f.dec.ReadToken()
		if err != nil {
			return err
		}
		m := member{name: name.String(), value: span{start: len(f.flat)}}
		if err := f.value(&m.value, nil); err != nil {
			return err
		}
		m.value.end = len(f.flat)
		if !slices.Contains(omit, m.name) {
			o.members = append(o.members, m)
		}
	}
	if len(f.flat) == o.start && len(o.members) == 0 {
		f.flat = append(f.flat, "{}"...)
	} else {
		// The order of UTF-8 bytes is the order of code points.
		slices.SortFunc(o.members, func(a, b member) int { return strings.Compare(a.name, b.name) })
		o.end = len(f.flat)
		in.objects = append(in.objects, o)
	}
	_, err := f.dec.ReadToken()
	return err
}

func (f *formatter) number(text string) error {
	if !strings.ContainsAny(text, ".eE") {
		if text == "-0" {
			text = "0"
		}
		f.flat = append(f.flat, text...)
		return nil
	}
	x, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return fmt.Errorf("the number before offset %d is too large", f.dec.InputOffset())
	}
	f.flat = appendFloat(f.flat, x)
	return nil
}

func (f *formatter) emit(out []byte, s span) []byte {
	at := s.start
	for _, o := range s.objects {
		out = append(append(out, f.flat[at:o.start]...), '{')
		for i, m := range o.members {
			if i > 0 {
				out = append(out, ", "...)
			}
			out = f.emit(append(appendString(out, m.name), ": "...), m.value)
		}
		out = append(out, '}')
		at = o.end
	}
	return append(out, f.flat[at:s.end]...)
}

// A Float is marshaled so that Python reads it as a float: 1.0, not 1.
type Float float64

// MarshalJSON implements json.Marshaler.
func (x Float) MarshalJSON() ([]byte, error) { return appendFloat(nil, float64(x)), nil }

func appendFloat(out []byte, x float64) []byte {
	if size := math.Abs(x); size != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.AppendFloat(out, x, 'e', -1, 64)
	}
	out = strconv.AppendFloat(out, x, 'f', -1, 64)
	if x == math.Trunc(x) {
		out = append(out, ".0"...)
	}
	return out
}

func appendString(out []byte, s string) []byte {
	const escaped, letters = "\"\\\b\f\n\r\t", `"\bfnrt`
	out = append(out, '"')
	for _, r := range s {
		if r >= ' ' && r <= '~' && r != '"' && r != '\\' {
			out = append(out, byte(r))
		} else if i := strings.IndexRune(escaped, r); i >= 0 {
			out = append(out, '\\', letters[i])
		} else if r > 0xFFFF {
			high, low := utf16.EncodeRune(r)
			out = appendUnit(appendUnit(out, high), low)
		} else {
			out = appendUnit(out, r)
		}
	}
	return append(out, '"')
}

func appendUnit(out []byte, r rune) []byte {
	const digits = "0123456789abcdef"
	return append(out, '\\', 'u', digits[r>>12], digits[r>>8&15], digits[r>>4&15], digits[r&15])
}
