package command

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/interceptor"
)

type logFlags struct {
	query        audit.Query
	since, until timeFlag
	fromSeq      decimalFlag
	file         string
	follow       bool
}

func (a *app) auditLogCommand() *cobra.Command {
	var f logFlags
	run := func(ctx context.Context, s *session.Session, _ []string) error {
		q, err := a.logQuery(&f)
		if err != nil {
			return err
		}
		if a.export == "" {
			return a.printLog(s.Lines(ctx, q, f.follow), &f)
		} else if a.flags.Server != "" {
			return usagef("give either DIR or --server")
		}
		return a.printLog(s.Host.Lines(ctx, q, f.follow), &f)
	}
	cmd := a.serviceCommand("log [DIR]",
		"List entries of the chain, or of the export in DIR; with --json, as they are stored", run)
	cmd.PreRunE = a.takeExport
	flags, q := cmd.Flags(), &f.query
	flags.StringArrayVarP(&q.Identities, "identity", "i", nil,
		"only entries of this `ID`, or of a pattern such as 'prod-*' (repeatable)")
	flags.StringVar((*string)(&q.Outcome), "outcome", "", "only this `outcome`: ok, refused or failed")
	flags.StringVar(&q.Subject, "subject", "", "only this run ID, file name or receipt `ID`")
	flags.StringVar((*string)(&q.Purpose), "purpose", "",
		"only this `purpose`: blob, certificate, receipt or checkpoint")
	flags.StringVar(&q.Caller, "caller", "", "only entries of the caller with this `name`")
	flags.StringVar(&q.KeyID, "key-id", "", "only entries of the key with this `ID`, or whose ID begins so")
	flags.StringVar(&q.ApprovalID, "approval", "", "only the entries of the request for approval with this `ID`")
	flags.StringVar(&f.file, "file", "", "only attempts to sign the contents of this `file`")
	flags.Var(&f.since, "since", "only entries from this time on")
	flags.Var(&f.until, "until", "only entries before this time")
	flags.Var(&f.fromSeq, "from-seq", "begin at the entry with this `seq`")
	flags.StringVar(&q.Origin, "origin", "", "begin in the chain with this `origin`, and go on through those after it")
	flags.BoolVarP(&f.follow, "follow", "f", false, "go on printing entries as they are written")
	return cmd
}

func (a *app) logQuery(f *logFlags) (audit.Query, error) {
	q := f.query
	q.Since, q.Until, q.FromSeq = f.since.Time, f.until.Time, int64(f.fromSeq)
	if _, err := q.Matcher(); err != nil || f.file == "" {
		return q, err
	}
	in, err := a.open(f.file)
	if err != nil {
		return q, err
	}
	defer in.Close()
	if q.File, err = audit.DigestFile(in); err != nil {
		return q, usagef("%w", err)
	}
	return q, nil
}

func (a *app) printLog(lines iter.Seq2[api.Line, error], f *logFlags) error {
	out, found, onTerminal := bufio.NewWriter(a.stdout), false, isTerminal(a.stdout)
	for line, err := range lines {
		if err != nil {
			return errors.Join(out.Flush(), err)
		}
		found = found || line.Entry != nil
		a.printLine(out, line, onTerminal)
		if !f.follow {
			continue
		}
		if err := out.Flush(); err != nil {
			return err
		}
	}
	if !found && f.file != "" {
		a.notef("no entry is of the contents of %s", f.file)
	}
	return out.Flush()
}

func (a *app) printLine(out io.Writer, line api.Line, onTerminal bool) {
	switch {
	case line.Entry == nil:
		a.notef("warning: %s", line.Warning)
	case a.json && onTerminal:
		a.reported = true
		fmt.Fprintf(out, "%s\n", escapeJSON(line.Bytes))
	case a.json: // a collector may hash the line
		a.reported = true
		fmt.Fprintf(out, "%s\n", line.Bytes)
	case line.Aside:
		fmt.Fprintln(out, interceptor.Printable(describeEntry(line.Entry)), "(kept beside the archive)")
	default:
		fmt.Fprintln(out, interceptor.Printable(describeEntry(line.Entry)))
	}
}

func describeEntry(e *audit.Entry) string {
	return fmt.Sprintf("%-4d %s %-7s %s", e.Seq, e.Time.Format(time.RFC3339), e.Event, e.Summary())
}
