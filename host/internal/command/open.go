package command

import (
	"cmp"
	"context"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/internal/node"
)

// An action is what a command does, with a session.
type action func(ctx context.Context, s *session.Session, args []string) error

// serviceCommand returns a command that works here and against a server alike.
func (a *app) serviceCommand(use, short string, run action) *cobra.Command {
	cmd := a.pinsCommand(use, short, run)
	a.serverFlags(cmd)
	return cmd
}

func (a *app) serverFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&a.flags.Server, "server", "", "ask the server at this `URL` (default $SEALHOST_SERVER)")
	cmd.Flags().StringVar(&a.flags.TokenSource, "token-source", "",
		"the `source` of its token: env:NAME, file:/path or github:AUDIENCE (default env:SEALHOST_TOKEN)")
}

// pinsCommand returns a command that uses this machine's pins, even beside a server.
func (a *app) pinsCommand(use, short string, run action) *cobra.Command {
	return a.command(use, short, func(ctx context.Context, args []string) error {
		s, err := a.openSession()
		if err != nil {
			return err
		}
		defer s.Close()
		return run(ctx, s, args)
	})
}

// hostCommand returns a command for the machine that has the keys and the record.
func (a *app) hostCommand(
	use, short string, run func(ctx context.Context, h *node.Host, args []string) error,
) *cobra.Command {
	return a.pinsCommand(use, short, func(ctx context.Context, s *session.Session, args []string) error {
		if err := a.checkIsHost(s.Host.Config); err != nil {
			return err
		}
		return run(ctx, s.Host, args)
	})
}

// checkIsHost refuses on a machine that is set to use a server. An export is the same anywhere.
func (a *app) checkIsHost(cfg *config.Config) error {
	address, namedBy := a.flags.ServerOf(cfg)
	if address == "" || a.export != "" {
		return nil
	}
	return usagef("%s works on a host's own keys and record, and %s names a server", a.name, namedBy).
		WithHint("run it on the server's machine, without that setting")
}

func (a *app) openSession() (*session.Session, error) {
	opts, err := a.hostOptions()
	if err != nil {
		return nil, err
	}
	if address, _ := a.flags.ServerOf(opts.Config); address == "" && a.flags.TokenSource != "" {
		return nil, usagef("--token-source goes with --server")
	}
	return a.flags.Open(opts, a.stderr)
}

// hostOptions settles each setting from its flag, the environment and the file.
func (a *app) hostOptions() (opts node.Options, err error) {
	if opts, err = a.flags.Workspace(a.stderr); err != nil {
		return opts, err
	}
	opts.Version, opts.Offline = a.version, a.offline
	if a.export != "" {
		if opts.Export, err = filepath.Abs(a.export); err != nil {
			return opts, err
		}
	}
	if a.issuer != nil {
		opts.ReceiptIdentity = cmp.Or(*a.issuer, opts.Config.PSI.Identity, api.DefaultIdentity)
	}
	if opts.Notaries, err = chooseSigners(a.notaries, nil); err != nil {
		return opts, err
	}
	opts.Witnesses, opts.WitnessQuorum = a.witnesses, a.witnessQuorum
	opts.Approvers, err = a.readApprovers()
	return opts, err
}
