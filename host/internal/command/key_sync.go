package command

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/internal/keys/keysync"
)

func (a *app) keySyncCommand() *cobra.Command {
	run := func(ctx context.Context, s *session.Session, _ []string) error {
		if s.Server == nil {
			return usagef("there is no server to ask").WithHint("name it with --server or SEALHOST_SERVER")
		}
		done, err := s.Host.SyncKeys(ctx, s.Server.StateKeys)
		if done == nil {
			return err
		}
		return errors.Join(err, report(a, done, func() { a.printSync(done, err == nil) }))
	}
	cmd := a.serviceCommand("sync", "Bring over a server's rotations and revocations of the pinned keys", run)
	cmd.Flags().StringArrayVar(&a.notaries, "notary", nil,
		"take the word of this `ID[=KEY_ID]` (default: the identity under [audit]; repeatable)")
	return cmd
}

func (a *app) printSync(done *keysync.Report, whole bool) {
	for _, change := range done.Changes {
		switch {
		case change.Action == audit.ActionRevoke:
			a.printf("revoked %s: %s", change.Identity, change.KeyID)
		case change.PreviousKeyID == "":
			a.printf("amended %s: %s", change.Identity, change.KeyID)
		default:
			a.printf("rotated %s: %.16s to %s", change.Identity, change.PreviousKeyID, change.KeyID)
		}
	}
	if len(done.Others) > 0 {
		a.notef("not the server's under that name, so no rotation is followed: %s", strings.Join(done.Others, ", "))
	}
	if whole {
		a.printf("the pins are up to date, on the word of %s", done.Notary)
	}
}
