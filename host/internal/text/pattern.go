package text

import (
	"path"
	"strings"
)

// PQSuffix marks the post-quantum half of an identity.
const PQSuffix = "@pqc"

// Covers reports whether one of the patterns matches identity. One that covers
// x covers x@pqc.
func Covers(patterns []string, identity string) bool {
	for _, p := range patterns {
		for _, name := range [2]string{identity, strings.TrimSuffix(identity, PQSuffix)} {
			if ok, _ := path.Match(p, name); ok {
				return true
			}
		}
	}
	return false
}
