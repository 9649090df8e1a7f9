package vault

import (
	"math"
	"regexp"
	"strconv"

	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

// selectorPattern matches the name of a Transit key and an optional version.
var selectorPattern = regexp.MustCompile(`^(\w(?:[\w.-]*\w)?)(?::([1-9]\d{0,8}))?$`)

var nameRule = cloud.NameRule{Refused: "@", RefusedAtEnds: ".-", Mark: '_', MaxLength: math.MaxInt}

// A selector names a key, and one of its versions unless version is 0.
type selector struct {
	name    string
	version int
}

func parseSelector(identity, text string) (selector, error) {
	match := selectorPattern.FindStringSubmatch(text)
	if match == nil {
		return selector{}, cloud.Invalid("the entry %q under keys does not name a Transit key", identity).
			WithHint(`write "NAME", or "NAME:3" for one version, without the mount`)
	}
	version, _ := strconv.Atoi(match[2]) // 0 if there is none
	return selector{match[1], version}, nil
}

func (p *Interceptor) selector(identity string) (selector, error) {
	if s, listed := p.listed[identity]; listed {
		return s, nil
	}
	name, err := nameRule.Name(identity)
	return selector{name: name}, err
}
