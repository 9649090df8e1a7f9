package server

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/format/sheet"
	"github.com/sealhost/sealhost/host/internal/record/lookup"
	"github.com/sealhost/sealhost/host/internal/server/console"
	"github.com/sealhost/sealhost/host/internal/text"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	recordPage  = console.Root + "record"
	rowsInAPage = 50
	// maxCSV bounds a download, which is held in memory.
	maxCSV = 32 << 20
)

// filters returns those in the URL as they were typed, less the empty ones, and what they mean.
func (c *call) filters() (typed url.Values, q audit.Query, err error) {
	typed, exact := url.Values{}, url.Values{}
	for name := range c.query {
		value := strings.TrimSpace(c.query.Get(name))
		if value == "" || name == "before" || name == "origin" {
			continue
		}
		typed.Set(name, value)
		if name == "since" || name == "until" {
			t, bad := text.TypedTime(value)
			if value = t.Format(time.RFC3339Nano); bad != nil {
				err = invalid("%.40q is no time: %v", typed.Get(name), bad)
			}
		}
		exact.Set(name, value)
	}
	if err == nil {
		q, err = audit.ParseQuery(exact)
	}
	return typed, q, err
}

func showRecord(c *call) error {
	typed, q, err := c.filters()
	page := struct {
		Query      url.Values
		Events     []string
		Lines      []api.Line
		CSV, Older string
	}{Query: typed, Events: audit.Events(), CSV: recordPage + "/csv?" + typed.Encode()}
	place := lookup.Place{Origin: c.query.Get("origin")}
	if err == nil {
		place.Seq, err = c.intParam("before", math.MaxInt64, math.MaxInt64)
	}
	if err == nil {
		page.Lines, place, err = c.host.Finder().Newest(c.ctx, q, place, rowsInAPage, c.caller.Scope())
	}
	if err == nil && place.Origin != "" {
		older := maps.Clone(typed)
		older.Set("origin", place.Origin)
		older.Set("before", strconv.FormatInt(place.Seq, 10))
		page.Older = recordPage + "?" + older.Encode()
	}
	return show(c, console.Frame{Name: "record", Section: "Record", Title: "Record", Problem: serversFault(err)}, page)
}

func getCSV(c *call) error {
	_, q, err := c.filters()
	if err != nil {
		return err
	}
	var table bytes.Buffer
	rows, within := sheet.NewCSV(&table), c.caller.Scope()
	for line, err := range c.host.Lines(c.ctx, q, false) {
		if err != nil {
			return serversFault(err)
		}
		if line.Entry != nil && !line.Aside && (within == nil || within(line.Entry.Identity)) {
			rows.Add(line.Origin, line.Entry)
		}
		if table.Len() > maxCSV {
			return invalid("that is more than the limit of 32 MiB").
				WithHint("narrow the filters, or run: sealhost audit log --csv")
		}
	}
	_ = rows.Flush() // a buffer takes all
	return c.download("sealhost-record.csv", "text/csv; charset=utf-8", table.Bytes())
}

// entry returns the one that the URL names, if the caller may see it.
func (c *call) entry() (api.Line, error) {
	seq, err := c.intParam("seq", 0, math.MaxInt64-1)
	if err != nil {
		return api.Line{}, err
	}
	place := lookup.Place{Origin: c.query.Get("origin"), Seq: seq + 1}
	found, _, err := c.host.Finder().Newest(c.ctx, audit.Query{}, place, 1, c.caller.Scope())
	if err == nil && (len(found) == 0 || found[0].Origin != place.Origin || found[0].Entry == nil ||
		found[0].Entry.Seq != seq) {
		err = interceptor.Errorf(interceptor.NotFound, "there is no such entry that you may see")
	}
	if err != nil {
		return api.Line{}, serversFault(err)
	}
	return found[0], nil
}

func showEntry(c *call) error {
	line, err := c.entry()
	if err != nil {
		return err
	}
	members := jsontext.Value(line.Bytes)
	_ = members.Indent(jsontext.WithIndent("  ")) // it has been parsed
	var lines []string
	for text := range strings.SplitSeq(string(members), "\n") {
		lines = append(lines, interceptor.Printable(text))
	}
	frame := console.Frame{Name: "entry", Section: "Record", Title: fmt.Sprint("Entry ", line.Entry.Seq)}
	return show(c, frame, struct {
		api.Line
		JSON string
	}{line, strings.Join(lines, "\n")})
}

func getProofFile(c *call) error {
	line, err := c.entry()
	if err != nil {
		return err
	}
	proof, err := c.prove(func() (*audit.Proof, error) { return c.host.ProveAt(c.ctx, line.Origin, line.Entry.Seq) })
	if err != nil {
		return err
	}
	file, err := audit.FormatProofs(proof)
	if err != nil {
		return err
	}
	return c.download(fmt.Sprintf("entry-%d.tlog-proof", line.Entry.Seq), "text/plain; charset=utf-8", file)
}
