package notary

import (
	"bytes"
	"context"
	"crypto"
	"fmt"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// A Finder returns the inclusion proof that answers a query, or an error of
// kind NotFound.
type Finder func(ctx context.Context, q api.ProofQuery) (*audit.Proof, error)

// An AuditCheck is a value for [certificate.Policy.Audited].
type AuditCheck = func(context.Context, *certificate.Certificate, certificate.Signature) error

// AuditedBy returns the check that asks find for the proof of each signature.
// Nothing in the answer is taken on trust.
func (t Trust) AuditedBy(find Finder) AuditCheck {
	return func(ctx context.Context, c *certificate.Certificate, s certificate.Signature) error {
		proof, err := t.findAndCheck(ctx, find, certificateClaim(c, s))
		if err != nil {
			return notAudited(s.Identity, err)
		}
		return t.checkCertificateApproved(ctx, c.Message(s), proof, nil)
	}
}

func (t Trust) findAndCheck(ctx context.Context, find Finder, cl *claim) (*audit.Proof, error) {
	if err := t.Named(); err != nil {
		return nil, err
	}
	proof, err := find(ctx, api.ProofQuery{Signature: cl.signature, Identity: cl.identity, RunID: cl.runID})
	if err != nil {
		return nil, err
	}
	return proof, t.checkProofOf(ctx, cl, proof)
}

func (t Trust) checkCertificateApproved(
	ctx context.Context, message []byte, proof *audit.Proof, others []*audit.Proof,
) error {
	if len(t.Approvers.Passkeys) == 0 {
		return nil
	}
	digests, _ := audit.DigestFile(bytes.NewReader(message)) // memory can be read
	_, err := t.CheckApproved(ctx, Signed{FileDigests: digests}, proof, others)
	return err
}

// AuditedByProofs returns the check that each signature has one of the proofs.
func (t Trust) AuditedByProofs(proofs []*audit.Proof) AuditCheck {
	return func(ctx context.Context, c *certificate.Certificate, s certificate.Signature) error {
		proof, err := t.checkCarried(ctx, certificateClaim(c, s), proofs)
		if err != nil {
			return notAudited(s.Identity, err)
		}
		return t.checkCertificateApproved(ctx, c.Message(s), proof, proofs)
	}
}

// A Blob is a file whose signature has been verified.
type Blob struct {
	Identity  string
	Key       *registry.Key
	Signature []byte
	// Digest hashes what was signed.
	Digest func(crypto.Hash) []byte
}

// CheckBlob returns the proof which shows that the blob's signature is on record.
// If none does, the error is of kind Denied and wraps a [*certificate.Failure].
func (t Trust) CheckBlob(ctx context.Context, b Blob, proofs []*audit.Proof) (*audit.Proof, error) {
	proof, err := t.checkCarried(ctx, &claim{
		identity: b.Identity, keyID: b.Key.ID, algorithm: b.Key.Algorithm, purpose: interceptor.Blob,
		signature: b.Signature, digest: b.Digest,
	}, proofs)
	err = notAudited(b.Identity, err)
	if keys.IsRejection(err) {
		return nil, interceptor.Errorf(interceptor.Denied, "%w", err)
	}
	return proof, err
}

func certificateClaim(c *certificate.Certificate, s certificate.Signature) *claim {
	cl := &claim{
		identity: s.Identity, keyID: s.KeyID, algorithm: s.Algorithm, purpose: interceptor.Certificate,
		runID: c.RunID, signature: s.Bytes,
	}
	if message := c.Message(s); message != nil {
		cl.digest = DigestOf(interceptor.Payload{Message: message})
	}
	return cl
}

// checkCarried returns the first of the proofs that bears the claim out.
func (t Trust) checkCarried(ctx context.Context, cl *claim, proofs []*audit.Proof) (*audit.Proof, error) {
	if err := t.Named(); err != nil {
		return nil, err
	}
	var refusal error
	for _, proof := range proofs {
		if !cl.concerns(proof) {
			continue
		}
		err := t.checkProofOf(ctx, cl, proof)
		if err == nil {
			return proof, nil
		}
		if interceptor.KindOf(err) != interceptor.Denied {
			return nil, err
		}
		if refusal == nil {
			refusal = err
		}
	}
	if refusal == nil {
		refusal = interceptor.Errorf(interceptor.NotFound, "no proof that was given is of this signature")
	}
	return nil, refusal
}

func (t Trust) checkProofOf(ctx context.Context, cl *claim, proof *audit.Proof) error {
	if _, err := t.Check(ctx, proof); err != nil {
		return err
	}
	if difference := cl.difference(proof.Entry); difference != "" {
		return interceptor.Errorf(interceptor.Denied, "the proof is of another entry: %s", difference)
	}
	return nil
}

// notAudited turns a verdict into a [*certificate.Failure]. Any other error means
// that the check could not finish, and passes unchanged.
func notAudited(identity string, err error) error {
	if kind := interceptor.KindOf(err); kind != interceptor.NotFound && kind != interceptor.Denied {
		return err
	}
	detail := fmt.Sprintf("the signature of %s is not on record: %v", identity, err)
	if hint := interceptor.HintOf(err); hint != "" {
		detail += " (" + hint + ")"
	}
	return &certificate.Failure{Reason: certificate.NotAudited, Detail: detail}
}
