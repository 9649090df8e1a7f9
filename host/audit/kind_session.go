package audit

import (
	"maps"
	"slices"
)

// EventSession is a sign-in to the console, or a sign-out.
const EventSession = "session"

// Its actions.
const (
	ActionSignIn  = "sign_in"
	ActionSignOut = "sign_out"
)

// maxSessions is how many one person has at once. A further one ends the oldest.
const maxSessions = 8

type sessionMembers struct {
	// Session is the SHA-256 of its cookie. Binding is that of the cookie followed by what
	// proves its caller in the configuration, so that it ends with that.
	Session string `json:"session,omitzero"`
	Binding string `json:"binding,omitzero"`
}

var sessionKind = kind{
	apply: (*facts).signedIn,
	list:  func(e *Entry) string { return e.Action + " by " + e.Caller },
}

type sessionFacts struct {
	// Sessions has the entry that began each. They are shared, and must not be changed.
	Sessions map[string]*Entry `json:"sessions,omitempty"`
}

// Session returns the entry that began one, or nil. It may have expired.
func (s *State) Session(hash string) *Entry {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.facts.Sessions[hash]
}

func (f *facts) signedIn(e *Entry) {
	var own []*Entry
	for hash, other := range f.Sessions {
		if hash == e.Session || other.Expires.Before(e.Time) {
			delete(f.Sessions, hash)
		} else if other.Owner() == e.Owner() {
			own = append(own, other)
		}
	}
	if e.Action != ActionSignIn {
		return
	}
	if len(own) >= maxSessions {
		delete(f.Sessions, slices.MinFunc(own, func(a, b *Entry) int { return a.Time.Compare(b.Time) }).Session)
	}
	f.Sessions[e.Session] = new(*e)
}

func (f *sessionFacts) restate() (parts []facts) {
	for _, session := range each(f.Sessions) {
		parts = append(parts, facts{sessionFacts: sessionFacts{session}})
	}
	return parts
}

func (f *sessionFacts) merge(part *facts) { maps.Copy(f.Sessions, part.Sessions) }
