package command

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/internal/node"
)

func (a *app) rolloverCommand() *cobra.Command {
	var identity string
	run := func(ctx context.Context, h *node.Host, _ []string) error {
		r, err := h.Notary.Rollover(ctx, h.Chain, identity)
		if err != nil {
			return err
		}
		return report(a, r, func() {
			if !r.Needed {
				a.printf("the record is in a database, which needs no rollover; nothing was changed")
				return
			}
			a.printf("closed %s at %d lines, under a checkpoint; it is now %s",
				r.Closed.Origin, r.Closed.Size, r.Archive)
			a.printf("the record goes on as %s", r.Origin)
		})
	}
	cmd := a.hostCommand("rollover", "Close the chain's file under a checkpoint, archive it, and start a new one", run)
	cmd.Flags().StringVarP(&identity, "identity", "i", "",
		"the `ID` that signs the checkpoints (default: identity under [audit])")
	return cmd
}
