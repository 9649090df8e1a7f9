package access

import (
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/config"
)

// claimSet is a token's claims, or an object among them.
type claimSet map[string]jsontext.Value

// find returns the claim of that name, or else the one that it leads to as a
// path with dots. The names on the way may have dots too, as "kubernetes.io"
// has. A path that can be read in two ways finds nothing.
func (claims claimSet) find(name string) jsontext.Value {
	if value, ok := claims[name]; ok {
		return value
	}
	if found := claims.readings(name); len(found) == 1 {
		return found[0]
	}
	return nil
}

func (claims claimSet) readings(path string) []jsontext.Value {
	var found []jsontext.Value
	for name, value := range claims {
		if name == path {
			found = append(found, value)
		}
		rest, below := strings.CutPrefix(path, name+".")
		var inner claimSet
		if below && json.Unmarshal(value, &inner) == nil {
			found = append(found, inner.readings(rest)...)
		}
	}
	return found
}

// match reports whether the claims meet the rule. It returns the values that
// did, with those of the claims that the rule has recorded.
func (claims claimSet) match(rule *config.OIDC) (map[string]string, bool) {
	kept := map[string]string{}
	for name, glob := range rule.Claims {
		values := claimValues(claims.find(name))
		at := slices.IndexFunc(values, func(value string) bool { return matchGlob(glob, value) })
		if at < 0 {
			return nil, false
		}
		kept[name] = values[at]
	}
	for _, name := range rule.Record {
		if value := claims.find(name); value != nil {
			kept[name] = claimText(value)
		}
	}
	return kept, true
}

// runClaims name a run of GitHub Actions, GitLab, Buildkite, CircleCI and Bitbucket, and a pod.
// All the jobs of a run have the same.
var runClaims = [][]string{
	{"run_id"}, {"pipeline_id"}, {"build_number", "pipeline_slug"}, {"oidc.circleci.com/workflow-id"},
	{"pipelineUuid"}, {"kubernetes.io.pod.uid"},
}

// run returns those that the token has, or "".
func (claims claimSet) run() string {
	var found []string
	for _, names := range runClaims {
		for i, name := range names {
			value := claims.find(name)
			if value == nil && i == 0 {
				break
			}
			found = append(found, name+"="+claimText(value))
		}
	}
	return strings.Join(found, " ")
}

// claimValues returns what a rule can match: a string, a number or a boolean,
// or the strings of a list.
func claimValues(value jsontext.Value) []string {
	switch value.Kind() {
	case '"', '0', 't', 'f':
		return []string{claimText(value)}
	case '[':
		var values []string
		if json.Unmarshal(value, &values) == nil {
			return values
		}
	}
	return nil
}

// claimText returns a string as it is, and any other value as JSON.
func claimText(value jsontext.Value) string {
	var text string
	if value.Kind() == '"' && json.Unmarshal(value, &text) == nil {
		return text
	}
	return string(value)
}

// matchGlob lets * stand for any text, slashes included, as claims have many.
func matchGlob(glob, text string) bool {
	parts := strings.Split(glob, "*")
	rest, ok := strings.CutPrefix(text, parts[0])
	if len(parts) == 1 {
		return ok && rest == ""
	}
	for _, middle := range parts[1 : len(parts)-1] {
		if ok {
			_, rest, ok = strings.Cut(rest, middle)
		}
	}
	return ok && strings.HasSuffix(rest, parts[len(parts)-1])
}
