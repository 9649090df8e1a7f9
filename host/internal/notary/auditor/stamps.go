package auditor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/notary/timestamp"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

// Stamped says that the first Size lines of a chain existed By a time.
type Stamped struct {
	Origin    string    `json:"origin"`
	Size      int64     `json:"size"`
	By        time.Time `json:"by"`
	Authority string    `json:"authority"`
}

// A stampSource has time stamps, by the names of their notes.
type stampSource interface {
	Stamp(ctx context.Context, note string) ([]byte, error)
}

// readRoots fails for a file that was named and cannot be used.
func (r *run) readRoots(opts Options) (err error) {
	if path := cmp.Or(opts.TimestampRoots, r.auditor.TimestampRoots); path != "" {
		r.roots, err = timestamp.ReadRoots(path)
	}
	return err
}

// checkStamp checks the time stamp of a note, if it has one. The stamp dates lines
// only if the checkpoint is trusted, since only then is the chain held to it.
func (r *run) checkStamp(
	ctx context.Context, from stampSource, name string, text []byte, c *audit.Checkpoint, source string,
) error {
	reply, err := from.Stamp(ctx, name)
	switch {
	case errors.Is(err, store.ErrMissing):
		return nil
	case err != nil && (ctx.Err() != nil || interceptor.KindOf(err) == interceptor.Unavailable):
		return err
	}
	var stamp *timestamp.Stamp
	if err == nil {
		stamp, err = timestamp.Check(reply, text, r.roots)
	}
	if err != nil {
		r.fault("the time stamp %s of %s: %v", store.StampName(name), source, err)
		return nil
	}
	r.stampedNotes[name] = true
	if r.roots != nil && r.trusted[string(c.Note)] {
		r.report.Stamped = append(r.report.Stamped,
			Stamped{Origin: c.Origin, Size: c.Size, By: stamp.By, Authority: stamp.Authority})
	}
	return nil
}

func (r *run) checkStamped() {
	r.demand("the time stamp demanded", func(origin string) (size int64) {
		for _, s := range r.report.Stamped {
			if s.Origin == origin {
				size = max(size, s.Size)
			}
		}
		return size
	})
}

// reportStamps keeps, for each chain, the stamps that are the earliest for some line.
func (r *run) reportStamps() {
	if r.roots == nil && len(r.stampedNotes) > 0 {
		r.warn("%d time stamp(s) cannot be checked without the authority's root certificate, and prove nothing; "+
			"name it with --tsa-root", len(r.stampedNotes))
		return
	}
	r.report.Stamps = len(r.stampedNotes)
	all := r.report.Stamped
	r.report.Stamped = nil
	if len(r.report.Faults) > 0 {
		return // the lines here may not be the ones that were stamped
	}
	slices.SortFunc(all, func(a, b Stamped) int {
		order := r.parts.Index(a.Origin) - r.parts.Index(b.Origin)
		return cmp.Or(order, cmp.Compare(a.Origin, b.Origin), a.By.Compare(b.By), cmp.Compare(b.Size, a.Size))
	})
	var last Stamped
	for _, s := range all {
		if s.Origin != last.Origin || s.Size > last.Size {
			r.report.Stamped, last = append(r.report.Stamped, s), s
		}
	}
}
