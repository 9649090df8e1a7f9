package server

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/access/approval"
	"github.com/sealhost/sealhost/host/internal/server/console"
)

func showApprovals(c *call) error {
	open, err := c.host.Desk.Open(c.ctx)
	if err != nil {
		return err
	}
	return show(c, console.Frame{Name: "approvals", Section: "Approvals", Title: "Open requests"}, open)
}

// mayApprove reports whether the caller's approval would be of use. The desk has the last word.
func (c *call) mayApprove(a *audit.Approval) bool {
	me := approval.OwnerOf(c.ctx)
	isMine := func(d audit.Decision) bool {
		return d.Caller == me.Caller && d.Person == me.Person && (d.Passkey != "" || a.Challenge == nil)
	}
	return a.State == audit.Pending && slices.Contains(a.Approvers, me.Caller) &&
		!me.MayBe((&audit.Entry{Caller: a.Caller, Auth: a.Auth}).Owner()) && !slices.ContainsFunc(a.Decisions, isMine)
}

// A listedFile is what a dropped file is compared with.
type listedFile struct {
	Label string
	audit.FileDigests
	// Payload is the SHA-256 of its SHA-384 or SHA-512.
	Payload string
}

func filesOf(a *audit.Approval) (files []listedFile) {
	listed := listedFile{Label: "SHA-256"}
	switch kind, digest, _ := strings.Cut(strings.TrimPrefix(a.SignedAs, "binary:"), ":"); {
	case a.Window != nil:
		for _, listed.FileDigests = range a.Window.Files {
			files = append(files, listed)
		}
		return files
	case kind == "SHA384":
		listed.Label, listed.SHA384 = "SHA-384", digest
	case kind == "SHA512":
		listed.Label, listed.SHA512 = "SHA-512", digest
	case a.SignedAs != "" || a.Change != "":
		return nil
	case a.ArtefactSHA256 != "":
		listed.SHA256 = a.ArtefactSHA256
	default:
		listed.Label, listed.Payload = "Hash of its digest", a.PayloadSHA256
	}
	return []listedFile{listed}
}

func showApproval(c *call) error { return c.showApproval("", nil) }

// showApproval keeps the comment of a decision that has met a problem.
func (c *call) showApproval(comment string, problem error) error {
	a, err := c.host.Approval(c.ctx, c.r.PathValue("id"))
	if err != nil {
		return cmp.Or(problem, c.deskError(err))
	}
	own, err := c.ownPasskeys()
	if err != nil {
		return err
	}
	own = slices.DeleteFunc(own, func(p audit.Passkey) bool { return p.ConfirmedBy == "" })
	frame := console.Frame{Name: "approval", Section: "Approvals", Title: "Request " + a.ID, Problem: problem}
	return show(c, frame, struct {
		*audit.Approval
		Files                []listedFile
		MayApprove, MayDeny  bool
		Comment, Credentials string
	}{a, filesOf(a), c.mayApprove(a), c.may(api.ActionApprove), comment, credentialsOf(own)})
}

func decideOnPage(c *call) error {
	form, err := c.form()
	if err != nil {
		return err
	}
	decision := api.Decision{Decision: form.Get("decision"), Comment: form.Get("comment")}
	if form.Has("signature") {
		own, err := c.ownPasskeys()
		if err != nil {
			return err
		}
		decision.Assertion = &audit.Assertion{
			AuthenticatorData: bytesOf(form, "authenticator_data"), ClientData: bytesOf(form, "client_data"),
			Signature: bytesOf(form, "signature"),
		}
		for _, p := range own {
			if bytes.Equal(p.Credential, bytesOf(form, "credential")) && p.ConfirmedBy != "" {
				decision.Assertion.Passkey = p.ID
			}
		}
	}
	return c.decideAndShow(decision)
}

func withdrawOnPage(c *call) error {
	form, err := c.form()
	if err != nil {
		return err
	}
	return c.decideAndShow(api.Decision{Decision: audit.ActionWithdraw, Comment: form.Get("comment")})
}

func (c *call) decideAndShow(decision api.Decision) error {
	a, err := c.host.Desk.Decide(c.ctx, c.r.PathValue("id"), decision)
	if err != nil {
		return c.showApproval(decision.Comment, c.deskError(err))
	}
	return c.redirect(api.ApprovalPath(a.ID))
}
