package auditor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/store"
)

func (r *run) addStoredCheckpoints(ctx context.Context, notes store.Checkpoints) error {
	// In this order, since a note is stored before its stamp.
	stamped, err := notes.StampedNotes(ctx)
	if err != nil {
		return err
	}
	names, err := notes.NoteNames(ctx)
	if err != nil {
		return err
	}
	for _, name := range names {
		note, err := notes.Note(ctx, name)
		if errors.Is(err, fs.ErrNotExist) {
			continue // its archive is being moved away
		}
		c, err := chain.Parse(note, err)
		if err != nil {
			r.fault("%v", err)
			continue
		}
		source := fmt.Sprintf("the stored checkpoint at %d lines", c.Size)
		if !r.seen[string(c.Note)] {
			if err := r.addCheckpoint(ctx, r.sightings, c, source, true); err != nil {
				return err
			}
		}
		if _, found := slices.BinarySearch(stamped, name); found {
			if err := r.checkStamp(ctx, notes, name, note.Text, c, source); err != nil {
				return err
			}
		}
	}
	slices.Sort(names)
	for _, name := range stamped {
		if _, found := slices.BinarySearch(names, name); !found {
			r.warn("there is a time stamp %.100q, but its checkpoint is gone", store.StampName(name))
		}
	}
	return nil
}

// addCheckpoint adds c to the sightings if a trusted key signed it. One that has
// to stay where it is cannot be a fault for ever once its key is revoked.
func (r *run) addCheckpoint(
	ctx context.Context, sightings map[string][]chain.Sighting, c *audit.Checkpoint, source string, kept bool,
) error {
	identity, notAfter, err := r.trust.Signer(ctx, c)
	failure, rejected := errors.AsType[*certificate.Failure](err)
	switch {
	case rejected && kept && failure.Reason == certificate.RevokedKey:
		r.warn("%s proves nothing: %v", source, err)
	case rejected && kept && r.chosen:
		r.passedOver++
	case rejected && r.chosen:
		r.fault("%s is not trusted: %v", source, err)
	case rejected:
		r.fault("%s is not trusted: %v (if it is signed under another registry, name that with --trust-root)",
			source, err)
	case err != nil:
		return err
	default:
		w := chain.Sighted(c, source)
		w.NotAfter = notAfter
		sightings[c.Origin] = append(sightings[c.Origin], w)
		if !r.seen[string(c.Note)] {
			r.report.Checkpoints++
			r.credit(ctx, c, identity)
			r.noteCosignatures(c)
			r.trusted[string(c.Note)] = true
		}
	}
	r.seen[string(c.Note)] = true
	return nil
}
