package command

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"net"
	"slices"
	"strings"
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
	cmd := a.serviceCommand("log [DIR]", "List entries of the chain, or of the export in DIR; with --json, as they are stored", func(ctx context.Context, s *session.Session, _ []string) error {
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
	})
	cmd.PreRunE = a.takeExport
	flags, q := cmd.Flags(), &f.query
	flags.StringArrayVarP(&q.Identities, "identity", "i", nil, "only entries of this `ID`, or of a pattern such as 'prod-*' (repeatable)")
	flags.StringVar((*string)(&q.Outcome), "outcome", "", "only this `outcome`: ok, refused or failed")
	flags.StringVar(&q.Subject, "subject", "", "only this run ID, file name or receipt `ID`")
	flags.StringVar((*string)(&q.Purpose), "purpose", "", "only this `purpose`: blob, certificate, receipt or checkpoint")
	flags.StringVar(&q.Caller, "caller", "", "only entries of the caller with this `name`")
	flags.StringVar(&q.KeyID, "key-id", "", "only entries of the key with this `ID`, or whose ID begins so")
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
	var what string
	switch e.Event {
	case audit.EventGenesis:
		what = e.Origin
	case audit.EventRecovered:
		what = fmt.Sprintf("after %d torn line(s)", e.BadLines)
	case audit.EventKey:
		what = fmt.Sprintf("%s %s %s %.16s by %s", e.Action, e.Identity, e.Algorithm, e.KeyID, e.Caller)
		if e.Reason != "" {
			what += " (" + e.Reason + ")"
		}
	case audit.EventSign:
		what = fmt.Sprintf("%s %s %s %q via %s by %s", e.Outcome, e.Identity, e.Purpose, e.Subject, cmp.Or(e.Interceptor, "-"), e.Caller)
	case audit.EventApproval:
		what = fmt.Sprintf("%s %s by %s: %s %s %q, SHA-256 %s", e.Action, e.ApprovalID, e.Caller, e.Identity, e.Purpose, e.Subject, cmp.Or(e.ArtefactSHA256, "unknown"))
		if e.Comment != "" {
			what += fmt.Sprintf(", with the comment %q", e.Comment)
		}
	case audit.EventConfig:
		what = "SHA-256 " + e.ConfigSHA256
		for _, rule := range e.Rules {
			what += fmt.Sprintf("; %s needs %d of %s", strings.Join(rule.Identities, " "), rule.Quorum, strings.Join(rule.Approvers, ", "))
		}
	case audit.EventRollover:
		what = "by " + e.Caller
	case audit.EventRestate:
		what = string(e.State)
	case audit.EventResume:
		what = fmt.Sprintf("%s of the %s by %s", e.Action, e.Log, e.Caller)
		if e.Reason != "" {
			what += fmt.Sprintf(": %q", e.Reason)
		}
	default:
		what = fmt.Sprintf("%s %s by %s", e.Outcome, e.Action, e.Caller)
	}
	if e.Auth != nil {
		what += " (" + describeAuth(e.Auth) + ")"
	}
	if len(e.Approvers) > 0 {
		what += fmt.Sprintf(", approved by %s in %s", strings.Join(e.Approvers, " and "), e.ApprovalID)
	}
	for _, name := range slices.Sorted(maps.Keys(e.Metadata)) {
		what += fmt.Sprintf(", %s=%q", name, e.Metadata[name])
	}
	if e.SubjectClaimed {
		what += " (the subject is the caller's word)"
	}
	if e.Opaque {
		what += " (opaque)"
	}
	if e.Error != "" {
		what += ": " + e.Error
	}
	return fmt.Sprintf("%-4d %s %-7s %s", e.Seq, e.Time.Format(time.RFC3339), e.Event, what)
}

// describeAuth is brief; --json has the rest.
func describeAuth(auth *audit.Auth) string {
	text := auth.Method
	if name := cmp.Or(auth.Subject, auth.ClientName); name != "" {
		text += fmt.Sprintf(" %q", name)
	}
	if address, _, err := net.SplitHostPort(auth.Peer); err == nil {
		text += " from " + address
	}
	if auth.ProxyForwardedFor != "" {
		text += fmt.Sprintf(", which says for %q", auth.ProxyForwardedFor)
	}
	return text
}
