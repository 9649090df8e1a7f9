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
		what := string(r.Purpose)
		switch {
		case r.Change != "":
			what = "key change"
		case r.Window != nil && len(r.Window.Files) > 0:
			what = fmt.Sprintf("window of %d files", r.Window.Count)
		case r.Window != nil:
			what = fmt.Sprintf("window of ANY %d", r.Window.Count)
		}
		rows = append(rows, []string{
			r.ID, r.Caller, r.Identity, what, strconv.Itoa(r.Needs), r.Expires.Format(time.RFC3339),
			cmp.Or(r.ArtefactSHA256, "-"), strconv.Quote(r.Subject),
		})
	}
	a.printTable(rows)
}

func (a *app) printApproval(r *audit.Approval, matched []string) {
	state := string(r.State)
	switch {
	case r.State == audit.Pending:
		state += fmt.Sprintf(": it needs %d more of %s", r.Needs, strings.Join(r.Approvers, ", "))
	case r.Window != nil:
		state += fmt.Sprintf(", with %d of %d signed", r.Signed, r.Window.Count)
	case r.State == audit.Used && r.Change != "":
		state += fmt.Sprintf(", for the change in entry %d", r.UsedSeq)
	case r.State == audit.Used:
		state += fmt.Sprintf(", for the signature in entry %d", r.UsedSeq)
	}
	asker := r.Caller
	if r.Auth != nil {
		asker += " (" + r.Auth.String() + ")"
	}
	rows := [][]string{
		{"request", r.ID}, {"state", state}, {"for", r.Kind()},
		{"asked by", asker}, {"asked at", r.Requested.Format(time.RFC3339)},
		{"expires", r.Expires.Format(time.RFC3339)}, {"identity", r.Identity},
	}
	if r.URL != "" {
		rows = append(rows, []string{"page", r.URL})
	}
	if r.Purpose != "" {
		digest := cmp.Or(r.ArtefactSHA256, "not known, as only another digest was sent; --file can check that")
		rows = append(rows, []string{"purpose", string(r.Purpose)}, []string{"SHA-256", digest})
	}
	for _, f := range cmp.Or(r.Window, &audit.Window{}).Files {
		rows = append(rows, []string{"SHA-256", f.SHA256})
		if longer := strings.TrimSpace(f.SHA384 + " " + f.SHA512); longer != "" {
			rows = append(rows, []string{"  or the digest", longer + " (of the same file, if --file says so)"})
		}
	}
	if r.Change == "" {
		rows = append(rows,
			[]string{"subject", strconv.Quote(r.Subject) + " (the requester's claim, which nothing checks)"})
	}
	for _, name := range slices.Sorted(maps.Keys(r.Metadata)) {
		rows = append(rows,
			[]string{"metadata", fmt.Sprintf("%s = %q (the requester's claim)", name, r.Metadata[name])})
	}
	for _, file := range matched {
		rows = append(rows, []string{"file", file + " is what would be signed"})
	}
	if r.Auth != nil {
		if r.Auth.Run != "" {
			rows = append(rows, []string{"run", r.Auth.Run})
		}
		for _, name := range slices.Sorted(maps.Keys(r.Auth.Claims)) {
			rows = append(rows, []string{"token claim", fmt.Sprintf("%s = %q", name, r.Auth.Claims[name])})
		}
	}
	for _, d := range r.Decisions {
		text := fmt.Sprintf("by %s at %s", d.Caller, d.Time.Format(time.RFC3339))
		if d.Person != "" {
			text += fmt.Sprintf(", as %q", d.Person)
		}
		if d.Passkey != "" {
			text += ", with the passkey " + d.Passkey
		}
		if d.Comment != "" {
			text += ": " + strconv.Quote(d.Comment)
		}
		rows = append(rows, []string{d.Decision, text})
	}
	for _, s := range r.Signatures {
		rows = append(rows, []string{"signed", fmt.Sprintf("%q at %s, in entry %d, SHA-256 %s",
			s.Subject, s.Time.Format(time.RFC3339), s.Seq, cmp.Or(s.ArtefactSHA256, "unknown"))})
	}
	if more := r.Signed - len(r.Signatures); more > 0 && len(r.Signatures) > 0 {
		rows = append(rows, []string{"signed", fmt.Sprintf("%d more: sealhost audit log --approval %s", more, r.ID)})
	}
	a.printTable(rows)
}
