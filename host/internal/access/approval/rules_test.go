package approval

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/record/journal"
)

// by returns an entry of "CALLER" or, for an OIDC token, "CALLER/SUBJECT/ISSUER".
func by(who, action string) *audit.Entry {
	parts := append(strings.Split(who, "/"), "", "")
	return &audit.Entry{Caller: parts[0], Action: action, Auth: &audit.Auth{Subject: parts[1], Issuer: parts[2]}}
}

func TestJudge(t *testing.T) {
	t.Parallel()
	twoOfThree := config.Approval{Approvers: []string{"a", "b", "c"}, Quorum: new(2)}
	allOfTwo := config.Approval{Approvers: []string{"c", "d"}}
	brief := config.Approval{Approvers: []string{"a"}, Expires: config.Duration{Duration: time.Minute}}
	one, both := []config.Approval{twoOfThree}, []config.Approval{twoOfThree, allOfTwo}
	for name, c := range map[string]struct {
		rules                   []config.Approval
		asker, approved, denier string
		age                     time.Duration
		used                    int64
		want                    string // the state, what it needs, and from whom
	}{
		"new":                      {rules: one, want: "pending 2 [a b c]"},
		"one short":                {rules: one, approved: "b", want: "pending 1 [a c]"},
		"quorum":                   {rules: one, approved: "b c", want: "approved 0 []"},
		"one caller twice":         {rules: one, approved: "b b", want: "pending 1 [a c]"},
		"one caller, two subjects": {rules: one, approved: "b/kim/x b/lee/x", want: "pending 1 [a c]"},
		"one person, two callers":  {rules: one, approved: "a/kim/x b/kim/x", want: "pending 1 [b c]"},
		"one name, two issuers":    {rules: one, approved: "a/kim/x b/kim/y", want: "approved 0 []"},
		"the asker":                {rules: one, asker: "a", approved: "a b", want: "pending 1 [c]"},
		"the asker as another":     {rules: one, asker: "ci/kim/x", approved: "a/kim/x b", want: "pending 1 [a c]"},
		"taken off the rule":       {rules: one, approved: "a d", want: "pending 1 [b c]"},
		"denied after the quorum":  {rules: one, approved: "a b", denier: "c", want: "denied 0 []"},
		"expired":                  {rules: one, approved: "a b", age: 24 * time.Hour, want: "expired 0 []"},
		"used, and then expired":   {rules: one, approved: "a b", age: 24 * time.Hour, used: 9, want: "used 0 []"},
		"one rule of two met":      {rules: both, approved: "a b", want: "pending 2 [c d]"},
		"one approver in both":     {rules: both, approved: "a c d", want: "approved 0 []"},
		"the shorter life":         {rules: []config.Approval{twoOfThree, brief}, approved: "a b", age: time.Minute, want: "expired 0 []"},
	} {
		r := audit.Request{Asked: by(c.asker, audit.ActionRequest), Used: c.used}
		r.Asked.Time = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
		r.Asked.Expires = r.Asked.Time.Add(journal.MaxApprovalLife)
		for who := range strings.FieldsSeq(c.approved) {
			r.Decisions = append(r.Decisions, by(who, audit.ActionApprove))
		}
		if c.denier != "" {
			r.Decisions = append(r.Decisions, by(c.denier, audit.ActionDeny))
		}
		a := rules((&config.Config{Approvals: c.rules}).Rules()).judge(r, r.Asked.Time.Add(c.age))
		if got := fmt.Sprintf("%s %d %v", a.State, a.Needs, a.Approvers); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
