package audit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"
)

// EventApproval is a request for approval, or a decision on one.
const EventApproval = "approval"

// The actions of approval entries. The last three are decisions.
const (
	ActionRequest  = "request"
	ActionApprove  = "approve"
	ActionDeny     = "deny"
	ActionWithdraw = "withdraw"
)

// approvalMembers are also those of a signature, or of a change to a key, that needed approval.
type approvalMembers struct {
	// ApprovalID names a request for approval. ApprovalOf is the same for each
	// request for the same thing. Approvers are those who allowed a signature.
	ApprovalID string    `json:"approval_id,omitzero"`
	ApprovalOf string    `json:"approval_of,omitzero"`
	Expires    time.Time `json:"expires,omitzero"`
	Comment    string    `json:"comment,omitzero"`
	Approvers  []string  `json:"approvers,omitempty"`
	// A request has Window if it is for several signatures, and Change if it is for a
	// change to a key, which that spells out.
	Window *Window `json:"window,omitzero"`
	Change string  `json:"change,omitzero"`
	// Assertion is that of a decision which was made with a passkey.
	Assertion *Assertion `json:"assertion,omitzero"`
}

var approvalKind = kind{
	apply: func(f *facts, e *Entry) {
		// So every assertion in a state has been checked, whoever wrote its line.
		if e.Assertion == nil || f.checkAssertion(e) == nil {
			f.decided(e)
		}
	},
	list: func(e *Entry) string {
		text := fmt.Sprintf("%s %s by %s: %s", e.Action, e.ApprovalID, e.Caller, e.Identity)
		switch {
		case e.Window != nil:
			text += fmt.Sprintf(" %q, %v", e.Subject, e.Window)
		case e.Change != "":
			text += ", to " + e.Change
		case e.Purpose == "":
			text += fmt.Sprintf(" %q", e.Subject)
		default:
			text += fmt.Sprintf(" %s %q, SHA-256 %s", e.Purpose, e.Subject, cmp.Or(e.CheckedSHA256(), "unknown"))
		}
		if e.Assertion != nil {
			text += ", with the passkey " + e.Assertion.Passkey
		}
		if e.Comment != "" {
			text += fmt.Sprintf(", with the comment %q", e.Comment)
		}
		return text
	},
}

// keptUsed is how many used requests a state keeps, for retries that are under way and for
// signatures that turn out to be withheld. Older ones are in the chain only.
const keptUsed = 64

type approvalFacts struct {
	// Requests are by ID.
	Requests map[string]Request `json:"requests,omitempty"`
}

// A Request is what the chain says of one request for approval. The entries in it
// are shared, and must not be changed.
type Request struct {
	Asked     *Entry   `json:"asked,omitzero"`
	Decisions []*Entry `json:"decisions,omitempty"`
	// Used is the seq of the entry that took the last that it allows, or 0.
	Used int64 `json:"used,omitzero"`
	// Signed counts the signatures in a window, and Done has the places of their files in its list.
	Signed int   `json:"signed,omitzero"`
	Done   []int `json:"done,omitempty"`
	// Counted is the prev of the last entry that changed those, which may be folded twice.
	Counted string `json:"counted,omitzero"`
}

// FileFor returns the place of a file in the window that an entry is of, and that is
// done or not, or else -1.
func (r Request) FileFor(e *Entry, done bool) int {
	for i, listed := range r.Asked.Window.Files {
		if slices.Contains(r.Done, i) == done && listed.Signed(e) {
			return i
		}
	}
	return -1
}

// LastUse is when the request has ended at the latest.
func (r Request) LastUse() time.Time {
	if r.Asked.Window == nil {
		return r.Asked.Expires
	}
	return r.Asked.Expires.Add(r.Asked.Window.For())
}

// count takes a signature in a window, or gives back one that was withheld.
func (r *Request) count(e *Entry) {
	if r.Counted == e.Prev {
		return
	}
	r.Counted, r.Used = e.Prev, 0
	file := r.FileFor(e, e.Outcome != OK)
	if e.Outcome != OK {
		r.Signed = max(r.Signed-1, 0)
		r.Done = slices.DeleteFunc(slices.Clone(r.Done), func(i int) bool { return i == file })
		return
	}
	if r.Signed++; r.Signed >= r.Asked.Window.Count {
		r.Used = e.Seq
	}
	if file >= 0 {
		r.Done = append(slices.Clip(r.Done), file)
	}
}

// Request returns the one with this ID. It is forgotten some time after its use or expiry.
func (s *State) Request(id string) (r Request, known bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	r, known = s.facts.Requests[id]
	return r, known
}

// Requests returns all that are known, oldest first.
func (s *State) Requests() []Request {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.SortedFunc(maps.Values(s.facts.Requests), func(a, b Request) int {
		return cmp.Or(a.Asked.Time.Compare(b.Asked.Time), cmp.Compare(a.Asked.Seq, b.Asked.Seq))
	})
}

func (f *approvalFacts) decided(e *Entry) {
	r, known := f.Requests[e.ApprovalID]
	isThis := func(d *Entry) bool { return d.Prev == e.Prev }
	switch {
	case e.Action == ActionRequest && !known:
		maps.DeleteFunc(f.Requests, func(_ string, old Request) bool { return old.LastUse().Before(e.Time) })
		r.Asked = new(*e)
	case e.Action != ActionRequest && known && !slices.ContainsFunc(r.Decisions, isThis):
		r.Decisions = append(slices.Clip(r.Decisions), new(*e))
	default:
		return
	}
	f.Requests[e.ApprovalID] = r
}

// spent takes a sign entry, whatever its outcome, or a key entry.
func (f *approvalFacts) spent(e *Entry) {
	r, known := f.Requests[e.ApprovalID]
	switch {
	case !known || (r.Asked.Change != "") != (e.Event == EventKey): // a change may take signatures
		return
	case r.Asked.Window != nil:
		r.count(e)
	case e.Outcome == OK:
		r.Used = e.Seq
	case e.Withheld != 0 && e.Withheld == r.Used:
		r.Used = 0 // its signature never left
	default:
		return
	}
	if f.Requests[e.ApprovalID] = r; r.Used == 0 {
		return
	}

	used, first := 0, e.ApprovalID
	for id, r := range f.Requests {
		if r.Used != 0 {
			used++
			if r.Used < f.Requests[first].Used {
				first = id
			}
		}
	}
	if used > keptUsed {
		delete(f.Requests, first)
	}
}

func (f *approvalFacts) restate() (parts []facts) {
	for _, id := range slices.Sorted(maps.Keys(f.Requests)) {
		r := f.Requests[id]
		if r.Used != 0 {
			continue
		}
		asked := Request{Asked: r.Asked, Signed: r.Signed, Done: r.Done}
		parts = append(parts, facts{approvalFacts: approvalFacts{map[string]Request{id: asked}}})
		for decision := range slices.Chunk(r.Decisions, 1) {
			parts = append(parts, facts{approvalFacts: approvalFacts{map[string]Request{id: {Decisions: decision}}}})
		}
	}
	return parts
}

func (f *approvalFacts) merge(part *facts) {
	for id, r := range part.Requests {
		if r.Asked != nil {
			f.Requests[id] = r
			continue
		}
		for _, decision := range r.Decisions {
			if decision != nil && decision.ApprovalID == id {
				f.decided(decision)
			}
		}
	}
}
