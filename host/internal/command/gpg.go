package command

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/command/gpg"
	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/internal/format/pgp"
)

// GPG is like [Main] for the program that stands in for gpg.
func GPG(version string) {
	start(version, func(a *app, ctx context.Context, args []string) int {
		a.flags.Beside = true
		return a.finish(ctx, a.runGPG(session.WhileParentLives(ctx), args))
	})
}

func (a *app) runGPG(ctx context.Context, args []string) error {
	if gpg.Verifies(args) {
		code, err := gpg.RunReal(ctx, args)
		return cmp.Or[error](err, exitStatus(code))
	}
	call, err := gpg.Parse(args)
	switch {
	case err != nil:
		return err
	case call.About:
		fmt.Fprintf(a.result(), gpg.About, a.version)
		return nil
	case sameFile(call.Input, call.Output):
		return usagef("--output would replace the file that is signed")
	}
	s, err := a.openSession()
	if err != nil {
		return err
	}
	defer s.Close()
	req, err := gpgRequest(ctx, s, call)
	if err != nil {
		return err
	}
	in, err := a.open(call.Input)
	if err != nil {
		return err
	}
	defer in.Close()
	r := bufio.NewReader(in)
	req.Subject = call.Subject(r)
	var sig *api.Signature
	err = a.writeOutput(call.Output, func(w io.Writer) (err error) {
		sig, err = pgp.Sign(ctx, s, req, call.Form, r, w)
		return err
	})
	if err == nil && call.Status != nil {
		_, err = io.WriteString(call.Status, pgp.Status(sig))
	}
	return err
}

func gpgRequest(ctx context.Context, s api.Service, call *gpg.Call) (req api.SignRequest, err error) {
	list, err := s.ListKeys(ctx)
	if err != nil {
		return req, err
	}
	key, err := gpg.FindKey(list, cmp.Or(call.User, os.Getenv("SEALHOST_IDENTITY")))
	if err != nil {
		return req, err
	}
	req.Identity, req.KeyID = key.Identity, key.ID
	if call.Hash != 0 {
		req.Algorithm, err = pgp.Algorithm(key.Identity, key.Key, call.Hash)
	}
	return req, err
}
