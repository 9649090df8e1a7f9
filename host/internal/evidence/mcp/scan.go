package mcp

import (
	"bytes"

	"github.com/sealhost/sealhost/host/internal/text"

	"github.com/go-json-experiment/json/jsontext"
)

// Messages are taken apart by their brackets and quotes alone. A JSON parser
// would refuse what peers send and act on, such as NaN or a lone surrogate, and
// the call would go unrecorded.

const space = " \t\r\n"

// A nesting follows JSON text byte by byte.
type nesting struct {
	depth             int
	inString, escaped bool
}

// step takes the next byte, and reports whether it is outside any string.
func (n *nesting) step(b byte) bool {
	switch {
	case n.escaped:
		n.escaped = false
	case n.inString:
		n.escaped, n.inString = b == '\\', b != '"'
	case b == '"':
		n.inString = true
	default:
		switch b {
		case '{', '[':
			n.depth++
		case '}', ']':
			n.depth--
		}
		return true
	}
	return false
}

// split returns what lies between the commas of an object or an array. It
// reports false unless text is just one of those, with the brackets given.
func split(text []byte, open, shut byte) (parts [][]byte, ok bool) {
	text = bytes.Trim(text, space)
	if len(text) < 2 || text[0] != open {
		return nil, false
	}
	var n nesting
	start := 1
	for i, b := range text {
		if !n.step(b) || (n.depth != 0 && (n.depth != 1 || b != ',')) {
			continue
		}
		if part := bytes.Trim(text[start:i], space); len(part) > 0 {
			parts = append(parts, part)
		}
		start = i + 1
		if n.depth == 0 {
			return parts, b == shut && start == len(text)
		}
	}
	return nil, false
}

// An object has the text of each member's value.
type object struct {
	members map[string][]byte
	// repeats is true if a name came twice. The last counts, as in the SDKs.
	repeats bool
}

func parseObject(text []byte) (o object, ok bool) {
	parts, ok := split(text, '{', '}')
	if !ok {
		return object{}, false
	}
	o.members = make(map[string][]byte, len(parts))
	for _, part := range parts {
		var n nesting
		colon := 0
		for colon < len(part) && (!n.step(part[colon]) || part[colon] != ':') {
			colon++
		}
		if colon >= len(part)-1 || part[0] != '"' {
			return object{}, false
		}
		name := stringIn(part[:colon])
		o.repeats = o.repeats || o.members[name] != nil
		o.members[name] = bytes.Trim(part[colon+1:], space)
	}
	return o, true
}

func (o object) text(name string) string { return stringIn(o.members[name]) }

// has reports whether there is such a member, and it is not null.
func (o object) has(name string) bool {
	return o.members[name] != nil && string(o.members[name]) != "null"
}

// object returns a member that is an object, or else an empty one.
func (o object) object(name string) object {
	inner, _ := parseObject(o.members[name])
	return inner
}

// stringIn returns the string that value is, or "".
func stringIn(value []byte) string { return text.StringOf(value, jsontext.AllowInvalidUTF8(true)) }

// messagesIn returns a line's message, or each of a batch.
func messagesIn(line []byte) [][]byte {
	if batch, ok := split(line, '[', ']'); ok && len(batch) > 0 && batch[0][0] == '{' {
		return batch
	}
	return [][]byte{line}
}

const (
	maxOutline       = 1 << 20
	maxOutlineString = 1 << 10
)

// An outline is what is remembered of a line too long to hold: its messages'
// members and theirs, without what is deeper and without long strings.
type outline struct {
	text        []byte
	nesting     nesting
	limit       int // the depth that is kept
	stringStart int
}

func (o *outline) add(data []byte) {
	for _, b := range data {
		before := o.nesting
		outside := o.nesting.step(b)
		if o.limit == 0 && o.nesting.depth == 1 {
			o.limit = 2
			if b == '[' {
				o.limit = 3
			}
		}
		if min(before.depth, o.nesting.depth) > o.limit || len(o.text) > maxOutline {
			continue
		}
		if !outside && !before.inString {
			o.stringStart = len(o.text)
		}
		switch {
		case !before.inString || len(o.text)-o.stringStart < maxOutlineString:
			o.text = append(o.text, b)
		case !o.nesting.inString:
			o.text = append(o.text[:o.stringStart], `""`...)
		}
	}
}
