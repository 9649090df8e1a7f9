package host

import (
	"cmp"
	"context"
	"path/filepath"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/interceptor"
)

// Certificates returns the workspace's runs and certificates.
func (h *Host) Certificates() certificate.Store {
	return certificate.Store{
		Runs:    h.inRoot(cmp.Or(h.opts.RunsDir, "runs")),
		Reports: h.inRoot(cmp.Or(h.opts.ReportsDir, "reports")),
	}
}

// Certify issues a run's certificate, which carries the head of the chain.
func (h *Host) Certify(ctx context.Context, opts certificate.CertifyOptions) (*certificate.Certificate, error) {
	opts.HarnessVersion = cmp.Or(opts.HarnessVersion, "sealhost/"+cmp.Or(h.opts.Version, "library"))
	opts.AuditHead = func(ctx context.Context) (certificate.AuditHead, error) {
		head, err := h.chain.Head(ctx)
		return certificate.AuditHead(head), err
	}
	return h.Certificates().Certify(ctx, runSigner{h, opts.RunID}, opts)
}

// Countersign verifies a run, and adds the identity's signature.
func (h *Host) Countersign(ctx context.Context, runID, identity string, opts certificate.CountersignOptions) (*certificate.Certificate, error) {
	return h.Certificates().Countersign(ctx, runSigner{h, runID}, runVerifier{h}, runID, identity, opts)
}

// VerifyRun is [certificate.Store.Verify] against the host's registry. With a
// policy, such as [Host.GatePolicy], it is the gate.
func (h *Host) VerifyRun(ctx context.Context, opts certificate.VerifyOptions) (*certificate.Report, error) {
	opts.Registry = h.registry.Dir()
	opts.RegistryInWorkspace = within(h.opts.Root, opts.Registry)
	return h.Certificates().Verify(ctx, runVerifier{h}, opts)
}

// within reports whether dir is under root, by its name or where links lead.
func within(root, dir string) bool {
	under := func(root, dir string) bool {
		rel, err := filepath.Rel(root, dir)
		return err == nil && filepath.IsLocal(rel)
	}
	realRoot, _ := filepath.EvalSymlinks(root)
	realDir, _ := filepath.EvalSymlinks(dir)
	return under(root, dir) || (realRoot != "" && realDir != "" && under(realRoot, realDir))
}

// GatePolicy returns the standing policy under [gate].
func (h *Host) GatePolicy() (*certificate.Policy, error) {
	g := h.cfg.Gate
	policy := &certificate.Policy{StrictLedger: g.StrictLedger, GitHash: g.Hash, MinScore: g.MinScore, Quorum: g.Quorum}
	for _, text := range g.Signers {
		signer, err := certificate.ParseSigner(text)
		if err != nil {
			return nil, err
		}
		policy.Signers = append(policy.Signers, signer)
	}
	if g.RequireAlgorithm != "" {
		var err error
		if policy.RequireAlgorithm, err = interceptor.ParseAlgorithm(g.RequireAlgorithm); err != nil {
			return nil, interceptor.Errorf(interceptor.Invalid, "%s: %w", h.cfg.Locate("gate.require_algorithm"), err)
		}
	}
	if g.Audit {
		policy.Audited = h.Audited(h.ProveSignature)
	}
	return policy, nil
}

type runSigner struct {
	h     *Host
	runID string
}

func (s runSigner) Key(ctx context.Context, identity string) (certificate.Key, error) {
	key, err := s.h.signingKey(ctx, identity, interceptor.Certificate, s.runID)
	if err != nil {
		return certificate.Key{}, err
	}
	return certificate.Key{Identity: identity, KeyID: key.ID, Algorithm: key.Algorithm}, nil
}

func (s runSigner) Sign(ctx context.Context, key certificate.Key, runID string, message []byte) ([]byte, error) {
	sig, err := s.h.Sign(ctx, &SignRequest{
		Identity: key.Identity, Purpose: interceptor.Certificate, Subject: runID,
		Payload: interceptor.Payload{Message: message}, KeyID: key.KeyID,
	})
	if err != nil {
		return nil, err
	}
	return sig.Bytes, nil
}

type runVerifier struct{ h *Host }

func (v runVerifier) Verify(ctx context.Context, c *certificate.Claim) (certificate.Key, error) {
	if c.Algorithm == "" {
		return certificate.Key{}, rejected(certificate.BadSignature, "the signature of %.140q names no algorithm", c.Identity)
	}
	key, err := v.h.Verify(ctx, &VerifyRequest{
		Identity: c.Identity, Purpose: interceptor.Certificate, Subject: c.RunID, Algorithm: c.Algorithm,
		Payload: interceptor.Payload{Message: c.Message}, Signature: c.Signature, SignedAt: c.SignedAt, At: c.At,
	})
	if err != nil {
		return certificate.Key{}, err
	}
	return certificate.Key{Identity: c.Identity, KeyID: key.ID, Algorithm: key.Algorithm}, nil
}
