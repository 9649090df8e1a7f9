package recovery

import (
	"context"
	"errors"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/mirror"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/tree"
	"github.com/sealhost/sealhost/interceptor"
)

// addCheckpoints keeps those of the origin that its archive matches. Any other
// would be a fault for ever, and stays where it was.
func (a *archive) addCheckpoints(ctx context.Context, v *volume) error {
	var checkpoints []*audit.Checkpoint
	for _, notes := range []store.Volume{a.survey.log.Live(), a.survey.log.Archive(v.head.Origin)} {
		names, err := notes.NoteNames(ctx)
		if err != nil {
			return err
		}
		for _, name := range names {
			if c, err := chain.Parse(notes.Note(ctx, name)); err == nil {
				checkpoints = append(checkpoints, c)
			}
		}
	}
	if c := mirror.Find(a.survey.copies, v.head.Origin); c != nil {
		mirrored, err := c.Checkpoints(ctx)
		if err != nil {
			return err
		}
		checkpoints, a.warnings = append(checkpoints, mirrored...), append(a.warnings, c.Faults...)
	}
	if len(checkpoints) == 0 {
		return nil
	}
	view, err := tree.NewIndex(v.staged).View(ctx)
	if err != nil {
		return err
	}
	defer view.Close()
	seen, unmatched := map[string]bool{}, 0
	for _, c := range checkpoints {
		if c.Origin != v.head.Origin || seen[string(c.Note)] {
			continue
		}
		seen[string(c.Note)] = true
		matches, err := chain.Extends(view, c)
		if matches {
			err = v.staged.AddNote(ctx, c.Size, c.Note)
		} else {
			unmatched++
		}
		if err != nil {
			return err
		}
	}
	if unmatched > 0 {
		a.warn("%d checkpoint(s) of %s cover lines that the archive lacks, and are not in it", unmatched, v.head.Origin)
	}
	return a.addStamps(ctx, v)
}

// addStamps gives each archived checkpoint its time stamp. One that is damaged
// would be a fault for ever, and stays where it was.
func (a *archive) addStamps(ctx context.Context, v *volume) error {
	sources := []interface {
		Stamp(ctx context.Context, note string) ([]byte, error)
	}{a.survey.log.Live(), a.survey.log.Archive(v.head.Origin)}
	if c := mirror.Find(a.survey.copies, v.head.Origin); c != nil {
		sources = append(sources, c)
	}
	names, err := store.UnstampedNotes(ctx, v.staged)
	if err != nil {
		return err
	}
	for _, name := range names {
		note, err := v.staged.Note(ctx, name)
		if err != nil {
			return err
		}
		for _, source := range sources {
			stamp, err := source.Stamp(ctx, name)
			if errors.Is(err, store.ErrMissing) {
				continue
			} else if ctx.Err() != nil || interceptor.KindOf(err) == interceptor.Unavailable {
				return err
			}
			if err == nil {
				err = a.survey.checkStamp(stamp, note.Text)
			}
			if err != nil {
				a.warn("a copy of the time stamp %s is not in the archive: %v", store.StampName(name), err)
				continue
			}
			if err := v.staged.AddStamp(ctx, name, stamp); err != nil {
				return err
			}
			break
		}
	}
	return nil
}

// noteObjection records as lost what a witness has cosigned and the archive lacks.
func (a *archive) noteObjection(ctx context.Context, staged store.Volume) error {
	if a.survey.witnesses == nil {
		return nil
	}
	loss, err := a.survey.witnesses.Objection(ctx, staged)
	if loss != nil {
		a.noteLost(loss.Mark)
	}
	return err
}
