package witness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/tree"
	"github.com/sealhost/sealhost/interceptor"
)

// An objection is what a witness has said against a chain: see [store.WitnessObjects].
// It counts while the witness is down, and lapses when the lines no longer fail it.
type objection store.Finding

func (w *Witness) checksum() uint32 { return crc32.ChecksumIEEE([]byte(w.Key.ID())) }

// An objected is the error of an answer that has an objection.
type objected struct {
	objection objection
	loss      *store.Loss
}

func (o *objected) Error() string { return "the chain " + o.loss.Problem }

// weigh tells a witness that is ahead by right from one that knows lines which
// are lost. It reads the chain after the witness has answered, so the lines have
// all that any honest process can have sent.
func (p *Panel) weigh(ctx context.Context, w *Witness, c *audit.Checkpoint, r *rebuff) error {
	view, err := p.Chain.Index().View(ctx)
	if err != nil {
		return err
	}
	defer view.Close()
	o := objection{Kind: store.WitnessObjects, Origin: c.Origin, Size: r.size, By: w.checksum()}
	if view.Head.Origin != c.Origin {
		return errNotOfChain // it was archived meanwhile
	}
	if r.differs {
		if same, err := chain.Extends(view, c); err != nil {
			return err
		} else if !same {
			return errNotOfChain
		}
		refused, err := tlog.TreeHash(r.size, view)
		if err != nil {
			return err
		}
		o.Hash = journal.Hash(refused)
	}
	loss, err := o.against(ctx, w, p.Log.Live(), view)
	if err != nil {
		return err
	}
	if loss == nil {
		return ErrOvertaken
	}
	return &objected{o, loss}
}

// against returns the loss of a volume that fails the objection, or nil.
func (o objection) against(
	ctx context.Context, w *Witness, notes store.Checkpoints, view *tree.View,
) (*store.Loss, error) {
	mark := store.Mark{Source: "the witness " + w.Key.Name(), Head: journal.Head{Origin: o.Origin, Size: o.Size}}
	rewritten := &store.Loss{
		Problem: fmt.Sprintf("was rewritten: %s has cosigned another history of %d lines", mark.Source, o.Size),
		Mark:    mark, Differs: true,
	}
	switch {
	case view.Head.Origin != o.Origin:
		return nil, nil
	case o.Size > view.Head.Size:
		return mark.Cut(view.Head), nil
	case o.Hash != journal.Hash{}:
		if refused, err := view.Matches(o.Origin, tlog.Tree{N: o.Size, Hash: tlog.Hash(o.Hash)}); !refused {
			return nil, err
		}
		return rewritten, nil
	}
	if signed, err := o.signedHere(ctx, notes, view); signed || err != nil {
		return nil, err
	}
	return rewritten, nil
}

// signedHere reports whether this chain has had a checkpoint of the objection's
// size. The note may not be stored yet, or ever. But no signature leaves without
// its entry, which comes soon after the lines that it covers.
func (o objection) signedHere(ctx context.Context, notes store.Checkpoints, view *tree.View) (bool, error) {
	const batch = 256
	subject := Subject(o.Origin, o.Size)
	for seq := o.Size; seq < view.Head.Size; seq += batch {
		lines, err := view.Lines(seq, batch)
		if err != nil {
			return false, err
		}
		for _, line := range lines {
			if !bytes.Contains(line, []byte(subject)) {
				continue
			}
			e, err := audit.ParseEntry(line)
			if err == nil && e.Purpose == interceptor.Checkpoint && e.Subject == subject && e.Outcome == audit.OK {
				return true, nil
			}
		}
	}
	// The entry for a closing checkpoint is in the next volume.
	latest, err := chain.Parse(notes.LatestNote(ctx))
	return latest != nil && latest.Origin == o.Origin && latest.Size == o.Size, err
}

// Subject returns the subject of the entry in which a checkpoint is signed.
func Subject(origin string, size int64) string { return fmt.Sprintf("%s@%d", origin, size) }

// heed returns the error that stops the chain if a witness has objected. It then
// also stops this process, and tells the others.
func (p *Panel) heed(ctx context.Context, answers []Answer) (stopped error) {
	ctx, cancel := store.Outlast(ctx)
	defer cancel()
	for _, a := range answers {
		o, ok := errors.AsType[*objected](a.Err)
		if !ok {
			continue
		}
		if err := p.Log.Share(ctx, store.Finding(o.objection)); err != nil {
			p.Logger.Warn("cannot store a witness's objection; other processes must hear it themselves", "error", err)
		}
		p.Chain.Doubt()
		stopped = store.Chain.Stopped(p.Log.Live().Name(), o.loss)
	}
	return stopped
}

// Recall returns the error that stops the chain if it fails what a witness has told
// any process. It asks no witness, and stores nothing.
func (p *Panel) Recall(ctx context.Context) error {
	loss, err := p.Against(ctx, p.Log.Live())
	if loss != nil {
		return store.Chain.Stopped(p.Log.Live().Name(), loss)
	}
	return err
}

// Against returns the furthest of the known objections that a volume fails, or nil.
func (p *Panel) Against(ctx context.Context, volume store.Volume) (furthest *store.Loss, err error) {
	known, err := p.Log.Findings(ctx)
	known = slices.DeleteFunc(known, func(f store.Finding) bool { return f.Kind != store.WitnessObjects })
	if err != nil || len(known) == 0 {
		return nil, err
	}
	if genesis, err := store.Genesis(ctx, volume); err == nil &&
		!slices.ContainsFunc(known, func(f store.Finding) bool { return f.Origin == genesis.Origin }) {
		return nil, nil
	}
	view, err := p.view(ctx, volume)
	if err != nil {
		return nil, err
	}
	defer view.Close()
	for _, f := range known {
		i := slices.IndexFunc(p.Witnesses, func(w *Witness) bool { return w.checksum() == f.By })
		if i < 0 {
			continue // it is a witness no more
		}
		loss, err := objection(f).against(ctx, p.Witnesses[i], volume, view)
		if err != nil {
			return nil, err
		}
		if loss != nil && (furthest == nil || loss.Mark.Size > furthest.Mark.Size) {
			furthest = loss
		}
	}
	return furthest, nil
}
