package pkcs11

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/sealhost/sealhost/interceptor"
)

const maxURI = 4 << 10

// A URI names a private key, as in RFC 7512. An empty field matches anything.
type URI struct {
	Token Token
	// Label and ID are the key's CKA_LABEL and the bytes of its CKA_ID.
	Label, ID string
	// PINSource is where [interceptor.ReadSecret] finds the token's PIN.
	PINSource string
	// Module is the URI's module-path. A [Module] does not read it.
	Module string
}

// A Token selects a token by what it says of itself, never by its slot, whose
// number can change. It needs a label or a serial number.
type Token struct {
	Label, Serial, Manufacturer, Model string
}

// String describes t for a message.
func (t Token) String() string {
	var parts []string
	if t.Label != "" {
		parts = append(parts, fmt.Sprintf("%q", t.Label))
	}
	for _, field := range [][2]string{{"serial", t.Serial}, {"manufacturer", t.Manufacturer}, {"model", t.Model}} {
		if field[1] != "" {
			parts = append(parts, fmt.Sprintf("(%s %q)", field[0], field[1]))
		}
	}
	return strings.Join(parts, " ")
}

// describe says which key u selects, to follow the word "key" in a message.
func (u URI) describe() string {
	var parts []string
	if u.Label != "" {
		parts = append(parts, fmt.Sprintf("labelled %q", u.Label))
	}
	if u.ID != "" {
		parts = append(parts, fmt.Sprintf("with ID %x", u.ID))
	}
	return strings.Join(append(parts, "on token "+u.Token.String()), " ")
}

// ParseURI reads a "pkcs11:" URI. It refuses an attribute that it would have
// to ignore, and a PIN. Its errors never quote the URI, which may hold one.
func ParseURI(text string) (URI, error) {
	scheme, rest, found := strings.Cut(strings.TrimSpace(text), ":")
	switch {
	case len(text) > maxURI:
		return URI{}, badURI("is longer than the limit of 4 KiB")
	case !found || !strings.EqualFold(scheme, "pkcs11"):
		return URI{}, badURI(`does not start with "pkcs11:"`)
	case strings.Contains(strings.ToLower(rest), "pin-value"):
		// Looked for everywhere: after a wrong separator it would pass as part
		// of a label, and labels appear in messages.
		return URI{}, badURI("holds a PIN").WithHint("replace pin-value with ?pin-source=env:NAME or ?pin-source=file:/path")
	}
	var u URI
	var class string
	path, query, _ := strings.Cut(rest, "?")
	if err := parseAttributes("path", path, ";", map[string]*string{
		"token": &u.Token.Label, "serial": &u.Token.Serial, "manufacturer": &u.Token.Manufacturer,
		"model": &u.Token.Model, "object": &u.Label, "id": &u.ID, "type": &class,
	}); err != nil {
		return URI{}, err
	}
	if err := parseAttributes("query", query, "&", map[string]*string{
		"pin-source": &u.PINSource, "module-path": &u.Module,
	}); err != nil {
		return URI{}, err
	}
	switch strings.ToLower(class) {
	case "", "private", "public", "cert": // each leads to the private key of that name
	default:
		return URI{}, badURI("has a type that is no part of a key pair").WithHint("use type=private")
	}
	if u.PINSource != "" {
		u.PINSource = secretSource(u.PINSource)
		if err := interceptor.CheckSecretSource(u.PINSource); err != nil {
			return URI{}, fmt.Errorf("the URI's pin-source: %w", err)
		}
	}
	return u, nil
}

func parseAttributes(part, text, separator string, fields map[string]*string) error {
	position := 0
	for attribute := range strings.SplitSeq(text, separator) {
		if attribute = strings.TrimSpace(attribute); attribute == "" {
			continue
		}
		position++
		name, escaped, _ := strings.Cut(attribute, "=")
		name = strings.ToLower(name)
		field, known := fields[name]
		if !known {
			return unknownAttribute(part, name, position)
		}
		value, err := url.PathUnescape(escaped)
		switch {
		case err != nil:
			return badURI("has a bad percent escape in %s", name).WithHint("write a byte as %%01, and a percent sign as %%25")
		case value == "":
			return badURI("has no value for %s", name).WithHint("give it one, or remove it")
		case *field != "":
			return badURI("has %s twice", name).WithHint("remove one")
		}
		*field = value
	}
	return nil
}

// unknownAttribute repeats only names that the RFC defines.
func unknownAttribute(part, name string, position int) error {
	switch name {
	case "slot-id", "slot-description", "slot-manufacturer":
		return badURI("selects by %s, but slots can change", name).WithHint("select by token or serial")
	case "library-description", "library-manufacturer", "library-version", "module-name":
		return badURI("selects a module by %s", name).WithHint("remove it: the setting module names the library")
	case "token", "serial", "manufacturer", "model", "object", "id", "type", "pin-source", "module-path":
		return badURI("has %s in its %s", name, part)
	default:
		return badURI("has an unknown attribute at position %d of its %s", position, part)
	}
}

// secretSource turns the usual spellings of a file into "file:/path".
func secretSource(source string) string {
	for _, prefix := range []string{"file:///", "file://localhost/", "/"} {
		if path, ok := strings.CutPrefix(source, prefix); ok {
			return "file:/" + path
		}
	}
	return source
}

func badURI(format string, args ...any) *interceptor.Error {
	return interceptor.Errorf(interceptor.Invalid, "the URI %s", fmt.Sprintf(format, args...)).
		WithHint("write it like pkcs11:token=ci;object=release;id=%%01?pin-source=env:HSM_PIN")
}
