// Package sheet puts entries into the forms that an auditor reads.
package sheet

import (
	"encoding/csv"
	"io"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/interceptor"
)

// A CSV writes entries as the rows of a spreadsheet.
type CSV struct{ out *csv.Writer }

// NewCSV writes the heading. Excel needs the byte order mark before it to read UTF-8.
func NewCSV(w io.Writer) *CSV {
	c := &CSV{csv.NewWriter(w)}
	c.out.UseCRLF = true
	_ = c.out.Write([]string{ // Flush has the error
		"\uFEFFseq", "time", "event", "action", "outcome", "identity", "purpose", "caller", "person", "subject",
		"artefact_sha256", "key_id", "algorithm", "approval_id", "approvers", "summary", "origin",
	})
	return c
}

// formula matches the start of one, also after a semicolon, at which some spreadsheets part cells.
var formula = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(^|;)([\pZ"]*[-=+@－＝＋＠])`) })

// Add writes one row.
func (c *CSV) Add(origin string, e *audit.Entry) {
	row := []string{
		strconv.FormatInt(e.Seq, 10), e.Time.UTC().Format(time.RFC3339), e.Event, e.Action, string(e.Outcome),
		e.Identity, string(e.Purpose), e.Caller, e.Person(), e.Subject,
		e.ArtefactSHA256, e.KeyID, string(e.Algorithm), e.ApprovalID, strings.Join(e.Approvers, " "), e.Summary(),
		origin,
	}
	for i, cell := range row {
		const maxCell = 32_000 // Excel's is a little more
		row[i] = formula().ReplaceAllString(interceptor.Excerpt(cell, maxCell), "$1'$2")
	}
	_ = c.out.Write(row)
}

// Flush returns the first error of any write.
func (c *CSV) Flush() error {
	c.out.Flush()
	return c.out.Error()
}
