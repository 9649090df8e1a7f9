package audit

import (
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// A State is what the chain's entries add up to. It is safe for concurrent use,
// and goes on changing as more entries are folded into it.
type State struct {
	mu    sync.RWMutex
	facts facts
}

// facts is a state as it is cached. A restate entry has a part of it, so its JSON
// is a stored format.
type facts struct {
	// Origin is that of the chain which is being folded.
	Origin string `json:"origin,omitzero"`
	keyFacts
	signFacts
	approvalFacts
	passkeyFacts
	sessionFacts
	configFacts
}

// A share is what one kind of entry keeps in a state.
type share interface {
	// restate returns it in parts, each small enough for an entry.
	restate() []facts
	// merge takes its members of a part in.
	merge(part *facts)
}

func (f *facts) shares() []share {
	// The passkeys come before the decisions that they have signed.
	return []share{&f.configFacts, &f.keyFacts, &f.signFacts, &f.passkeyFacts, &f.approvalFacts, &f.sessionFacts}
}

func (f *facts) merge(part *facts) {
	for _, s := range f.shares() {
		s.merge(part)
	}
	for id := range part.Requests {
		if r, known := f.Requests[id]; known {
			r.Decisions = slices.DeleteFunc(slices.Clone(r.Decisions), func(d *Entry) bool {
				return d == nil || d.ApprovalID != id || (d.Assertion != nil && f.checkAssertion(d) != nil)
			})
			f.Requests[id] = r
		}
	}
}

// NewState returns the state of a chain without entries.
func NewState() *State {
	s := new(State)
	f := &s.facts
	f.Revoked, f.Keys = map[string]Stamp{}, map[string]map[string]KeyFacts{}
	f.Current, f.names = map[string]string{}, map[string][]string{}
	f.Uses, f.Receipts = map[string]Use{}, map[string]int64{}
	f.Requests, f.Settings = map[string]Request{}, &Settings{}
	f.Passkeys, f.Sessions = map[string]Passkey{}, map[string]*Entry{}
	return s
}

// MarshalJSONTo writes the whole state.
func (s *State) MarshalJSONTo(enc *jsontext.Encoder) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return json.MarshalEncode(enc, &s.facts)
}

// UnmarshalJSONFrom reads what [State.MarshalJSONTo] wrote, into a state that nobody uses yet.
func (s *State) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	f := &s.facts
	*f = NewState().facts
	err := json.UnmarshalDecode(dec, f)
	for identity, keys := range f.Keys {
		for id := range keys {
			if id != "" {
				f.names[id] = append(f.names[id], identity)
			}
		}
	}
	return err
}

// Apply folds the next entry into the state. Beside a genesis, only an entry that
// succeeded or that withholds a signature changes it.
func (s *State) Apply(e *Entry) {
	if e.Outcome == OK || e.Event == EventGenesis || (e.Event == EventSign && e.Withheld != 0) {
		s.change(kinds[e.Event].apply, e)
	}
}

// ApplyAside folds an entry that is kept beside the chain. Its place in the
// order is not known, so only what can never be undone counts.
func (s *State) ApplyAside(e *Entry) {
	if e.Outcome == OK {
		s.change(kinds[e.Event].aside, e)
	}
}

func (s *State) change(by func(*facts, *Entry), e *Entry) {
	if by != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		by(&s.facts, e)
	}
}

// A Stamp names an entry.
type Stamp struct {
	Origin string    `json:"origin,omitzero"`
	Seq    int64     `json:"seq"`
	Time   time.Time `json:"time"`
	// Reason is that of a revocation.
	Reason string `json:"reason,omitzero"`
}

func (f *facts) stamp(e *Entry) Stamp { return Stamp{Origin: f.Origin, Seq: e.Seq, Time: e.Time} }

// IsZero reports whether there is no such entry.
func (s Stamp) IsZero() bool { return s.Time.IsZero() }
