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

// The actions of approval entries. The last two are decisions.
const (
	ActionRequest = "request"
	ActionApprove = "approve"
	ActionDeny    = "deny"
)

// approvalMembers are also those of a signature that needed approval.
type approvalMembers struct {
	// ApprovalID names a request for approval. ApprovalOf is the same for each
	// request for the same thing. Approvers are those who allowed a signature.
	ApprovalID string    `json:"approval_id,omitzero"`
	ApprovalOf string    `json:"approval_of,omitzero"`
	Expires    time.Time `json:"expires,omitzero"`
	Comment    string    `json:"comment,omitzero"`
	Approvers  []string  `json:"approvers,omitempty"`
}

var approvalKind = kind{
	apply: func(f *facts, e *Entry) { f.decided(e) },
	list: func(e *Entry) string {
		text := fmt.Sprintf("%s %s by %s: %s %s %q, SHA-256 %s",
			e.Action, e.ApprovalID, e.Caller, e.Identity, e.Purpose, e.Subject, cmp.Or(e.ArtefactSHA256, "unknown"))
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
	// Used is the seq of the entry of its signature, or 0.
	Used int64 `json:"used,omitzero"`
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
		maps.DeleteFunc(f.Requests, func(_ string, old Request) bool { return old.Asked.Expires.Before(e.Time) })
		r.Asked = new(*e)
	case e.Action != ActionRequest && known && !slices.ContainsFunc(r.Decisions, isThis):
		r.Decisions = append(slices.Clip(r.Decisions), new(*e))
	default:
		return
	}
	f.Requests[e.ApprovalID] = r
}

// spent takes a sign entry, whatever its outcome.
func (f *approvalFacts) spent(e *Entry) {
	r, known := f.Requests[e.ApprovalID]
	switch {
	case known && e.Outcome == OK:
		r.Used = e.Seq
	case known && e.Withheld != 0 && e.Withheld == r.Used:
		r.Used = 0 // its signature never left
	default:
		return
	}
	f.Requests[e.ApprovalID] = r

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
		parts = append(parts, facts{approvalFacts: approvalFacts{map[string]Request{id: {Asked: r.Asked}}}})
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
			f.decided(decision)
		}
	}
}
