package audit

import (
	"fmt"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// The events with which a chain follows another.
const (
	// EventRollover follows the genesis of a chain that continues a whole one.
	EventRollover = "rollover"
	// EventResume is a person's decision to go on after a loss. Its action is restore
	// or accept_loss.
	EventResume = "resume"
	// EventRestate carries a part of the state over either.
	EventRestate = "restate"
)

type resumeMembers struct {
	// Log is the one that was resumed: "chain" or "ledger". Lost is the furthest
	// head that it is known to have had, if the archive does not reach it.
	// Branches counts the runs of lines that are kept beside the archive.
	Log      string `json:"log,omitzero"`
	Lost     *Head  `json:"lost,omitzero"`
	Branches int    `json:"branches,omitzero"`

	// Restated counts the restate entries that follow a rollover or a resume, and
	// State is what one of them carries.
	Restated int            `json:"restated,omitzero"`
	State    jsontext.Value `json:"state,omitzero"`
}

var rolloverKind = kind{
	list: func(e *Entry) string { return "by " + e.Caller },
}

var resumeKind = kind{
	apply: func(f *facts, e *Entry) {
		clear(f.Requests) // the lines that spent or denied them may be lost
		clear(f.Sessions)
		f.doubt(func(Passkey) bool { return e.Log == "chain" && (e.Action == "accept_loss" || e.Lost != nil) })
		f.Settings = &Settings{Rules: f.Settings.Rules, Webhooks: f.Settings.Webhooks}
	},
	list: func(e *Entry) string {
		text := fmt.Sprintf("%s of the %s by %s", e.Action, e.Log, e.Caller)
		if e.Reason != "" {
			text += fmt.Sprintf(": %q", e.Reason)
		}
		return text
	},
}

var restateKind = kind{
	apply: func(f *facts, e *Entry) {
		if part := restatedBy(e); part != nil {
			f.merge(part)
		}
	},
	aside: func(f *facts, e *Entry) {
		if part := restatedBy(e); part != nil {
			maps.DeleteFunc(part.Uses, func(key string, _ Use) bool { return !f.Uses[key].Fixed.IsZero() })
			f.merge(&facts{keyFacts: keyFacts{Revoked: part.Revoked}, signFacts: part.signFacts})
		}
	},
	list: func(e *Entry) string { return string(e.State) },
}

// Restate returns the state as entries, each of a part that is small enough for one.
// There is always one, for the settings.
func (s *State) Restate() (entries []*Entry, err error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, share := range s.facts.shares() {
		for _, part := range share.restate() {
			e := &Entry{Event: EventRestate, Outcome: OK}
			if e.State, err = json.Marshal(part); err != nil {
				return nil, err
			}
			entries = append(entries, e)
		}
	}
	return entries, nil
}

// Restates reports whether the entry is a restate entry that can be read.
func (e *Entry) Restates() bool { return restatedBy(e) != nil }

// restatedBy returns nil for an entry that cannot be read.
func restatedBy(e *Entry) (part *facts) {
	if e.Event != EventRestate || json.Unmarshal(e.State, &part) != nil {
		return nil
	}
	return part
}

// each returns a map for each of m's members, in the order of their names.
func each[V any](m map[string]V) (members []map[string]V) {
	for _, name := range slices.Sorted(maps.Keys(m)) {
		members = append(members, map[string]V{name: m[name]})
	}
	return members
}
