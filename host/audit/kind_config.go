package audit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// EventConfig is a server's start or reload with another configuration.
const EventConfig = "config"

// EventCallers has a part of the callers of the config entry that follows, if they are too many for that.
const EventCallers = "callers"

type configMembers struct {
	// ConfigSHA256 is the hash of a configuration's file, and Rules are its
	// rules for approval.
	ConfigSHA256 string         `json:"config_sha256,omitzero"`
	Rules        []ApprovalRule `json:"rules,omitempty"`
	// CallerCount is how many callers it has, in this entry or in those before it.
	CallerCount int     `json:"caller_count,omitzero"`
	Callers     []Grant `json:"callers,omitempty"`
	// Webhooks has a hash of each one's address.
	Webhooks []string `json:"webhooks,omitempty"`
}

// A Grant is a [[server.caller]] as a config entry has it. It has nothing of a token.
type Grant struct {
	Name       string    `json:"name"`
	Actions    []string  `json:"actions"`
	Identities []string  `json:"identities"`
	Expires    time.Time `json:"expires,omitzero"`
	// Tokens counts those that prove it. The rest are its other ways to.
	Tokens     int               `json:"tokens,omitzero"`
	ClientName string            `json:"client_name,omitzero"`
	Issuer     string            `json:"issuer,omitzero"`
	Audience   string            `json:"audience,omitzero"`
	Claims     map[string]string `json:"claims,omitempty"`
}

func (g Grant) String() string {
	text := fmt.Sprintf("%s may %s", g.Name, cmp.Or(strings.Join(g.Actions, " "), "do nothing"))
	if len(g.Identities) > 0 {
		text += " as " + strings.Join(g.Identities, " ")
	}
	if !g.Expires.IsZero() {
		text += " until " + g.Expires.Format(time.RFC3339)
	}
	return text
}

// An ApprovalRule is an [[approval]] as a config entry has it, with its defaults
// filled in.
type ApprovalRule struct {
	Identities []string `json:"identities"`
	Approvers  []string `json:"approvers"`
	Quorum     int      `json:"quorum"`
	// ExpiresMS is how many milliseconds a request lasts.
	ExpiresMS int64 `json:"expires_ms"`
	// Groups are the approvers of which each OIDC subject counts. With Each, the
	// quorum is one person of every approver.
	Groups []string `json:"groups,omitempty"`
	Each   bool     `json:"each,omitzero"`
	// Passkey makes an approval count only with an assertion.
	Passkey bool `json:"passkey,omitzero"`
	// MaxCount and MaxWindowMS limit a window that does not list its files.
	MaxCount    int   `json:"max_count,omitzero"`
	MaxWindowMS int64 `json:"max_window_ms,omitzero"`
}

var configKind = kind{
	apply: func(f *facts, e *Entry) {
		f.configured(e)
		isGone := func(name string) bool {
			isListed := slices.ContainsFunc(e.Callers, func(g Grant) bool { return g.Name == name })
			return !isListed && e.CallerCount > 0 && e.CallerCount == len(e.Callers)
		}
		maps.DeleteFunc(f.Sessions, func(_ string, began *Entry) bool { return isGone(began.Caller) })
		f.doubt(func(p Passkey) bool { return isGone(p.Caller) })
	},
	list: listConfig,
}

var callersKind = kind{list: listConfig}

func listConfig(e *Entry) string {
	parts := []string{"SHA-256 " + e.ConfigSHA256}
	for _, rule := range e.Rules {
		parts = append(parts, rule.String())
	}
	for _, grant := range e.Callers {
		parts = append(parts, grant.String())
	}
	return strings.Join(parts, "; ")
}

func (r ApprovalRule) String() string {
	text := fmt.Sprintf("%s needs %d of %s", strings.Join(r.Identities, " "), r.Quorum, strings.Join(r.Approvers, ", "))
	if r.Passkey {
		text += ", by passkey"
	}
	if r.MaxCount > 0 {
		text += fmt.Sprintf(", with windows of up to %d in %s", r.MaxCount, span(r.MaxWindowMS))
	}
	return text
}

func (f *facts) configured(e *Entry) {
	s := &Settings{SHA256: e.ConfigSHA256, Rules: e.Rules, CallerCount: e.CallerCount, Webhooks: map[string]Stamp{}}
	for _, id := range e.Webhooks {
		s.Webhooks[id] = cmp.Or(f.Settings.Webhooks[id], f.stamp(e))
	}
	f.Settings = s
}

type configFacts struct {
	Settings *Settings `json:"settings,omitzero"`
}

// Settings are what the last config entry says.
type Settings struct {
	// SHA256 is empty if there is no such entry, or a later one may have been lost.
	SHA256      string         `json:"sha256"`
	Rules       []ApprovalRule `json:"rules,omitempty"`
	CallerCount int            `json:"caller_count,omitzero"`
	// Webhooks has the entry since which each one has been there. It is shared, and must not be changed.
	Webhooks map[string]Stamp `json:"webhooks,omitempty"`
}

// Settings returns those that a server last started or reloaded with.
func (s *State) Settings() Settings {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return *s.facts.Settings
}

func (f *configFacts) restate() []facts { return []facts{{configFacts: *f}} }

func (f *configFacts) merge(part *facts) { f.Settings = cmp.Or(part.Settings, f.Settings) }
