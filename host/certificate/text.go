package certificate

import (
	"fmt"
	"io"
	"strings"
)

// maxLines is how many failures of one check the text shows.
const maxLines = 10

// WriteText prints one line for each check and warning, a few more for a check
// that failed in several ways, and the verdict.
func (r *Report) WriteText(w io.Writer, color bool) error {
	const red, green, yellow, faint = "1;31", "32", "33", "2"
	paint := func(code, text string) string {
		if !color {
			return text
		}
		return "\x1b[" + code + "m" + text + "\x1b[0m"
	}
	marks := map[Status]string{
		Passed: paint(green, "ok   "), Failed: paint(red, "FAIL "),
		Skipped: paint(faint, "skip "), Unfinished: paint(yellow, "ERROR"),
	}
	var b strings.Builder
	row := func(mark, name, detail string) { fmt.Fprintf(&b, "%-5s %-11s  %s\n", mark, name, detail) }
	for _, c := range r.Checks {
		if len(c.Failures) == 0 {
			row(marks[c.Status], c.Name, c.Detail)
		}
		mark, name := marks[c.Status], c.Name
		for _, f := range c.Failures[:min(len(c.Failures), maxLines)] {
			row(mark, name, fmt.Sprintf("%s [%s]", f.Detail, f.Reason))
			mark, name = "", ""
		}
		if more := len(c.Failures) + c.Omitted - maxLines; more > 0 {
			row("", "", fmt.Sprintf("and %d more", more))
		}
	}
	if r.Registry != "" {
		row("", "registry", r.Registry)
	}
	for _, warning := range r.Warnings {
		fmt.Fprintf(&b, "%s %s\n", paint(yellow, "warn "), warning)
	}
	word, status := r.verdict()
	code := map[Status]string{Passed: "1;" + green, Failed: red, Unfinished: "1;" + yellow}[status]
	fmt.Fprintf(&b, "\n%s: run %s", paint(code, strings.ToUpper(word)), r.RunID)
	separator := ": "
	for _, reason := range r.Reasons {
		b.WriteString(separator + string(reason))
		separator = ", "
	}
	_, err := io.WriteString(w, b.String()+"\n")
	return err
}

// verdict words the outcome. Only the gate says that a run passed.
func (r *Report) verdict() (string, Status) {
	switch {
	case r.OK && r.Gate:
		return "Passed", Passed
	case r.OK:
		return "Verified", Passed
	case len(r.Reasons) > 0:
		return "Failed", Failed
	}
	return "No verdict", Unfinished
}
