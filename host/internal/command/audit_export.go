package command

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/internal/notary/auditor"
	"github.com/sealhost/sealhost/host/internal/record/transfer"
)

func (a *app) exportCommand() *cobra.Command {
	var ledger bool
	run := func(ctx context.Context, s *session.Session, args []string) (err error) {
		if args[0] == "" {
			return usagef("DIR is empty")
		}
		var e *transfer.Exported
		if s.Server != nil {
			e, err = transfer.Fetch(ctx, s.Server, filepath.Clean(args[0]), ledger)
		} else {
			e, err = s.Host.ExportAudit(ctx, args[0], ledger)
		}
		if err != nil {
			return err
		}
		return report(a, e, func() {
			a.printf("%s has %d lines of %s; %d bytes are new", args[0], e.Size, e.Origin, e.Added)
			if e.Covered == 0 {
				a.printf("no checkpoint covers them; run sealhost audit checkpoint, and export again")
			} else {
				a.printf("its last checkpoint covers %d of them", e.Covered)
			}
			for _, warning := range e.Warnings {
				a.printf("warning: %s", warning)
			}
		})
	}
	cmd := a.serviceCommand("export DIR",
		"Copy the chain, its checkpoints and the public keys into a folder; run again to add what is new", run)
	cmd.Flags().BoolVar(&ledger, "ledger", false, "also copy the receipt ledger, as for moving back to files")
	return cmd
}

// takeExport has the command read the export that its argument names, if it has one.
func (a *app) takeExport(_ *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	if info, err := os.Stat(args[0]); err != nil || !info.IsDir() {
		return usagef("%q is not a folder that sealhost audit export wrote", args[0])
	}
	a.export = args[0]
	return nil
}

// printVouchingKeys says on whose word each key was trusted.
func (a *app) printVouchingKeys(keys []*auditor.Key) {
	export, _ := filepath.Abs(a.export)
	for _, key := range keys {
		a.printf("key %s signed %d checkpoint(s)", key.VerifierKey, key.Checkpoints)
		namesKey := func(notary string) bool { return strings.EqualFold(notary, key.Identity+"="+key.KeyID) }
		switch {
		case key.Registry == "" || slices.ContainsFunc(a.notaries, namesKey):
			a.printf("  you gave this key")
		case filepath.Dir(key.Registry) != export || a.flags.TrustRoot != "":
			a.printf("  its ID is %s; it is from your registry %s", key.KeyID, key.Registry)
		default:
			a.printf("  its ID is %s; it is from the folder itself, on the word of whoever wrote that", key.KeyID)
			if key.PinnedBy != "" {
				a.printf("  the folder's chain says that %s pinned it, in entry %d", key.PinnedBy, key.PinnedSeq)
			}
			a.printf("  to rely on a key that you got another way, give it with --key or --trust-root")
		}
	}
}
