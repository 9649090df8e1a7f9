package main

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// printable escapes what a terminal would act on, or would not show.
func printable(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return b.String()
}

// printf prints one line of a result. Users' text in it stays text.
func (a *app) printf(format string, args ...any) {
	fmt.Fprintln(a.stdout, printable(fmt.Sprintf(format, args...)))
}

// notef prints one line that is no part of the result.
func (a *app) notef(format string, args ...any) {
	fmt.Fprintln(a.stderr, printable(fmt.Sprintf(format, args...)))
}

func printJSON[T any](a *app, v T) error {
	a.reported = true
	data, err := json.Marshal(v, jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true), json.Deterministic(true))
	if err == nil {
		_, err = a.stdout.Write(append(data, '\n'))
	}
	return err
}

// report prints v under --json, and otherwise calls text.
func report[T any](a *app, v T, text func()) error {
	if a.json {
		return printJSON(a, v)
	}
	text()
	return nil
}

// verdict is like report, and fails the command unless ok.
func verdict[T any](a *app, ok bool, v T, text func()) error {
	if err := report(a, v, text); err != nil || ok {
		return err
	}
	return errFailed
}

func (a *app) printTable(rows [][]string) {
	w := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i := range row {
			row[i] = printable(row[i])
		}
		fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	w.Flush()
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb"
}

func (a *app) color() bool { return isTerminal(a.stdout) && os.Getenv("NO_COLOR") == "" }

// progress returns what draws a bar on a terminal once hashing takes a while,
// and what clears it.
func (a *app) progress() (update func(done, total int64), finish func()) {
	if !isTerminal(a.stderr) {
		return nil, func() {}
	}
	var bar *progressbar.ProgressBar
	start := time.Now()
	update = func(done, total int64) {
		if bar == nil && done < total && time.Since(start) > 500*time.Millisecond {
			bar = progressbar.NewOptions64(total, progressbar.OptionSetWriter(a.stderr),
				progressbar.OptionSetDescription("hashing"), progressbar.OptionShowBytes(true),
				progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
		}
		if bar != nil {
			_ = bar.Set64(min(done, bar.GetMax64()))
		}
	}
	return update, func() {
		if bar != nil {
			_ = bar.Finish()
		}
	}
}
