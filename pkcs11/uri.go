package pkcs11

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/interceptor"
)

const maxURI = 4 << 10

// NoPIN is the PIN source for a token that has no login.
const NoPIN = "none"

// A URI names a private key, as in RFC 7512. An empty field matches anything.
type URI struct {
	Token Token
	// Label and ID are the key's CKA_LABEL and the bytes of its CKA_ID.
	Label, ID string
	// PINSource is where [interceptor.ReadSecret] finds the token's PIN, or [NoPIN].
	PINSource string
	// Module is the URI's module-path. A [Module] does not read it.
	Module string
	// namesPublic says that Label and ID may be those of the key's public half
	// or certificate, as in a URI with type=public or type=cert.
	namesPublic bool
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

// ParseURI reads a "pkcs11:" URI. It refuses a PIN, and an attribute that it
// would have to ignore, except those of the slot and the library beside a token's
// name. Its errors never quote the URI, which may hold a PIN.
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
		return URI{}, badURI("holds a PIN").
			WithHint("replace pin-value with ?pin-source=env:NAME or ?pin-source=file:/path")
	}
	pathText, queryText, _ := strings.Cut(rest, "?")
	path, err := parseAttributes("path", pathText, ";", slices.Concat(pathAttributes, placeAttributes))
	if err != nil {
		return URI{}, err
	}
	query, err := parseAttributes("query", queryText, "&", queryAttributes)
	if err != nil {
		return URI{}, err
	}
	u := URI{
		Token: Token{
			Label: unpad(path["token"]), Serial: unpad(path["serial"]),
			Manufacturer: unpad(path["manufacturer"]), Model: unpad(path["model"]),
		},
		Label: path["object"], ID: path["id"],
		PINSource: secretSource(query["pin-source"]), Module: query["module-path"],
	}
	if err := u.checkSelects(path); err != nil {
		return URI{}, err
	}
	switch strings.ToLower(path["type"]) {
	case "", "private":
	case "public", "cert":
		u.namesPublic = true
	default:
		return URI{}, badURI("has a type that is no part of a key pair").WithHint("use type=private")
	}
	if u.PINSource != "" && u.PINSource != NoPIN {
		if err := interceptor.CheckSecretSource(u.PINSource); err != nil {
			return URI{}, fmt.Errorf("the URI's pin-source: %w", err)
		}
	}
	return u, nil
}

var (
	pathAttributes  = []string{"token", "serial", "manufacturer", "model", "object", "id", "type"}
	queryAttributes = []string{"pin-source", "module-path"}
	// placeAttributes say where a tool saw the token. They select nothing here.
	placeAttributes = []string{
		"slot-id", "slot-description", "slot-manufacturer",
		"library-description", "library-manufacturer", "library-version",
	}
)

// unpad removes what fills a token's fixed fields. It should be spaces, but some
// modules use NULs, which p11tool then prints.
func unpad(field string) string { return strings.TrimRight(field, " \x00") }

// checkSelects refuses a path that tries to select a key or a token and does not.
// Tools print an empty value for what an object lacks, and the slot beside the
// token's name. By itself, either would leave the choice to the settings.
func (u URI) checkSelects(path map[string]string) error {
	namesKey := u.Label != "" || u.ID != ""
	namesToken := u.Token.Label != "" || u.Token.Serial != ""
	for _, name := range slices.Sorted(maps.Keys(path)) {
		switch {
		case !namesKey && (name == "object" || name == "id"), !namesToken && (name == "token" || name == "serial"):
			return errNoValue(name)
		case !namesToken && slices.Contains(placeAttributes, name):
			return unknownAttribute("path", name, 0)
		}
	}
	return nil
}

// parseAttributes returns the unescaped values of a path or a query, by name.
func parseAttributes(part, text, separator string, known []string) (map[string]string, error) {
	values := map[string]string{}
	for attribute := range strings.SplitSeq(text, separator) {
		attribute = strings.TrimSpace(attribute)
		if attribute == "" {
			continue
		}
		name, escaped, _ := strings.Cut(attribute, "=")
		name = strings.ToLower(name)
		if name == "object-type" { // as GnuTLS wrote it before the RFC
			name = "type"
		}
		if !slices.Contains(known, name) {
			return nil, unknownAttribute(part, name, len(values)+1)
		}
		value, err := url.PathUnescape(escaped)
		_, repeated := values[name]
		switch {
		case err != nil:
			return nil, badURI("has a bad percent escape in %s", name).
				WithHint("write a byte as %%01, and a percent sign as %%25")
		case value == "" && (part == "query" || name == "type"):
			return nil, errNoValue(name)
		case repeated:
			return nil, badURI("has %s twice", name).WithHint("remove one")
		}
		values[name] = value
	}
	return values, nil
}

func errNoValue(name string) error {
	return badURI("has no value for %s", name).WithHint("give it one, or remove it")
}

// unknownAttribute repeats only names that the RFC defines.
func unknownAttribute(part, name string, position int) error {
	switch place := slices.Contains(placeAttributes, name); {
	case place && strings.HasPrefix(name, "slot-"):
		return badURI("selects by %s, but slots can change", name).WithHint("select by token or serial")
	case place || name == "module-name":
		return badURI("selects a module by %s", name).WithHint("remove it: the setting module names the library")
	case slices.Contains(pathAttributes, name) || slices.Contains(queryAttributes, name):
		return badURI("has %s in its %s", name, part)
	}
	return badURI("has an unknown attribute at position %d of its %s", position, part)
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
	return invalid("the URI %s", fmt.Sprintf(format, args...)).
		WithHint("write it like pkcs11:token=ci;object=release;id=%%01?pin-source=env:HSM_PIN")
}
