package notary

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/tree"
	"github.com/sealhost/sealhost/interceptor"
)

var errUncovered = errors.New("under no checkpoint")

// Entries returns up to limit durable lines from seq on, without newlines.
func (n *Notary) Entries(ctx context.Context, seq int64, limit int) ([][]byte, error) {
	view, err := n.Chain.Index().View(ctx)
	if err != nil {
		return nil, err
	}
	defer view.Close()
	return view.Lines(seq, limit)
}

// partOf returns the part with the checkpoint's origin. For a checkpoint of another
// record it is the live one, which then does not match.
func (n *Notary) partOf(ctx context.Context, c *audit.Checkpoint) (store.Part, error) {
	parts := store.Read(ctx, n.Log)
	i, err := parts.Find(ctx, c.Origin)
	if errors.Is(err, store.ErrMissing) {
		return store.Part{}, err
	} else if err != nil {
		return parts.Live(), nil
	}
	return parts[i], nil
}

// viewUnder opens a part, and checks it against a checkpoint. If that is nil, it
// takes the one to prove the entry at seq under.
func (n *Notary) viewUnder(
	ctx context.Context, part store.Part, seq int64, c *audit.Checkpoint,
) (*tree.View, *audit.Checkpoint, error) {
	if c == nil {
		latest, err := n.probe(ctx, part)
		if latest == nil {
			return nil, nil, cmp.Or(err, error(errNoCheckpoint))
		}
		if c, err = n.checkpointFor(ctx, part, seq, latest); err != nil {
			return nil, nil, err
		}
	}
	view, err := n.Chain.Index().ViewOf(ctx, n.Log, part)
	if err != nil {
		return nil, nil, err
	}
	if err := checkExtends(view, c); err != nil {
		view.Close()
		return nil, nil, err
	}
	return view, c, nil
}

// ProveEntry returns the proof that the entry at seq is under a checkpoint, which
// is the live chain's latest if it is nil. An entry past it is of kind NotFound.
func (n *Notary) ProveEntry(ctx context.Context, seq int64, under *audit.Checkpoint) (_ *audit.Proof, err error) {
	part := store.ReadLive(ctx, n.Log)
	if under != nil {
		if part, err = n.partOf(ctx, under); err != nil {
			return nil, err
		}
	}
	view, under, err := n.viewUnder(ctx, part, seq, under)
	if err != nil {
		return nil, err
	}
	defer view.Close()
	if seq < 0 || seq >= view.Head.Size {
		err := interceptor.Errorf(interceptor.Invalid, "there is no entry %d: the last is %d", seq, view.Head.Size-1)
		if len(store.Read(ctx, n.Log)) > 1 {
			err = err.WithHint("each archived chain has its own seq; " +
				"to prove an entry of one, give its checkpoint with --checkpoint")
		}
		return nil, err
	}
	return n.proveEntry(view, seq, under)
}

// ProveAt proves an entry of any chain of the record, under that chain's latest checkpoint.
func (n *Notary) ProveAt(ctx context.Context, origin string, seq int64) (*audit.Proof, error) {
	parts := store.Read(ctx, n.Log)
	i, err := parts.Find(ctx, origin)
	if err != nil {
		return nil, err
	}
	view, under, err := n.viewUnder(ctx, parts[i], seq, nil)
	if err != nil {
		return nil, err
	}
	defer view.Close()
	return n.proveEntry(view, seq, under)
}

func (n *Notary) proveEntry(view *tree.View, seq int64, under *audit.Checkpoint) (*audit.Proof, error) {
	if seq >= under.Size {
		whose := ""
		if len(n.Trust.Notaries) > 0 {
			whose = " of " + n.Trust.Notaries[0].Identity
		}
		return nil, interceptor.Errorf(interceptor.NotFound, "entry %d is in the chain, but %w%s yet",
			seq, errUncovered, whose).
			WithHint("sealhost audit checkpoint")
	}
	lines, err := view.Lines(seq, 1)
	if err != nil {
		return nil, err
	}
	if _, err := audit.ParseEntry(lines[0]); err != nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "line %d is what a torn write left, and no entry", seq+1)
	}
	if later, err := withheldBy(view, seq); err != nil {
		return nil, err
	} else if later >= 0 {
		return nil, interceptor.Errorf(interceptor.NotFound,
			"the signature in entry %d never left the host: entry %d withheld it", seq, later)
	}
	hashes, err := tlog.ProveRecord(under.Size, seq, view)
	if err != nil {
		return nil, err
	}
	return &audit.Proof{Seq: seq, Entry: string(lines[0]), Checkpoint: string(under.Note), Hashes: hashes}, nil
}

// ProveGrowth returns the proof that a checkpoint extends an old one. If it is nil,
// it is the latest of the old one's chain, which may be an archive by now.
func (n *Notary) ProveGrowth(ctx context.Context, old, under *audit.Checkpoint) (*audit.Proof, error) {
	part, err := n.partOf(ctx, cmp.Or(under, old))
	if err != nil {
		return nil, err
	}
	if under == nil && part.End != nil {
		n.Logger.Warn("that chain is closed, so the proof ends at its last checkpoint; "+
			"from now on keep one of the live chain", "origin", old.Origin)
	}
	view, under, err := n.viewUnder(ctx, part, old.Size, under)
	if err != nil {
		return nil, err
	}
	defer view.Close()
	if err := checkExtends(view, old); err != nil {
		return nil, err
	}
	if old.Size > under.Size {
		return nil, interceptor.Errorf(interceptor.Invalid,
			"the old checkpoint covers %d lines, and the new one only %d", old.Size, under.Size)
	}
	hashes, err := tlog.ProveTree(under.Size, old.Size, view)
	if err != nil {
		return nil, err
	}
	return &audit.Proof{OldCheckpoint: string(old.Note), Checkpoint: string(under.Note), Hashes: hashes}, nil
}

// A query is one for the entry in which a signature was made.
type query api.ProofQuery

// purposes returns those to look for, best first. An empty one stands for any.
func (q query) purposes() []interceptor.Purpose {
	if q.RunID != "" {
		return []interceptor.Purpose{interceptor.Certificate}
	}
	return []interceptor.Purpose{interceptor.Blob, ""}
}

func (q query) matches(line []byte, purpose interceptor.Purpose) bool {
	e, err := audit.ParseEntry(line)
	switch {
	case err != nil || !e.Records(q.Signature):
		return false
	case q.Within != nil && !q.Within(e.Identity):
		return false
	case purpose != "" && e.Purpose != purpose:
		return false
	case q.Identity != "" && e.Identity != q.Identity:
		return false
	}
	return q.RunID == "" || e.Subject == q.RunID
}

func (q query) notFound() error {
	how := ""
	if q.Identity != "" {
		how = fmt.Sprintf(" by %.140q", q.Identity)
	}
	if q.RunID != "" {
		how = " for this certificate" + how
	}
	if q.Within != nil && q.Identity == "" {
		how += " by one of this caller's identities"
	}
	if q.Under != nil {
		return interceptor.Errorf(interceptor.NotFound,
			"the chain of that checkpoint has no entry in which it was made%s", how)
	}
	return interceptor.Errorf(interceptor.NotFound, "the chain has no entry in which it was made%s", how)
}

// FindProof is the [Finder] of the live chain and its archives.
func (n *Notary) FindProof(ctx context.Context, asked api.ProofQuery) (*audit.Proof, error) {
	q := query(asked)
	if len(q.Signature) == 0 {
		return nil, interceptor.Errorf(interceptor.Invalid, "the signature is empty")
	}
	parts := store.Read(ctx, n.Log)
	if q.Under != nil {
		part, err := n.partOf(ctx, q.Under)
		if err != nil {
			return nil, err
		}
		parts = store.Reading{part}
	}
	// A deterministic algorithm makes the same signature again, so an entry that
	// no checkpoint covers yet does not end the search.
	var uncovered, away error
	for _, purpose := range q.purposes() {
		for _, part := range slices.Backward(parts) {
			proof, err := n.findProofIn(ctx, part, q, purpose)
			switch {
			case errors.Is(err, store.ErrMissing):
				away = err
			case errors.Is(err, errUncovered):
				uncovered = cmp.Or(uncovered, err)
			case err != nil:
				return nil, cmp.Or(uncovered, err)
			case proof != nil:
				return proof, nil
			}
		}
		if uncovered != nil {
			return nil, uncovered
		}
	}
	if away != nil {
		return nil, interceptor.Errorf(interceptor.NotFound, "%v, but %w", q.notFound(), away).
			WithHint("%s", interceptor.HintOf(away))
	}
	return nil, q.notFound()
}

// findProofIn returns nil if the part has no such entry.
func (n *Notary) findProofIn(
	ctx context.Context, part store.Part, q query, purpose interceptor.Purpose,
) (_ *audit.Proof, err error) {
	under := q.Under
	if under == nil {
		if under, err = n.latestByNotary(ctx, part); err != nil {
			return nil, err
		}
	}
	view, err := n.Chain.Index().ViewOf(ctx, n.Log, part)
	if err != nil {
		return nil, err
	}
	defer view.Close()
	if under == nil {
		under = &audit.Checkpoint{}
	} else if err := checkExtends(view, under); err != nil {
		return nil, err
	}
	isApproved := false // the last one that was accepted
	accept := func(line []byte) bool {
		isApproved = bytes.Contains(line, []byte(`"approvers":[`))
		return q.matches(line, purpose)
	}
	seq, err := findSignature(view, view.Head.Size, q.Signature, accept)
	if err != nil || seq < 0 {
		return nil, err
	}
	if seq >= under.Size && !isApproved { // an earlier entry would lack its approvals
		earlier, err := findSignature(view, under.Size, q.Signature, accept)
		if err != nil {
			return nil, err
		}
		if earlier >= 0 {
			seq = earlier
		}
	}
	if q.Under == nil {
		if under, err = n.checkpointFor(ctx, part, seq, under); err != nil {
			return nil, err
		}
	}
	return n.proveEntry(view, seq, under)
}

// findSignature returns the seq of the last of the first size lines that has the
// signature, that accept takes and that is not withheld, or -1.
func findSignature(view *tree.View, size int64, signature []byte, accept func(line []byte) bool) (int64, error) {
	for {
		seq, err := view.Find(size, tree.SignatureKey(audit.HashSignature(signature)), accept)
		if err != nil || seq < 0 {
			return -1, err
		}
		if later, err := withheldBy(view, seq); err != nil || later < 0 {
			return seq, err
		}
		size = seq
	}
}

// withheldBy returns the seq of the entry that withholds the signature at seq, or -1.
func withheldBy(view *tree.View, seq int64) (int64, error) {
	return view.Find(view.Head.Size, tree.WithheldKey(strconv.FormatInt(seq, 10)), func(line []byte) bool {
		e, err := audit.ParseEntry(line)
		return err == nil && e.Withheld == seq
	})
}
