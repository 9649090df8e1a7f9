package notary

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/notary/witness"
	"github.com/sealhost/sealhost/host/internal/record/store"
)

const (
	// The pause between rounds doubles, while something is missing.
	firstPause, longestPause = time.Second, 30 * time.Second
	// A round asks for at most stampsInRound stamps, and for no more after stampingTime.
	stampsInRound = 32
	stampingTime  = 2 * time.Second
)

// tending is what [Notary.Tend] keeps from one call to the next.
type tending struct {
	mu     sync.Mutex
	latest []byte // the note at the last round
	next   time.Time
	pause  time.Duration

	// settled has the checkpoints of archives that a witness will not cosign.
	settled sync.Map
	// overtaken is a checkpoint that a witness has passed. Only a new one helps.
	overtaken atomic.Pointer[audit.Checkpoint]
}

// Tend gets the cosignatures and time stamps that stored checkpoints lack, and has
// the chain stopped if a witness objects to it. A server calls it every second or
// so. It returns at once unless there is a new checkpoint, or a pause is over.
func (n *Notary) Tend(ctx context.Context) {
	t := &n.tending
	if (n.Panel == nil && n.Authority == nil) || !t.mu.TryLock() {
		return
	}
	defer t.mu.Unlock()
	latest, _ := n.Log.Live().LatestNote(ctx) // the chain's own checks tell of an error
	if latest != nil && !bytes.Equal(latest.Text, t.latest) {
		t.latest, t.next, t.pause = latest.Text, time.Time{}, 0
	}
	if time.Now().Before(t.next) {
		return
	}
	level, err := n.CatchUp(ctx)
	if err != nil && ctx.Err() == nil && !store.IsLoss(err) {
		n.Logger.Warn("cannot catch up the witnesses and the time stamps", "error", err)
	}
	t.pause = min(max(2*t.pause, firstPause), longestPause)
	if level {
		t.pause = longestPause
	}
	t.next = time.Now().Add(t.pause)
}

// CatchUp makes one round of [Notary.Tend], and reports whether nothing is left to
// do. A witness or an authority that fails is logged, and is no error.
func (n *Notary) CatchUp(ctx context.Context) (level bool, err error) {
	if _, err := n.Chain.Head(ctx); err != nil {
		return false, err // a chain that is stopped sends nothing on
	}
	var r round
	willing, err := n.catchUpLive(ctx, &r)
	if err != nil {
		return false, err
	}
	n.catchUpArchives(ctx, &r, willing)
	n.stampMissing(ctx, &r)
	if r.stored && n.Stored != nil {
		err = n.Stored(ctx)
	}
	return !r.behind && err == nil, err
}

// A round says whether catching up has stored anything, and left anything to do.
type round struct{ stored, behind bool }

// catchUpLive returns the witnesses that are not known to be down.
func (n *Notary) catchUpLive(ctx context.Context, r *round) ([]*witness.Witness, error) {
	if n.Panel == nil {
		return nil, nil
	}
	c, err := n.probe(ctx, n.Log.Live())
	if c == nil {
		return n.witnesses(), err
	}
	// One that has cosigned is asked again now and then, as it may since have heard
	// from another host with a copy of this chain.
	ask := slices.DeleteFunc(slices.Clone(n.witnesses()), func(w *witness.Witness) bool {
		return w.Key.Signed(c.Note) && n.Panel.HeardLately(w)
	})
	answers, err := n.cosignLate(ctx, r, n.Log.Live(), c, ask)
	if err != nil {
		return nil, err
	}
	answers = slices.DeleteFunc(answers, func(a witness.Answer) bool {
		if !errors.Is(a.Err, witness.ErrOvertaken) {
			return a.Err == nil
		}
		if !a.Witness.Key.Signed(c.Note) {
			n.tending.overtaken.Store(c)
		}
		return true
	})
	r.behind = r.behind || len(answers) > 0
	lagging := slices.DeleteFunc(slices.Clone(answers),
		func(a witness.Answer) bool { return a.Witness.Key.Signed(c.Note) })
	n.warnOfRefusals(ctx, c, lagging)
	return n.reachable(answers), nil
}

// reachable returns the witnesses, except those whose answer shows them to be down.
func (n *Notary) reachable(answers []witness.Answer) []*witness.Witness {
	return slices.DeleteFunc(slices.Clone(n.witnesses()), func(w *witness.Witness) bool {
		return slices.ContainsFunc(answers,
			func(a witness.Answer) bool { return a.Witness == w && a.Err != nil && !a.Refused() })
	})
}

// catchUpArchives has the last checkpoint of each archive cosigned. A witness may
// never have known an archive's origin, so a refusal is no news.
func (n *Notary) catchUpArchives(ctx context.Context, r *round, witnesses []*witness.Witness) {
	if len(witnesses) == 0 {
		return
	}
	type pair struct {
		w       *witness.Witness
		subject string
	}
	for _, archive := range slices.Backward(store.Read(ctx, n.Log).Archives()) {
		c, _ := n.probe(ctx, archive) // the auditor tells of a note that cannot be read
		if c == nil {
			continue
		}
		subject := witness.Subject(c.Origin, c.Size)
		ask := slices.DeleteFunc(slices.Clone(witnesses), func(w *witness.Witness) bool {
			_, settled := n.tending.settled.Load(pair{w, subject})
			return settled || w.Key.Signed(c.Note)
		})
		answers, err := n.cosignLate(ctx, r, archive, c, ask)
		for _, a := range answers {
			if a.Refused() {
				n.tending.settled.Store(pair{a.Witness, subject}, true)
				n.Logger.Debug("a witness does not cosign an archive",
					"witness", a.Witness.Key.Name(), "origin", c.Origin, "error", a.Err)
			} else if a.Err != nil {
				err = a.Err
			}
		}
		if err != nil {
			n.Logger.Warn("a witness lags: it has not cosigned an archive's last checkpoint",
				"origin", c.Origin, "error", err)
			r.behind = true
			return
		}
	}
}

// cosignLate stores a further note of the same size, if c gets a new cosignature.
func (n *Notary) cosignLate(
	ctx context.Context, r *round, volume store.Volume, c *audit.Checkpoint, witnesses []*witness.Witness,
) ([]witness.Answer, error) {
	cosigned, answers, err := n.cosign(ctx, volume, c, witnesses)
	if err != nil || bytes.Equal(cosigned.Note, c.Note) {
		return answers, err
	}
	r.stored = true
	return answers, addNote(ctx, volume, cosigned)
}

// stampMissing stamps the notes that have no time stamp, newest first: a stamp on
// that one covers the most.
func (n *Notary) stampMissing(ctx context.Context, r *round) {
	if n.Authority == nil {
		return
	}
	asked, start := 0, time.Now()
	for _, volume := range slices.Backward(store.Read(ctx, n.Log)) {
		names, err := store.UnstampedNotes(ctx, volume)
		for i := len(names) - 1; i >= 0 && err == nil; i-- {
			if asked == stampsInRound || (asked > 0 && time.Since(start) > stampingTime) {
				r.behind = true
				return
			}
			note, unreadable := volume.Note(ctx, names[i])
			if unreadable != nil {
				continue // the auditor tells of it
			}
			asked++
			err = n.stamp(ctx, volume, names[i], note.Text)
			r.stored = r.stored || err == nil
		}
		if err != nil {
			if ctx.Err() == nil {
				n.Logger.Warn("a checkpoint has no time stamp yet", "error", err,
					"hint", "if this lasts, check [audit.timestamp]; "+
						"a server, or the next sealhost audit checkpoint, tries again")
			}
			r.behind = true
			return
		}
	}
}

func (n *Notary) stamp(ctx context.Context, volume store.Volume, name string, text []byte) error {
	stamp, err := n.Authority.Stamp(ctx, text)
	if err != nil {
		return fmt.Errorf("the time-stamping authority: %w", err)
	}
	return volume.AddStamp(ctx, name, stamp)
}
