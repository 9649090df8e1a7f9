package verifier

import (
	"context"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/interceptor"
)

// ForRuns returns what checks the signatures on certificates.
func (v *Verifier) ForRuns() certificate.Verifier { return runVerifier{v} }

type runVerifier struct{ verifier *Verifier }

func (v runVerifier) Verify(ctx context.Context, c *certificate.Claim) (certificate.Key, error) {
	if c.Algorithm == "" {
		return certificate.Key{}, keys.Reject(certificate.BadSignature, "the signature of %.140q names no algorithm",
			c.Identity)
	}
	key, err := v.verifier.Verify(ctx, &Request{
		Identity: c.Identity, Purpose: interceptor.Certificate, Subject: c.RunID, Algorithm: c.Algorithm,
		Payload: interceptor.Payload{Message: c.Message}, Signature: c.Signature, SignedAt: c.SignedAt, At: c.At,
	})
	if err != nil {
		return certificate.Key{}, err
	}
	return certificate.Key{Identity: c.Identity, KeyID: key.ID, Algorithm: key.Algorithm}, nil
}
