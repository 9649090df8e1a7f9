package command

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/audit"
)

func (a *app) printApprovals(list []*audit.Approval) {
	if len(list) == 0 {
		a.notef("no request waits")
		return
	}
	rows := [][]string{{"ID", "CALLER", "IDENTITY", "PURPOSE", "NEEDS", "EXPIRES", "SHA-256", "CLAIMED SUBJECT"}}
	for _, r := range list {
		rows = append(rows, []string{
			r.ID, r.Caller, r.Identity, string(r.Purpose), strconv.Itoa(r.Needs), r.Expires.Format(time.RFC3339),
			cmp.Or(checkedSHA256(r), "-"), strconv.Quote(r.Subject),
		})
	}
	a.printTable(rows)
}

func (a *app) printApproval(r *audit.Approval, matched string) {
	state := string(r.State)
	switch r.State {
	case audit.Pending:
		state += fmt.Sprintf(": it needs %d more of %s", r.Needs, strings.Join(r.Approvers, ", "))
	case audit.Used:
		state += fmt.Sprintf(", for the signature in entry %d", r.UsedSeq)
	}
	digest := cmp.Or(checkedSHA256(r), "not known, as only another digest was sent; --file can check that")
	asker := r.Caller
	if r.Auth != nil {
		asker += " (" + r.Auth.String() + ")"
	}
	rows := [][]string{
		{"request", r.ID}, {"state", state}, {"asked by", asker}, {"asked at", r.Requested.Format(time.RFC3339)},
		{"expires", r.Expires.Format(time.RFC3339)}, {"identity", r.Identity}, {"purpose", string(r.Purpose)},
		{"SHA-256", digest},
		{"subject", strconv.Quote(r.Subject) + " (the requester's claim, which nothing checks)"},
	}
	for _, name := range slices.Sorted(maps.Keys(r.Metadata)) {
		rows = append(rows,
			[]string{"metadata", fmt.Sprintf("%s = %q (the requester's claim)", name, r.Metadata[name])})
	}
	if matched != "" {
		rows = append(rows, []string{"file", matched + " is what would be signed"})
	}
	if r.Auth != nil {
		for _, name := range slices.Sorted(maps.Keys(r.Auth.Claims)) {
			rows = append(rows, []string{"token claim", fmt.Sprintf("%s = %q", name, r.Auth.Claims[name])})
		}
	}
	for _, d := range r.Decisions {
		text := fmt.Sprintf("by %s at %s", d.Caller, d.Time.Format(time.RFC3339))
		if d.Comment != "" {
			text += ": " + strconv.Quote(d.Comment)
		}
		rows = append(rows, []string{d.Decision, text})
	}
	a.printTable(rows)
}

// checkedSHA256 leaves out one that is only the requester's claim.
func checkedSHA256(r *audit.Approval) string {
	if r.SignedAs != "" {
		return ""
	}
	return r.ArtefactSHA256
}
