package command

import (
	"context"
	"crypto"
	"time"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/command/session"
)

func (a *app) approvalCommand() *cobra.Command {
	return group("approval", "Ask for approval, and see and decide the requests",
		a.approvalListCommand(), a.approvalShowCommand(),
		a.approvalRequestCommand(), a.passkeysCommand(),
		a.decideCommand(audit.ActionApprove, "Approve a request"),
		a.decideCommand(audit.ActionDeny, "Deny a request, which ends it"),
		a.decideCommand(audit.ActionWithdraw, "End a request that you made or may decide, approved or not"),
	)
}

func (a *app) approvalListCommand() *cobra.Command {
	run := func(ctx context.Context, s *session.Session, _ []string) error {
		waiting, err := s.Approvals(ctx)
		if err != nil {
			return err
		}
		return report(a, api.ApprovalList{Approvals: waiting}, func() { a.printApprovals(waiting) })
	}
	return a.serviceCommand("list", "List the requests that wait", run)
}

func (a *app) approvalShowCommand() *cobra.Command {
	var files []string
	const short = "Show who asks for what, who has decided, and what was signed"
	cmd := a.serviceCommand("show ID", short, func(ctx context.Context, s *session.Session, args []string) error {
		r, err := a.approvalFor(ctx, s, args[0], files)
		if err != nil {
			return err
		}
		return report(a, r, func() { a.printApproval(r, files) })
	})
	cmd.Flags().StringArrayVar(&files, "file", nil,
		"fail unless the request is for the contents of this `file` (repeatable)")
	return cmd
}

func (a *app) decideCommand(decision, short string) *cobra.Command {
	var files []string
	var comment string
	run := func(ctx context.Context, s *session.Session, args []string) (err error) {
		var r *audit.Approval
		switch {
		case decision == audit.ActionWithdraw:
			r, err = s.Withdraw(ctx, args[0], comment)
		case s.Server == nil:
			return usagef("a decision needs --server").WithHint("only the server can tell who you are, by your token")
		default:
			if decision == audit.ActionApprove {
				err = a.checkBeforeApproving(ctx, s, args[0], files)
			}
			if err == nil {
				r, err = s.Server.Decide(ctx, args[0], &api.Decision{Decision: decision, Comment: comment})
			}
		}
		if err != nil {
			return err
		}
		return report(a, r, func() { a.printApproval(r, files) })
	}
	cmd := a.serviceCommand(decision+" ID", short, run)
	cmd.Flags().StringVar(&comment, "comment", "", "`text` for the record")
	if decision == audit.ActionApprove {
		cmd.Flags().StringArrayVar(&files, "file", nil,
			"approve only if the request is for the contents of this `file` (repeatable)")
	}
	return cmd
}

func (a *app) approvalRequestCommand() *cobra.Command {
	var req api.WindowRequest
	var files []string
	var lasts time.Duration
	run := func(ctx context.Context, s *session.Session, _ []string) (err error) {
		if req.Files, err = a.listFiles(ctx, s, req.Identity, files); err != nil {
			return err
		}
		req.ForMS = lasts.Milliseconds()
		r, err := s.RequestWindow(ctx, &req)
		if err != nil {
			return err
		}
		return report(a, r, func() {
			a.printApproval(r, nil)
			if r.State == audit.Pending {
				a.notef("approvers run: sealhost approval approve %s", r.ID)
			}
		})
	}
	cmd := a.serviceCommand("request", "Ask for one approval of several signatures", run)
	identityFlag(cmd, &req.Identity)
	flags := cmd.Flags()
	flags.Var((*decimalFlag)(&req.Count), "count", "for this `number` of signatures, of any bytes")
	flags.StringArrayVar(&files, "file", nil, "for one signature of this `file` (repeatable)")
	flags.DurationVar(&lasts, "for", 0, "within this `time` from the quorum, such as 30m")
	flags.StringVar(&a.flags.Subject, "subject", "", "`text` that tells approvers what it is for")
	flags.StringArrayVar(&a.flags.Metadata, "metadata", nil, "a `KEY=VALUE` for them too (repeatable)")
	cmd.MarkFlagsOneRequired("count", "file")
	cmd.MarkFlagsMutuallyExclusive("count", "file")
	return cmd
}

// listFiles returns those digests of each file that the identity's key can be sent.
func (a *app) listFiles(
	ctx context.Context, s api.Service, identity string, paths []string,
) (files []audit.FileDigests, err error) {
	key, err := api.ActiveKey(ctx, s, identity)
	if err != nil {
		return nil, err
	}
	for _, path := range paths {
		all, err := a.digestFile(path)
		if err != nil {
			return nil, err
		}
		file := audit.FileDigests{SHA256: all.SHA256}
		for _, algorithm := range key.Algorithms() {
			if algorithm.Hash() == crypto.SHA384 {
				file.SHA384 = all.SHA384
			} else if algorithm.Hash() == crypto.SHA512 {
				file.SHA512 = all.SHA512
			}
		}
		files = append(files, file)
	}
	return files, nil
}
