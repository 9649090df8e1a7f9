// Package approval holds back a signature until other people have agreed to it.
//
// Requests and decisions are entries, and all that is known of them is folded
// from the chain. Each step is decided in its entry's own turn, so replicas agree,
// and an approval is spent by the very entry that releases its signature.
package approval

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/record/caller"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/interceptor"
)

// maxOpen is how many requests of one caller may be open at once.
const maxOpen = 32

// A Chain takes the entries, and knows of those that others made.
type Chain interface {
	Recent() *audit.State
	State(ctx context.Context) (*audit.State, error)
	Append(ctx context.Context, decide chain.Decision) (journal.Head, error)
}

// Keys know the other names of an identity's key.
type Keys interface {
	Names(ctx context.Context, state *audit.State, identity, keyID string) ([]string, error)
}

// Lines finds entries.
type Lines func(ctx context.Context, q audit.Query, follow bool) iter.Seq2[api.Line, error]

// A Desk is safe for concurrent use.
type Desk struct {
	own   []audit.ApprovalRule
	chain Chain
	keys  Keys
	lines Lines
	// recorded is true once the chain has had an entry for this configuration.
	recorded atomic.Bool
	queues   queues
}

// New returns the desk of a process that has these rules in its configuration.
func New(configured []config.Approval, c Chain, keys Keys, lines Lines) *Desk {
	return &Desk{own: asRecorded(configured), chain: c, keys: keys, lines: lines}
}

// rules returns this process's rules for an entry's key, and those that a server has
// put on record. Without the latter, a weaker configuration would go round them.
// A rule for one of a key's names holds under all of them.
func (d *Desk) rules(ctx context.Context, state *audit.State, e *audit.Entry) (rules, error) {
	all := slices.Concat(d.own, state.Settings().Rules)
	if len(all) == 0 {
		return nil, nil
	}
	names, err := d.keys.Names(ctx, state, e.Identity, e.KeyID)
	return rulesFor(all, names), err
}

// Guards reports whether the identity may need approval. If that cannot be told, it may.
func (d *Desk) Guards(ctx context.Context, identity string) bool {
	rs, err := d.rules(ctx, d.chain.Recent(), &audit.Entry{Identity: identity})
	return len(rs) > 0 || err != nil
}

// Admit returns the ID of the approval that lets an attempt go on, or "" if it
// needs none. Otherwise it opens a request, unless one is open, and refuses.
// Content names the bytes, in whatever form they came. Other attempts for the same
// wait until one that may go on has called leave, once its entry is written.
func (d *Desk) Admit(ctx context.Context, attempt *audit.Entry, content string) (id string, leave func(), err error) {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", attempt.Caller, attempt.Identity, attempt.Purpose, content))
	what := hex.EncodeToString(sum[:])
	queue, leave, err := d.queues.join(ctx, what)
	if err != nil {
		return "", nil, err
	}
	var refusal error
	_, err = d.chain.Append(ctx, func(turn chain.Turn) (request *audit.Entry, _ error) {
		rs, err := d.rules(ctx, turn.State, attempt)
		if err != nil {
			return nil, err
		}
		if r, _ := turn.State.Request(queue.approval); r.Used != 0 {
			id, refusal = queue.approval, refusalOf(rs.judge(r, time.Now()))
		} else if len(rs) > 0 {
			id, request, refusal = d.admit(ctx, turn.State, rs, attempt, what)
		}
		return request, nil
	})
	if err != nil {
		leave()
		return "", nil, err
	}
	if refusal != nil {
		leave()
		return id, nil, refusal
	}
	queue.approval = id
	return id, leave, nil
}

func (d *Desk) admit(
	ctx context.Context, state *audit.State, rs rules, attempt *audit.Entry, what string,
) (id string, request *audit.Entry, refusal error) {
	if attempt.Purpose != interceptor.Blob && attempt.Purpose != interceptor.Certificate {
		return "", nil, interceptor.Errorf(interceptor.Denied, "%q needs approval, and nobody can approve a %s",
			attempt.Identity, attempt.Purpose).
			WithHint("use an identity that no [[approval]] covers")
	}
	now, open := time.Now(), 0
	var same *audit.Approval
	for _, r := range state.Requests() {
		if r.Asked.Caller != attempt.Caller {
			continue
		}
		its, err := d.rules(ctx, state, r.Asked)
		if err != nil {
			return "", nil, err
		}
		a := its.judge(r, now)
		if a.State == audit.Pending || a.State == audit.Approved {
			open++
		}
		// There are two only if a withheld signature gave the first back.
		if r.Asked.ApprovalOf == what && a.State != audit.Used && a.State != audit.Expired &&
			(same == nil || a.State == audit.Rejected) {
			same = a
		}
	}
	switch {
	case same != nil:
		return same.ID, nil, refusalOf(same)
	case !rs.canBeMet(attempt.Caller):
		return "", nil, interceptor.Errorf(interceptor.Denied,
			"%q needs more approvers than there are besides %s, who asks", attempt.Identity, attempt.Caller).
			WithHint("nobody approves their own request; ask as another caller, or add an approver to the rule")
	case open >= maxOpen:
		return "", nil, interceptor.Errorf(interceptor.Throttled,
			"%s has %d open requests for approval, which is the limit", attempt.Caller, open).
			WithHint("have some denied, or used, or let them expire; sealhost approval list shows them")
	}
	e := *attempt
	e.Event, e.Action, e.Outcome, e.Interceptor = audit.EventApproval, audit.ActionRequest, audit.OK, ""
	e.ApprovalID, e.ApprovalOf, e.Expires = strings.ToLower(rand.Text()[:16]), what,
		rs.expiry(now).UTC().Truncate(time.Microsecond)
	e.Time = now // the chain sets it again
	return e.ApprovalID, &e, refusalOf(rs.judge(audit.Request{Asked: &e}, now))
}

// Confirm decides, under the chain's lock, whether the signature in ok may be
// released, and has ok name the approvers and the words that they saw.
func (d *Desk) Confirm(ctx context.Context, turn chain.Turn, ok *audit.Entry) error {
	rs, err := d.rules(ctx, turn.State, ok)
	if len(rs) == 0 || err != nil {
		return err
	}
	r, known := turn.State.Request(ok.ApprovalID)
	if !known {
		return interceptor.Errorf(interceptor.Denied, "%q needs approval, and this signature has none", ok.Identity).
			WithHint("ask again")
	}
	if err := refusalOf(rs.judge(r, time.Now())); err != nil {
		return err
	}
	ok.Approvers, ok.Subject, ok.Metadata = rs.approvers(r), r.Asked.Subject, r.Asked.Metadata
	return nil
}

// refusalOf returns nil for a request that may be signed. The error's proof has
// the request's ID and state.
func refusalOf(a *audit.Approval) error {
	var err *interceptor.Error
	switch a.State {
	case audit.Approved:
		return nil
	case audit.Pending:
		err = interceptor.Errorf(interceptor.Denied, "%q needs approval: request %s lacks %d of %s",
			a.Identity, a.ID, a.Needs, strings.Join(a.Approvers, ", ")).
			WithHint("approvers run: sealhost approval approve %s --server URL; then ask again for the same thing",
				a.ID)
	case audit.Rejected:
		last := a.Decisions[len(a.Decisions)-1] // nothing is decided after a denial
		text := fmt.Sprintf("request %s was denied by %s", a.ID, last.Caller)
		if last.Comment != "" {
			text += fmt.Sprintf(": %q", last.Comment)
		}
		err = interceptor.Errorf(interceptor.Denied, "%s", text).
			WithHint("the same can be asked again after %s", a.Expires.Format(time.RFC3339))
	case audit.Used:
		err = interceptor.Errorf(interceptor.Denied, "the approval %s was used for the signature in entry %d",
			a.ID, a.UsedSeq).
			WithHint("an approval gives one signature; ask again for another")
	default:
		err = interceptor.Errorf(interceptor.Denied, "request %s has expired", a.ID).WithHint("ask again")
	}
	return err.WithProof(interceptor.Proof{
		interceptor.ProofApprovalID: a.ID, interceptor.ProofApprovalState: string(a.State),
	})
}

// LostRules returns an entry that adds this process's rules to those of a state that
// has lost lines, or nil if it has them. The next server to start has the last word.
func (d *Desk) LostRules(ctx context.Context, state *audit.State) *audit.Entry {
	all := slices.Clone(state.Settings().Rules)
	had := len(all)
	for _, rule := range d.own {
		if !slices.ContainsFunc(all, func(r audit.ApprovalRule) bool { return reflect.DeepEqual(r, rule) }) {
			all = append(all, rule)
		}
	}
	if len(all) == had {
		return nil
	}
	e := &audit.Entry{Event: audit.EventConfig, Outcome: audit.OK, Caller: caller.Of(ctx)}
	e.Rules = all
	return e
}

// RecordSettings writes the entry for a server's configuration, unless the last
// such entry is of the same. It does so once, and again after a loss: replicas
// whose configurations differ would otherwise write entries in turns.
func (d *Desk) RecordSettings(ctx context.Context, describe func() *audit.Entry) error {
	if d.recorded.Load() && d.chain.Recent().Settings().SHA256 != "" {
		return nil
	}
	e := describe()
	e.Rules = d.own
	_, err := d.chain.Append(ctx, func(turn chain.Turn) (*audit.Entry, error) {
		if last := turn.State.Settings(); last.SHA256 == e.ConfigSHA256 && reflect.DeepEqual(last.Rules, e.Rules) {
			return nil, nil
		}
		return e, nil
	})
	d.recorded.Store(err == nil)
	return err
}
