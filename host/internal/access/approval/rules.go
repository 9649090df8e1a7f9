package approval

import (
	"cmp"
	"slices"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/text"
)

// The functions in this file judge a request, and do no I/O.

const defaultExpiry = 24 * time.Hour

// rules are those that cover one key. Each must be met.
type rules []audit.ApprovalRule

// asRecorded returns a configuration's rules as an entry has them.
func asRecorded(configured []config.Approval) (all []audit.ApprovalRule) {
	for _, rule := range configured {
		quorum := len(rule.Approvers)
		if rule.Quorum != nil {
			quorum = *rule.Quorum
		}
		all = append(all, audit.ApprovalRule{
			Identities: rule.Identities, Approvers: rule.Approvers, Quorum: quorum,
			ExpiresMS: cmp.Or(rule.Expires.Duration, defaultExpiry).Milliseconds(),
		})
	}
	return all
}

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

// canBeMet reports whether enough approvers are left besides the one who asks.
func (rs rules) canBeMet(requester string) bool {
	return !slices.ContainsFunc(rs, func(rule audit.ApprovalRule) bool {
		others := len(rule.Approvers)
		if slices.Contains(rule.Approvers, requester) {
			others--
		}
		return others < rule.Quorum
	})
}

// samePerson reports whether two entries are known to come from one person. One
// person's OIDC tokens may prove two callers.
func samePerson(a, b *audit.Entry) bool {
	if a.Caller == b.Caller {
		return true
	}
	x, y := a.Auth, b.Auth
	return x != nil && y != nil && x.Subject != "" && x.Subject == y.Subject && x.Issuer == y.Issuer
}

// judge holds a request against the rules as they are now. So an approver who has
// been taken off a rule no longer counts.
func (rs rules) judge(r audit.Request, now time.Time) *audit.Approval {
	asked := r.Asked
	a := &audit.Approval{
		ID: asked.ApprovalID, Caller: asked.Caller, Auth: asked.Auth, Identity: asked.Identity, Purpose: asked.Purpose,
		Subject: asked.Subject, Metadata: asked.Metadata, SignedAs: asked.SignedAs,
		ArtefactSHA256: asked.ArtefactSHA256, PayloadSHA256: asked.PayloadSHA256, PayloadKind: asked.PayloadKind,
		Requested: asked.Time, Expires: asked.Expires, Seq: asked.Seq, UsedSeq: r.Used,
	}
	if limit := rs.expiry(asked.Time); limit.Before(a.Expires) {
		a.Expires = limit
	}
	for _, d := range r.Decisions {
		a.Decisions = append(a.Decisions,
			audit.Decision{Caller: d.Caller, Decision: d.Action, Comment: d.Comment, Time: d.Time})
	}
	given := rs.approvers(r)
	for _, rule := range rs {
		others := slices.DeleteFunc(slices.Clone(rule.Approvers),
			func(name string) bool { return slices.Contains(given, name) })
		missing := rule.Quorum - (len(rule.Approvers) - len(others))
		for _, name := range others {
			if missing > 0 && name != asked.Caller && !slices.Contains(a.Approvers, name) {
				a.Approvers = append(a.Approvers, name)
			}
		}
		a.Needs = max(a.Needs, missing)
	}
	switch {
	case r.Used != 0:
		a.State = audit.Used
	case !now.Before(a.Expires):
		a.State = audit.Expired
	case denial(r) != nil:
		a.State = audit.Rejected
	case a.Needs == 0:
		a.State = audit.Approved
	default:
		a.State = audit.Pending
	}
	return a
}

// counted returns the approvals that count, one for each person.
func (rs rules) counted(r audit.Request) (approvals []*audit.Entry) {
	for _, d := range r.Decisions {
		if d.Action == audit.ActionApprove && rs.lists(d.Caller) && !samePerson(r.Asked, d) &&
			!hasPerson(approvals, d) {
			approvals = append(approvals, d)
		}
	}
	return approvals
}

func hasPerson(entries []*audit.Entry, e *audit.Entry) bool {
	return slices.ContainsFunc(entries, func(other *audit.Entry) bool { return samePerson(other, e) })
}

// approvers returns the callers whose approvals count.
func (rs rules) approvers(r audit.Request) (names []string) {
	for _, d := range rs.counted(r) {
		names = append(names, d.Caller)
	}
	return names
}

func denial(r audit.Request) *audit.Entry {
	if i := slices.IndexFunc(r.Decisions, func(d *audit.Entry) bool { return d.Action == audit.ActionDeny }); i >= 0 {
		return r.Decisions[i]
	}
	return nil
}
