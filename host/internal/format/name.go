package format

import (
	"cmp"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// nameAttributes are the parts of a distinguished name, with the kind of string
// that RFC 5280 gives each.
var nameAttributes = map[string]struct {
	oid      asn1.ObjectIdentifier
	encoding string
}{
	"CN":           {asn1.ObjectIdentifier{2, 5, 4, 3}, "utf8"},
	"SERIALNUMBER": {asn1.ObjectIdentifier{2, 5, 4, 5}, "printable"},
	"C":            {asn1.ObjectIdentifier{2, 5, 4, 6}, "printable"},
	"L":            {asn1.ObjectIdentifier{2, 5, 4, 7}, "utf8"},
	"ST":           {asn1.ObjectIdentifier{2, 5, 4, 8}, "utf8"},
	"STREET":       {asn1.ObjectIdentifier{2, 5, 4, 9}, "utf8"},
	"O":            {asn1.ObjectIdentifier{2, 5, 4, 10}, "utf8"},
	"OU":           {asn1.ObjectIdentifier{2, 5, 4, 11}, "utf8"},
	"TITLE":        {asn1.ObjectIdentifier{2, 5, 4, 12}, "utf8"},
	"POSTALCODE":   {asn1.ObjectIdentifier{2, 5, 4, 17}, "utf8"},
	"UID":          {asn1.ObjectIdentifier{0, 9, 2342, 19200300, 100, 1, 1}, "utf8"},
	"DC":           {asn1.ObjectIdentifier{0, 9, 2342, 19200300, 100, 1, 25}, "ia5"},
	"EMAILADDRESS": {asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 1}, "ia5"},
}

// longest has the upper bounds of RFC 5280.
var longest = map[string]int{
	"CN": 64, "O": 64, "OU": 64, "TITLE": 64, "SERIALNUMBER": 64, "L": 128, "ST": 128, "EMAILADDRESS": 255,
}

// ParseName reads a distinguished name as RFC 4514 writes it, with the last part
// first, or as openssl's -subj does, with a slash before each part.
func ParseName(text string) (name pkix.RDNSequence, err error) {
	separator := byte(',')
	text, slashes := strings.CutPrefix(text, "/")
	if slashes {
		separator = '/'
	}
	parts := splitUnescaped(text, separator)
	if last := len(parts) - 1; slashes && last > 0 && parts[last] == "" { // openssl allows a slash at the end
		parts = parts[:last]
	}
	for _, part := range parts {
		var set pkix.RelativeDistinguishedNameSET
		for _, pair := range splitUnescaped(part, '+') {
			attribute, err := parseAttribute(pair, slashes)
			if err != nil {
				return nil, err
			}
			set = append(set, attribute)
		}
		name = append(name, set)
	}
	if !slashes {
		slices.Reverse(name)
	}
	return name, nil
}

func splitUnescaped(text string, separator byte) (parts []string) {
	start := 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case separator:
			parts, start = append(parts, text[start:i]), i+1
		}
	}
	return append(parts, text[start:])
}

func parseAttribute(pair string, slashes bool) (attribute pkix.AttributeTypeAndValue, err error) {
	label, escaped, ok := strings.Cut(pair, "=")
	if !ok {
		return attribute, fmt.Errorf("%q is not NAME=VALUE; "+
			"in a value, a comma, a plus sign or a slash takes a backslash", pair)
	}
	label = strings.ToUpper(strings.TrimSpace(label))
	kind, ok := nameAttributes[label]
	if !ok {
		return attribute, fmt.Errorf("%q is not one of %s",
			label, strings.Join(slices.Sorted(maps.Keys(nameAttributes)), ", "))
	}
	other := map[bool]byte{false: '/', true: ','}[slashes]
	for _, rest := range splitUnescaped(escaped, other)[1:] {
		next, _, isPair := strings.Cut(rest, "=")
		if _, known := nameAttributes[strings.ToUpper(strings.TrimSpace(next))]; known && isPair {
			return attribute, fmt.Errorf("%s has %c%s= in it; use either commas, or a slash before each part",
				label, other, next)
		}
	}
	value, err := unescapeValue(escaped, slashes)
	if err != nil {
		return attribute, err
	}
	switch {
	case value == "":
		return attribute, fmt.Errorf("%s is empty", label)
	case !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl):
		return attribute, fmt.Errorf("%s has a control character, or is not UTF-8", label)
	case utf8.RuneCountInString(value) > cmp.Or(longest[label], len(value)):
		return attribute, fmt.Errorf("%s is longer than X.509's limit of %d characters", label, longest[label])
	case label == "C" && (len(value) != 2 || strings.Trim(value, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") != ""):
		return attribute, fmt.Errorf("the country %q is not two capital letters", value)
	}
	der, err := asn1.MarshalWithParams(value, kind.encoding)
	if err != nil {
		return attribute, fmt.Errorf("%s has a character that X.509 does not allow there", label)
	}
	return pkix.AttributeTypeAndValue{Type: kind.oid, Value: asn1.RawValue{FullBytes: der}}, nil
}

// unescapeValue drops the spaces around a value, and reads its backslashes.
// Without slashes it refuses what other programs read as hex, as quotes or as a
// separator, since the request would have another name than was meant.
func unescapeValue(text string, slashes bool) (string, error) {
	text = strings.TrimLeft(text, " ")
	var value []byte
	end := 0 // of the value without the spaces that follow it
	for i := 0; i < len(text); i++ {
		b, escaped := text[i], text[i] == '\\'
		if escaped {
			var length int
			var err error
			if b, length, err = readEscape(text[i+1:], slashes); err != nil {
				return "", err
			}
			i += length
		} else if !slashes && (b == '"' || b == ';' || (b == '#' && i == 0)) {
			return "", fmt.Errorf("the %c in %q takes a backslash, if it is part of the value", b, text)
		}
		value = append(value, b)
		if escaped || b != ' ' {
			end = len(value)
		}
	}
	return string(value[:end]), nil
}

// readEscape reads what follows a backslash. In openssl's form any character
// stands for itself. In RFC 4514 only punctuation does, and two digits are hex.
func readEscape(text string, slashes bool) (b byte, length int, err error) {
	if text == "" {
		return 0, 0, errors.New("a value ends with a backslash")
	}
	if slashes || strings.IndexByte(` "#+,/;<=>\`, text[0]) >= 0 {
		return text[0], 1, nil
	}
	decoded, err := hex.DecodeString(text[:min(2, len(text))])
	if err != nil {
		return 0, 0, fmt.Errorf("the backslash before %q escapes nothing; write it twice to keep it", text)
	}
	return decoded[0], 2, nil
}
