package command

import (
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/sealhost/sealhost/interceptor"
)

// printf prints one line of a result. Users' text in it stays text.
func (a *app) printf(format string, args ...any) {
	fmt.Fprintln(a.result(), interceptor.Printable(fmt.Sprintf(format, args...)))
}

// result returns standard output for printing without a check of each write. If
// one fails, so does the command, when it ends.
func (a *app) result() io.Writer { return resultWriter{a} }

type resultWriter struct{ app *app }

func (w resultWriter) Write(data []byte) (int, error) {
	n, err := w.app.stdout.Write(data)
	if err != nil {
		w.app.lost.Store(&err)
	}
	return n, err
}

// notef prints one line that is no part of the result.
func (a *app) notef(format string, args ...any) {
	fmt.Fprintln(a.stderr, interceptor.Printable(fmt.Sprintf(format, args...)))
}

func printJSON[T any](a *app, v T) error {
	a.reported = true
	data, err := json.Marshal(v, jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true), json.Deterministic(true))
	if err != nil {
		return err
	}
	_, err = a.stdout.Write(append(escapeJSON(data), '\n'))
	return err
}

// escapeJSON writes the characters that a terminal would act on, or would not
// show, as \uXXXX. Valid JSON has them only inside strings, so it means the same
// afterwards. A byte that is not UTF-8 becomes U+FFFD, as decoders read it.
func escapeJSON(data []byte) []byte {
	escaped := make([]byte, 0, len(data)+1)
	for len(data) > 0 {
		r, size := utf8.DecodeRune(data)
		isSpace := r == '\n' || r == '\t' || r == '\r' // between values
		isInvalid := r == utf8.RuneError && size == 1
		if isSpace || (unicode.IsGraphic(r) && !isInvalid) {
			escaped = append(escaped, data[:size]...)
		} else {
			for _, unit := range utf16.AppendRune(nil, r) {
				escaped = fmt.Appendf(escaped, `\u%04x`, unit)
			}
		}
		data = data[size:]
	}
	return escaped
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
	if err := report(a, v, text); err != nil {
		return err
	}
	if !ok {
		return errFailed
	}
	return nil
}

func (a *app) printTable(rows [][]string) {
	w := tabwriter.NewWriter(a.result(), 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i := range row {
			row[i] = interceptor.Printable(row[i])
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
	return a.progressOf("hashing", true)
}

func (a *app) progressOf(work string, inBytes bool) (update func(done, total int64), finish func()) {
	if !isTerminal(a.stderr) {
		return nil, func() {}
	}
	var bar *progressbar.ProgressBar
	start := time.Now()
	update = func(done, total int64) {
		if bar == nil && done < total && time.Since(start) > 500*time.Millisecond {
			bar = progressbar.NewOptions64(total, progressbar.OptionSetWriter(a.stderr),
				progressbar.OptionSetDescription(work), progressbar.OptionShowBytes(inBytes),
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
