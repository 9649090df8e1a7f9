package vault

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

// selectorPattern matches the name of a Transit key and an optional version.
var selectorPattern = regexp.MustCompile(`^(\w(?:[\w.-]*\w)?)(?::([1-9]\d{0,8}))?$`)

// A selector names a key, and one of its versions unless version is 0.
type selector struct {
	name    string
	version int
}

func parseSelector(identity, text string) (selector, error) {
	match := selectorPattern.FindStringSubmatch(text)
	if match == nil {
		return selector{}, invalid("the entry %q under keys does not name a Transit key", identity).
			WithHint(`write "NAME", or "NAME:3" for one version, without the mount`)
	}
	version, _ := strconv.Atoi(match[2]) // 0 if there is none
	return selector{match[1], version}, cloud.CheckIdentity(identity)
}

func (p *Interceptor) selector(identity string) (selector, error) {
	if s, listed := p.listed[identity]; listed {
		return s, nil
	}
	if err := cloud.CheckIdentity(identity); err != nil {
		return selector{}, err
	}
	return selector{name: keyName(identity)}, nil
}

// keyName returns the default name of an identity's key. A character that
// Transit refuses becomes two underscores and its code in hex. So does an
// underscore that would precede another: then "__" always starts an escape,
// and no two identities share a name.
func keyName(identity string) string {
	parts := make([]string, len(identity))
	next := ""
	for i, c := range slices.Backward([]byte(identity)) {
		atEnd := i == 0 || i == len(identity)-1
		if c == '@' || (atEnd && (c == '.' || c == '-')) || (c == '_' && strings.HasPrefix(next, "_")) {
			next = fmt.Sprintf("__%02x", c)
		} else {
			next = identity[i : i+1]
		}
		parts[i] = next
	}
	return strings.Join(parts, "")
}
