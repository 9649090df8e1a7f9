package command

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/internal/node"
)

func (a *app) storeCommand() *cobra.Command {
	return group("store", "Set up the database that replicas share",
		a.storeInitCommand(),
		a.hostCommand("import", "Move the workspace's record into the empty database; its folders sign no more",
			a.importStore),
	)
}

func (a *app) storeInitCommand() *cobra.Command {
	var role string
	run := func(ctx context.Context, h *node.Host, _ []string) error {
		schema, err := h.InitStore(ctx, role)
		if err != nil {
			return err
		}
		return report(a, schema, func() {
			switch schema.Before {
			case 0:
				a.printf("made the schema, at version %d", schema.Version)
			case schema.Version:
				a.printf("the schema is at version %d already", schema.Version)
			default:
				a.printf("upgraded the schema from version %d to %d", schema.Before, schema.Version)
			}
			a.printf("the role %s may sign and import", role)
			for _, warning := range schema.Warnings {
				a.printf("warning: %s", warning)
			}
		})
	}
	cmd := a.hostCommand("init", "As the database's owner: make or upgrade the schema, and let a role sign", run)
	cmd.Flags().StringVar(&role, "role", "", "the `name` of the existing role that the replicas connect as")
	_ = cmd.MarkFlagRequired("role")
	return cmd
}

func (a *app) importStore(ctx context.Context, h *node.Host, _ []string) error {
	imported, err := h.ImportStore(ctx)
	if err != nil {
		return err
	}
	return report(a, imported, func() {
		if imported.Already {
			a.printf("this workspace's record was imported before")
		}
		a.printf("the database has %d lines of %s, %d archive(s) and the keys of %d identities",
			imported.Chain.Size, imported.Chain.Origin, imported.Archives, imported.Identities)
		if imported.Ledger != nil {
			a.printf("its receipt ledger has %d lines of %s", imported.Ledger.Size, imported.Ledger.Origin)
		}
		a.printf("%s signs no more", h.AuditDir())
	})
}
