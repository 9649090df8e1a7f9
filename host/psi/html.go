package psi

import (
	"cmp"
	_ "embed" // for the page
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/sealhost/sealhost/host/internal/theme"

	"github.com/sealhost/sealhost/interceptor"
)

// Of a long run, a page shows the start, the end, and what is around a problem.
const (
	firstRows = 2000
	lastRows  = 100
	nearRows  = 3
)

//go:embed report.html
var pageText string

var pageTemplate = theme.Template(pageText)

var problemTitles = map[Reason]string{
	altered: "A record was changed", leftOut: "Something was left out", moved: "A record was moved",
	inserted: "A record was put in", brokenChain: "The chain is broken", Uncovered: "Not sealed",
	finalMismatch: "The run has another end", notClosed: "The end is missing", sealedLate: "Sealed too late",
	notSalted: "No salt", malformed: "Unreadable",
}

var eventWords = map[string]string{
	"tool_start": "tool call began", "tool_end": "tool call", "tool_error": "tool call failed",
	"tool_task": "tool call became a task", "tool_cancelled": "tool call cancelled",
	"tool_unanswered": "tool call not answered", "llm_end": "model call",
}

// A page is what report.html shows.
type page struct {
	*Report
	Title    string
	Facts    []field
	Findings []finding
	Notes    []string
	Rows     []row
	// End are the findings that lie after the last record.
	End []finding
}

type finding struct {
	Title, Message string
	Record         int
}

type row struct {
	excerpt
	Number, Skipped int // Skipped counts the records before it that are not shown
	Tone, Tag, Own  string
	Sealed, Cover   string
	// Before are the findings that lie ahead of the record, and Findings its own.
	Before, Findings []finding
}

// WriteHTML writes the report as one page that has no script and loads nothing.
// It lists the actions if [VerifyOptions.Timeline] was set. The title names the run.
func (r *Report) WriteHTML(w io.Writer, title string) error {
	p := &page{Report: r, Title: interceptor.Printable(title)}
	for _, problem := range r.Problems {
		p.Findings = append(p.Findings, finding{
			cmp.Or(problemTitles[problem.Reason], "A receipt is not valid"), interceptor.Printable(problem.Message),
			problem.Record,
		})
	}
	for _, warning := range r.Warnings {
		p.Notes = append(p.Notes, interceptor.Printable(warning))
	}
	p.addFacts()
	if r.timeline != nil {
		p.addRows(r.timeline)
	}
	return pageTemplate().Execute(w, p)
}

func pageTime(t time.Time) string {
	if t.IsZero() {
		return "never"
	}
	return t.UTC().Format("2006-01-02 15:04:05.000 UTC")
}

// unread reports whether a malformed file ended the check early.
func (r *Report) unread() bool { return r.FinalDigest == "" }

func (p *page) addFacts() {
	p.Facts = []field{{"Issuer", interceptor.Printable(p.Issuer)}}
	if p.unread() {
		return
	}
	end := "No sealed closing record"
	if p.Closed {
		end = "Closed by its recorder"
	}
	p.Facts = append(p.Facts, field{"Records", fmt.Sprint(p.Records)}, field{"Receipts", fmt.Sprint(p.Receipts)},
		field{"First sealed", pageTime(p.FirstSealed)}, field{"Last sealed", pageTime(p.LastSealed)}, field{"End", end})
	if p.timeline != nil && !p.timeline.opts.SealedBefore.IsZero() {
		p.Facts = append(p.Facts, field{"Had to be sealed by", pageTime(p.timeline.opts.SealedBefore)})
	}
}

func (p *page) addRows(t *timeline) {
	count, skipped := len(t.excerpts), 0
	for i := range count {
		isNear := func(problem Problem) bool { return max(problem.Record-1-i, i+1-problem.Record) <= nearRows }
		if i >= firstRows && i < count-lastRows && !slices.ContainsFunc(p.Problems, isNear) {
			skipped++
			continue
		}
		r := t.row(i)
		r.Skipped, skipped = skipped, 0
		for n, problem := range p.Problems {
			switch {
			case problem.Record != r.Number || problem.Reason == notClosed:
			case problem.Reason == leftOut:
				r.Before = append(r.Before, p.Findings[n])
			default:
				r.Findings = append(r.Findings, p.Findings[n])
				r.Tone = "fail"
				if problem.Reason == altered {
					r.Tag = "changed"
				}
			}
		}
		p.Rows = append(p.Rows, r)
	}
	for n, problem := range p.Problems {
		if problem.Reason == notClosed || (problem.Record == 0 && (problem.Reason == leftOut || p.unread())) {
			p.End = append(p.End, p.Findings[n])
		}
	}
}

func (t *timeline) row(i int) row {
	v, a := t.run, t.run.actions[i]
	r := row{excerpt: t.excerpts[i], Number: i + 1, Tone: "pass", Tag: "sealed"}
	r.Event = cmp.Or(eventWords[r.Event], r.Event)
	switch a.kind {
	case marker:
		r.Event, r.Own = "", "kept as text"
	case closing:
		r.Event, r.Name, r.Own = "", "End of the run", "closing record"
		r.Groups[1].Title = "Why"
	}
	switch {
	case v.unread():
		r.Tone, r.Tag = "skip", "not checked"
	case a.earliest < 0:
		r.Tone, r.Tag, r.Cover = "fail", "not sealed", "No valid receipt covers it"
	default:
		s := v.seals[a.earliest]
		r.Sealed, r.Cover = pageTime(s.issued), fmt.Sprintf("Its own receipt, number %d", s.sequence)
		if s.action != i {
			r.Cover = fmt.Sprintf("Receipt number %d, through record %d", s.sequence, s.action+1)
		}
		if limit := t.opts.SealedBefore; !limit.IsZero() && s.issued.After(limit) {
			r.Tone, r.Tag = "fail", "sealed late"
		}
	}
	return r
}
