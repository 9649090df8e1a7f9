package command

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/internal/node"
)

func (a *app) pluginCheckCommand() *cobra.Command {
	var identity string
	run := func(ctx context.Context, h *node.Host, args []string) error {
		result, err := h.CheckPlugin(ctx, args[0], identity)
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
	return cmd
}
