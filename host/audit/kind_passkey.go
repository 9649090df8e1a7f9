package audit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// EventPasskey is a change to the approvers' passkeys.
const EventPasskey = "passkey"

// Its actions. A passkey counts from its confirmation to its removal.
const (
	ActionAdd     = "add"
	ActionConfirm = "confirm"
	ActionRemove  = "remove"
)

type passkeyMembers struct {
	// Passkey is the one that the action leaves, or removes.
	Passkey *Passkey `json:"passkey,omitzero"`
}

var passkeyKind = kind{
	apply: (*facts).enrolled,
	list: func(e *Entry) string {
		p := cmp.Or(e.Passkey, &Passkey{})
		return fmt.Sprintf("%s %s %q of %v by %s", e.Action, p.ID, p.Name, p.Owner, e.Caller)
	},
}

type passkeyFacts struct {
	// Passkeys are by ID.
	Passkeys map[string]Passkey `json:"passkeys,omitempty"`
}

// Passkeys returns all, oldest first.
func (s *State) Passkeys() []Passkey {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.SortedFunc(maps.Values(s.facts.Passkeys), func(a, b Passkey) int {
		return cmp.Or(a.Added.Compare(b.Added), strings.Compare(a.ID, b.ID))
	})
}

// CheckAssertion returns an error unless a decision's is by a confirmed passkey of its
// caller, and is for that decision on its request.
func (s *State) CheckAssertion(decision *Entry) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.facts.checkAssertion(decision)
}

func (f *facts) checkAssertion(decision *Entry) error {
	p, asked := f.Passkeys[decision.Assertion.Passkey], f.Requests[decision.ApprovalID].Asked
	switch {
	case asked == nil:
		return errors.New("its request is not known")
	case p.ID == "" || p.Owner != decision.Owner():
		return errors.New("that is no passkey of this approver")
	case p.ConfirmedBy == "":
		return errors.New("nobody has confirmed that passkey yet")
	}
	return p.Check(decision.Assertion, asked.Challenge(decision.Action))
}

func (f *facts) enrolled(e *Entry) {
	if e.Passkey == nil {
		return
	}
	if e.Action != ActionRemove {
		f.Passkeys[e.Passkey.ID] = *e.Passkey
		return
	}
	delete(f.Passkeys, e.Passkey.ID)
	f.void(e.Passkey.ID)
}

// void ends what a passkey has approved, since it may have been stolen. A window goes whole:
// another approval would start its time anew.
func (f *facts) void(passkey string) {
	isIts := func(d *Entry) bool { return d.Assertion != nil && d.Assertion.Passkey == passkey }
	isEnd := func(d *Entry) bool { return d.Action != ActionApprove }
	for id, r := range f.Requests {
		switch {
		case r.Used != 0 || !slices.ContainsFunc(r.Decisions, isIts):
		case r.Asked.Window != nil && !slices.ContainsFunc(r.Decisions, isEnd):
			delete(f.Requests, id)
		default:
			r.Decisions = slices.DeleteFunc(slices.Clone(r.Decisions), isIts)
			f.Requests[id] = r
		}
	}
}

// doubt has some passkeys wait for a confirmation again.
func (f *facts) doubt(which func(Passkey) bool) {
	for id, p := range f.Passkeys {
		if which(p) {
			p.ConfirmedBy = ""
			f.Passkeys[id] = p
			f.void(id)
		}
	}
}

func (f *passkeyFacts) restate() (parts []facts) {
	for _, passkey := range each(f.Passkeys) {
		parts = append(parts, facts{passkeyFacts: passkeyFacts{passkey}})
	}
	return parts
}

func (f *passkeyFacts) merge(part *facts) { maps.Copy(f.Passkeys, part.Passkeys) }
