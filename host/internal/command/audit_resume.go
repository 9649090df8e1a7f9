package command

import (
	"cmp"
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/host/internal/record/recovery"
)

func (a *app) restoreCommand() *cobra.Command {
	var origin string
	run := func(ctx context.Context, h *node.Host, _ []string) error {
		r, err := h.Recovery(ctx).Restore(ctx, origin)
		if err != nil {
			return err
		}
		return report(a, r, func() {
			a.printf("restored %d lines of %s; the record goes on as %s", r.Restored.Size, r.Restored.Origin, r.Origin)
			a.printLeftovers(r)
		})
	}
	cmd := a.hostCommand("restore", "Bring a lost chain back from the mirror", run)
	cmd.Flags().StringVar(&origin, "origin", "",
		"the chain's `origin` (default: this folder's, or the mirror's only one)")
	return cmd
}

func (a *app) acceptLossCommand() *cobra.Command {
	var reason string
	run := func(ctx context.Context, h *node.Host, _ []string) error {
		resumed, err := h.Recovery(ctx).AcceptLoss(ctx, reason)
		if len(resumed) == 0 {
			return err
		}
		// The chain may have been resumed, and then the ledger failed.
		return errors.Join(err, report(a, resumed, func() {
			for _, r := range resumed {
				a.printAccepted(r)
			}
		}))
	}
	cmd := a.hostCommand("accept-loss", "Go on signing after lines of the record are gone for good", run)
	cmd.Long = cmd.Short + `.

Every line that is left is archived, and the audit chain or the receipt ledger
goes on under a new origin. An entry records who decided that, and why. Look for
a whole copy first: putting one back needs no command.`
	cmd.Flags().StringVar(&reason, "reason", "", "the `text` for the auditors: what happened")
	_ = cmd.MarkFlagRequired("reason")
	return cmd
}

func (a *app) printAccepted(r *recovery.Restoration) {
	if r.Restored.Size > 0 {
		a.printf("archived %d lines of %s; the %s goes on as %s", r.Restored.Size, r.Restored.Origin, r.Log, r.Origin)
	} else {
		a.printf("no line was left; the %s goes on as %s", r.Log, r.Origin)
	}
	if r.Lost != nil && r.Lost.Size > 0 {
		a.printf("on record as lost: %s had reached line %d", r.Lost.Origin, r.Lost.Size)
	}
	a.printLeftovers(r)
}

func (a *app) printLeftovers(r *recovery.Restoration) {
	for _, key := range r.Revoked {
		a.printf("carried over: the key %s of %s is revoked",
			key.KeyID, cmp.Or(key.Identity, "an identity that is lost"))
	}
	if r.SetAside != "" {
		a.printf("what was there before is in %s", r.SetAside)
	}
	for _, warning := range r.Warnings {
		a.printf("warning: %s", warning)
	}
}
