package chain

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sealhost/sealhost/host/audit"
)

// A Request is what the chain says of one request for approval. The entries in it
// are shared, and must not be changed.
type Request struct {
	Asked     *audit.Entry   `json:"asked,omitzero"`
	Decisions []*audit.Entry `json:"decisions,omitempty"`
	// Used is the seq of the entry of its signature, or 0.
	Used int64 `json:"used,omitzero"`
}

// Settings are what the last config entry says.
type Settings struct {
	// SHA256 is empty if there is no such entry, or a later one may have been lost.
	SHA256 string               `json:"sha256"`
	Rules  []audit.ApprovalRule `json:"rules,omitempty"`
}

// Settings returns those that a server last started or reloaded with.
func (s *State) Settings() Settings {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return *s.facts.Settings
}

// Request returns the one with this ID. It is forgotten some time after it expires.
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

// foldApproval takes any entry that names an approval.
func (f *facts) foldApproval(e *audit.Entry) {
	r, known := f.Requests[e.ApprovalID]
	kept := *e
	switch {
	case e.Event == audit.EventApproval && e.Action == audit.ActionRequest && !known:
		maps.DeleteFunc(f.Requests, func(_ string, old Request) bool { return old.Asked.Expires.Before(e.Time) })
		r.Asked = &kept
	case !known:
		return
	case e.Event == audit.EventApproval && e.Action != audit.ActionRequest:
		if !slices.ContainsFunc(r.Decisions, func(d *audit.Entry) bool { return d.Prev == e.Prev }) {
			r.Decisions = append(slices.Clip(r.Decisions), &kept)
		}
	case e.Event == audit.EventSign && e.Outcome == audit.OK:
		r.Used = e.Seq
	case e.Event == audit.EventSign && e.Withheld != 0 && e.Withheld == r.Used:
		r.Used = 0 // its signature never left
	}
	f.Requests[e.ApprovalID] = r
}
