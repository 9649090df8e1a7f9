package audit

import (
	"cmp"
	"fmt"
	"strings"
)

// EventConfig is a server's start or reload with another configuration.
const EventConfig = "config"

type configMembers struct {
	// ConfigSHA256 is the hash of a configuration's file, and Rules are its
	// rules for approval.
	ConfigSHA256 string         `json:"config_sha256,omitzero"`
	Rules        []ApprovalRule `json:"rules,omitempty"`
}

// An ApprovalRule is an [[approval]] as a config entry has it, with its defaults
// filled in.
type ApprovalRule struct {
	Identities []string `json:"identities"`
	Approvers  []string `json:"approvers"`
	Quorum     int      `json:"quorum"`
	// ExpiresMS is how many milliseconds a request lasts.
	ExpiresMS int64 `json:"expires_ms"`
}

var configKind = kind{
	apply: func(f *facts, e *Entry) { f.Settings = &Settings{e.ConfigSHA256, e.Rules} },
	list: func(e *Entry) string {
		parts := []string{"SHA-256 " + e.ConfigSHA256}
		for _, rule := range e.Rules {
			identities, approvers := strings.Join(rule.Identities, " "), strings.Join(rule.Approvers, ", ")
			parts = append(parts, fmt.Sprintf("%s needs %d of %s", identities, rule.Quorum, approvers))
		}
		return strings.Join(parts, "; ")
	},
}

type configFacts struct {
	Settings *Settings `json:"settings,omitzero"`
}

// Settings are what the last config entry says.
type Settings struct {
	// SHA256 is empty if there is no such entry, or a later one may have been lost.
	SHA256 string         `json:"sha256"`
	Rules  []ApprovalRule `json:"rules,omitempty"`
}

// Settings returns those that a server last started or reloaded with.
func (s *State) Settings() Settings {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return *s.facts.Settings
}

func (f *configFacts) restate() []facts { return []facts{{configFacts: *f}} }

func (f *configFacts) merge(part *facts) { f.Settings = cmp.Or(part.Settings, f.Settings) }
