package chain

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/interceptor"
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
	// Revoked is by key ID, and Keys by identity and then by key ID, which is
	// empty for an opaque algorithm.
	Revoked map[string]Stamp               `json:"revoked,omitempty"`
	Keys    map[string]map[string]KeyFacts `json:"keys,omitempty"`
	// Uses is by [useOf].
	Uses map[string]Use `json:"purposes,omitempty"`
	// Current has the ID of the key that each identity last pinned or signed with.
	Current map[string]string `json:"current,omitempty"`
	// Receipts has the highest number that was signed, by ledger ID.
	Receipts map[string]int64 `json:"receipts,omitempty"`
	// Requests are those for approval, by ID.
	Requests map[string]Request `json:"requests,omitempty"`
	Settings *Settings          `json:"settings,omitzero"`

	// names has the identities in Keys, by key ID.
	names map[string][]string
}

// A Stamp names an entry.
type Stamp struct {
	Origin string    `json:"origin,omitzero"`
	Seq    int64     `json:"seq"`
	Time   time.Time `json:"time"`
}

func (f *facts) stamp(e *audit.Entry) Stamp { return Stamp{f.Origin, e.Seq, e.Time} }

// KeyFacts are what the chain says of one key of one identity.
type KeyFacts struct {
	// Pinned is the entry that pinned it. It is zero if the key has only signed.
	Pinned Stamp `json:"pinned,omitzero"`
	// Retired is the entry that replaced it, and Successor the key that followed it.
	Retired   Stamp  `json:"retired,omitzero"`
	Successor string `json:"successor,omitzero"`
	// Withdrawn is the entry that revoked an opaque algorithm, which has no ID.
	Withdrawn Stamp `json:"withdrawn,omitzero"`
	// Holder is the interceptor that last made it, showed it or signed with it,
	// and Guarded is true if it has since signed in another than pem.
	Holder  string `json:"holder,omitzero"`
	Guarded bool   `json:"guarded,omitzero"`

	// These are as it was pinned. The oldest entries have no SPKI.
	SPKI      []byte                `json:"public_key,omitempty"`
	Algorithm interceptor.Algorithm `json:"algorithm,omitzero"`
	Usage     []interceptor.Purpose `json:"usage,omitzero"`
}

// IsZero reports whether there is no such entry.
func (s Stamp) IsZero() bool { return s.Time.IsZero() }

// NewState returns the state of a chain without entries.
func NewState() *State {
	return &State{facts: facts{
		Revoked: map[string]Stamp{}, Keys: map[string]map[string]KeyFacts{}, Uses: map[string]Use{},
		Current: map[string]string{}, Receipts: map[string]int64{}, Requests: map[string]Request{},
		Settings: &Settings{}, names: map[string][]string{},
	}}
}

// Revoked returns the entry that revoked an identity's key, under whatever name.
func (s *State) Revoked(identity, keyID string) Stamp {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if keyID == "" {
		return s.facts.Keys[identity][""].Withdrawn
	}
	return s.facts.Revoked[keyID]
}

// RevokedKeys returns the IDs of all keys that are revoked, sorted.
func (s *State) RevokedKeys() []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Sorted(maps.Keys(s.facts.Revoked))
}

// Names returns the identities that have had a key. The caller must not change them.
func (s *State) Names(keyID string) []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Clip(s.facts.names[keyID])
}

// RetiredAs returns an identity that has retired a key, or "".
func (s *State) RetiredAs(keyID string) string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, name := range s.facts.names[keyID] {
		if !s.facts.Keys[name][keyID].Retired.IsZero() {
			return name
		}
	}
	return ""
}

// Key returns what is known of an identity's key.
func (s *State) Key(identity, keyID string) KeyFacts {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.facts.Keys[identity][keyID]
}

// Current returns the key that the identity last pinned or signed with.
func (s *State) Current(identity string) (keyID string, known bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	keyID, known = s.facts.Current[identity]
	return keyID, known
}

// LastReceipt returns the highest number that was signed for a ledger, or 0.
func (s *State) LastReceipt(ledgerID string) int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.facts.Receipts[ledgerID]
}

// Receipts returns the highest number that was signed, by ledger ID.
func (s *State) Receipts() map[string]int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return maps.Clone(s.facts.Receipts)
}

// Apply folds the next entry into the state.
func (s *State) Apply(e *audit.Entry) {
	if e.Outcome != audit.OK && e.ApprovalID == "" && e.Event != audit.EventGenesis {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.ApprovalID != "" {
		s.facts.foldApproval(e)
	}
	switch {
	case e.Event == audit.EventGenesis:
		s.facts.Origin = e.Origin
	case e.Outcome != audit.OK:
	case e.Event == audit.EventRestate:
		if part := restatedBy(e); part != nil {
			s.facts.merge(part)
		}
	case e.Event == audit.EventConfig:
		s.facts.Settings = &Settings{e.ConfigSHA256, e.Rules}
	case e.Event == audit.EventResume:
		clear(s.facts.Requests) // the lines that spent or denied them may be lost
		s.facts.Settings.SHA256 = ""
	case e.Event == audit.EventSign:
		s.facts.signed(e)
	case e.Event == audit.EventKey && e.Action == ActionRevoke:
		s.facts.revoked(e)
	case e.Event == audit.EventKey:
		s.facts.pinned(e)
	}
}

// applyAside folds an entry that is kept beside the chain. Its place in the
// order is not known, so only what can never be undone counts.
func (s *State) applyAside(e *audit.Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case e.Outcome != audit.OK:
	case e.Event == audit.EventKey && e.Action == ActionRevoke && e.KeyID != "":
		s.facts.revoked(e)
	case e.Event == audit.EventSign:
		s.facts.countReceipt(e)
		s.facts.signedFor(e)
	case e.Event == audit.EventRestate:
		if part := restatedBy(e); part != nil {
			maps.DeleteFunc(part.Uses, func(key string, _ Use) bool { return !s.facts.Uses[key].Fixed.IsZero() })
			s.facts.merge(&facts{Revoked: part.Revoked, Uses: part.Uses, Receipts: part.Receipts})
		}
	}
}

// ActionRevoke is the action of the entry that revokes a key.
const ActionRevoke = "revoke"

func (f *facts) signed(e *audit.Entry) {
	f.countReceipt(e)
	f.signedFor(e)
	key := f.Keys[e.Identity][e.KeyID]
	// The pem plugin, under whatever name, says where it read the key.
	source := e.Proof["source"]
	key.Holder, key.Guarded = e.Interceptor, e.Interceptor != "pem" && source != "file" && source != "environment"
	f.set(e.Identity, e.KeyID, key)
	f.Current[e.Identity] = e.KeyID
}

func (f *facts) countReceipt(e *audit.Entry) {
	if e.LedgerID != "" && e.SequenceNumber > f.Receipts[e.LedgerID] {
		f.Receipts[e.LedgerID] = e.SequenceNumber
	}
}

func (f *facts) revoked(e *audit.Entry) {
	at := f.stamp(e)
	if e.KeyID == "" {
		key := f.Keys[e.Identity][""]
		key.Withdrawn = at
		f.set(e.Identity, "", key)
	} else if f.Revoked[e.KeyID].IsZero() {
		f.Revoked[e.KeyID] = at
	}
}

func (f *facts) pinned(e *audit.Entry) {
	at := f.stamp(e)
	if old := f.Keys[e.Identity][e.PreviousKeyID]; e.PreviousKeyID != "" && old.Retired.IsZero() {
		old.Retired, old.Successor = at, e.KeyID
		f.set(e.Identity, e.PreviousKeyID, old)
	}
	// A key that follows a revoked one retires none, so its entry names none.
	if id := f.Current[e.Identity]; e.PreviousKeyID == "" && id != e.KeyID && !f.Revoked[id].IsZero() {
		old := f.Keys[e.Identity][id]
		old.Successor = e.KeyID
		f.set(e.Identity, id, old)
	}
	key := f.Keys[e.Identity][e.KeyID]
	if key.Pinned.IsZero() {
		key.Pinned = at
	}
	if e.Interceptor != "" {
		key.Holder, key.Guarded = e.Interceptor, false
	}
	key.SPKI, key.Algorithm, key.Usage, key.Withdrawn = e.PublicKey, e.Algorithm, e.Usage, Stamp{}
	f.set(e.Identity, e.KeyID, key)
	f.pinnedFor(e)
	f.Current[e.Identity] = f.lastSuccessor(e.Identity, e.KeyID)
}

// lastSuccessor returns keyID unless that key has been replaced already, as it
// can have been when a repair records its pin.
func (f *facts) lastSuccessor(identity, keyID string) string {
	keys := f.Keys[identity]
	for range keys { // no succession is longer
		if next := keys[keyID].Successor; next != "" {
			keyID = next
		}
	}
	return keyID
}

func (f *facts) set(identity, keyID string, key KeyFacts) {
	if f.Keys[identity] == nil {
		f.Keys[identity] = map[string]KeyFacts{}
	}
	if _, known := f.Keys[identity][keyID]; !known && keyID != "" {
		f.names[keyID] = append(f.names[keyID], identity)
	}
	f.Keys[identity][keyID] = key
}
