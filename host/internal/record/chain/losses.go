package chain

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
)

// AdmittedLosses returns the heads that the resume entries at the start of the
// volumes say are lost. It checks no links, and passes over what it cannot read.
func AdmittedLosses(ctx context.Context, volumes store.Reading) (lost []audit.Head) {
	for _, volume := range volumes {
		if lines, err := volume.Open(ctx); err == nil {
			lost = append(lost, readOpening(lines, lines.Size()).lost...)
			lines.Close()
		}
	}
	return lost
}

// stateBefore returns the state that a chain begins with. That is empty, unless
// the chain follows another and does not restate it. The archives are then read,
// and each must be whole or be on record as lost. Later are the chains after this.
func stateBefore(
	ctx context.Context, log store.Log, lines io.ReaderAt, size int64, later ...opening,
) (*audit.State, error) {
	o := readOpening(lines, size)
	circles := func(l opening) bool { return l.previous.Origin == o.previous.Origin }
	if o.previous == nil || o.restated || slices.ContainsFunc(later, circles) {
		return audit.NewState(), nil
	}
	later = append(later, o)
	archive := log.Archive(o.previous.Origin)
	_, err := store.HoldSource(ctx, archive, []store.Mark{{Source: "the chain after it", Head: *o.previous}})
	admitted := slices.ContainsFunc(later, func(l opening) bool { return slices.Contains(l.lost, HeadOf(*o.previous)) })
	if loss, ok := errors.AsType[*store.Loss](err); ok && !admitted {
		return nil, store.Chain.Stopped(archive.Name(), loss).WithHint("only it says which keys are revoked: " +
			"put it back, and after sealhost audit rollover it is needed no more; " +
			"if it is gone for good: sealhost audit accept-loss --reason TEXT")
	}
	earlier, err := archive.Open(ctx)
	if errors.Is(err, store.ErrMissing) {
		return audit.NewState(), nil
	} else if err != nil {
		return nil, err
	}
	defer earlier.Close()
	state, err := stateBefore(ctx, log, earlier, earlier.Size(), later...)
	if err != nil {
		return nil, err
	}
	return state, Fold(ctx, state, archive)
}

// Fold applies to s the entries of an archive, and what is kept beside it.
func Fold(ctx context.Context, s *audit.State, archive store.Volume) error {
	return foldArchive(ctx, archive, s.Apply, s.ApplyAside)
}

// FoldAside is Fold for an archive whose place in the order is not known.
func FoldAside(ctx context.Context, s *audit.State, archive store.Volume) error {
	return foldArchive(ctx, archive, s.ApplyAside, s.ApplyAside)
}

func foldArchive(ctx context.Context, archive store.Volume, apply, aside func(*audit.Entry)) error {
	branches, err := archive.Branches(ctx)
	if err == nil {
		err = foldSource(ctx, archive, apply)
	}
	for _, branch := range branches {
		err = errors.Join(err, foldSource(ctx, branch, aside))
	}
	return err
}

func foldSource(ctx context.Context, source store.Source, apply func(*audit.Entry)) error {
	lines, err := source.Open(ctx)
	if err != nil {
		return err
	}
	defer lines.Close()
	return eachEntry(ctx, journal.NewForward(lines, 0, lines.Size()), apply, func(int64, []byte) {})
}
