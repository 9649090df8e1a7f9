package api

import (
	"context"
	"io"
	"iter"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// A Service is a local host, or the client of a server. A command that is written
// against it works in both places.
type Service interface {
	Signing
	// SignStream is like Sign for the blob that r holds, in place of the request's payload.
	SignStream(ctx context.Context, req *SignRequest, r io.Reader) (*Signature, error)
	// MayWait reports whether a signature may pause until others have approved it.
	MayWait(identity string) bool

	ListKeys(ctx context.Context) ([]Key, error)
	Keyrings
	// ChangeKey returns the key that it has made, changed or revoked.
	ChangeKey(ctx context.Context, change *KeyChange) (*Key, error)

	Head(ctx context.Context) (audit.Head, error)
	// Lines yields the entries that match, oldest first. With follow it then waits
	// for more until ctx ends.
	Lines(ctx context.Context, q audit.Query, follow bool) iter.Seq2[Line, error]
	// These prove under the latest checkpoint, unless they are given another.
	ProveEntry(ctx context.Context, seq int64, under *audit.Checkpoint) (*audit.Proof, error)
	ProveGrowth(ctx context.Context, old, under *audit.Checkpoint) (*audit.Proof, error)
	FindProof(ctx context.Context, q ProofQuery) (*audit.Proof, error)

	// Approvals returns the requests that wait, oldest first.
	Approvals(ctx context.Context) ([]*audit.Approval, error)
	Approval(ctx context.Context, id string) (*audit.Approval, error)
	RequestWindow(ctx context.Context, req *WindowRequest) (*audit.Approval, error)
	Withdraw(ctx context.Context, id, comment string) (*audit.Approval, error)
	// Passkeys returns the approvers', confirmed or not.
	Passkeys(ctx context.Context) ([]audit.Passkey, error)
	ChangePasskey(ctx context.Context, id, action string) (*audit.Passkey, error)

	psi.Sealer
	psi.Prover
	// SealAll returns a receipt and a proof for each digest, in their order, or for none.
	SealAll(ctx context.Context, digests []psi.Hash) ([]psi.Sealed, error)
	// SealBatch is like SealAll for the first digests, and for at least one.
	SealBatch(ctx context.Context, digests []psi.Hash) ([]psi.Sealed, error)
	TrustAnchor(ctx context.Context) (*psi.TrustAnchor, error)
}

// Signing is the part of a [Service] that a [Signer] needs.
type Signing interface {
	// SigningKey returns the key that would sign now, for a caller who must know it
	// to build the payload.
	SigningKey(ctx context.Context, identity string, purpose interceptor.Purpose, subject string) (*registry.Key, error)
	// Sign returns a signature that has been checked, and is on record.
	Sign(ctx context.Context, req *SignRequest) (*Signature, error)
	// RecordRefusal notes a request that was turned away before Sign.
	RecordRefusal(ctx context.Context, action Action, req *SignRequest, reason error) error
}

// Keyrings is the part of a [Service] that [ActiveKey] needs.
type Keyrings interface {
	// Keyring returns an identity's keys, each with the status that counts.
	Keyring(ctx context.Context, identity string) (*registry.Keyring, error)
}

// ActiveKey returns the key that an identity has now. It writes nothing.
func ActiveKey(ctx context.Context, s Keyrings, identity string) (*registry.Key, error) {
	ring, err := s.Keyring(ctx, identity)
	if err != nil {
		return nil, err
	}
	if ring.Active() == nil {
		return nil, interceptor.Errorf(interceptor.Denied, "%q has no active key: it is revoked or retired", identity).
			WithHint("see what became of it with: sealhost key show %s", identity)
	}
	return ring.Active(), nil
}
