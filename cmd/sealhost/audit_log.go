package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	followInterval = 200 * time.Millisecond
	maxLogLine     = 1<<20 + 1
)

type logFilter struct {
	identity, outcome, subject, purpose, caller string
	since, until                                timeFlag
}

func (f *logFilter) matches(e *audit.Entry) bool {
	is := func(want, got string) bool { return want == "" || want == got }
	return is(f.identity, e.Identity) && is(f.subject, e.Subject) && is(f.caller, e.Caller) &&
		is(f.outcome, string(e.Outcome)) && is(f.purpose, string(e.Purpose)) &&
		!e.Time.Before(f.since.Time) && (f.until.IsZero() || e.Time.Before(f.until.Time))
}

func (a *app) auditLogCommand() *cobra.Command {
	var f logFilter
	var follow bool
	cmd := a.hostCommand("log", "List the chain's entries; with --json, as they are stored", func(ctx context.Context, h *host.Host, _ []string) error {
		f.outcome, f.purpose = strings.ToLower(f.outcome), strings.ToLower(f.purpose)
		if !slices.Contains([]audit.Outcome{"", audit.OK, audit.Refused, audit.Failed}, audit.Outcome(f.outcome)) {
			return usagef("--outcome must be ok, refused or failed")
		}
		if f.purpose != "" && !slices.Contains(interceptor.Purposes(), interceptor.Purpose(f.purpose)) {
			return usagef("--purpose must be blob, certificate, receipt or checkpoint")
		}
		chains := h.ChainFiles()
		for i, path := range chains {
			if err := a.printLog(ctx, path, &f, follow && i == len(chains)-1); err != nil {
				return err
			}
		}
		return nil
	})
	flags := cmd.Flags()
	flags.StringVarP(&f.identity, "identity", "i", "", "only entries of this `ID`")
	flags.StringVar(&f.outcome, "outcome", "", "only this `outcome`: ok, refused or failed")
	flags.StringVar(&f.subject, "subject", "", "only this run ID, file name or receipt `ID`")
	flags.StringVar(&f.purpose, "purpose", "", "only this `purpose`: blob, certificate, receipt or checkpoint")
	flags.StringVar(&f.caller, "caller", "", "only entries of the caller with this `name`")
	flags.Var(&f.since, "since", "only entries from this time on")
	flags.Var(&f.until, "until", "only entries before this time")
	flags.BoolVarP(&follow, "follow", "f", false, "go on printing entries as they are written")
	return cmd
}

func (a *app) printLog(ctx context.Context, path string, filter *logFilter, follow bool) error {
	f, err := os.Open(path)
	if err != nil {
		return usagef("%w", err).WithHint("check --root and [audit] dir; sealhost audit verify tells whether a chain was lost")
	}
	defer f.Close()
	out := bufio.NewWriter(a.stdout)
	var in io.Reader = f
	if follow {
		in = &follower{ctx: ctx, file: f, idle: out.Flush}
	}
	lines := bufio.NewScanner(in)
	lines.Buffer(make([]byte, 64<<10), maxLogLine)
	for n := 1; lines.Scan() && ctx.Err() == nil; n++ {
		e, err := audit.ParseEntry(lines.Bytes())
		switch {
		case err != nil:
			a.notef("warning: line %d is no entry; sealhost audit verify tells whether a torn write left it", n)
		case !filter.matches(e):
		case a.json:
			a.reported = true
			fmt.Fprintf(out, "%s\n", lines.Bytes())
		default:
			fmt.Fprintln(out, printable(describeEntry(e)))
		}
	}
	if !follow && ctx.Err() != nil {
		return ctx.Err()
	}
	return errors.Join(lines.Err(), out.Flush())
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
	case audit.EventSign:
		what = fmt.Sprintf("%s %s %s %q via %s by %s", e.Outcome, e.Identity, e.Purpose, e.Subject, cmp.Or(e.Interceptor, "-"), e.Caller)
	default:
		what = fmt.Sprintf("%s %s by %s", e.Outcome, e.Action, e.Caller)
	}
	if e.Opaque {
		what += " (opaque)"
	}
	if e.Error != "" {
		what += ": " + e.Error
	}
	return fmt.Sprintf("%-4d %s %-7s %s", e.Seq, e.Time.Format(time.RFC3339), e.Event, what)
}

// A follower waits at the end of a file for more, until its context ends.
type follower struct {
	ctx    context.Context
	file   *os.File
	offset int64
	idle   func() error
}

func (f *follower) Read(p []byte) (int, error) {
	for {
		n, err := f.file.Read(p)
		if f.offset += int64(n); !errors.Is(err, io.EOF) {
			return n, err
		}
		open, err := f.file.Stat()
		if err != nil {
			return 0, err
		}
		if named, err := os.Stat(f.file.Name()); err != nil || !os.SameFile(open, named) || named.Size() < f.offset {
			return 0, fmt.Errorf("%s was deleted, replaced or cut", f.file.Name())
		}
		if err := f.idle(); err != nil {
			return 0, err
		}
		select {
		case <-time.After(followInterval):
		case <-f.ctx.Done():
			return 0, io.EOF
		}
	}
}
