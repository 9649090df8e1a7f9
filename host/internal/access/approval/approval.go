// Package approval holds back a signature until other people have agreed to it.
//
// Requests and decisions are entries, and all that is known of them is folded
// from the chain. Each step is decided in its entry's own turn, so replicas agree,
// and an approval is spent by the very entry that releases its signature.
package approval

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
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
func New(own []audit.ApprovalRule, c Chain, keys Keys, lines Lines) *Desk {
	return &Desk{own: own, chain: c, keys: keys, lines: lines}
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
// Content names the bytes, in whatever form they came, or the change. Other attempts for the
// same wait until one that may go on has called leave, once its entry is written.
func (d *Desk) Admit(ctx context.Context, attempt *audit.Entry, content string) (id string, leave func(), err error) {
	if id := caller.ApprovalOf(ctx); id != "" {
		return id, func() {}, nil
	}
	what := nameOf(attempt, content)
	queue, leave, err := d.queues.join(ctx, what)
	if err != nil {
		return "", nil, err
	}
	var found *audit.Approval
	var refusal error
	_, err = d.chain.Append(ctx, func(turn chain.Turn) (request *audit.Entry, _ error) {
		rs, err := d.rules(ctx, turn.State, attempt)
		if err != nil {
			return nil, err
		}
		if r, _ := turn.State.Request(queue.approval); r.Used != 0 && r.Asked.Window == nil {
			found = rs.judge(r, time.Now())
			refusal = refusalOf(found)
		} else if len(rs) > 0 {
			found, request, refusal = d.admit(ctx, turn.State, rs, attempt, what)
		}
		return request, nil
	})
	if found != nil && err == nil {
		id = found.ID
	}
	if err = cmp.Or(err, refusal); err != nil {
		leave()
		return id, nil, err
	}
	queue.approval = id
	return id, leave, nil
}

func nameOf(attempt *audit.Entry, content string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", attempt.Caller, attempt.Identity, attempt.Purpose, content))
	return hex.EncodeToString(sum[:])
}

// admit returns the request that decides an attempt, and its entry if it is new.
func (d *Desk) admit(
	ctx context.Context, state *audit.State, rs rules, attempt *audit.Entry, what string,
) (found *audit.Approval, request *audit.Entry, refusal error) {
	if !slices.Contains([]interceptor.Purpose{"", interceptor.Blob, interceptor.Certificate}, attempt.Purpose) {
		return nil, nil, interceptor.Errorf(interceptor.Denied, "%q needs approval, and nobody can approve a %s",
			attempt.Identity, attempt.Purpose).
			WithHint("use an identity that no [[approval]] covers")
	}
	now, open := time.Now(), 0
	var exhausted *audit.Approval
	for _, r := range state.Requests() {
		if r.Asked.Caller != attempt.Caller {
			continue
		}
		its, err := d.rules(ctx, state, r.Asked)
		if err != nil {
			return nil, nil, err
		}
		a := its.judge(r, now)
		if a.State == audit.Pending || a.State == audit.Approved {
			open++
		}
		isSame := r.Asked.ApprovalOf == what
		if a.Window != nil && a.State == audit.Used && now.Before(a.Expires) && isOwnWindow(r, attempt) {
			exhausted = a
		}
		// A denied window does not stand in the way of one signature.
		if (isSame || (fitsWindow(r, attempt) && a.State != audit.Rejected)) && rank(a) > rank(found) {
			found = a
		}
	}
	switch {
	case found != nil:
		return found, nil, refusalOf(found)
	case !rs.canBeMet(attempt.Caller):
		return nil, nil, interceptor.Errorf(interceptor.Denied,
			"%q needs more approvers than there are besides %s, who asks", attempt.Identity, attempt.Caller).
			WithHint("nobody approves their own request; ask as another caller, or add an approver to the rule")
	case open >= maxOpen:
		return nil, nil, interceptor.Errorf(interceptor.Throttled,
			"%s has %d open requests for approval, %w", attempt.Caller, open, ErrFull).
			WithHint("withdraw some, or have them decided; sealhost approval list shows them")
	}
	e := *attempt
	e.Event, e.Action, e.Outcome, e.Interceptor = audit.EventApproval, audit.ActionRequest, audit.OK, ""
	e.ApprovalID, e.ApprovalOf, e.Expires = strings.ToLower(rand.Text()[:16]), what,
		rs.expiry(now).UTC().Truncate(time.Microsecond)
	e.Time = now // the chain sets it again
	found = rs.judge(audit.Request{Asked: &e}, now)
	if exhausted != nil {
		return found, &e, fmt.Errorf("the window %s %w, so %w", exhausted.ID, ErrExhausted, refusalOf(found))
	}
	return found, &e, refusalOf(found)
}

// rank orders the requests that an attempt could go by. Those that have ended have 0. A denial
// comes first, and the request that fixes the most is used before another.
func rank(a *audit.Approval) int {
	if a == nil {
		return 0
	}
	byState := 3 * slices.Index([]audit.ApprovalState{audit.Pending, audit.Approved, audit.Rejected}, a.State)
	switch {
	case byState < 0:
		return 0
	case a.Window == nil:
		return byState + 3
	case len(a.Window.Files) > 0:
		return byState + 2
	}
	return byState + 1
}

// Confirm decides, under the chain's lock, whether the signature or the change in ok may
// go ahead. It has ok name the approvers, and one signature the words that they saw.
func (d *Desk) Confirm(ctx context.Context, turn chain.Turn, ok *audit.Entry) error {
	rs, err := d.rules(ctx, turn.State, ok)
	if len(rs) == 0 || err != nil {
		return err
	}
	r, known := turn.State.Request(ok.ApprovalID)
	if !known {
		return interceptor.Errorf(interceptor.Denied, "%q needs approval, and this has none", ok.Identity).
			WithHint("ask again")
	}
	if err := refusalOf(rs.judge(r, time.Now())); err != nil {
		return err
	}
	switch {
	case r.Asked.Window != nil && !fitsWindow(r, ok):
		return interceptor.Errorf(interceptor.Denied, "the window %s has signed this file already", ok.ApprovalID).
			WithHint("it signs each of its files once")
	case r.Asked.Window == nil && r.Asked.Change == "":
		ok.Subject, ok.Metadata = r.Asked.Subject, r.Asked.Metadata
	}
	ok.Approvers = rs.approvers(r)
	return nil
}

// ConfirmMade is Confirm for a key that a back end has made under an approval. That cannot be
// undone, so a request that has ended meanwhile still lets it be pinned, unless it was used.
func (d *Desk) ConfirmMade(ctx context.Context, turn chain.Turn, ok *audit.Entry) error {
	err := d.Confirm(ctx, turn, ok)
	r, known := turn.State.Request(ok.ApprovalID)
	if known && r.Used == 0 && interceptor.KindOf(err) == interceptor.Denied {
		var rs rules
		rs, err = d.rules(ctx, turn.State, ok)
		ok.Approvers = rs.approvers(r)
	}
	return err
}

// refusalOf returns nil for a request that may be used. The error's proof has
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
		if a.Challenge != nil {
			err = err.WithHint("approvers use their passkeys, at %s; then ask again for the same thing",
				api.ApprovalPath(a.ID))
		}
	case audit.Rejected, audit.Withdrawn:
		last := a.Decisions[len(a.Decisions)-1] // nothing is decided after either
		text := fmt.Sprintf("request %s was %s by %s", a.ID, a.State, last.Caller)
		if last.Comment != "" {
			text += fmt.Sprintf(": %q", last.Comment)
		}
		err = interceptor.Errorf(interceptor.Denied, "%s", text).WithHint("ask again")
		if a.State == audit.Rejected {
			err = err.WithHint("the same can be asked again after %s", a.Expires.Format(time.RFC3339))
		}
	case audit.Used:
		err = interceptor.Errorf(interceptor.Denied, "the approval %s was used for the signature in entry %d",
			a.ID, a.UsedSeq).
			WithHint("an approval gives one signature; ask again for another")
		if a.Window != nil || a.Change != "" {
			err = interceptor.Errorf(interceptor.Denied, "the approval %s was used up", a.ID).WithHint("ask again")
		}
	default:
		err = interceptor.Errorf(interceptor.Denied, "request %s has expired", a.ID).WithHint("ask again")
	}
	return err.WithProof(interceptor.Proof{
		interceptor.ProofApprovalID: a.ID, interceptor.ProofApprovalState: string(a.State),
	})
}

// These are wrapped by errors of [Desk.Admit].
var (
	// ErrFull says that the caller has too many open requests.
	ErrFull = errors.New("which is the limit")
	// ErrExhausted says that the attempt went past its window. It has a request of its own.
	ErrExhausted = errors.New("is used up")
)

// Waits reports whether an error says only that a request is still open.
func Waits(err error) bool {
	return interceptor.ProofOf(err)[interceptor.ProofApprovalState] == string(audit.Pending) &&
		!errors.Is(err, ErrExhausted)
}
