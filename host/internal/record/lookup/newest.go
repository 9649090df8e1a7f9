package lookup

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/tree"
	"github.com/sealhost/sealhost/interceptor"
)

// A Place is where an entry is. The zero one is past the end of the record.
type Place struct {
	Origin string
	Seq    int64
}

// Newest returns up to limit of the entries that match and come before a place, newest
// first. If there may be more, next is where to go on. Within is as for [Finder.Page].
func (f *Finder) Newest(
	ctx context.Context, q audit.Query, before Place, limit int, within func(string) bool,
) (found []api.Line, next Place, err error) {
	w, err := f.newWalk(q, false, nil)
	if err != nil {
		return nil, next, err
	}
	if within != nil {
		w.search.Terms = append(w.search.Terms, tree.Term{Identity: within})
	}
	parts := store.Read(ctx, f.Log)
	if before.Origin == "" {
		before.Seq = math.MaxInt64
	} else if i, err := parts.Find(ctx, before.Origin); err != nil {
		return nil, next, err
	} else {
		parts = parts[:i+1]
	}
	deadline := time.Now().Add(f.PageTime)
	for _, part := range slices.Backward(parts) {
		view, err := f.Live.ViewOf(ctx, f.Log, part)
		if errors.Is(err, store.ErrMissing) && part.End != nil {
			return append(found, api.Line{Warning: err.Error(), Away: true}), Place{}, nil
		} else if err != nil {
			return nil, Place{}, err
		}
		err = view.VisitBack(&w.search, before.Seq, func(_ int64, line []byte) error {
			e, err := audit.ParseEntry(line)
			if err != nil || e.Seq >= before.Seq || (within != nil && !within(e.Identity)) {
				return nil //nolint:nilerr // a torn write left no entry
			}
			next = Place{part.Origin, e.Seq + 1}
			if matches := w.matches(e); time.Now().After(deadline) || (matches && len(found) == limit) {
				return errEnough
			} else if matches {
				found = append(found, api.Line{Entry: e, Bytes: line, Origin: part.Origin})
			}
			return nil
		})
		view.Close()
		if errors.Is(err, errEnough) {
			return found, next, nil
		} else if err != nil {
			return nil, Place{}, err
		}
		before.Seq = math.MaxInt64
	}
	return found, Place{}, nil
}

// A Day has the signatures and the refusals of one, in UTC.
type Day struct {
	Date            time.Time
	Signed, Refused int64
}

// Days returns so many, which end with today. If within is set it reads each of those
// identities' entries, for as long as a page may take.
func (f *Finder) Days(ctx context.Context, n int, within func(string) bool) ([]Day, error) {
	days, first := make([]Day, n), time.Now().UTC().Truncate(24*time.Hour).AddDate(0, 0, 1-n)
	var keys []tree.Key
	counters := map[tree.Key]*int64{}
	for i := range days {
		d := &days[i]
		d.Date = first.AddDate(0, 0, i)
		for outcome, counter := range map[audit.Outcome]*int64{audit.OK: &d.Signed, audit.Refused: &d.Refused} {
			key := tree.DayKey(tree.Day(d.Date, audit.EventSign, string(outcome), ""))
			keys, counters[key] = append(keys, key), counter
		}
	}
	for _, part := range slices.Backward(store.Read(ctx, f.Log)) {
		view, err := f.Live.ViewOf(ctx, f.Log, part)
		if errors.Is(err, store.ErrMissing) {
			break
		} else if err != nil {
			return nil, err
		}
		counts, err := f.count(view, keys, first, within)
		view.Close()
		if err != nil {
			return nil, err
		}
		for i, key := range keys {
			*counters[key] += counts[i]
		}
		if part.Genesis == nil || part.Genesis.Time.Before(first) {
			break
		}
	}
	return days, nil
}

func (f *Finder) count(view *tree.View, keys []tree.Key, since time.Time, within func(string) bool) ([]int64, error) {
	if within == nil {
		return view.Count(keys)
	}
	counts, deadline := make([]int64, len(keys)), time.Now().Add(f.PageTime)
	search := &tree.Search{Terms: []tree.Term{{Identity: within}}, Since: since}
	return counts, view.Visit(search, func(_ int64, line []byte) error {
		if e, err := audit.ParseEntry(line); err == nil && within(e.Identity) {
			day := tree.Day(e.Time, e.Event, string(e.Outcome), string(e.Purpose))
			if i := slices.Index(keys, tree.DayKey(day)); i >= 0 {
				counts[i]++
			}
		}
		if time.Now().After(deadline) {
			return interceptor.Errorf(interceptor.Unavailable, "there are too many entries to count here").
				WithHint("sealhost audit summary --since DATE")
		}
		return nil
	})
}
