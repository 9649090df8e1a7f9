package host

import (
	"context"
	"io"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/signer/verifier"
	"github.com/sealhost/sealhost/host/registry"
)

// A VerifyRequest asks whether an Identity made a Signature of a Payload.
type VerifyRequest = verifier.Request

// Verify returns the trusted key that made the signature. If there is none, the
// error is of kind Denied and wraps a [*certificate.Failure] with the reason.
func (h *Host) Verify(ctx context.Context, req *VerifyRequest) (*registry.Key, error) {
	return h.node.Verifier.Verify(ctx, req)
}

// VerifyBlob is [Host.Verify] for a stream. A blob has no date, so a retired
// key verifies it: the caller can tell from the key's status.
func (h *Host) VerifyBlob(
	ctx context.Context, identity, subject string, r io.Reader, signature []byte,
) (*registry.Key, error) {
	return h.node.Verifier.VerifyBlob(ctx, identity, subject, r, signature)
}

// VerifyBlobOnRecord is like [Host.VerifyBlob], and also demands that one of the
// proofs has this signature, as made by this identity and key for this blob. It
// returns that proof.
func (h *Host) VerifyBlobOnRecord(
	ctx context.Context, identity, subject string, r io.Reader, signature []byte, proofs []*audit.Proof,
) (*registry.Key, *audit.Proof, error) {
	return h.node.VerifyBlobOnRecord(ctx, identity, subject, r, signature, proofs)
}

// A ProofQuery asks for the entry in which a signature was made.
type ProofQuery = api.ProofQuery

// FindProof returns the inclusion proof of a signature. If there is no such entry,
// or no checkpoint covers it yet, the error is of kind NotFound.
func (h *Host) FindProof(ctx context.Context, q ProofQuery) (*audit.Proof, error) {
	return h.node.FindProof(ctx, q)
}

// VerifyRun checks a run against its certificate and the pins. With a policy it is
// the gate. A run that fails is a report that is not OK, and no error.
func (h *Host) VerifyRun(ctx context.Context, opts certificate.VerifyOptions) (*certificate.Report, error) {
	return h.node.VerifyRun(ctx, opts)
}

// AuditedBy returns the check for [certificate.Policy.Audited], with a function like
// [Host.FindProof]. Nothing that it returns is taken on trust.
func (h *Host) AuditedBy(
	find func(context.Context, ProofQuery) (*audit.Proof, error),
) func(context.Context, *certificate.Certificate, certificate.Signature) error {
	return h.node.GateTrust().AuditedBy(find)
}

// AuditedByProofs is like [Host.AuditedBy], for the proofs that came with a
// certificate. It needs no chain.
func (h *Host) AuditedByProofs(
	proofs []*audit.Proof,
) func(context.Context, *certificate.Certificate, certificate.Signature) error {
	return h.node.GateTrust().AuditedByProofs(proofs)
}
