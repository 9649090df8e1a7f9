package audit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// EventKey is a change to the registry. Its action is generate, pin, import, rotate, x509, pgp or revoke.
const EventKey = "key"

// ActionRevoke is the action of the entry that revokes a key.
const ActionRevoke = "revoke"

type keyMembers struct {
	PreviousKeyID string                `json:"previous_key_id,omitzero"`
	Usage         []interceptor.Purpose `json:"usage,omitzero"`
	// PublicKey is the SPKI of a key that was pinned.
	PublicKey []byte `json:"public_key,omitempty"`
	// Additions are all that its pin has afterwards.
	registry.Additions
}

var keyKind = kind{
	apply: func(f *facts, e *Entry) {
		f.spent(e)
		if e.Action == ActionRevoke {
			f.revoked(e)
		} else {
			f.pinned(e)
		}
	},
	aside: func(f *facts, e *Entry) {
		if e.Action == ActionRevoke && e.KeyID != "" {
			f.revoked(e)
		}
	},
	list: func(e *Entry) string {
		algorithms := interceptor.JoinAlgorithms(append([]interceptor.Algorithm{e.Algorithm}, e.OtherAlgorithms...))
		text := fmt.Sprintf("%s %s %s %.16s by %s", e.Action, e.Identity, algorithms, e.KeyID, e.Caller)
		if e.Subject != "" {
			text += fmt.Sprintf(": %q", e.Subject)
		}
		if e.Reason != "" {
			text += " (" + e.Reason + ")"
		}
		return text
	},
}

type keyFacts struct {
	// Revoked is by key ID, and Keys by identity and then by key ID, which is
	// empty for an opaque algorithm.
	Revoked map[string]Stamp               `json:"revoked,omitempty"`
	Keys    map[string]map[string]KeyFacts `json:"keys,omitempty"`
	// Current has the ID of the key that each identity last pinned or signed with.
	Current map[string]string `json:"current,omitempty"`

	// names has the identities in Keys, by key ID.
	names map[string][]string
}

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
	registry.Additions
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

func (f *keyFacts) signedWith(e *Entry) {
	key := f.Keys[e.Identity][e.KeyID]
	// The pem plugin, under whatever name, says where it read the key.
	source := e.Proof["source"]
	key.Holder, key.Guarded = e.Interceptor, e.Interceptor != "pem" && source != "file" && source != "environment"
	f.set(e.Identity, e.KeyID, key)
	f.Current[e.Identity] = e.KeyID
}

func (f *facts) revoked(e *Entry) {
	at := f.stamp(e)
	if at.Reason = e.Reason; e.KeyID == "" {
		key := f.Keys[e.Identity][""]
		key.Withdrawn = at
		f.set(e.Identity, "", key)
	} else if first := f.Revoked[e.KeyID]; first.IsZero() {
		f.Revoked[e.KeyID] = at
	} else if e.Reason != "" {
		first.Reason = e.Reason
		f.Revoked[e.KeyID] = first
	}
}

func (f *facts) pinned(e *Entry) {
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
	key.Additions = e.Additions
	f.set(e.Identity, e.KeyID, key)
	f.pinnedFor(e)
	f.Current[e.Identity] = f.lastSuccessor(e.Identity, e.KeyID)
}

// lastSuccessor returns keyID unless that key has been replaced already, as it
// can have been when a repair records its pin.
func (f *keyFacts) lastSuccessor(identity, keyID string) string {
	keys := f.Keys[identity]
	for range keys { // no succession is longer
		if next := keys[keyID].Successor; next != "" {
			keyID = next
		}
	}
	return keyID
}

func (f *keyFacts) set(identity, keyID string, key KeyFacts) {
	if f.Keys[identity] == nil {
		f.Keys[identity] = map[string]KeyFacts{}
	}
	if _, known := f.Keys[identity][keyID]; !known && keyID != "" {
		f.names[keyID] = append(f.names[keyID], identity)
	}
	f.Keys[identity][keyID] = key
}

func (f *facts) pinnedFor(e *Entry) {
	use := f.Uses[useOf(e.Identity, e.KeyID)]
	if len(e.Usage) == 0 || !Limits(e.Usage) || slices.Equal(use.Given, e.Usage) {
		return
	}
	if !slices.Equal(use.Signed, e.Usage) {
		use.Fixed = f.stamp(e)
	}
	use.Given, use.Identity = e.Usage, cmp.Or(use.Identity, e.Identity)
	f.Uses[useOf(e.Identity, e.KeyID)] = use
}

func (f *keyFacts) restate() (parts []facts) {
	for _, revoked := range each(f.Revoked) {
		parts = append(parts, facts{keyFacts: keyFacts{Revoked: revoked}})
	}
	for _, identity := range slices.Sorted(maps.Keys(f.Keys)) {
		for _, key := range each(f.Keys[identity]) {
			parts = append(parts, facts{keyFacts: keyFacts{Keys: map[string]map[string]KeyFacts{identity: key}}})
		}
		if id, known := f.Current[identity]; known {
			parts[len(parts)-1].Current = map[string]string{identity: id}
		}
	}
	return parts
}

func (f *keyFacts) merge(part *facts) {
	for id, at := range part.Revoked {
		if f.Revoked[id].IsZero() {
			f.Revoked[id] = at
		}
	}
	for identity, keys := range part.Keys {
		for id, key := range keys {
			f.set(identity, id, key)
		}
	}
	maps.Copy(f.Current, part.Current)
}
