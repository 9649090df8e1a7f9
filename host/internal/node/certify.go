package node

import (
	"cmp"
	"context"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/evidence/runs"
	"github.com/sealhost/sealhost/interceptor"
)

// Certificates returns the workspace's runs and certificates.
func (h *Host) Certificates() runs.Store {
	return runs.Store{
		Runs:    h.inRoot(cmp.Or(h.opts.RunsDir, "runs")),
		Reports: h.inRoot(cmp.Or(h.opts.ReportsDir, "reports")),
	}
}

// Certify issues a run's certificate, which carries the head of the chain. The
// signatures are the service's: this host's own, or a server's.
func (h *Host) Certify(ctx context.Context, s api.Service, opts runs.CertifyOptions) (*certificate.Certificate, error) {
	if opts.HarnessVersion == "" {
		opts.HarnessVersion = "sealhost/" + cmp.Or(h.opts.Version, "library")
	}
	opts.AuditHead = s.Head
	return api.AcrossRotations(func() (*certificate.Certificate, error) {
		return h.Certificates().Certify(ctx, runSigner{s, opts.RunID}, opts)
	})
}

// Countersign verifies a run against this host's pins, and adds the identity's signature.
func (h *Host) Countersign(
	ctx context.Context, s api.Service, runID, identity string, opts runs.CountersignOptions,
) (*certificate.Certificate, error) {
	return api.AcrossRotations(func() (*certificate.Certificate, error) {
		return h.Certificates().Countersign(ctx, runSigner{s, runID}, h.Verifier.ForRuns(), runID, identity, opts)
	})
}

// A runSigner signs the certificate of one run.
type runSigner struct {
	service api.Service
	runID   string
}

func (s runSigner) Key(ctx context.Context, identity string) (certificate.Key, error) {
	key, err := s.service.SigningKey(ctx, identity, interceptor.Certificate, s.runID)
	if err != nil {
		return certificate.Key{}, err
	}
	return certificate.Key{Identity: identity, KeyID: key.ID, Algorithm: key.Algorithm}, nil
}

func (s runSigner) MayWait(identity string) bool { return s.service.MayWait(identity) }

func (s runSigner) Sign(ctx context.Context, key certificate.Key, runID string, message []byte) ([]byte, error) {
	sig, err := s.service.Sign(ctx, &api.SignRequest{
		Identity: key.Identity, Purpose: interceptor.Certificate, Subject: runID,
		Payload: interceptor.Payload{Message: message}, KeyID: key.KeyID,
	})
	if err != nil {
		return nil, err
	}
	return sig.Bytes, nil
}

// VerifyRun is [runs.Store.Verify] against the host's registry. With a
// policy, such as [Host.GatePolicy], it is the gate. That fails as
// [Host.CheckPins] does, unless it fixes the key of each signer and notary.
func (h *Host) VerifyRun(ctx context.Context, opts certificate.VerifyOptions) (*certificate.Report, error) {
	if p := opts.Policy; p != nil {
		fixed := certificate.FixesKeys(p.Signers) && (p.Audited == nil || certificate.FixesKeys(h.opts.Notaries))
		if err := h.CheckPins(); err != nil && !fixed {
			return nil, interceptor.Errorf(interceptor.Invalid, "%v", err).
				WithHint("name the pins' folder with --trust-root, or fix every key with --signer ID=KEY_ID " +
					"and, under --audit, --notary ID=KEY_ID")
		}
	}
	opts.Registry, opts.RegistryInWorkspace = h.trusted.Registry().Dir(), !h.pinsAreNamed()
	verifier := *h.Verifier
	verifier.Offline = verifier.Offline || (opts.Policy != nil && h.Config.Gate.Offline)
	return h.Certificates().Verify(ctx, verifier.ForRuns(), opts)
}

// CheckPins returns an error of kind Invalid if the pins could have come with a
// branch: nothing names their place, and the default one is in a git work tree.
func (h *Host) CheckPins() error {
	dir := h.folders().Keys
	if h.pinsAreNamed() || !disk.InWorkTree(dir) {
		return nil
	}
	return interceptor.Errorf(interceptor.Invalid, "%s is in a git work tree, where a branch can add keys", dir).
		WithHint("name the pins' folder with --trust-root")
}

func (h *Host) pinsAreNamed() bool {
	return cmp.Or(h.opts.TrustRoot, h.opts.Export, h.Config.Registry.Dir, h.Config.Store.Postgres) != ""
}

// GatePolicy returns the standing policy under [gate].
func (h *Host) GatePolicy() (*certificate.Policy, error) {
	g := h.Config.Gate
	policy := &certificate.Policy{
		AllowUnlisted: g.StrictLedger != nil && !*g.StrictLedger,
		GitHash:       g.Hash, MinScore: g.MinScore, RequireMetrics: g.RequireMetrics, Quorum: g.Quorum,
	}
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
			return nil, interceptor.Errorf(interceptor.Invalid, "%s: %w",
				h.Config.Locate("gate.require_algorithm"), err)
		}
	}
	if g.Audit {
		policy.Audited = h.GateTrust().AuditedBy(h.FindProof)
	}
	return policy, nil
}
