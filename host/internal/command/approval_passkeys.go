package command

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/internal/notary"
)

const maxApproversFile = 4 << 20

func (a *app) passkeysCommand() *cobra.Command {
	run := func(ctx context.Context, s *session.Session, _ []string) error {
		all, err := s.Passkeys(ctx)
		if err != nil {
			return err
		}
		if all = slices.DeleteFunc(all, func(p audit.Passkey) bool { return p.ConfirmedBy == "" }); len(all) == 0 {
			return usagef("no passkey is confirmed").
				WithHint("approvers add theirs in the console; then: sealhost approval passkeys list")
		}
		return printJSON(a, audit.PasskeyFile{Version: 1, Passkeys: all})
	}
	cmd := a.serviceCommand("passkeys", "Print the approvers' confirmed passkeys, as a file for --approvers", run)
	cmd.AddCommand(
		a.serviceCommand("list", "List the passkeys, confirmed or not", a.listPasskeys),
		a.changePasskeyCommand(audit.ActionConfirm, "Let a passkey count, once its owner has told you its ID"),
		a.changePasskeyCommand(audit.ActionRemove, "End a passkey, and the open approvals that it gave"),
	)
	return cmd
}

func (a *app) listPasskeys(ctx context.Context, s *session.Session, _ []string) error {
	all, err := s.Passkeys(ctx)
	if err != nil {
		return err
	}
	rows := [][]string{{"ID", "OWNER", "NAME", "ADDED", "CONFIRMED BY"}}
	for _, p := range all {
		rows = append(rows, []string{
			p.ID, p.String(), strconv.Quote(p.Name), p.Added.Format(time.RFC3339), cmp.Or(p.ConfirmedBy, "-"),
		})
	}
	return report(a, all, func() { a.printTable(rows) })
}

func (a *app) changePasskeyCommand(action, short string) *cobra.Command {
	return a.serviceCommand(action+" ID", short, func(ctx context.Context, s *session.Session, args []string) error {
		p, err := s.ChangePasskey(ctx, args[0], action)
		if err != nil {
			return err
		}
		return report(a, p, func() {
			a.printf("%sed the passkey %s of %v", strings.TrimSuffix(action, "e"), p.ID, p.Owner)
		})
	})
}

// approverFlags adds the flags that demand approvals by passkey.
func (a *app) approverFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&a.approvers, "approvers", "",
		"demand approvals by the passkeys in this `file`, from approval passkeys")
	cmd.Flags().Var(quorumFlag{(*decimalFlag)(&a.approverQuorum)}, "approver-quorum",
		"demand this `number` of those people (default: all)")
}

func (a *app) readApprovers() (approvers notary.Approvers, err error) {
	if a.approvers == "" {
		if a.approverQuorum > 0 {
			err = usagef("--approver-quorum goes with --approvers")
		}
		return approvers, err
	}
	data, err := a.readFile(a.approvers, maxApproversFile)
	if err != nil {
		return approvers, err
	}
	if approvers.Passkeys, err = audit.ParsePasskeys(data); err != nil {
		return approvers, fmt.Errorf("%s: %w", a.approvers, err)
	}
	if approvers.Quorum = a.approverQuorum; approvers.Quorum > len(approvers.People()) {
		err = usagef("--approver-quorum is more than the %d people in %s", len(approvers.People()), a.approvers)
	}
	return approvers, err
}
