package node

import (
	"context"
	"io"
	"iter"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// This file hands each call of a service to the part that does it.
var _ api.Service = (*Host)(nil)

// SigningKey implements [api.Service].
func (h *Host) SigningKey(
	ctx context.Context, identity string, p interceptor.Purpose, subject string,
) (*registry.Key, error) {
	return h.Signer.SigningKey(ctx, identity, p, subject)
}

// Sign implements [api.Service].
func (h *Host) Sign(ctx context.Context, req *api.SignRequest) (*api.Signature, error) {
	return h.Signer.Sign(ctx, req)
}

// SignStream implements [api.Service].
func (h *Host) SignStream(ctx context.Context, req *api.SignRequest, r io.Reader) (*api.Signature, error) {
	return h.Signer.SignStream(ctx, req, r)
}

// RecordRefusal implements [api.Service].
func (h *Host) RecordRefusal(ctx context.Context, action api.Action, req *api.SignRequest, reason error) error {
	return h.Signer.RecordRefusal(ctx, action, req, reason)
}

// MayWait implements [api.Service].
func (h *Host) MayWait(identity string) bool { return h.Router.MayWait(identity) }

// ListKeys implements [api.Service].
func (h *Host) ListKeys(ctx context.Context) ([]api.Key, error) {
	return h.Keys.List(ctx, func(string) bool { return true })
}

// Keyring implements [api.Service].
func (h *Host) Keyring(ctx context.Context, identity string) (*registry.Keyring, error) {
	return h.Keys.Keyring(ctx, identity)
}

// Head implements [api.Service].
func (h *Host) Head(ctx context.Context) (audit.Head, error) {
	head, err := h.Chain.Head(ctx)
	return chain.HeadOf(head), err
}

// Lines implements [api.Service].
func (h *Host) Lines(ctx context.Context, q audit.Query, follow bool) iter.Seq2[api.Line, error] {
	return h.Finder().Lines(ctx, q, follow)
}

// ProveEntry implements [api.Service].
func (h *Host) ProveEntry(ctx context.Context, seq int64, under *audit.Checkpoint) (*audit.Proof, error) {
	proof, err := h.Notary.ProveEntry(ctx, seq, under)
	return h.withApprovals(ctx, proof, err)
}

// ProveGrowth implements [api.Service].
func (h *Host) ProveGrowth(ctx context.Context, old, under *audit.Checkpoint) (*audit.Proof, error) {
	return h.Notary.ProveGrowth(ctx, old, under)
}

// FindProof implements [api.Service].
func (h *Host) FindProof(ctx context.Context, q api.ProofQuery) (*audit.Proof, error) {
	proof, err := h.Notary.FindProof(ctx, q)
	return h.withApprovals(ctx, proof, err)
}

// Approvals implements [api.Service].
func (h *Host) Approvals(ctx context.Context) ([]*audit.Approval, error) { return h.Desk.Waiting(ctx) }

// Approval implements [api.Service].
func (h *Host) Approval(ctx context.Context, id string) (*audit.Approval, error) {
	return h.Desk.Get(ctx, id)
}

// RequestWindow implements [api.Service].
func (h *Host) RequestWindow(ctx context.Context, req *api.WindowRequest) (*audit.Approval, error) {
	key, err := api.ActiveKey(ctx, h, req.Identity)
	if err != nil {
		return nil, err
	}
	return h.Desk.RequestWindow(ctx, req, key.ID)
}

// Withdraw implements [api.Service].
func (h *Host) Withdraw(ctx context.Context, id, comment string) (*audit.Approval, error) {
	return h.Desk.Decide(ctx, id, api.Decision{Decision: audit.ActionWithdraw, Comment: comment})
}

// Passkeys implements [api.Service].
func (h *Host) Passkeys(ctx context.Context) ([]audit.Passkey, error) { return h.Desk.Passkeys(ctx) }

// ChangePasskey implements [api.Service], for the operator at the host.
func (h *Host) ChangePasskey(ctx context.Context, id, action string) (*audit.Passkey, error) {
	return h.Desk.ChangePasskey(ctx, id, action, true)
}

// Seal implements [api.Service]. After an error a number may be left without a receipt.
func (h *Host) Seal(ctx context.Context, digest string) (*psi.Receipt, error) {
	hash, err := psi.ParseDigest(digest)
	if err != nil {
		return nil, err
	}
	sealed, err := h.Issuer.Seal(ctx, hash)
	return sealed.Receipt, err
}

// SealAll implements [api.Service].
func (h *Host) SealAll(ctx context.Context, digests []psi.Hash) ([]psi.Sealed, error) {
	return h.Issuer.SealAll(ctx, digests)
}

// SealBatch implements [api.Service].
func (h *Host) SealBatch(ctx context.Context, digests []psi.Hash) ([]psi.Sealed, error) {
	return h.Issuer.SealAll(ctx, digests[:min(len(digests), psi.MaxBatch)])
}

// ReceiptProof implements [api.Service].
func (h *Host) ReceiptProof(ctx context.Context, receiptID string) (*psi.Proof, error) {
	return h.Issuer.Proof(ctx, receiptID)
}

// TrustAnchor implements [api.Service].
func (h *Host) TrustAnchor(ctx context.Context) (*psi.TrustAnchor, error) {
	return h.Issuer.TrustAnchor(ctx)
}
