package recovery

import (
	"context"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
)

// An archive is a draft that has all that is left of a log.
type archive struct {
	survey *survey
	draft  store.Draft
	// head is the end of the newest volume. It is zero if no line is left.
	head journal.Head
	lost *audit.Head
	// gaps are the ends of earlier volumes that the archive does not reach.
	gaps       []audit.Head
	origins    []string // that were looked for
	branches   int      // beside the newest volume
	supersedes []string
	// lineage has the newest volume and then those that it continues, and unlinked the rest.
	lineage, unlinked []store.Volume
	// changesNothing is true if the store has all these lines in their places.
	changesNothing bool
	warnings       []string
}

func (a *archive) warn(format string, args ...any) {
	a.warnings = append(a.warnings, fmt.Sprintf(format, args...))
}

// archive gathers the newest origin's lines, and those of the origins before it.
// The caller must discard the draft.
func (s *survey) archive(ctx context.Context) (*archive, error) {
	draft, err := s.log.Draft(ctx)
	if err != nil {
		return nil, err
	}
	a := &archive{survey: s, draft: draft, supersedes: s.closed, changesNothing: true}
	if err := a.gather(ctx); err != nil {
		draft.Discard()
		return nil, err
	}
	return a, nil
}

func (a *archive) gather(ctx context.Context) error {
	newest, err := a.addVolume(ctx, a.survey.origin, nil)
	if newest == nil && err == nil {
		newest, err = a.addVolume(ctx, a.survey.newestLocal(), nil)
	}
	if err != nil {
		return err
	}
	if newest == nil {
		a.changesNothing = false
		if len(a.survey.marks) > 0 {
			a.noteLost(store.Furthest(a.survey.marks))
		}
		return a.addUnlinked(ctx)
	}
	a.head, a.branches, a.lineage = newest.head, newest.branches, []store.Volume{newest.staged}
	if slices.Contains(a.survey.closed, a.head.Origin) {
		inherited := slices.DeleteFunc(slices.Clone(newest.genesis.Supersedes),
			func(origin string) bool { return slices.Contains(a.supersedes, origin) })
		a.supersedes = append(inherited, a.supersedes...)
	}
	for _, mark := range a.survey.marks {
		if _, err := store.HoldSource(ctx, newest.staged, []store.Mark{mark}); store.IsLoss(err) {
			a.noteLost(mark)
		} else if err != nil {
			return err
		}
	}
	if err := a.noteObjection(ctx, newest.staged); err != nil {
		return err
	}
	if err := a.addEarlier(ctx, newest); err != nil {
		return err
	}
	return a.addUnlinked(ctx)
}

// addEarlier archives the volumes that v continues, as far back as they are found.
func (a *archive) addEarlier(ctx context.Context, v *volume) (err error) {
	for v.genesis.Previous != nil && !slices.Contains(a.origins, v.genesis.Previous.Origin) {
		previous := v.genesis.Previous
		if v, err = a.addVolume(ctx, previous.Origin, previous); err != nil {
			return err
		}
		if v == nil {
			a.warn("the log continues %s, of which no line was found", previous.Origin)
			a.gaps = append(a.gaps, chain.HeadOf(*previous))
			return nil
		}
		a.lineage = append(a.lineage, v.staged)
		if v.head.Size != previous.Size || v.head.Hash != previous.Hash {
			a.warn("the log continues %d lines of %s, and no whole copy of those was found",
				previous.Size, previous.Origin)
			a.gaps = append(a.gaps, chain.HeadOf(*previous))
		}
	}
	return nil
}

// addUnlinked archives the store's own volumes that no genesis leads to, because
// one in between is gone. They are no reason to resume a log.
func (a *archive) addUnlinked(ctx context.Context) error {
	changesNothing := a.changesNothing
	for _, local := range a.survey.local {
		foreign := local.live && !slices.Contains(a.supersedes, local.origin())
		if foreign || slices.Contains(a.origins, local.origin()) {
			continue
		}
		v, err := a.addVolume(ctx, local.origin(), nil)
		if err != nil {
			return err
		} else if v != nil {
			a.unlinked = append(a.unlinked, v.staged)
		}
	}
	a.changesNothing = changesNothing
	return nil
}

// state folds every line that is left.
func (a *archive) state(ctx context.Context) (*audit.State, error) {
	state := audit.NewState()
	for _, volume := range slices.Backward(a.lineage) {
		if err := chain.Fold(ctx, state, volume); err != nil {
			return nil, err
		}
	}
	for _, volume := range a.unlinked {
		if err := chain.FoldAside(ctx, state, volume); err != nil {
			return nil, err
		}
	}
	return state, nil
}

// noteLost keeps the furthest mark of the newest origin.
func (a *archive) noteLost(mark store.Mark) {
	if !journal.ValidOrigin(mark.Origin) {
		mark.Origin = a.survey.origin
	}
	newest := a.survey.origin
	if a.lost == nil || (mark.Origin == a.lost.Origin && mark.Size > a.lost.Size) ||
		(mark.Origin == newest && a.lost.Origin != newest) {
		a.lost = new(chain.HeadOf(mark.Head))
	}
}

// A volume is the lines of one origin in the draft.
type volume struct {
	staged   store.Volume
	genesis  *journal.Header
	head     journal.Head
	branches int
}

// addVolume archives the best history of an origin, and keeps all its other
// entries beside that. End is where the history should end, if that is known. It
// returns nil if no history begins with that origin's genesis.
func (a *archive) addVolume(ctx context.Context, origin string, end *journal.Head) (*volume, error) {
	if origin == "" {
		return nil, nil
	}
	a.origins = append(a.origins, origin)
	histories, err := a.histories(ctx, origin, end)
	if err != nil {
		return nil, err
	}
	best, err := a.choose(ctx, origin, histories, end)
	if best == nil || err != nil {
		return nil, err
	}
	lines := store.Pipe(func(w io.Writer) error {
		r, err := best.open(ctx)
		if err != nil {
			return err
		}
		defer r.Close()
		head, err := journal.CopySound(w, r, best.sound.Size)
		if err == nil && head != best.sound {
			err = fmt.Errorf("%s changed while it was read", best.name)
		}
		return err
	})
	defer lines.Close()
	v := &volume{head: best.sound}
	if v.staged, err = a.draft.Add(ctx, origin, lines); err != nil {
		return nil, err
	}
	if v.genesis, err = store.Genesis(ctx, v.staged); err != nil {
		return nil, err
	}
	added, err := a.addBranches(ctx, v, histories, best)
	if err != nil {
		return nil, err
	}
	inPlace := best.local != nil &&
		(best.local.live || (end != nil && best.local.Name() == a.survey.log.Archive(origin).Name()))
	a.changesNothing = a.changesNothing && inPlace && added == 0
	return v, a.addCheckpoints(ctx, v)
}

// limitOf returns how many lines a history may have.
func limitOf(end *journal.Head) int64 {
	if end == nil {
		return math.MaxInt64
	}
	return end.Size
}
