package recovery

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/mirror"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

// A history is one copy of an origin's lines.
type history struct {
	name string
	open func(context.Context) (io.ReadCloser, error)
	// local is nil for one in the mirror, and for a branch.
	local *localSource
	// kept marks a branch of an earlier archive, which is no candidate.
	kept bool
	// sound is the end of the lines that link up from the genesis, and whole is
	// true if it has no entry after those.
	sound journal.Head
	whole bool
}

func storedHistory(source store.Source) *history {
	return &history{name: source.Name(), open: func(ctx context.Context) (io.ReadCloser, error) {
		lines, err := source.Open(ctx)
		if err != nil {
			return nil, err
		}
		return struct {
			io.Reader
			io.Closer
		}{store.Stream(ctx, lines), lines}, nil
	}}
}

func mirroredHistory(open func(context.Context) io.ReadCloser) *history {
	return &history{
		name: "the mirror", open: func(ctx context.Context) (io.ReadCloser, error) { return open(ctx), nil },
	}
}

// histories returns and measures every copy of an origin: the store's first.
func (a *archive) histories(ctx context.Context, origin string, end *journal.Head) (all []*history, err error) {
	branches, err := a.survey.log.Archive(origin).Branches(ctx)
	if err != nil {
		return nil, err
	}
	for _, branch := range branches {
		h := storedHistory(branch)
		h.kept = true
		all = append(all, h)
	}
	for _, local := range a.survey.local {
		// One without a genesis is taken to be what its place says.
		placed := local.Name() == a.survey.log.Archive(origin).Name() || (local.live && end == nil)
		if local.origin() == origin || (local.genesis == nil && placed) {
			h := storedHistory(local.Source)
			h.local = local
			if err := h.measure(ctx, limitOf(end)); err != nil {
				return nil, err
			}
			all = append(all, h)
		}
	}
	if c := mirror.Find(a.survey.copies, origin); c != nil && !c.Empty() {
		mirrored, err := mirroredHistories(ctx, c, limitOf(end))
		return append(all, mirrored...), err
	}
	return all, nil
}

func mirroredHistories(ctx context.Context, c *mirror.Copy, limit int64) (all []*history, err error) {
	one := mirroredHistory(c.Open)
	if err := one.measure(ctx, limit); interceptor.KindOf(err) != interceptor.Denied {
		return []*history{one}, err
	}
	several, err := c.Histories(ctx)
	for _, way := range several {
		h := mirroredHistory(way.Open)
		if err := h.measure(ctx, limit); err != nil {
			return nil, err
		}
		all = append(all, h)
	}
	return all, err
}

// measure reads the history to its end, and sets sound to at most limit lines.
func (h *history) measure(ctx context.Context, limit int64) error {
	r, err := h.open(ctx)
	if err != nil {
		return err
	}
	defer r.Close()
	var before journal.Head // the head of the entry before the last
	summary, err := journal.Scan(r, journal.Head{}, func(line *journal.Line) error {
		if line.Entry && line.Head.Size <= limit {
			before, h.sound = h.sound, line.Head
		}
		return nil
	})
	h.whole = err == nil && summary.Head == h.sound
	if fault, ok := errors.AsType[*journal.Fault](err); ok {
		if fault.Seq < h.sound.Size { // an edit shows only at the next line
			h.sound = before
		}
		// The rest is read all the same, since only that shows a fork in the mirror.
		_, err = io.Copy(io.Discard, r)
	}
	return err
}

// choose returns the history to archive, or nil. The mirror was written once, so
// the store's own lines are taken only where they go on from the mirror's.
func (a *archive) choose(
	ctx context.Context, origin string, histories []*history, end *journal.Head,
) (*history, error) {
	var mirrored *history
	for _, h := range histories {
		switch {
		case h.sound.Origin != origin:
		case end != nil && h.sound.Size == end.Size && h.sound.Hash == end.Hash:
			return h, nil
		case h.local == nil && (mirrored == nil || h.sound.Size > mirrored.sound.Size):
			mirrored = h
		}
	}
	best, bestHeld := mirrored, -1
	for _, h := range histories {
		if h.local == nil || h.sound.Origin != origin {
			continue
		}
		if mirrored != nil {
			extends, err := h.holds(ctx, store.Mark{Head: mirrored.sound})
			if err != nil {
				return nil, err
			} else if extends == 0 {
				continue
			}
		}
		held, err := h.holds(ctx, a.survey.marks...)
		if err != nil {
			return nil, err
		}
		if held > bestHeld || (held == bestHeld && h.sound.Size > best.sound.Size) {
			best, bestHeld = h, held
		}
	}
	return best, nil
}

// holds counts the marks that a local history's sound lines agree with.
func (h *history) holds(ctx context.Context, marks ...store.Mark) (held int, err error) {
	lines, err := h.local.Open(ctx)
	if err != nil {
		return 0, err
	}
	defer lines.Close()
	for _, mark := range marks {
		_, err := store.Hold(lines, min(h.sound.Offset, lines.Size()), []store.Mark{mark})
		if err == nil {
			held++
		} else if !store.IsLoss(err) {
			return 0, err
		}
	}
	return held, nil
}

// addBranches keeps the entries that the volume lacks, and returns how many
// branches are new to the store.
func (a *archive) addBranches(
	ctx context.Context, v *volume, histories []*history, best *history,
) (added int, err error) {
	main, err := v.staged.Open(ctx)
	if err != nil {
		return 0, err
	}
	defer main.Close()
	kept := map[journal.Hash]bool{}
	for _, h := range histories {
		if h.whole && (h == best || h.sound == best.sound) {
			continue
		}
		others := store.Pipe(func(w io.Writer) error { return copyOthers(ctx, w, h, main, v.head.Size, kept) })
		lines := bufio.NewReader(others)
		if _, err = lines.Peek(1); err == nil {
			err = a.draft.AddBranch(ctx, v.head.Origin, lines)
			v.branches++
			if !h.kept {
				added++
				a.warn("%s has entries that do not follow from the archived ones; they are kept beside the archive",
					h.name)
			}
		}
		others.Close()
		if err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
	}
	return added, nil
}

// copyOthers writes the history's entries that are neither among the size lines
// of main nor kept already.
func copyOthers(
	ctx context.Context, w io.Writer, h *history, main store.Snapshot, size int64, kept map[journal.Hash]bool,
) error {
	r, err := h.open(ctx)
	if err != nil {
		return err
	}
	defer r.Close()
	lines, inStep := journal.ReadForward(r, 256<<10), journal.NewForward(main, 0, main.Size())
	for {
		line, err := lines.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil && !errors.Is(err, journal.ErrLongLine) {
			return err
		}
		// While the two agree, no line needs to be parsed or looked up.
		if inStep != nil {
			if next, err := inStep.Next(); err == nil && bytes.Equal(next, line) {
				continue
			}
			inStep = nil
		}
		e, err := audit.ParseEntry(line)
		if err != nil || kept[sha256.Sum256(line)] {
			continue
		}
		if e.Seq < size {
			archived, end, err := journal.Seek(main, main.Size(), e.Seq)
			if err != nil {
				return err
			} else if bytes.Equal(archived, line) {
				inStep = journal.NewForward(main, end, main.Size())
				continue
			}
		}
		kept[sha256.Sum256(line)] = true
		if _, err := w.Write(append(bytes.Clone(line), '\n')); err != nil {
			return err
		}
	}
}
