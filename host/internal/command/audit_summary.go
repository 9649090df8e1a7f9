package command

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/internal/format/sheet"
)

func (a *app) auditSummaryCommand() *cobra.Command {
	var since, until timeFlag
	var identities []string
	run := func(ctx context.Context, s *session.Session, _ []string) error {
		if !until.IsZero() && !until.After(since.Time) {
			return usagef("--until must be after --since")
		}
		summary := sheet.NewSummary()
		q := audit.Query{Identities: identities, Since: since.Time, Until: until.Time}
		for line, err := range a.lines(ctx, s, q, false) {
			switch {
			case err != nil:
				return err
			case line.Entry == nil:
				a.notef("warning: %s", line.Warning)
			default:
				summary.Add(line.Entry)
			}
		}
		summary.Sort()
		return report(a, summary, func() { a.printSummary(summary) })
	}
	cmd := a.serviceCommand("summary [DIR]", "Sum up who signed, who approved and what changed", run)
	cmd.PreRunE = a.takeExport
	cmd.Flags().Var(&since, "since", "from this time on")
	cmd.Flags().Var(&until, "until", "before this time")
	cmd.Flags().StringArrayVarP(&identities, "identity", "i", nil, "only for this `ID` or pattern (repeatable)")
	return cmd
}

func (a *app) printSummary(s *sheet.Summary) {
	section := func(title string, rows [][]string) {
		if len(rows) == 1 {
			a.printf("%s: none", title)
			return
		}
		a.printf("%s:", title)
		a.printTable(rows)
	}
	rows := [][]string{{"IDENTITY", "CALLER", "SIGNED", "REFUSED", "FAILED", "PENDING"}}
	for _, t := range s.Signatures {
		counts := strings.Fields(fmt.Sprint(t.Signed, t.Refused, t.Failed, t.Pending))
		rows = append(rows, append([]string{cmp.Or(t.Identity, "-"), t.Caller}, counts...))
	}
	section("Signatures and refusals", rows)
	rows = [][]string{{"ID", "IDENTITY", "ASKED BY", "USES", "DECISIONS", "CLAIMED SUBJECT", "FOR"}}
	for _, r := range s.Approvals {
		rows = append(rows, []string{
			r.ID, r.Identity, cmp.Or(r.Caller, "(earlier)"), strconv.Itoa(r.Uses),
			cmp.Or(strings.Join(r.Decisions, ", "), "-"), strconv.Quote(r.Subject), r.Kind,
		})
	}
	a.printf("")
	section("Approvals", rows)
	rows = [][]string{{"SEQ", "TIME", "EVENT", "WHAT"}}
	for _, c := range s.Changes {
		rows = append(rows, []string{strconv.FormatInt(c.Seq, 10), c.Time.Format(time.RFC3339), c.Event, c.Summary})
	}
	a.printf("")
	section("Changes to keys and the configuration", rows)
}
