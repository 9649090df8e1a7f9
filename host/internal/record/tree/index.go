package tree

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

// An Index finds lines and subtrees without reading a whole volume. It is a row
// of segments, each an eighth of the size of those before it or the same, so a
// look-up reads a few blocks of a few of them.
//
// What it saves is derived: a part that is missing, damaged or of other lines is
// rebuilt. It only says where to read, and never what a line says. It is safe for
// concurrent use, by any number of processes.
type Index struct {
	// Broken, if set, is called whenever lines are found to be wrong.
	Broken func(context.Context)

	volume   store.Volume
	mu       store.Mutex
	segments []*segment
}

// NewIndex returns the index of a volume.
func NewIndex(volume store.Volume) *Index {
	return &Index{volume: volume}
}

// View opens the volume's durable lines, and checks and indexes those that are
// new. It saves that work if it can. The caller must close the view.
func (x *Index) View(ctx context.Context) (*View, error) {
	if err := x.mu.Lock(ctx); err != nil {
		return nil, err
	}
	defer x.mu.Unlock()
	manifest := x.volume.Load(ctx, store.TreeIndex) // first, so that it is not ahead of the lines
	lines, err := x.volume.Open(ctx)
	if errors.Is(err, store.ErrMissing) {
		return nil, interceptor.Errorf(interceptor.NotFound, "there is no audit chain at %s", x.volume.Name()).
			WithHint("check --root and [audit] dir")
	} else if err != nil {
		return nil, err
	}
	r := newReader(ctx, x.volume, lines)
	r.onBroken = x.Broken
	v, err := x.update(r, manifest)
	if err != nil {
		lines.Close()
		return nil, r.broken(err)
	}
	return v, nil
}

// ViewOf is View for any part of the log whose live volume x is the index of.
// Only that one's index is kept in memory.
func (x *Index) ViewOf(ctx context.Context, log store.Log, p store.Part) (*View, error) {
	if p.End == nil {
		view, err := x.View(ctx)
		if err != nil || p.Origin == "" || view.Head.Origin == p.Origin {
			return view, err
		}
		view.Close() // it was rolled over meanwhile
	}
	p.Volume = log.Archive(p.Origin)
	view, err := NewIndex(p).View(ctx)
	if interceptor.KindOf(err) == interceptor.NotFound {
		return nil, store.Away(p)
	}
	return view, err
}

// broken tells lines that are wrong from lines that could not be read.
func (r *reader) broken(err error) error {
	_, unread := errors.AsType[*fs.PathError](err)
	_, explained := errors.AsType[*interceptor.Error](err)
	if unread || explained || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	if r.onBroken != nil {
		r.onBroken(r.ctx)
	}
	return interceptor.Errorf(interceptor.Denied, "%s is broken: %w", r.volume.Name(), err).
		WithHint("sealhost audit verify")
}

func (x *Index) update(r *reader, manifest []byte) (*View, error) {
	genesis, err := journal.ReadGenesis(r.lines)
	if err != nil {
		return nil, err
	}
	saved := heldBy(r.lines, parseManifest(manifest, genesis.Origin))
	b := &builder{reader: r, segments: saved}
	if endOf(x.segments).Size > endOf(saved).Size { // it could not be saved
		if own := heldBy(r.lines, x.segments); endOf(own).Size > endOf(saved).Size {
			b.segments = own
		}
	}
	b.at = endOf(b.segments)
	from := b.at
	summary, err := b.run(func() error {
		if b.at.Size%linesAt(topLevel) == 0 { // this bounds the memory
			b.segments = x.save(r.ctx, b.segments)
		}
		return r.ctx.Err()
	})
	// What was indexed serves the next caller, even if this one has left.
	if b.at != from {
		ctx, cancel := store.Outlast(r.ctx)
		defer cancel()
		b.segments = x.save(ctx, b.segments)
	}
	x.segments = b.segments
	if err != nil {
		return nil, err
	}
	b.tail.lines = b.tail.lines[:max(summary.Head.Size-b.at.Size, 0)]
	return &View{Head: summary.Head, reader: r, segments: b.segments, indexed: b.at, tail: b.tail}, nil
}

func endOf(segments []*segment) journal.Head {
	if len(segments) == 0 {
		return journal.Head{}
	}
	return segments[len(segments)-1].head()
}

// heldBy returns the first segments that are of these very lines.
func heldBy(lines store.Snapshot, segments []*segment) []*segment {
	for n := len(segments); n > 0; n-- {
		if head := segments[n-1].head(); head.Offset < lines.Size() && journal.Holds(lines, head) {
			return segments[:n]
		}
	}
	return nil
}

// save returns the segments without the data that it has stored. A crash, or a
// process that saves at the same time, can leave a manifest whose segment has
// other data. That fails its checksums.
func (x *Index) save(ctx context.Context, segments []*segment) []*segment {
	segments = slices.Clone(segments)
	for i, s := range segments {
		if s.unsaved == nil {
			continue
		}
		if x.volume.Save(ctx, s.name(), s.unsaved) != nil {
			return segments
		}
		saved := *s
		saved.unsaved, segments[i] = nil, &saved
	}
	_ = x.volume.Save(ctx, store.TreeIndex, encodeManifest(segments))
	return segments
}
