package command

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/internal/format"
)

func (a *app) keyX509Command() *cobra.Command {
	change := &api.KeyChange{Action: "x509"}
	run := func(ctx context.Context, s *session.Session, args []string) (err error) {
		identity := args[0]
		if change.Identity = identity; (change.SelfSign == "") == (len(args) == 1) {
			return usagef("give either the FILE that a CA sent, or --self-sign SUBJECT")
		}
		if len(args) > 1 {
			if change.X509, err = a.readX509Chain(ctx, s, identity, args[1]); err != nil {
				return err
			}
		}
		key, err := s.ChangeKey(ctx, change)
		if err != nil {
			return err
		}
		expires := key.X509Expiry()
		if expires.Before(time.Now()) {
			a.notef("warning: it has expired, and most verifiers will refuse it")
		}
		return report(a, key, func() {
			a.printf("attached to %s: an X.509 chain of %d for %s, which expires on %s",
				identity, len(key.X509), format.X509Name(key.Key), expires.Format(time.DateOnly))
		})
	}
	cmd := a.serviceCommand("x509 ID [FILE]", "Attach the X.509 chain that a CA sent, or a self-signed one", run)
	cmd.Flags().StringVar(&change.SelfSign, "self-sign", "",
		"have the key vouch for itself as this `subject`, such as CN=Acme")
	cmd.Flags().Var((*decimalFlag)(&change.Days), "days", "how many `days` that lasts")
	cmd.MarkFlagsRequiredTogether("self-sign", "days")
	return cmd
}

// readX509Chain returns the DER of the identity's chain in a file.
func (a *app) readX509Chain(ctx context.Context, s api.Keyrings, identity, path string) ([]byte, error) {
	key, err := api.ActiveKey(ctx, s, identity)
	if err != nil {
		return nil, err
	}
	file, err := a.readFile(path, maxKeyFile)
	if err != nil {
		return nil, err
	}
	chain, err := format.ReadX509Chain(file, key)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if chain.Unused > 0 {
		a.notef("note: left out %d of the file's X.509 certificates, which did not issue the key's or its issuers'",
			chain.Unused)
	}
	return slices.Concat(chain.DER()...), nil
}
