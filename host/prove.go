package host

import (
	"context"
	"encoding/hex"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/auditdir"
	"github.com/sealhost/sealhost/host/internal/tree"
	"github.com/sealhost/sealhost/interceptor"
)

// Entries returns up to limit lines of the chain from seq on, without newlines.
func (h *Host) Entries(ctx context.Context, seq int64, limit int) ([][]byte, error) {
	view, err := h.index.View(ctx)
	if err != nil {
		return nil, err
	}
	defer view.Close()
	return view.Lines(seq, limit)
}

// view opens the chain in dir. Only the live chain's index is kept in memory.
func (h *Host) view(ctx context.Context, dir string) (*tree.View, error) {
	if dir == h.auditDir {
		return h.index.View(ctx)
	}
	return tree.NewIndex(filepath.Join(dir, audit.FileName)).View(ctx)
}

// viewUnder opens the chain that a checkpoint is of, and checks the two against
// each other. A nil checkpoint means the latest.
func (h *Host) viewUnder(ctx context.Context, c *audit.Checkpoint) (view *tree.View, _ *audit.Checkpoint, err error) {
	if c == nil {
		if c, err = audit.LatestCheckpoint(h.auditDir); err != nil {
			return nil, nil, err
		}
	}
	dir := h.auditDir
	if archive := auditdir.Archive(h.auditDir, c.Origin); slices.Contains(auditdir.Lineage(h.auditDir), archive) {
		dir = archive
	}
	if view, err = h.view(ctx, dir); err != nil {
		return nil, nil, err
	}
	if err := extends(view, c); err != nil {
		view.Close()
		return nil, nil, err
	}
	return view, c, nil
}

// ProveEntry returns the proof that the entry at seq is under a checkpoint,
// which is the latest if it is nil. An entry past it is of kind NotFound.
func (h *Host) ProveEntry(ctx context.Context, seq int64, under *audit.Checkpoint) (*audit.Proof, error) {
	view, under, err := h.viewUnder(ctx, under)
	if err != nil {
		return nil, err
	}
	defer view.Close()
	if seq < 0 || seq >= view.Head.Size {
		return nil, interceptor.Errorf(interceptor.Invalid, "there is no entry %d: the last is %d", seq, view.Head.Size-1)
	}
	return proveEntry(view, seq, under)
}

func proveEntry(view *tree.View, seq int64, under *audit.Checkpoint) (*audit.Proof, error) {
	if seq >= under.Size {
		return nil, interceptor.Errorf(interceptor.NotFound, "entry %d is in the chain, but under no checkpoint yet", seq).
			WithHint("sealhost audit checkpoint")
	}
	lines, err := view.Lines(seq, 1)
	if err != nil {
		return nil, err
	}
	if _, err := audit.ParseEntry(lines[0]); err != nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "line %d is what a torn write left, and no entry", seq+1)
	}
	hashes, err := tlog.ProveRecord(under.Size, seq, view)
	if err != nil {
		return nil, err
	}
	return &audit.Proof{Seq: seq, Entry: string(lines[0]), Checkpoint: string(under.Note), Hashes: hashes}, nil
}

// ProveGrowth returns the proof that a checkpoint, the latest if it is nil,
// extends an old one.
func (h *Host) ProveGrowth(ctx context.Context, old, under *audit.Checkpoint) (*audit.Proof, error) {
	view, under, err := h.viewUnder(ctx, under)
	if err != nil {
		return nil, err
	}
	defer view.Close()
	if err := extends(view, old); err != nil {
		return nil, err
	}
	if old.Size > under.Size {
		return nil, interceptor.Errorf(interceptor.Invalid, "the old checkpoint covers %d lines, and the new one only %d", old.Size, under.Size)
	}
	hashes, err := tlog.ProveTree(under.Size, old.Size, view)
	if err != nil {
		return nil, err
	}
	return &audit.Proof{OldCheckpoint: string(old.Note), Checkpoint: string(under.Note), Hashes: hashes}, nil
}

// A Prover returns the inclusion proof of the entry in which a signature was
// made for a run's certificate, or an error of kind NotFound.
type Prover func(ctx context.Context, runID string, signature []byte) (*audit.Proof, error)

// ProveSignature is the [Prover] of the host's own chain, and of the restored
// ones before it.
func (h *Host) ProveSignature(ctx context.Context, runID string, signature []byte) (*audit.Proof, error) {
	for _, dir := range slices.Backward(auditdir.Lineage(h.auditDir)) {
		under, err := audit.LatestCheckpoint(dir)
		if err != nil && interceptor.KindOf(err) != interceptor.NotFound {
			return nil, err
		}
		if proof, err := h.proveSignature(ctx, dir, under, runID, signature); proof != nil || err != nil {
			return proof, err
		}
	}
	return nil, interceptor.Errorf(interceptor.NotFound, "the chain has no entry in which it was made for this certificate")
}

func (h *Host) proveSignature(ctx context.Context, dir string, under *audit.Checkpoint, runID string, signature []byte) (*audit.Proof, error) {
	view, err := h.view(ctx, dir)
	if err != nil {
		return nil, err
	}
	defer view.Close()
	if under == nil {
		under = &audit.Checkpoint{}
	} else if err := extends(view, under); err != nil {
		return nil, err
	}
	text := []byte(`"signature":"` + hex.EncodeToString(signature) + `"`)
	matches := func(line []byte) bool { return certifies(line, runID, signature) != nil }
	seq, err := view.Find(view.Head.Size, text, matches)
	if err != nil || seq < 0 {
		return nil, err
	}
	if seq >= under.Size { // the same signature may have been made before
		if earlier, err := view.Find(under.Size, text, matches); err == nil && earlier >= 0 {
			seq = earlier
		}
	}
	return proveEntry(view, seq, under)
}

// certifies returns the entry in line if it records that the signature was
// made for the run's certificate.
func certifies(line []byte, runID string, signature []byte) *audit.Entry {
	e, err := audit.ParseEntry(line)
	if err != nil || e.Event != audit.EventSign || e.Outcome != audit.OK || e.Purpose != interceptor.Certificate ||
		e.Subject != runID || !strings.EqualFold(e.Signature, hex.EncodeToString(signature)) {
		return nil
	}
	return e
}

// CheckProof checks a proof against the registry's checkpoint keys, and returns
// its checkpoint. It reads no chain.
func (h *Host) CheckProof(proof *audit.Proof) (*audit.Checkpoint, error) {
	return proof.Check(func(c *audit.Checkpoint) error {
		identity, notAfter, err := h.checkpointSigner(c)
		if err != nil || notAfter.IsZero() || proof.Entry == "" {
			return err
		}
		if e, err := audit.ParseEntry([]byte(proof.Entry)); err != nil || e.Time.After(notAfter) {
			return rejected(certificate.RevokedKey, "the key of %q was retired before the entry was written", identity)
		}
		return nil
	})
}

// Audited returns the check for [certificate.Policy.Audited]. Nothing that the
// prover says is taken on trust.
func (h *Host) Audited(prove Prover) func(context.Context, *certificate.Certificate, certificate.Signature) error {
	return func(ctx context.Context, c *certificate.Certificate, s certificate.Signature) error {
		proof, err := prove(ctx, c.RunID, s.Bytes)
		if err == nil {
			_, err = h.CheckProof(proof)
		}
		if err == nil {
			if e := certifies([]byte(proof.Entry), c.RunID, s.Bytes); e == nil || e.KeyID != s.KeyID {
				err = interceptor.Errorf(interceptor.Denied, "the proof is of another entry")
			}
		}
		if kind := interceptor.KindOf(err); kind != interceptor.NotFound && kind != interceptor.Denied {
			return err
		}
		detail := fmt.Sprintf("the signature of %s is not on record: %v", s.Identity, err)
		if hint := interceptor.HintOf(err); hint != "" {
			detail += " (" + hint + ")"
		}
		return &certificate.Failure{Reason: certificate.NotAudited, Detail: detail}
	}
}
