package sheet

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/audit"
)

// A Summary is what some entries add up to.
type Summary struct {
	Signatures []*Tally    `json:"signatures"`
	Approvals  []*Approval `json:"approvals"`
	// Changes are those of keys, of the configuration and of the chain itself.
	Changes []Change `json:"changes"`

	tallies   map[[2]string]*Tally
	approvals map[string]*Approval
}

// A Tally counts one caller's attempts with one identity.
type Tally struct {
	Identity string `json:"identity"`
	Caller   string `json:"caller"`
	Signed   int    `json:"signed"`
	Refused  int    `json:"refused"`
	Failed   int    `json:"failed"`
	Pending  int    `json:"pending"`
}

// An Approval is what the entries say of one request. It may have been made before them.
type Approval struct {
	ID       string `json:"approval_id"`
	Identity string `json:"identity"`
	Caller   string `json:"caller,omitzero"`
	Subject  string `json:"subject"`
	Kind     string `json:"kind,omitzero"`
	// Decisions are like "approve by lead".
	Decisions []string `json:"decisions"`
	// Uses counts the signatures and the changes that were made under it.
	Uses int `json:"uses"`
}

// A Change is one entry.
type Change struct {
	Seq     int64     `json:"seq"`
	Time    time.Time `json:"time"`
	Event   string    `json:"event"`
	Summary string    `json:"summary"`
}

// NewSummary returns that of no entries.
func NewSummary() *Summary {
	return &Summary{tallies: map[[2]string]*Tally{}, approvals: map[string]*Approval{}}
}

// Add takes the next entry in.
func (s *Summary) Add(e *audit.Entry) {
	switch e.Event {
	case audit.EventSign, audit.EventAccess:
		s.count(e)
	case audit.EventApproval:
		if a := s.approval(e); e.Action == audit.ActionRequest {
			a.Caller, a.Kind = e.Owner().String(), (&audit.Approval{Window: e.Window, Change: e.Change}).Kind()
		} else {
			a.Decisions = append(a.Decisions, e.Action+" by "+e.Owner().String())
		}
	case audit.EventGenesis, audit.EventRestate, audit.EventSession:
	default:
		s.Changes = append(s.Changes, Change{e.Seq, e.Time, e.Event, e.Summary()})
		s.use(e, 1)
	}
}

func (s *Summary) count(e *audit.Entry) {
	key := [2]string{e.Identity, e.Caller}
	t := s.tallies[key]
	if t == nil {
		t = &Tally{Identity: e.Identity, Caller: e.Caller}
		s.tallies[key], s.Signatures = t, append(s.Signatures, t)
	}
	switch e.Outcome {
	case audit.OK:
		t.Signed++
		s.use(e, 1)
	case audit.Refused:
		t.Refused++
	case audit.Waiting:
		t.Pending++
	default:
		t.Failed++
	}
	if e.Withheld != 0 && t.Signed > 0 { // that signature never left
		t.Signed--
		s.use(e, -1)
	}
}

func (s *Summary) use(e *audit.Entry, n int) {
	if e.ApprovalID != "" {
		s.approval(e).Uses += n
	}
}

func (s *Summary) approval(e *audit.Entry) *Approval {
	if s.approvals[e.ApprovalID] == nil {
		a := &Approval{ID: e.ApprovalID, Identity: e.Identity, Subject: e.Subject}
		s.approvals[e.ApprovalID], s.Approvals = a, append(s.Approvals, a)
	}
	return s.approvals[e.ApprovalID]
}

// Sort puts the tallies in the order of their identities and callers.
func (s *Summary) Sort() {
	slices.SortFunc(s.Signatures, func(a, b *Tally) int {
		return cmp.Or(strings.Compare(a.Identity, b.Identity), strings.Compare(a.Caller, b.Caller))
	})
}
