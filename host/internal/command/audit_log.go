package command

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/internal/format/sheet"
	"github.com/sealhost/sealhost/interceptor"
)

type logFlags struct {
	query        audit.Query
	since, until timeFlag
	fromSeq      decimalFlag
	file         string
	follow, csv  bool
}

func (a *app) auditLogCommand() *cobra.Command {
	var f logFlags
	run := func(ctx context.Context, s *session.Session, _ []string) error {
		q, err := a.logQuery(&f)
		if err != nil {
			return err
		}
		if f.csv && a.json {
			return usagef("give either --csv or --json")
		}
		// The subject of a file is its name without the folder, unless the signer gave another.
		if name := filepath.Base(q.Subject); q.Subject != "" && name != q.Subject && a.findsNothing(ctx, s, q) {
			a.notef("note: no entry has the subject %q, so this looks for %q", q.Subject, name)
			q.Subject = name
		}
		return a.printLog(a.lines(ctx, s, q, f.follow), &f)
	}
	cmd := a.serviceCommand("log [DIR]",
		"List entries of the chain, or of the export in DIR; with --json, as they are stored", run)
	cmd.PreRunE = a.takeExport
	flags, q := cmd.Flags(), &f.query
	flags.StringArrayVarP(&q.Identities, "identity", "i", nil,
		"only entries of this `ID`, or of a pattern such as 'prod-*' (repeatable)")
	flags.StringVar((*string)(&q.Outcome), "outcome", "", "only this `outcome`: ok, refused, failed or pending")
	flags.StringVar(&q.Subject, "subject", "", "only this run ID, file name or receipt `ID`")
	flags.StringVar((*string)(&q.Purpose), "purpose", "",
		"only this `purpose`: blob, certificate, receipt or checkpoint")
	flags.StringVar(&q.Caller, "caller", "", "only entries of the caller with this `name`")
	flags.StringVar(&q.KeyID, "key-id", "", "only entries of the key with this `ID`, or its first 8 or more digits")
	flags.StringVar(&q.ApprovalID, "approval", "", "only the entries of the request for approval with this `ID`")
	flags.StringVar(&f.file, "file", "", "only attempts to sign the contents of this `file`")
	flags.StringVar(&q.Digest, "digest", "", "only entries of the image or the file with this `digest`, as sha256:HEX")
	flags.StringVar(&q.Event, "event", "", "only entries of this `event`, such as sign, key or approval")
	flags.BoolVar(&f.csv, "csv", false, "print rows for a spreadsheet, with ' before what could be a formula")
	flags.Var(&f.since, "since", "only entries from this time on")
	flags.Var(&f.until, "until", "only entries before this time")
	flags.Var(&f.fromSeq, "from-seq", "begin at the entry with this `seq`")
	flags.StringVar(&q.Origin, "origin", "", "begin in the chain with this `origin`, and go on through those after it")
	flags.BoolVarP(&f.follow, "follow", "f", false, "go on printing entries as they are written")
	return cmd
}

// lines looks in the export that the command was given, or else in the session's record.
func (a *app) lines(ctx context.Context, s *session.Session, q audit.Query, follow bool) iter.Seq2[api.Line, error] {
	switch {
	case a.export == "":
		return s.Lines(ctx, q, follow)
	case a.flags.Server != "":
		return func(yield func(api.Line, error) bool) { yield(api.Line{}, usagef("give either DIR or --server")) }
	}
	return s.Host.Lines(ctx, q, follow)
}

func (a *app) findsNothing(ctx context.Context, s *session.Session, q audit.Query) bool {
	for line, err := range a.lines(ctx, s, audit.Query{Subject: q.Subject}, false) {
		if err != nil || line.Entry != nil {
			return false
		}
	}
	return true
}

func (a *app) logQuery(f *logFlags) (audit.Query, error) {
	q := f.query
	q.Since, q.Until, q.FromSeq = f.since.Time, f.until.Time, int64(f.fromSeq)
	if _, err := q.Matcher(); err != nil || f.file == "" {
		return q, err
	}
	var err error
	q.File, err = a.digestFile(f.file)
	return q, err
}

func (a *app) printLog(lines iter.Seq2[api.Line, error], f *logFlags) error {
	out, found, onTerminal := bufio.NewWriter(a.stdout), false, isTerminal(a.stdout)
	var rows *sheet.CSV
	flush := out.Flush
	if f.csv {
		rows = sheet.NewCSV(a.stdout)
		flush = rows.Flush
	}
	for line, err := range lines {
		if err != nil && !found {
			return err
		} else if err != nil {
			return errors.Join(flush(), err)
		}
		found = found || line.Entry != nil
		if f.csv && line.Entry != nil {
			rows.Add(line.Origin, line.Entry)
		} else {
			a.printLine(out, line, onTerminal)
		}
		if !f.follow {
			continue
		}
		if err := flush(); err != nil {
			return err
		}
	}
	if !found && f.file != "" {
		a.notef("no entry is of the contents of %s", f.file)
	} else if q := f.query; !found && q.Subject+q.Caller+strings.Join(q.Identities, "") != "" {
		a.notef("no entry matches; a subject, a caller and an identity must be whole, and in their own letter case")
	}
	return flush()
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
