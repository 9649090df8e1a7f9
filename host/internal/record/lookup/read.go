package lookup

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

// read goes through what is new in a volume, and an archive's branches.
func (w *walk) read(ctx context.Context, s store.Part) error {
	done, err := w.readIndexed(ctx, s)
	if err == nil && !done {
		err = w.readPlainly(ctx, s)
	}
	if err != nil || s.End == nil {
		return err
	}
	branches, err := s.Branches(ctx)
	if err != nil {
		return err
	}
	for _, branch := range branches {
		lines, err := branch.Open(ctx)
		if err != nil {
			return err
		}
		err = w.readLines(ctx, branch, lines, &journal.Head{}, true, true)
		lines.Close()
		if err != nil {
			return err
		}
	}
	return nil
}

// readIndexed does nothing where the index is of no use. A broken chain has none,
// and is listed all the same.
func (w *walk) readIndexed(ctx context.Context, s store.Part) (done bool, err error) {
	q := &w.search
	if w.at.Offset > 0 || (len(q.Terms) == 0 && q.Since.IsZero() && q.Until.IsZero() && q.FromSeq == 0) {
		return false, nil
	}
	view, err := w.finder.Live.ViewOf(ctx, w.finder.Log, s)
	if kind := interceptor.KindOf(err); kind == interceptor.Denied || kind == interceptor.NotFound {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer view.Close()
	if view.Head.Origin != w.at.Origin {
		return false, nil
	}
	if view.Head.Size < q.FromSeq { // only torn lines can follow
		w.at = view.Head
		return false, nil
	}
	err = view.Visit(q, func(seq int64, line []byte) error { return w.take(seq, line, false) })
	w.at = view.Head
	return true, err
}

func (w *walk) readPlainly(ctx context.Context, s store.Part) error {
	lines, err := s.Open(ctx)
	if errors.Is(err, store.ErrMissing) && s.End == nil && w.at.Offset > 0 {
		return replaced(s)
	} else if err != nil {
		return err
	}
	defer lines.Close()
	if genesis, err := journal.ReadGenesis(lines); err == nil && s.End == nil && genesis.Origin != w.at.Origin {
		return replaced(s)
	}
	if w.at.Offset == lines.Size()+1 { // the last entry still lacks its newline
		return w.checkReached()
	}
	if w.at.Offset > lines.Size() || (w.at.Hash != journal.Hash{} && !journal.Holds(lines, w.at)) {
		return replaced(s)
	}
	if err := w.readLines(ctx, s, lines, &w.at, s.End != nil || !w.follow, false); err != nil {
		return err
	}
	return w.checkReached()
}

// checkReached refuses to begin past a volume's end, which may be a sign of a cut.
func (w *walk) checkReached() error {
	if w.at.Size < w.search.FromSeq {
		return interceptor.Errorf(interceptor.Invalid, "the chain %s has only %d lines, so it has no seq %d",
			w.at.Origin, w.at.Size, w.search.FromSeq-1).
			WithHint("check the seq and its origin; if that entry was once read here, run sealhost audit verify")
	}
	return nil
}

// readLines takes each line after at, and moves that on. A last line that lacks
// its newline may be completed yet, so it is taken only in the final reading.
func (w *walk) readLines(
	ctx context.Context, source store.Source, stored store.Snapshot, at *journal.Head, final, aside bool,
) error {
	lines := journal.NewForward(stored, at.Offset, stored.Size())
	for ctx.Err() == nil {
		line, err := lines.Next()
		tooLong := errors.Is(err, journal.ErrLongLine)
		if err != nil && !tooLong && !errors.Is(err, io.EOF) {
			return err
		} else if errors.Is(err, io.EOF) || (!lines.Terminated() && !final) {
			return nil
		}
		at.Size, at.Offset, at.Hash = at.Size+1, lines.Offset(), journal.Hash{}
		if !final && !tooLong && at.Offset == stored.Size() {
			at.Hash = sha256.Sum256(line)
		}
		if tooLong {
			err = w.warn("line %d of %s is longer than the limit of 1 MiB, and is left out", at.Size, source.Name())
		} else {
			err = w.take(at.Size-1, line, aside)
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// take passes on a line. Its seq is -1 if only the line tells it.
func (w *walk) take(seq int64, line []byte, aside bool) error {
	if seq >= 0 && seq < w.search.FromSeq && !aside {
		return nil
	}
	e, err := audit.ParseEntry(line)
	if err != nil && seq >= 0 {
		return w.warn("line %d is no entry; sealhost audit verify tells whether a torn write left it", seq+1)
	} else if err != nil || e.Seq < w.search.FromSeq {
		return nil
	}
	if !w.meet(api.Line{Entry: e, Bytes: line, Origin: w.at.Origin, Aside: aside}, w.matches(e)) {
		return errEnough
	}
	return nil
}
