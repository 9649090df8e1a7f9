package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	json "github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/text"
)

// maxRulesSize keeps the rules within the one entry that records them.
const maxRulesSize = 60 << 10

// An Approval is one [[approval]]. An identity that several cover needs each met.
type Approval struct {
	// Identities are the patterns of those that sign only after approval.
	Identities []string `toml:"identities"`
	// Approvers are the names of callers that have the action `approve`.
	Approvers []string `toml:"approvers"`
	// Quorum is how many people must approve; by default one for each approver. Each subject of an OIDC caller is a
	// person.
	Quorum *int `toml:"quorum"`
	// Expires is how long a request lasts, approved or not: by default `"24h"`, at most `"720h"`.
	Expires Duration `toml:"expires"`
	// Passkey makes an approval count only if it is signed with one.
	Passkey bool `toml:"passkey"`
	// MaxCount allows windows of up to so many signatures.
	MaxCount int `toml:"max_count"`
	// MaxWindow is the longest that a window may last, at most `"720h"`.
	MaxWindow Duration `toml:"max_window"`
}

// needed returns the quorum.
func (a Approval) needed() int {
	if a.Quorum == nil {
		return len(a.Approvers)
	}
	return *a.Quorum
}

// groupsOf returns the approvers that can stand for several people.
func (c *Config) groupsOf(a Approval) (groups []string) {
	for _, caller := range c.Server.Callers {
		if caller.OIDC != nil && slices.Contains(a.Approvers, caller.Name) {
			groups = append(groups, caller.Name)
		}
	}
	return groups
}

// Rules returns the approval rules as an entry has them.
func (c *Config) Rules() (all []audit.ApprovalRule) {
	const defaultExpiry = 24 * time.Hour
	for _, a := range c.Approvals {
		groups := c.groupsOf(a)
		all = append(all, audit.ApprovalRule{
			Identities: a.Identities, Approvers: a.Approvers, Quorum: a.needed(),
			ExpiresMS: cmp.Or(a.Expires.Duration, defaultExpiry).Milliseconds(),
			Groups:    groups, Each: a.Quorum == nil && groups != nil,
			MaxCount: a.MaxCount, MaxWindowMS: a.MaxWindow.Milliseconds(), Passkey: a.Passkey,
		})
	}
	return all
}

func (v *validator) approval(at string, a Approval) {
	v.need(len(a.Identities) > 0, at+".identities", "an approval rule needs identities")
	v.patterns(at+".identities", a.Identities)
	v.need(len(a.Approvers) > 0, at+".approvers", "an approval rule needs approvers")
	for i, name := range a.Approvers {
		v.need(plainName(name), at+".approvers", "%q is not the name of a caller", name)
		v.need(!slices.Contains(a.Approvers[:i], name), at+".approvers", "%q is listed twice, and would count once",
			name)
	}
	v.need(a.needed() >= 1 && (a.needed() <= len(a.Approvers) || v.c.groupsOf(a) != nil), at+".quorum",
		"quorum must be from 1 to %d, the number of approvers", len(a.Approvers))
	v.need(a.MaxCount >= 0 && (a.MaxCount > 0) == (a.MaxWindow.Duration >= time.Second), at+".max_count",
		"max_count and max_window go together, and are at least 1 and a second")
	v.need(a.MaxWindow.Duration <= journal.MaxApprovalLife, at+".max_window", `max_window must be at most "720h"`)
	v.need(a.Expires.Duration <= journal.MaxApprovalLife, at+".expires", `expires must be at most "720h"`)
	for _, identity := range []string{v.c.Audit.Identity, v.c.PSI.Identity, v.c.PSI.PQIdentity} {
		v.need(identity == "" || !text.Covers(a.Identities, identity), at+".identities",
			"the rule covers %q, whose checkpoints or receipts cannot wait for approval", identity)
	}
}

// ValidateApprovers returns an error if the server's callers could never meet an
// approval rule. Other commands need not know the callers.
func (c *Config) ValidateApprovers() error {
	v := &validator{c: c}
	size, rules := 0, c.Rules()
	for i, a := range c.Approvals {
		recorded, _ := json.Marshal(rules[i]) // Validate refuses what has none
		size += len(recorded) + 1
		v.need(size <= maxRulesSize, fmt.Sprintf("approval.%d", i),
			"the approval rules are larger than the limit of 60 KiB; join some, or use patterns")
		for _, name := range a.Approvers {
			at := slices.IndexFunc(c.Server.Callers, func(caller Caller) bool { return caller.Name == name })
			key := fmt.Sprintf("approval.%d.approvers", i)
			v.need(at >= 0, key, "the approver %q is no [[server.caller]]", name)
			v.need(at < 0 || c.Server.Callers[at].has("approve"), key, `the approver %q lacks the action "approve"`,
				name)
		}
		v.need(c.someoneCanAsk(a), fmt.Sprintf("approval.%d.quorum", i),
			"each caller that may sign under this rule is one of its approvers, "+
				"and the others are too few for the quorum")
	}
	return cmp.Or(v.err, c.Validate())
}

func (c Caller) has(action string) bool {
	return slices.ContainsFunc(c.Actions, func(a string) bool { return strings.EqualFold(a, action) })
}

// someoneCanAsk is false if there are callers that sign, and none of them could
// get the quorum. Without any, the rule is for local commands.
func (c *Config) someoneCanAsk(a Approval) bool {
	signers := slices.DeleteFunc(slices.Clone(c.Server.Callers), func(caller Caller) bool {
		return !caller.has("sign") && !caller.has("certify")
	})
	if a.needed() < len(a.Approvers) || c.groupsOf(a) != nil ||
		slices.ContainsFunc(signers, func(caller Caller) bool { return !slices.Contains(a.Approvers, caller.Name) }) {
		return true
	}
	// An approver may sign with other identities only.
	return !slices.ContainsFunc(signers, func(caller Caller) bool {
		return slices.ContainsFunc(a.Identities, func(p string) bool { return text.Covers(caller.Identities, p) })
	})
}
