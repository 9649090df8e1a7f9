package command

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/internal/node"
)

func (a *app) pluginCheckCommand() *cobra.Command {
	var identity string
	var claims, metadata []string
	run := func(ctx context.Context, h *node.Host, args []string) error {
		check := h.PluginCheck()
		var noClaim, noMetadata error
		check.Claims, noClaim = session.ParsePairs("--claim", claims)
		check.Metadata, noMetadata = session.ParsePairs("--metadata", metadata)
		if err := cmp.Or(noClaim, noMetadata); err != nil {
			return err
		}
		result, err := check.Run(ctx, args[0], identity)
		if err != nil {
			return err
		}
		return verdict(a, result.OK, result, func() {
			a.printf("interceptor %s, identity %s", args[0], result.Identity)
			for line := range strings.SplitSeq(result.String(), "\n") {
				a.printf("%s", line)
			}
		})
	}
	cmd := a.hostCommand("check NAME", "Run the conformance suite on an interceptor", run)
	cmd.Long = cmd.Short + `.

It signs about twenty test messages with the identity's key, and the audit chain
records each. It makes no key, and exits 1 if a check fails.`
	cmd.Flags().StringVarP(&identity, "identity", "i", "",
		"the `ID` to check with (default: a pinned one that the interceptor covers)")
	cmd.Flags().StringArrayVar(&claims, "claim", nil, "a `NAME=VALUE` as from a caller's OIDC token (repeatable)")
	cmd.Flags().StringArrayVar(&metadata, "metadata", nil, "a `KEY=VALUE` as from a caller (repeatable)")
	return cmd
}
