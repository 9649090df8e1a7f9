package cloud

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/interceptor"
)

// A NameRule says what a service allows in the name of a key.
type NameRule struct {
	// Refused has the characters of identities that a name cannot hold, and
	// RefusedAtEnds those that it cannot start or end with.
	Refused, RefusedAtEnds string
	// Mark is a character that a name can hold, and that starts an escape.
	Mark byte
	// MaxLength is the length of the longest name.
	MaxLength int
}

// Name returns the default name of an identity's key. A refused character
// becomes two marks and its code in hex. So does a mark that would precede
// another: then two marks always start an escape, and no two identities share a
// name. If the name is too long, no such key can exist, and the error says so.
func (r NameRule) Name(identity string) (string, error) {
	if err := CheckIdentity(identity); err != nil {
		return "", err
	}
	parts := make([]string, len(identity))
	beforeMark := false
	for i, c := range slices.Backward([]byte(identity)) {
		parts[i] = identity[i : i+1]
		badEnd := (i == 0 || i == len(identity)-1) && strings.Contains(r.RefusedAtEnds, parts[i])
		if badEnd || strings.Contains(r.Refused, parts[i]) || (c == r.Mark && beforeMark) {
			parts[i] = fmt.Sprintf("%[1]c%[1]c%02x", r.Mark, c)
		}
		beforeMark = parts[i][0] == r.Mark
	}
	name := strings.Join(parts, "")
	if len(name) > r.MaxLength {
		return "", interceptor.Errorf(interceptor.NotFound, "the key of %q would have a name of over %d characters",
			identity, r.MaxLength).
			WithHint("give it a shorter one under keys")
	}
	return name, nil
}

// KeyExists is the answer to a request for the first key of an identity that has one.
func KeyExists(identity, name string) error {
	return Invalid("%q already has the key %s", identity, name).
		WithHint("use it with: sealhost key pin %[1]s; or replace it with: sealhost key rotate %[1]s --generate",
			identity)
}

// TiedToVersion is the answer to a request for a new key, if the settings name a version.
func TiedToVersion(identity, version string) error {
	return Unsupported("the settings tie %q to the version %s", identity, version).
		WithHint("remove the version from its entry under keys")
}

// MayExist adds, to an error that leaves it unknown whether a key was made, the
// command that adopts the key. It returns other errors as they are.
func MayExist(req *interceptor.GenerateRequest, err error) error {
	kind := interceptor.KindOf(err)
	if kind != interceptor.Unavailable {
		return err
	}
	return interceptor.Errorf(kind, "%w", err).
		WithHint("the key may exist even so; if it does, adopt it with: %s", AdoptCommand(req))
}

// AdoptCommand returns the command that pins a key which was made but not returned.
func AdoptCommand(req *interceptor.GenerateRequest) string {
	if req.Rotate {
		return "sealhost key rotate " + req.Identity
	}
	return "sealhost key pin " + req.Identity
}
