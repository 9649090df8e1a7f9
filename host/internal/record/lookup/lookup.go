// Package lookup finds entries, in the live chain and in its archives. It asks
// the index where to read, and takes every answer from the lines themselves.
package lookup

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/tree"
)

const (
	followInterval = 200 * time.Millisecond
	// A page ends after so many bytes.
	maxPageBytes = 1 << 20
	maxWarnings  = 100
)

// A Finder is safe for concurrent use.
type Finder struct {
	Log store.Log
	// Live is the index of the live volume.
	Live *tree.Index
	// PageTime is how long a page may take to fill. It then ends with the lines that it has.
	PageTime time.Duration
}

var errEnough = errors.New("the caller wants no more lines")

// Lines yields the durable entries that match, oldest first. With follow it then
// waits for more until ctx ends.
func (f *Finder) Lines(ctx context.Context, q audit.Query, follow bool) iter.Seq2[api.Line, error] {
	return func(yield func(api.Line, error) bool) {
		w, err := f.newWalk(q, follow, func(line api.Line, matches bool) bool { return !matches || yield(line, nil) })
		if err == nil {
			err = w.run(ctx)
		}
		if err != nil && !errors.Is(err, errEnough) && (!follow || ctx.Err() == nil) {
			yield(api.Line{}, err)
		}
	}
}

// Page returns up to limit of the entries that match, and where to go on. It
// leaves out those that are kept beside an archive, which have no place in the order.
// If within is set, the page has only entries of the identities that it accepts, and no
// warnings about lines, which are nobody's.
func (f *Finder) Page(ctx context.Context, q audit.Query, limit int, within func(string) bool) (*audit.Page, error) {
	page := &audit.Page{}
	byKey := len(termsOf(q)) > 0
	size, deadline := 0, time.Now().Add(f.PageTime)
	w, err := f.newWalk(q, false, func(line api.Line, matches bool) bool {
		if line.Warning != "" && (within == nil || line.Away) && len(page.Warnings) < maxWarnings {
			page.Warnings = append(page.Warnings, line.Warning)
		}
		if line.Entry == nil || line.Aside {
			return true
		}
		hidden := within != nil && !within(line.Entry.Identity)
		// The index leads only to lines with the key, so ending a page at a hidden
		// one would tell that it has the key.
		if hidden && byKey {
			return true
		}
		if matches && !hidden {
			page.Lines, size = append(page.Lines, string(line.Bytes)), size+len(line.Bytes)
		}
		page.Origin, page.FromSeq = line.Origin, line.Entry.Seq+1
		return len(page.Lines) < limit && size < maxPageBytes && time.Now().Before(deadline)
	})
	if err != nil {
		return nil, err
	}
	if within != nil {
		w.search.Terms = append(w.search.Terms, tree.Term{Identity: within})
	}
	switch err := w.run(ctx); {
	case errors.Is(err, errEnough):
		page.More = true
	case err != nil:
		return nil, err
	default:
		page.Origin, page.FromSeq = w.at.Origin, w.at.Size
	}
	return page, nil
}

// Within returns up to limit lines of the live chain from seq on, of the identities that
// within accepts. It returns none only if there are no more.
func (f *Finder) Within(ctx context.Context, seq int64, limit int, within func(string) bool) ([][]byte, error) {
	view, err := f.Live.View(ctx)
	if err != nil {
		return nil, err
	}
	defer view.Close()
	var found [][]byte
	search, deadline := &tree.Search{Terms: []tree.Term{{Identity: within}}, FromSeq: seq}, time.Now().Add(f.PageTime)
	err = view.Visit(search, func(_ int64, line []byte) error {
		if len(found) == limit || (len(found) > 0 && time.Now().After(deadline)) {
			return errEnough
		}
		if e, err := audit.ParseEntry(line); err == nil && e.Seq >= seq && within(e.Identity) {
			found = append(found, bytes.Clone(line))
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		err = nil
	}
	return found, err
}
