package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	maxApprovalList = 16 << 20
	pollEvery       = time.Second
	// minTry is the least time that one request gets while there is waiting to do.
	minTry = 5 * time.Second
)

// Approvals returns the requests that wait for this caller's decision.
func (c *Client) Approvals(ctx context.Context) ([]*audit.Approval, error) {
	list, err := ask[api.ApprovalList](ctx, c, request{Route: api.ListApprovals, maxAnswer: maxApprovalList})
	if err != nil {
		return nil, err
	}
	if slices.Contains(list.Approvals, nil) {
		return nil, c.badAnswer("a request in it is null")
	}
	return list.Approvals, nil
}

// Approval returns a request that this caller has made, or may decide.
func (c *Client) Approval(ctx context.Context, id string) (*audit.Approval, error) {
	return ask[audit.Approval](ctx, c, request{Route: api.GetApproval, id: id, maxAnswer: maxApprovalList})
}

// Decide approves or denies a request, and returns it as it is then.
func (c *Client) Decide(ctx context.Context, id string, decision *api.Decision) (*audit.Approval, error) {
	return post[audit.Approval](ctx, c, request{Route: api.Decide, id: id}, decision)
}

// RequestWindow asks for several signatures under one approval. It does not wait for that.
func (c *Client) RequestWindow(ctx context.Context, req *api.WindowRequest) (*audit.Approval, error) {
	return post[audit.Approval](ctx, c, request{Route: api.RequestWindow}, req)
}

// Withdraw ends a request that this caller has made, or may decide.
func (c *Client) Withdraw(ctx context.Context, id, comment string) (*audit.Approval, error) {
	return post[audit.Approval](ctx, c, request{Route: api.Withdraw, id: id}, &api.Decision{Comment: comment})
}

// Passkeys returns all, confirmed or not.
func (c *Client) Passkeys(ctx context.Context) ([]audit.Passkey, error) {
	list, err := ask[audit.PasskeyFile](ctx, c, request{Route: api.ListPasskeys, maxAnswer: maxApprovalList})
	if err != nil {
		return nil, err
	}
	return list.Passkeys, nil
}

// ChangePasskey confirms or removes one.
func (c *Client) ChangePasskey(ctx context.Context, id, action string) (*audit.Passkey, error) {
	return post[audit.Passkey](ctx, c, request{Route: api.ChangePasskey, id: id}, &api.PasskeyChange{Action: action})
}

// MayWait implements [api.Service].
func (c *Client) MayWait(string) bool { return c.opts.WaitForApproval > 0 }

// pendingIn returns the ID of the request that a refusal waits for, or "".
func pendingIn(err error) string {
	if answer := statusOf(err); answer.ApprovalState == string(audit.Pending) {
		return answer.ApprovalID
	}
	return ""
}

// howToApprove words it for the request that a refusal waits for.
func (c *Client) howToApprove(err error) string {
	id := pendingIn(err)
	page := cmp.Or(statusOf(err).approvalURL, c.base+api.ApprovalPath(id))
	if strings.Contains(interceptor.HintOf(err), "passkey") {
		return fmt.Sprintf("approvers approve %s with their passkeys, at %s", id, page)
	}
	return fmt.Sprintf("approvers run: sealhost approval approve %s --server %s (or open %s)", id, c.base, page)
}

func (c *Client) withCommand(err error, then string) error {
	if pendingIn(err) != "" {
		return interceptor.Errorf(interceptor.Denied, "%w", err).
			WithHint("%s; %s", c.howToApprove(err), then)
	}
	return err
}

var errWaitOver = errors.New("the time to wait is over")

// A waiting is one request's wait for approval.
type waiting[Answer any] struct {
	*Client
	send  func(context.Context) (*Answer, error)
	until time.Time
	try   time.Duration // for each request
}

// onceApproved sends a request and, if that needs approval, again once it is decided.
func onceApproved[Answer any](
	ctx context.Context, c *Client, send func(context.Context) (*Answer, error),
) (*Answer, error) {
	limit := c.opts.WaitForApproval
	if limit == 0 {
		answer, err := send(ctx)
		return answer, c.withCommand(err, "then ask again, or set wait_for_approval to pause for it")
	}
	// A deadline has room for the wait. A server that hangs gets only the rest.
	w := &waiting[Answer]{Client: c, send: send, until: time.Now().Add(limit), try: c.http.Timeout}
	if deadline, ok := ctx.Deadline(); ok {
		w.try = max(deadline.Sub(w.until), minTry)
		if last := deadline.Add(-2 * pollEvery); last.Before(w.until) {
			w.until, limit = last, max(time.Until(last), 0).Round(time.Second)
		}
	}
	answer, err := within(ctx, w.try, send)
	for refusal := err; pendingIn(err) != ""; refusal = err {
		id := pendingIn(err)
		if c.opts.Waiting != nil {
			left := time.Until(w.until).Round(time.Second)
			c.opts.Waiting(fmt.Sprintf("waiting up to %v for approval; %s", left, c.howToApprove(err)))
		}
		answer, err = w.sendOnceDecided(ctx, id)
		if errors.Is(err, errWaitOver) {
			return nil, c.withCommand(fmt.Errorf("no approval within %v: %w", limit, refusal), "then ask again")
		}
	}
	return answer, err
}

func within[T any](ctx context.Context, limit time.Duration, work func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return work(ctx)
}

// sendOnceDecided asks how the request stands, which leaves no entry. It outlasts a
// server that is down or restarts.
func (w *waiting[Answer]) sendOnceDecided(ctx context.Context, id string) (*Answer, error) {
	for time.Now().Before(w.until) {
		select {
		case <-time.After(min(pollEvery, time.Until(w.until))):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		status, err := within(ctx, w.try,
			func(ctx context.Context) (*audit.Approval, error) { return w.Approval(ctx, id) })
		switch kind := interceptor.KindOf(err); {
		case kind == interceptor.Unavailable || kind == interceptor.Throttled:
			continue
		case kind == interceptor.NotFound:
			// The server has forgotten it, as after a restore. Asking opens another.
		case err != nil:
			return nil, err
		case status.State == audit.Pending:
			continue
		case status.State == audit.Expired:
			return nil, interceptor.Errorf(interceptor.Denied, "request %s expired before it was approved", id).
				WithHint("ask again")
		case status.State == audit.Withdrawn:
			return nil, interceptor.Errorf(interceptor.Denied, "request %s was withdrawn", id).WithHint("ask again")
		case status.State == audit.Used && status.Window == nil:
			return nil, interceptor.Errorf(interceptor.Denied,
				"the approval %s was used for the server's entry %d, whose answer did not arrive here",
				id, status.UsedSeq).
				WithHint("another job may have asked for the same thing; ask again for another signature")
		}
		// After a denial this fetches the reason.
		if answer, err := within(ctx, w.try, w.send); !passes(err) {
			return answer, err
		}
	}
	return nil, errWaitOver
}

// passes reports whether the server was away or busy. Its own word that a back
// end has failed ends the wait.
func passes(err error) bool {
	kind := interceptor.KindOf(err)
	return kind == interceptor.Throttled || (kind == interceptor.Unavailable && !Answered(err))
}
