package server

import (
	"context"
	"errors"
	"net/http"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/access"
	"github.com/sealhost/sealhost/host/internal/access/approval"
	"github.com/sealhost/sealhost/host/internal/record/caller"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// recordConfig returns nil once the chain has this configuration. Nothing is
// signed or approved before that, so a rule cannot be lifted without a trace.
func (g *generation) recordConfig(ctx context.Context) error {
	return g.host.RecordConfig(caller.With(ctx, ownCaller))
}

func listApprovals(c *call) error {
	waiting, err := c.host.Approvals(c.ctx)
	if err != nil {
		return err
	}
	return reply(c, api.ApprovalList{Approvals: waiting})
}

func toDecide(c *call) (*api.SignRequest, error) {
	return &api.SignRequest{Subject: c.r.PathValue("id")}, nil
}

func getApproval(c *call) error { return c.replyApproval(c.host.Approval(c.ctx, c.r.PathValue("id"))) }

func decideApproval(c *call) error {
	body, err := decode[api.Decision](c)
	if err != nil {
		return err
	}
	return c.replyApproval(c.host.Desk.Decide(c.ctx, c.r.PathValue("id"), *body))
}

func withdraw(c *call) error {
	body, err := decode[api.Decision](c)
	if err != nil {
		return err
	}
	return c.replyApproval(c.host.Withdraw(c.ctx, c.r.PathValue("id"), body.Comment))
}

func requestWindow(c *call) error {
	req, err := decode[api.WindowRequest](c)
	if err != nil {
		return err
	}
	if err := registry.CheckIdentity(req.Identity); err != nil {
		return err
	}
	var a *audit.Approval
	if err = c.caller.PermitFor(access.Known, req.Identity); err == nil {
		a, err = c.host.RequestWindow(c.ctx, req)
	}
	if interceptor.KindOf(err) == interceptor.Denied {
		return c.refuse(api.ActionSign, &api.SignRequest{Identity: req.Identity, Subject: req.Subject}, err)
	}
	return c.replyApproval(a, err)
}

// deskError records the desk's refusals, which go by the rules' approvers.
func (c *call) deskError(err error) error {
	switch {
	case interceptor.KindOf(err) == interceptor.Denied:
		req, _ := toDecide(c)
		return c.refuse(api.ActionApprove, req, err)
	case errors.Is(err, approval.ErrSettled):
		return &statusError{http.StatusConflict, err}
	}
	return err
}

func (c *call) replyApproval(a *audit.Approval, err error) error {
	if err != nil {
		return c.deskError(err)
	}
	a.URL = c.cfg.Server.Link(api.ApprovalPath(a.ID))
	return reply(c, a)
}
