package auditor

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

// Cosigned says how far witnesses vouch for a chain.
type Cosigned struct {
	Origin    string   `json:"origin"`
	Size      int64    `json:"size"`
	Witnesses []string `json:"witnesses"`
}

// noteCosignatures keeps the furthest trusted checkpoint that has the quorum. One
// that lacks it is no fault: its witness may have been down.
func (r *run) noteCosignatures(c *audit.Checkpoint) {
	policy := r.auditor.Cosigners
	if best := r.cosigned[c.Origin]; policy.Quorum() == 0 || (best != nil && best.Size >= c.Size) {
		return
	}
	if present, _ := policy.Cosigners(c.Note); len(present) >= policy.Quorum() {
		r.cosigned[c.Origin] = &Cosigned{Origin: c.Origin, Size: c.Size, Witnesses: present}
	}
}

func (r *run) checkCosigned() {
	quorum := r.auditor.Cosigners.Quorum()
	if quorum == 0 {
		return
	}
	r.report.Cosigned = r.cosigned[r.parts.Live().Origin]
	r.demand(fmt.Sprintf("the %d cosignature(s) demanded", quorum), func(origin string) int64 {
		return cmp.Or(r.cosigned[origin], &Cosigned{}).Size
	})
}

// demand finds fault unless some lines of the live chain have an outsider's word,
// and all lines of each archive. An outsider knows nothing of how two origins are
// related, and so would vouch for a chain that continues a rewritten archive.
func (r *run) demand(what string, covered func(origin string) int64) {
	for i, part := range r.parts {
		switch size := covered(part.Origin); {
		case part.End == nil && size == 0:
			r.fault("no trusted checkpoint of the chain %.80q has %s", part.Origin, what)
		case part.End != nil && size < part.End.Size && (part.Genesis != nil || len(r.report.Unread) == 0):
			r.fault("the archive %.80q has %s for %d of its %d lines (to check only what follows it: --origin %s)",
				part.Origin, what, size, part.End.Size, r.parts[i+1].Origin)
		}
	}
}

// checkObjection reports what a witness has said. If that cannot be held against
// the chain, the audit has no verdict.
func (r *run) checkObjection(ctx context.Context) error {
	if r.auditor.Objection == nil || len(r.report.Faults) > 0 {
		return nil
	}
	err := r.auditor.Objection(ctx)
	if store.IsLoss(err) {
		r.fault("%v (%s)", err, interceptor.HintOf(err))
		return nil
	}
	return err
}
