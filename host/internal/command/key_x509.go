package command

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/internal/format"
	"github.com/sealhost/sealhost/host/registry"
)

func (a *app) keyX509Command() *cobra.Command {
	var name string
	var days decimalFlag
	run := func(ctx context.Context, s *session.Session, args []string) error {
		identity := args[0]
		if (name == "") == (len(args) == 1) {
			return usagef("give either the FILE that a CA sent, or --self-sign SUBJECT")
		}
		if err := a.checkIsHost(s.Host.Config); err != nil {
			return err
		}
		key, err := api.ActiveKey(ctx, s, identity)
		if err != nil {
			return err
		}
		var chain *format.X509Chain
		if name == "" {
			chain, err = a.readX509Chain(args[1], key)
		} else {
			chain, err = format.SelfSign(name, int(days), func(subject string) (*api.Signer, error) {
				return api.NewSigner(ctx, s, identity, subject)
			})
		}
		if err != nil {
			return err
		}
		if key, err = s.Host.Keys.AttachX509(ctx, identity, key.ID, chain); err != nil {
			return err
		}
		expires := key.X509Expiry()
		if expires.Before(time.Now()) {
			a.notef("warning: it has expired, and most verifiers will refuse it")
		}
		return report(a, api.Key{Identity: identity, Key: key, X509Expires: expires}, func() {
			a.printf("attached to %s: an X.509 chain of %d for %s, which expires on %s",
				identity, len(key.X509), chain.Name(), expires.Format(time.DateOnly))
		})
	}
	cmd := a.pinsCommand("x509 ID [FILE]", "Attach the X.509 chain that a CA sent, or a self-signed one", run)
	cmd.Flags().StringVar(&name, "self-sign", "", "have the key vouch for itself as this `subject`, such as CN=Acme")
	cmd.Flags().Var(&days, "days", "how many `days` that lasts")
	cmd.MarkFlagsRequiredTogether("self-sign", "days")
	return cmd
}

func (a *app) readX509Chain(path string, key *registry.Key) (*format.X509Chain, error) {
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
	return chain, nil
}
