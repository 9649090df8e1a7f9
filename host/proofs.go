package host

import (
	"context"
	"io"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/notary"
	"github.com/sealhost/sealhost/host/registry"
)

// Checkpoint signs and stores a checkpoint of the whole chain, as the identity
// or else as the one under [audit]. It refuses a chain that does not extend its
// last checkpoint. The signature's own entry falls under the next one. An
// archived chain that no trusted checkpoint covers to its end gets one too.
func (h *Host) Checkpoint(ctx context.Context, identity string) (*audit.Checkpoint, error) {
	return h.notary.Checkpoint(ctx, identity)
}

// CheckpointDue reports whether the chain has grown since the last checkpoint of
// the identity under [audit].
func (h *Host) CheckpointDue(ctx context.Context) bool { return h.notary.Due(ctx) }

// StoredCheckpoint returns the checkpoint of the chain's first size lines, or
// the latest if size is negative. It prefers the notary's to others. Without
// one, the error is of kind NotFound.
func (h *Host) StoredCheckpoint(ctx context.Context, size int64) (*audit.Checkpoint, error) {
	if size < 0 {
		return h.notary.Latest(ctx)
	}
	return h.notary.At(ctx, size)
}

// ProveEntry returns the proof that the entry at seq is under a checkpoint,
// which is the latest if it is nil. An entry past it is of kind NotFound.
func (h *Host) ProveEntry(ctx context.Context, seq int64, under *audit.Checkpoint) (*audit.Proof, error) {
	return h.notary.ProveEntry(ctx, seq, under)
}

// ProveGrowth returns the proof that a checkpoint, the latest if it is nil,
// extends an old one.
func (h *Host) ProveGrowth(ctx context.Context, old, under *audit.Checkpoint) (*audit.Proof, error) {
	return h.notary.ProveGrowth(ctx, old, under)
}

// A Prover returns the inclusion proof of the entry in which a signature was
// made for a run's certificate, or an error of kind NotFound.
type Prover func(ctx context.Context, runID string, signature []byte) (*audit.Proof, error)

// ProveSignature is the [Prover] of the host's own chain, and of the archived
// ones before it.
func (h *Host) ProveSignature(ctx context.Context, runID string, signature []byte) (*audit.Proof, error) {
	return h.notary.ProveSignature(ctx, runID, signature)
}

// A ProofQuery asks for the entry in which a Signature was made. The Identity
// that made it, the RunID of its certificate, and the checkpoint to prove it
// Under are optional. Without a RunID, an entry for a blob is preferred.
type ProofQuery = notary.Query

// FindProof returns the inclusion proof of a signature in the host's own chain,
// or in an archived one. If there is no such entry, or no checkpoint covers it
// yet, the error is of kind NotFound. [audit.FormatProofs] makes a file of proofs.
func (h *Host) FindProof(ctx context.Context, q ProofQuery) (*audit.Proof, error) {
	return h.notary.FindProof(ctx, q)
}

// CheckProof checks a proof against the registry's checkpoint keys, or those of
// [Options.Notaries], and returns its checkpoint. It needs no chain.
func (h *Host) CheckProof(proof *audit.Proof) (*audit.Checkpoint, error) {
	return h.trust().Check(context.Background(), proof)
}

// CheckNotary returns an error of kind Invalid if neither [Options.Notaries] nor
// [audit] names a notary. No signature can then be shown to be on record.
func (h *Host) CheckNotary() error { return h.gateTrust().Named() }

// Audited returns the check for [certificate.Policy.Audited]. Nothing that the
// prover says is taken on trust. Only the checkpoints of [Options.Notaries] count,
// or else those of the identity under [audit]. Without either, the check fails
// as [Host.CheckNotary] does.
func (h *Host) Audited(prove Prover) func(context.Context, *certificate.Certificate, certificate.Signature) error {
	return h.gateTrust().Audited(notary.Prover(prove))
}

// AuditedBy is like [Host.Audited], for a function like [Host.FindProof]. As that
// is told the identity, the entry must also be that identity's.
func (h *Host) AuditedBy(find func(context.Context, ProofQuery) (*audit.Proof, error)) func(context.Context, *certificate.Certificate, certificate.Signature) error {
	return h.gateTrust().AuditedBy(find)
}

// AuditedByProofs is like [Host.AuditedBy], for the proofs that came with a
// certificate. It needs no chain.
func (h *Host) AuditedByProofs(proofs []*audit.Proof) func(context.Context, *certificate.Certificate, certificate.Signature) error {
	return h.gateTrust().AuditedByProofs(proofs)
}

// VerifyBlobOnRecord is like [Host.VerifyBlob], and also demands that one of the
// proofs has this signature, as made by this identity and key for this blob. It
// returns that proof. Checkpoints count as for [Host.AuditedByProofs].
func (h *Host) VerifyBlobOnRecord(ctx context.Context, identity, subject string, r io.Reader, signature []byte, proofs []*audit.Proof) (*registry.Key, *audit.Proof, error) {
	if err := h.CheckNotary(); err != nil {
		return nil, nil, err
	}
	ring, err := h.trusted.Trusted(ctx, identity)
	if err != nil {
		return nil, nil, err
	}
	blob := notary.Blob{Identity: identity, Signature: signature, Digests: notary.NewDigests(ring.Keys)}
	if blob.Key, err = h.VerifyBlob(ctx, identity, subject, io.TeeReader(r, blob.Digests), signature); err != nil {
		return nil, nil, err
	}
	proof, err := h.gateTrust().CheckBlob(ctx, blob, proofs)
	if err != nil {
		return nil, nil, err
	}
	return blob.Key, proof, nil
}

// trust is what the options ask for, without the standing policy.
func (h *Host) trust() notary.Trust {
	return notary.Trust{Keys: h.trusted, Notaries: h.opts.Notaries, Witnesses: h.cosigners}
}

func (h *Host) gateTrust() notary.Trust {
	trust := h.trust()
	trust.Witnesses = h.gateCosigners
	if len(trust.Notaries) == 0 && h.cfg.Audit.Identity != "" {
		trust.Notaries = []certificate.TrustedSigner{{Identity: h.cfg.Audit.Identity}}
	}
	return trust
}
