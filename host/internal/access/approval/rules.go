package approval

import (
	"cmp"
	"slices"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/text"
)

// The functions in this file judge a request, and do no I/O.

// rules are those that cover one key. Each must be met.
type rules []audit.ApprovalRule

func rulesFor(all []audit.ApprovalRule, names []string) (covering rules) {
	for _, rule := range all {
		if slices.ContainsFunc(names, func(name string) bool { return text.Covers(rule.Identities, name) }) {
			covering = append(covering, rule)
		}
	}
	return covering
}

func (rs rules) lists(approver string) bool {
	return slices.ContainsFunc(rs,
		func(rule audit.ApprovalRule) bool { return slices.Contains(rule.Approvers, approver) })
}

// expiry returns the earliest of the rules' limits for a request made at a time.
func (rs rules) expiry(asked time.Time) time.Time {
	life := journal.MaxApprovalLife
	for _, rule := range rs {
		life = min(life, time.Duration(rule.ExpiresMS)*time.Millisecond)
	}
	return asked.Add(life)
}

// needsPasskey reports whether a rule that lists an approver demands one.
func (rs rules) needsPasskey(approver string) bool {
	return slices.ContainsFunc(rs,
		func(rule audit.ApprovalRule) bool { return rule.Passkey && slices.Contains(rule.Approvers, approver) })
}

// isGroup reports whether each OIDC subject of an approver counts, under every rule that lists it.
func (rs rules) isGroup(approver string) bool {
	return rs.lists(approver) && !slices.ContainsFunc(rs, func(rule audit.ApprovalRule) bool {
		return slices.Contains(rule.Approvers, approver) && !slices.Contains(rule.Groups, approver)
	})
}

// canBeMet reports whether enough approvers are left besides the one who asks.
func (rs rules) canBeMet(requester string) bool {
	return !slices.ContainsFunc(rs, func(rule audit.ApprovalRule) bool {
		others := len(rule.Approvers)
		if slices.Contains(rule.Approvers, requester) && !rs.isGroup(requester) {
			others--
		}
		return others < rule.Quorum && (rule.Each || len(rule.Groups) == 0)
	})
}

// samePerson reports whether two entries may come from one person. One person's OIDC
// tokens may prove two callers, and one caller may be a group.
func (rs rules) samePerson(a, b *audit.Entry) bool {
	named := a.Person() != "" && b.Person() != ""
	if a.Caller == b.Caller && (!named || !rs.isGroup(a.Caller) || a.Auth.Issuer != b.Auth.Issuer) {
		return true
	}
	return named && a.Person() == b.Person() && a.Auth.Issuer == b.Auth.Issuer
}

// judge holds a request against the rules as they are now. So an approver who has
// been taken off a rule no longer counts.
func (rs rules) judge(r audit.Request, now time.Time) *audit.Approval {
	asked := r.Asked
	a := &audit.Approval{
		ID: asked.ApprovalID, Caller: asked.Caller, Auth: asked.Auth, Identity: asked.Identity, Purpose: asked.Purpose,
		Subject: asked.Subject, Metadata: asked.Metadata, SignedAs: asked.SignedAs,
		ArtefactSHA256: asked.CheckedSHA256(), PayloadSHA256: asked.PayloadSHA256, PayloadKind: asked.PayloadKind,
		Window: asked.Window, Change: asked.Change, Signed: r.Signed,
		Requested: asked.Time, Expires: asked.Expires, Seq: asked.Seq, UsedSeq: r.Used,
	}
	if limit := rs.expiry(asked.Time); limit.Before(a.Expires) {
		a.Expires = limit
	}
	for _, d := range r.Decisions {
		a.Decisions = append(a.Decisions, audit.Decision{
			Caller: d.Caller, Person: d.Person(), Decision: d.Action, Comment: d.Comment, Time: d.Time,
			Passkey: cmp.Or(d.Assertion, &audit.Assertion{}).Passkey,
		})
	}
	if rs.demandPasskeys() {
		a.Challenge = asked.Challenge(audit.ActionApprove)
	}
	// Approvals past the quorum do not move a window.
	counted, quorum := rs.counted(r), 0
	for a.Needs, a.Approvers = rs.lacking(asked, nil); a.Needs > 0 && quorum < len(counted); {
		quorum++
		a.Needs, a.Approvers = rs.lacking(asked, counted[:quorum])
	}
	var window audit.Window
	if asked.Window != nil {
		window = rs.limit(asked.Window)
	}
	if window.ForMS > 0 && a.Needs == 0 && quorum > 0 && counted[quorum-1].Time.Before(a.Expires) {
		a.Expires = counted[quorum-1].Time.Add(window.For())
	}
	switch {
	case r.Used != 0:
		a.State = audit.Used
	case ending(r, audit.ActionWithdraw) != nil:
		a.State = audit.Withdrawn
	case asked.Window != nil && r.Signed >= window.Count: // as far as the rule allows now
		a.State = audit.Used
	case !now.Before(a.Expires):
		a.State = audit.Expired
	case ending(r, audit.ActionDeny) != nil:
		a.State = audit.Rejected
	case a.Needs == 0:
		a.State = audit.Approved
	default:
		a.State = audit.Pending
	}
	return a
}

// lacking returns how many more approvals than these a request needs at least, and who may give one.
func (rs rules) lacking(asked *audit.Entry, given []*audit.Entry) (needs int, approvers []string) {
	for _, rule := range rs {
		missing := rule.Quorum
		var others []string
		for _, name := range rule.Approvers {
			has := len(slices.DeleteFunc(slices.Clone(given), func(d *audit.Entry) bool { return d.Caller != name }))
			if rule.Each {
				has = min(has, 1)
			}
			missing -= has
			mayGive := has == 0 && name != asked.Caller
			if rs.isGroup(name) {
				mayGive = has == 0 || !rule.Each
			}
			if mayGive && !slices.Contains(approvers, name) {
				others = append(others, name)
			}
		}
		if missing > 0 {
			needs, approvers = max(needs, missing), append(approvers, others...)
		}
	}
	return needs, approvers
}

// counted returns the approvals that count, one for each person.
func (rs rules) counted(r audit.Request) (approvals []*audit.Entry) {
	for _, d := range r.Decisions {
		if d.Action == audit.ActionApprove && rs.lists(d.Caller) && !rs.samePerson(r.Asked, d) &&
			!rs.hasPerson(approvals, d) && (d.Assertion != nil || !rs.needsPasskey(d.Caller)) {
			approvals = append(approvals, d)
		}
	}
	return approvals
}

func (rs rules) hasPerson(entries []*audit.Entry, e *audit.Entry) bool {
	return slices.ContainsFunc(entries, func(other *audit.Entry) bool { return rs.samePerson(other, e) })
}

// approvers returns the callers whose approvals count. Where one stands for several people, it names them.
func (rs rules) approvers(r audit.Request) (names []string) {
	counted := rs.counted(r)
	for _, d := range counted {
		name := d.Caller
		if slices.ContainsFunc(counted, func(other *audit.Entry) bool { return other != d && other.Caller == name }) {
			name = d.Owner().String()
		}
		names = append(names, name)
	}
	return names
}

// ending returns the decision with an action that ends a request, or nil.
func ending(r audit.Request, action string) *audit.Entry {
	if i := slices.IndexFunc(r.Decisions, func(d *audit.Entry) bool { return d.Action == action }); i >= 0 {
		return r.Decisions[i]
	}
	return nil
}
