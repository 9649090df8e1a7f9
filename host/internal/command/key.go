package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/client"
	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/internal/format/pubfile"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

const maxKeyFile = 1 << 20

func (a *app) keyCommand() *cobra.Command {
	return group("key", "Make, pin and retire keys",
		a.pinCommand("generate", "Make a key in the identity's back end, and pin it"),
		a.pinCommand("pin", "Pin the key that the identity's back end has"),
		a.pinCommand("import", "Pin a public key from a file"),
		a.pinCommand("rotate", "Retire the pinned key for the one that the back end now has, a new one or a file's"),
		a.revokeCommand(),
		a.keyX509Command(),
		a.keyPGPCommand(),
		a.keySyncCommand(),
		a.hostCommand("repair", "Make the registry and the audit chain agree on which keys are retired or revoked",
			a.repairKeys),
		a.serviceCommand("list", "List the pinned keys", a.listKeys),
		a.showCommand(),
	)
}

// pinCommand returns one of the commands that end with a new active key.
func (a *app) pinCommand(name, short string) *cobra.Command {
	var publicKey string
	var algorithms, usage []string
	var local bool
	change := &api.KeyChange{Action: name}
	run := func(ctx context.Context, s *session.Session, args []string) (err error) {
		change.Identity, change.Usage = args[0], typed[interceptor.Purpose](usage)
		change.Algorithms = typed[interceptor.Algorithm](algorithms)
		if name == "pin" && s.Server != nil && !local {
			if local, err = lacksAdmin(ctx, s.Server); err != nil {
				return err
			}
		}
		pinned := &api.Key{Identity: args[0]}
		switch {
		case publicKey != "":
			pinned.Key, err = a.importKey(ctx, s.Host, args[0], publicKey, keys.OptionsOf(change))
		case local && s.Server != nil:
			pinned.Key, err = pinServersKey(ctx, s, args[0], keys.OptionsOf(change))
		default:
			pinned, err = s.ChangeKey(ctx, change)
		}
		if err != nil {
			return err
		}
		key := pinned.Key
		return report(a, pinned, func() {
			a.printf("pinned %s: %s %s",
				args[0], interceptor.JoinAlgorithms(key.Algorithms()), cmp.Or(key.ID, "(opaque)"))
			if pinned.Backend != "" {
				a.printf("back end: %s", describeBackend(s, pinned.Backend))
			}
		})
	}
	cmd := a.serviceCommand(name+" ID", short, run)
	cmd.Flags().StringSliceVar(&algorithms, "algorithm", nil,
		"the `name` of one of "+strings.Trim(fmt.Sprint(interceptor.Algorithms()), "[]")+
			" (repeatable for RSA; the first is the default)")
	cmd.Flags().StringSliceVar(&usage, "usage", nil,
		"the key's `purpose`: blob, certificate, receipt or checkpoint (default: that of its first signature)")
	if name == "import" || name == "rotate" {
		cmd.Flags().StringVar(&publicKey, "public-key", "",
			"a `file` with the public key or its X.509 chain: PEM, DER, PKCS#7, OpenSSH or JSON")
	}
	if name == "generate" || name == "rotate" {
		cmd.Flags().IntVar(&change.RSABits, "rsa-bits", 0,
			"the `size` of a new RSA key (default: that of the key before, or 3072)")
	}
	switch name {
	case "pin":
		cmd.Flags().BoolVar(&local, "local", false,
			"pin the server's key on this machine, as any caller but an admin does")
	case "import":
		_ = cmd.MarkFlagRequired("public-key")
	case "rotate":
		cmd.Flags().BoolVar(&change.Generate, "generate", false, "make the new key; the back end keeps the old one")
		cmd.MarkFlagsMutuallyExclusive("generate", "public-key")
	}
	return cmd
}

func typed[T ~string](names []string) (values []T) {
	for _, name := range names {
		values = append(values, T(name))
	}
	return values
}

// lacksAdmin is true without a token too, since a public key needs none.
func lacksAdmin(ctx context.Context, server *client.Client) (bool, error) {
	me, err := server.Caller(ctx)
	if interceptor.KindOf(err) == interceptor.Invalid && !client.Answered(err) {
		return true, nil
	}
	return err == nil && !slices.Contains(me.Actions, api.ActionAdmin), err
}

// pinServersKey pins on this machine the key that the server has now, with its usage.
func pinServersKey(ctx context.Context, s *session.Session, identity string, opts keys.Options) (*registry.Key, error) {
	theirs, _, err := s.Server.PublicKey(ctx, identity)
	if err != nil {
		return nil, err
	}
	if len(opts.Usage) == 0 && audit.Limits(theirs.Usage) {
		opts.Usage = theirs.Usage
	}
	if opts.Algorithm == "" {
		opts.SetAlgorithms(theirs.Algorithms())
	}
	return s.Host.Keys.Import(ctx, identity, theirs.SPKI, opts)
}

// describeBackend points out a key that is in no HSM and no KMS.
func describeBackend(s *session.Session, name string) string {
	isFallback := func(p plugin.Description) bool { return p.Name == name && p.Fallback }
	switch {
	case s.Server != nil:
		return name + ", at " + s.Server.URL()
	case slices.ContainsFunc(s.Host.Router.Describe(), isFallback):
		return name + " (a key in a file or in the environment)"
	}
	return name
}

func (a *app) importKey(
	ctx context.Context, h *node.Host, identity, path string, opts keys.Options,
) (*registry.Key, error) {
	text, err := a.readFile(path, maxKeyFile)
	if err != nil {
		return nil, err
	}
	found, err := pubfile.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if found.Algorithm.IsRSA() { // any other key has only one
		opts.Algorithm = cmp.Or(opts.Algorithm, found.Algorithm)
	}
	key, err := h.Keys.Import(ctx, identity, found.SPKI, opts)
	if err == nil && found.Certified {
		a.notef("note: only the X.509 certificate's key is pinned; its issuer, names and dates are not checked")
	}
	return key, err
}

func (a *app) revokeCommand() *cobra.Command {
	change, local := &api.KeyChange{Action: "revoke"}, false
	run := func(ctx context.Context, s *session.Session, args []string) error {
		var service api.Service = s
		if change.Identity = args[0]; local {
			service = s.Host
		}
		key, err := service.ChangeKey(ctx, change)
		if err != nil {
			return err
		}
		if !local && s.Server == nil && s.Host.Keys.IsRemote(ctx, args[0], key.Key) {
			return interceptor.Errorf(interceptor.Denied,
				"this acted only locally: the server still signs with the key, and other machines trust it").
				WithHint("run it there, or as an admin with --server URL; for this machine alone, give --local")
		}
		key.Reason = change.Reason
		return report(a, key, func() { a.printf("revoked %s: %s %s", args[0], key.Algorithm, key.ID) })
	}
	cmd := a.serviceCommand("revoke ID", "Withdraw all trust in a key, and in whatever it signed", run)
	cmd.Flags().StringVar(&change.KeyID, "key-id", "", "the `ID` of the key (default: the active one)")
	cmd.Flags().StringVar(&change.Reason, "reason", "", "`text` for the record")
	cmd.Flags().BoolVar(&local, "local", false, "revoke only this machine's pin of a server's key")
	return cmd
}

func (a *app) repairKeys(ctx context.Context, h *node.Host, _ []string) error {
	repairs, err := h.Keys.Repair(ctx)
	if err != nil && len(repairs) == 0 {
		return err
	}
	return errors.Join(err, report(a, repairs, func() {
		for _, r := range repairs {
			a.printf("the %s now has the key %.16s of %s as %s", r.In, r.Key.ID, r.Identity, r.Key.Status)
		}
		if len(repairs) == 0 {
			a.printf("the registry and the audit chain agree")
		}
	}))
}
