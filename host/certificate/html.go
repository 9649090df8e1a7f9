package certificate

import (
	_ "embed" // for the page
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/internal/theme"

	"github.com/sealhost/sealhost/host/internal/text"
)

// maxRows is how many files the page lists.
const maxRows = 500

//go:embed report.html
var pageText string

var pageTemplate = theme.Template(pageText)

// A page is what report.html shows.
type page struct {
	*Report
	Verdict string
	Status  Status
	// Authentic is set if the certificate's own statements can be believed.
	Authentic bool
	Facts     []fact
	Bars      []bar
	Capped    bool
	Files     []fileRow
	MoreFiles int
}

type fact struct{ Name, Value string }

type bar struct {
	Name, Weight, Width string
	Score               float64
	Vital, Low          bool
}

type fileRow struct {
	Name, Hash, Word string
	Status           Status
}

// WriteHTML writes the report as one page that has no script and loads nothing.
func (r *Report) WriteHTML(w io.Writer) error {
	p := page{Report: r}
	p.Verdict, p.Status = r.verdict()
	if c := r.Certificate; c != nil {
		p.Authentic = len(r.Signers) > 0 &&
			!slices.ContainsFunc(r.Signers, func(s SignerResult) bool { return s.Status != Passed })
		p.addFacts(c)
		p.addBars(c.Metrics)
	}
	p.addFiles(r.files)
	return pageTemplate().Execute(w, p)
}

func (p *page) addFacts(c *Certificate) {
	add := func(name, value string) {
		if value != "" {
			p.Facts = append(p.Facts, fact{name, text.Name(value)})
		}
	}
	if result := c.Compliance; result != nil {
		add("Status", result.Status)
		if result.Score != nil {
			add("Score", fmt.Sprint(*result.Score))
		}
		add("Policy", result.PolicyRef)
	}
	add("Issued", c.Time.UTC().Format(time.DateTime)+" UTC")
	add("TTL in days", fmt.Sprint(c.ttl))
	add("Commit", c.GitHash)
	add("Trace hash", c.TraceHash)
	if head := c.AuditHead; head != nil {
		add("Audit chain", fmt.Sprintf("%s, at %s", head.Origin, text.Plural(int(head.Size), "line")))
	}
}

func (p *page) addBars(m *Metrics) {
	if m == nil {
		return
	}
	for _, d := range m.dimensions() {
		p.Bars = append(p.Bars, bar{
			Name: d.name, Score: *d.score, Vital: d.vital, Low: d.belowFloor(),
			Weight: fmt.Sprintf("%.0f%%", 100*d.weight), Width: fmt.Sprintf("%.1f", 100**d.score),
		})
		p.Capped = p.Capped || d.belowFloor()
	}
}

// addFiles lists files, those at fault first.
func (p *page) addFiles(files []fileResult) {
	words := map[Reason]string{
		EvidenceMismatch: "changed", EvidenceMissing: "missing", EvidenceUnlisted: "unlisted", PathEscape: "escapes",
	}
	for _, status := range []Status{Failed, Unfinished, Skipped, Passed} {
		plain := "matches"
		if status == Unfinished {
			plain = "unread"
		}
		for _, f := range files {
			if f.status == status && len(p.Files) < maxRows {
				word, ok := words[f.reason]
				if !ok {
					word = plain
				}
				p.Files = append(p.Files, fileRow{text.Name(f.name), strings.ToLower(text.Name(f.hash)), word, status})
			}
		}
	}
	p.MoreFiles = len(files) - len(p.Files)
}
