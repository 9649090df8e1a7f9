package command

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/internal/format/pgp"
	"github.com/sealhost/sealhost/interceptor"
)

func (a *app) approvalCommand() *cobra.Command {
	return group("approval", "See and decide the requests that wait for approval",
		a.approvalListCommand(), a.approvalShowCommand(),
		a.decideCommand(audit.ActionApprove, "Approve a request, for one signature"),
		a.decideCommand(audit.ActionDeny, "Deny a request, which ends it"),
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

// approvalFor returns a request, which must be for the file unless that is "".
func (a *app) approvalFor(ctx context.Context, s api.Service, id, file string) (*audit.Approval, error) {
	r, err := s.Approval(ctx, id)
	if err != nil || file == "" {
		return r, err
	}
	return r, a.checkFile(r, file)
}

// checkFile returns an error unless the request is for the contents of a file.
func (a *app) checkFile(r *audit.Approval, path string) error {
	in, err := a.open(path)
	if err != nil {
		return err
	}
	defer in.Close()
	if r.SignedAs != "" {
		if err := pgp.CheckName(in, r.SignedAs); err != nil {
			return interceptor.Errorf(interceptor.Denied, "request %s is not for %s: %w", r.ID, path, err).
				WithHint("ask %s for the very bytes", r.Caller)
		}
		return nil
	}
	forms := []io.Reader{in}
	hint := "a tool such as git or cosign sign has a statement about the artefact signed, and not the artefact"
	if r.Purpose == interceptor.Certificate {
		hint = "certify keeps them in reports/pending"
		if forms, err = certificateForms(in); err != nil {
			return usagef("%s: %w", path, err)
		}
	}
	requested := new(audit.Entry)
	requested.ArtefactSHA256 = r.ArtefactSHA256
	requested.PayloadSHA256, requested.PayloadKind = r.PayloadSHA256, r.PayloadKind
	var whole string
	for _, form := range forms {
		digests, err := audit.DigestFile(form)
		if err != nil {
			return usagef("%w", err)
		}
		isOfFile, err := audit.Query{File: digests}.Matcher()
		if err != nil {
			return err
		}
		if isOfFile(requested) {
			return nil
		}
		whole = cmp.Or(whole, digests.SHA256)
	}
	return interceptor.Errorf(interceptor.Denied, "request %s is not for %s, whose SHA-256 is %s", r.ID, path, whole).
		WithHint("ask %s for the very bytes; %s", r.Caller, hint)
}

// certificateForms returns the bytes of a certificate, and what some keys sign in
// their place.
func certificateForms(in io.Reader) (forms []io.Reader, err error) {
	signed, err := io.ReadAll(io.LimitReader(in, certificate.MaxSize+1))
	if err != nil {
		return nil, err
	}
	if len(signed) > certificate.MaxSize {
		return nil, errors.New("it is larger than a certificate can be")
	}
	for _, message := range certificate.Messages(signed) {
		forms = append(forms, bytes.NewReader(message))
	}
	return forms, nil
}

func (a *app) approvalShowCommand() *cobra.Command {
	var file string
	const short = "Show who asks for what, and who has decided"
	cmd := a.serviceCommand("show ID", short, func(ctx context.Context, s *session.Session, args []string) error {
		r, err := a.approvalFor(ctx, s, args[0], file)
		if err != nil {
			return err
		}
		return report(a, r, func() { a.printApproval(r, file) })
	})
	cmd.Flags().StringVar(&file, "file", "", "fail unless the request is for the contents of this `file`")
	return cmd
}

func (a *app) decideCommand(decision, short string) *cobra.Command {
	var file, comment string
	cmd := a.serviceCommand(decision+" ID", short, func(ctx context.Context, s *session.Session, args []string) error {
		if s.Server == nil {
			return usagef("a decision needs --server").WithHint("only the server can tell who you are, by your token")
		}
		if file != "" {
			if _, err := a.approvalFor(ctx, s, args[0], file); err != nil {
				return err
			}
		}
		r, err := s.Server.Decide(ctx, args[0], &api.Decision{Decision: decision, Comment: comment})
		if err != nil {
			return err
		}
		return report(a, r, func() { a.printApproval(r, file) })
	})
	cmd.Flags().StringVar(&comment, "comment", "", "`text` for the record")
	if decision == audit.ActionApprove {
		cmd.Flags().StringVar(&file, "file", "", "approve only if the request is for the contents of this `file`")
	}
	return cmd
}
