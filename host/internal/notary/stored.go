package notary

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

// Latest returns the newest checkpoint by a notary, or else the newest by
// anybody. Until a new chain has its first, that is one of the chain before.
// Without any, the error is of kind NotFound.
func (n *Notary) Latest(ctx context.Context) (*audit.Checkpoint, error) {
	if c, err := n.probe(ctx, store.ReadLive(ctx, n.Log)); c != nil || err != nil {
		return c, err
	}
	for _, part := range slices.Backward(store.Read(ctx, n.Log)) {
		if c, err := n.probe(ctx, part); c != nil || err != nil {
			return c, err
		}
	}
	return nil, errNoCheckpoint
}

var errNoCheckpoint = interceptor.Errorf(interceptor.NotFound, "the audit chain has no checkpoint yet").
	WithHint("sealhost audit checkpoint")

// latestByNotary passes over the checkpoints that others have signed since, so
// that those cannot make a gate fail. Of several notes at one size it takes the
// one with the most cosignatures. It returns nil if there is none.
func (n *Notary) latestByNotary(ctx context.Context, notes store.Checkpoints) (*audit.Checkpoint, error) {
	c, err := chain.Parse(notes.LatestNote(ctx))
	if c == nil || (n.Trust.names(c) && n.missing(c) == 0) {
		return c, err
	}
	names, err := notes.NoteNames(ctx)
	if err != nil {
		return nil, err
	}
	for i := len(names) - 1; i >= 0 && !n.Trust.names(c); i-- {
		if c, err = chain.Parse(notes.Note(ctx, names[i])); err != nil {
			return nil, err
		}
	}
	if !n.Trust.names(c) {
		return nil, nil
	}
	return n.bestAt(ctx, notes, names, c.Size, c)
}

// missing returns how many of the wanted cosignatures c lacks.
func (n *Notary) missing(c *audit.Checkpoint) int {
	wanted := n.wanted()
	present, _ := wanted.Cosigners(c.Note)
	return max(wanted.Quorum()-len(present), 0)
}

// bestAt returns the best of the named notes at a size, or else the given one. A
// notary's is better than another's.
func (n *Notary) bestAt(
	ctx context.Context, notes store.Checkpoints, names []string, size int64, best *audit.Checkpoint,
) (*audit.Checkpoint, error) {
	prefix := store.NotePrefix(size)
	for _, name := range names {
		if !strings.HasPrefix(name, prefix) {
			continue
		}
		c, err := chain.Parse(notes.Note(ctx, name))
		switch {
		case err != nil:
			return nil, err
		case best == nil || !n.Trust.names(best):
			best = c
		case n.Trust.names(c) && n.better(ctx, c, best):
			best = c
		}
	}
	return best, nil
}

// better compares two of the notary's notes at one size. A revoked key's is worth
// nothing. Otherwise the one that lacks fewer cosignatures wins, and then the
// longer: this host may know nothing of the witnesses.
func (n *Notary) better(ctx context.Context, c, other *audit.Checkpoint) bool {
	if bytes.Equal(c.Note, other.Note) {
		return false
	}
	revoked, otherRevoked := n.Trust.revocation(ctx, c) != nil, n.Trust.revocation(ctx, other) != nil
	if revoked != otherRevoked {
		return otherRevoked
	}
	return cmp.Or(n.missing(other)-n.missing(c), len(c.Note)-len(other.Note)) > 0
}

// At returns a checkpoint of the live chain's first size lines, by a notary if
// there is one. Without any, the error is of kind NotFound.
func (n *Notary) At(ctx context.Context, size int64) (*audit.Checkpoint, error) {
	live := store.ReadLive(ctx, n.Log)
	names, err := live.NoteNames(ctx)
	if err != nil {
		return nil, err
	}
	found, err := n.bestAt(ctx, live, names, size, nil)
	if found == nil && err == nil {
		err = interceptor.Errorf(interceptor.NotFound, "there is no checkpoint at %d lines", size)
	}
	return found, err
}

// checkpointFor returns the checkpoint to prove the entry at seq under. A revoked
// key's would be refused, or would mislead a verifier who has not heard of that.
// So the entry then counts as uncovered, and a server signs a new checkpoint.
func (n *Notary) checkpointFor(
	ctx context.Context, notes store.Checkpoints, seq int64, latest *audit.Checkpoint,
) (*audit.Checkpoint, error) {
	c := n.cosignedOver(ctx, notes, seq, latest)
	if revoked := n.Trust.revocation(ctx, c); revoked != nil {
		return nil, interceptor.Errorf(interceptor.NotFound, "it is %w that counts: %s", errUncovered, revoked.Detail).
			WithHint("give the notary a new key if it has none, and run: sealhost audit checkpoint")
	}
	return c, nil
}

// cosignedOver returns the newest checkpoint that covers the entry at seq and has
// the wanted cosignatures, or else the one that lacks the fewest.
// While the witnesses are level, that is the latest.
func (n *Notary) cosignedOver(
	ctx context.Context, notes store.Checkpoints, seq int64, latest *audit.Checkpoint,
) *audit.Checkpoint {
	// Unless cosignatures are demanded, a witness that has never answered must not
	// make each proof read all notes.
	const mostNotes = 2048
	best, lacking := latest, n.missing(latest)
	if lacking == 0 || seq >= latest.Size {
		return best
	}
	names, _ := notes.NoteNames(ctx) // the latest will do, if no other can be read
	if n.Trust.Witnesses.Quorum() == 0 {
		names = names[max(len(names)-mostNotes, 0):]
	}
	for _, name := range slices.Backward(names) {
		if lacking == 0 || name < store.NotePrefix(seq+1) || ctx.Err() != nil {
			break
		}
		c, err := chain.Parse(notes.Note(ctx, name))
		if err != nil || c.Origin != latest.Origin || c.Size <= seq || c.Size > latest.Size || n.missing(c) >= lacking {
			continue
		}
		if _, _, err := n.Trust.Signer(ctx, c); err == nil {
			best, lacking = c, n.missing(c)
		}
	}
	return best
}

// Due reports whether the chain has entries that a notary's checkpoint should
// cover. When that cannot be told, it says yes, so that signing reports why.
func (n *Notary) Due(ctx context.Context) bool {
	last, err := n.latestByNotary(ctx, n.Log.Live())
	if last == nil || err != nil {
		return true
	}
	if passed := n.tending.overtaken.Load(); passed != nil && bytes.Equal(passed.Note, last.Note) {
		return true
	}
	// Each checkpoint's own signature is an entry after it. A key statement has the
	// same purpose, but no ORIGIN@SIZE for a subject, and somebody may want its proof.
	const enough = 16
	lines, err := n.Entries(ctx, last.Size, enough)
	return err != nil || len(lines) == 0 || len(lines) == enough || slices.ContainsFunc(lines, func(line []byte) bool {
		e, err := audit.ParseEntry(line)
		return err != nil || e.Purpose != interceptor.Checkpoint || e.Outcome != audit.OK || e.Identity != n.Identity ||
			!strings.Contains(e.Subject, "@")
	})
}
