package node

import (
	"cmp"
	"context"
	"io"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/notary"
	"github.com/sealhost/sealhost/host/internal/notary/cosig"
	"github.com/sealhost/sealhost/host/internal/signer/verifier"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// Trust says whose checkpoints count, by the options and without the standing policy.
func (h *Host) Trust() notary.Trust {
	return notary.Trust{Keys: h.trusted, Notaries: h.opts.Notaries, Witnesses: h.cosigners}
}

// GateTrust is Trust for a verdict. What the options leave out is taken from [audit]
// and [gate].
func (h *Host) GateTrust() notary.Trust {
	trust := h.Trust()
	trust.Witnesses, trust.Approvers = h.gateCosigners, h.opts.Approvers
	if len(trust.Notaries) == 0 && h.Config.Audit.Identity != "" {
		trust.Notaries = []certificate.TrustedSigner{{Identity: h.Config.Audit.Identity}}
	}
	return trust
}

// chooseCosigners settles whose cosignatures are demanded. A quorum without keys
// is of those under [gate].
func (h *Host) chooseCosigners() (err error) {
	keys, quorum := h.opts.Witnesses, h.opts.WitnessQuorum
	demanded := len(keys) > 0 || quorum != 0
	if len(keys) == 0 {
		keys, quorum = h.Config.Gate.Witnesses, cmp.Or(quorum, h.Config.Gate.WitnessQuorum)
	}
	h.gateCosigners, err = cosig.NewPolicy(keys, quorum)
	if demanded {
		h.cosigners = h.gateCosigners
	}
	return err
}

// VerifyBlobOnRecord verifies a blob, and demands that one of the proofs has this
// signature, as made by this identity and key for this blob. It returns that proof.
func (h *Host) VerifyBlobOnRecord(
	ctx context.Context, identity, subject string, r io.Reader, signature []byte, proofs []*audit.Proof,
) (*registry.Key, *audit.Proof, error) {
	if err := h.GateTrust().Named(); err != nil {
		return nil, nil, err
	}
	ring, err := h.trusted.Trusted(ctx, identity)
	if err != nil {
		return nil, nil, err
	}
	digests := notary.NewDigests(ring.Variants())
	blob := notary.Blob{Identity: identity, Signature: signature, Digest: digests.Sum}
	if blob.Key, err = h.Verifier.VerifyBlob(ctx, identity, subject, io.TeeReader(r, digests), signature); err != nil {
		return nil, nil, err
	}
	proof, err := h.GateTrust().CheckBlob(ctx, blob, proofs)
	if err != nil {
		return nil, nil, err
	}
	return blob.Key, proof, nil
}

// CheckOnRecord returns the one of the proofs that has a blob's signature, which the key has verified.
func (h *Host) CheckOnRecord(
	ctx context.Context, req *verifier.Request, key *registry.Key, proofs []*audit.Proof,
) (*audit.Proof, error) {
	if err := h.GateTrust().Named(); err != nil {
		return nil, err
	}
	return h.GateTrust().CheckBlob(ctx, notary.Blob{
		Identity: req.Identity, Key: key, Signature: req.Signature, Digest: notary.DigestOf(req.Payload),
	}, proofs)
}

// ProveAt is ProveEntry for an entry of any chain of the record.
func (h *Host) ProveAt(ctx context.Context, origin string, seq int64) (*audit.Proof, error) {
	proof, err := h.Notary.ProveAt(ctx, origin, seq)
	return h.withApprovals(ctx, proof, err)
}

// withApprovals gives the proof of an approved entry those of its request and its approvals.
// It leaves out any that are in an archive which is away.
func (h *Host) withApprovals(ctx context.Context, proof *audit.Proof, err error) (*audit.Proof, error) {
	const maxApprovals = 32
	if err != nil {
		return nil, err
	}
	e, _ := audit.ParseEntry([]byte(proof.Entry)) // only an entry gets a proof
	if len(e.Approvers) == 0 {
		return proof, nil
	}
	c, _ := audit.ParseCheckpoint([]byte(proof.Checkpoint))
	for line, err := range h.Lines(ctx, audit.Query{ApprovalID: e.ApprovalID, Event: audit.EventApproval}, false) {
		var of *audit.Proof
		switch {
		case err != nil:
		case line.Entry == nil || line.Aside || len(proof.Approvals) == maxApprovals:
			continue
		case line.Origin != c.Origin:
			of, err = h.Notary.ProveAt(ctx, line.Origin, line.Entry.Seq)
		case line.Entry.Seq < e.Seq:
			of, err = h.Notary.ProveEntry(ctx, line.Entry.Seq, c)
		}
		if err != nil && interceptor.KindOf(err) != interceptor.NotFound {
			return nil, err
		} else if of != nil {
			proof.Approvals = append(proof.Approvals, of)
		}
	}
	return proof, nil
}
