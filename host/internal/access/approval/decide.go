package approval

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/caller"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/text"
	"github.com/sealhost/sealhost/interceptor"
)

const maxComment = 1024

// ErrSettled is wrapped by the error for a decision that comes too late.
var ErrSettled = errors.New("it takes no more decisions")

// Waiting returns the requests that lack approvals, oldest first. A server's caller gets
// those that it may decide.
func (d *Desk) Waiting(ctx context.Context) ([]*audit.Approval, error) {
	return d.list(ctx, func(rs rules, a *audit.Approval) bool { return a.State == audit.Pending && rs.shownTo(ctx) })
}

// Open returns the requests that wait or are approved, of those that the caller has made or may decide.
func (d *Desk) Open(ctx context.Context) ([]*audit.Approval, error) {
	return d.list(ctx, func(rs rules, a *audit.Approval) bool {
		isOpen := a.State == audit.Pending || a.State == audit.Approved
		return isOpen && (rs.shownTo(ctx) || a.Caller == caller.Of(ctx))
	})
}

func (d *Desk) list(ctx context.Context, wanted func(rules, *audit.Approval) bool) (all []*audit.Approval, err error) {
	state, err := d.chain.State(ctx)
	if err != nil {
		return nil, err
	}
	for _, r := range state.Requests() {
		rs, err := d.rules(ctx, state, r.Asked)
		if err != nil {
			return nil, err
		}
		if a := rs.judge(r, time.Now()); wanted(rs, a) {
			all = append(all, a)
		}
	}
	return all, nil
}

// RulesOf returns those that cover an identity.
func (d *Desk) RulesOf(ctx context.Context, identity string) (texts []string, err error) {
	rs, err := d.rules(ctx, d.chain.Recent(), &audit.Entry{Identity: identity})
	for _, rule := range rs {
		if !slices.Contains(texts, rule.String()) {
			texts = append(texts, rule.String())
		}
	}
	return texts, err
}

// Get returns a request, or an error of kind NotFound.
func (d *Desk) Get(ctx context.Context, id string) (*audit.Approval, error) {
	state, err := d.chain.State(ctx)
	if err != nil {
		return nil, err
	}
	r, rs, err := d.find(ctx, state, id)
	isPast := interceptor.KindOf(err) == interceptor.NotFound && id != ""
	if isPast {
		r, rs, err = d.findUsed(ctx, state, id, err)
	}
	if err != nil {
		return nil, err
	}
	if name := caller.Of(ctx); name != r.Asked.Caller && !rs.shownTo(ctx) {
		return nil, interceptor.Errorf(interceptor.Denied, "%s neither made that request nor is an approver for it",
			name)
	}
	a := rs.judge(r, time.Now())
	if isPast && (a.State == audit.Approved || a.State == audit.Pending) { // a loss has voided the rest of its window
		a.State = audit.Expired
	}
	if a.Signed > 0 {
		err = d.listSigned(ctx, a)
	}
	return a, err
}

func (d *Desk) find(ctx context.Context, state *audit.State, id string) (audit.Request, rules, error) {
	r, known := state.Request(strings.ToLower(id))
	if !known {
		return r, nil, interceptor.Errorf(interceptor.NotFound, "there is no request %.40q, or it has expired", id).
			WithHint("sealhost approval list shows those that wait, and sealhost audit log the past ones")
	}
	rs, err := d.rules(ctx, state, r.Asked)
	return r, rs, err
}

// findUsed reads from the chain a request that the state has let go. One that was never
// used stays absent: it has expired, or a loss has voided it.
func (d *Desk) findUsed(
	ctx context.Context, state *audit.State, id string, absent error,
) (audit.Request, rules, error) {
	past := audit.NewState()
	var decisions []*audit.Entry // that state knows no passkey
	for line, err := range d.lines(ctx, audit.Query{ApprovalID: id}, false) {
		if err != nil && interceptor.KindOf(err) != interceptor.NotFound {
			return audit.Request{}, nil, err
		} else if e := line.Entry; e != nil && e.Event == audit.EventApproval && e.Action != audit.ActionRequest {
			decisions = append(decisions, e)
		} else if e != nil {
			past.Apply(e)
		}
	}
	r, _ := past.Request(strings.ToLower(id))
	if r.Decisions = decisions; r.Used == 0 && r.Signed == 0 {
		return r, nil, absent
	}
	rs, err := d.rules(ctx, state, r.Asked)
	return r, rs, err
}

// shownTo is true for the rules' approvers, and for a local user, who can read the chain.
func (rs rules) shownTo(ctx context.Context) bool {
	return caller.AuthOf(ctx) == nil || rs.lists(caller.Of(ctx))
}

// Decide records the decision of the context's caller, and returns the request as
// it is then. A decision that the same person has made already is no new entry.
func (d *Desk) Decide(ctx context.Context, id string, decision api.Decision) (a *audit.Approval, err error) {
	e := &audit.Entry{
		Event: audit.EventApproval, Outcome: audit.OK, Action: strings.ToLower(decision.Decision),
		Caller: caller.Of(ctx), Auth: caller.AuthOf(ctx),
	}
	e.Comment, e.Assertion = text.Clip(decision.Comment, maxComment), decision.Assertion
	if !slices.Contains([]string{audit.ActionApprove, audit.ActionDeny, audit.ActionWithdraw}, e.Action) {
		return nil, interceptor.Errorf(interceptor.Invalid, "the decision must be approve or deny")
	}
	if len(decision.Comment) > maxComment {
		return nil, interceptor.Errorf(interceptor.Invalid, "the comment is longer than the limit of 1,024 bytes")
	}
	_, err = d.chain.Append(ctx, func(turn chain.Turn) (*audit.Entry, error) {
		r, rs, err := d.find(ctx, turn.State, id)
		if err != nil {
			return nil, err
		}
		asked := r.Asked
		e.Time = time.Now().UTC() // the chain sets it again
		a = rs.judge(r, e.Time)
		if repeated, err := checkDecision(rs, r, a.State, e); repeated || err != nil {
			return nil, err
		}
		// With these, a search for the file or the subject finds the decision too.
		e.ApprovalID, e.Identity, e.Purpose, e.Subject = asked.ApprovalID, asked.Identity, asked.Purpose, asked.Subject
		e.ArtefactSHA256, e.PayloadSHA256, e.PayloadKind = asked.ArtefactSHA256, asked.PayloadSHA256, asked.PayloadKind
		e.SignedAs = asked.SignedAs
		if err := rs.checkAssertion(turn.State, e); err != nil {
			return nil, err
		}
		r.Decisions = append(slices.Clip(r.Decisions), e)
		a = rs.judge(r, e.Time)
		return e, nil
	})
	if err != nil {
		return nil, err
	}
	return a, nil
}

func checkDecision(rs rules, r audit.Request, state audit.ApprovalState, e *audit.Entry) (repeated bool, err error) {
	withdraws := e.Action == audit.ActionWithdraw
	switch {
	case !rs.lists(e.Caller) && withdraws && e.Caller == r.Asked.Caller && runOf(e.Auth) != runOf(r.Asked.Auth):
		return false, interceptor.Errorf(interceptor.Denied, "another run has made that request").
			WithHint("an approver can withdraw it")
	case !rs.lists(e.Caller) && (!withdraws || e.Caller != r.Asked.Caller):
		return false, interceptor.Errorf(interceptor.Denied, "%s is no approver for that request", e.Caller).
			WithHint("the server's configuration lists the approvers of each [[approval]]")
	case e.Action == audit.ActionApprove && rs.samePerson(e, r.Asked):
		return false, interceptor.Errorf(interceptor.Denied, "nobody approves their own request").
			WithHint("ask another approver")
	}
	if earlier := ending(r, e.Action); earlier != nil && e.Action != audit.ActionApprove && rs.samePerson(earlier, e) {
		return true, nil
	}
	// A window that only a stricter rule has closed would open again with that rule's end.
	if state == audit.Pending || state == audit.Approved || (withdraws && r.Used == 0 && r.Asked.Window != nil &&
		state != audit.Withdrawn && state != audit.Rejected) {
		return e.Action == audit.ActionApprove && rs.hasPerson(rs.counted(r), e), nil
	}
	return false, interceptor.Errorf(interceptor.Invalid, "request %s is %s, so %w",
		r.Asked.ApprovalID, state, ErrSettled)
}
