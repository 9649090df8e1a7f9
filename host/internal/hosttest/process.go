package hosttest

import (
	"context"
	"crypto/rand"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/access/approval"
	"github.com/sealhost/sealhost/host/internal/doctor"
	"github.com/sealhost/sealhost/host/internal/evidence/issuer"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/notary"
	"github.com/sealhost/sealhost/host/internal/notary/auditor"
	"github.com/sealhost/sealhost/host/internal/notary/timestamp"
	"github.com/sealhost/sealhost/host/internal/notary/witness"
	"github.com/sealhost/sealhost/host/internal/parttest"
	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/mirror"
	"github.com/sealhost/sealhost/host/internal/record/recovery"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/store/file"
	"github.com/sealhost/sealhost/host/internal/signer"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// A Process is the parts of one host. It shares no memory with another.
type Process struct {
	site   *Site
	closed sync.Once

	Store    store.Store
	Router   *plugin.Router
	Chain    *chain.Chain
	Mirror   *mirror.Mirror // nil if there is none
	Keys     *keys.Keys
	Signer   *signer.Signer
	Notary   *notary.Notary
	Issuer   *issuer.Issuer
	Auditor  *auditor.Auditor
	Recovery *recovery.Recovery
	Doctor   *doctor.Doctor
}

// Start returns a process, which ends with the test at the latest.
func (s *Site) Start() *Process {
	cfg, log := s.Config, hclog.NewNullLogger()
	p := &Process{site: s, Store: file.New(file.Folders{Chain: s.Path("audit"), Ledger: s.Path("psi"), Keys: s.Path("keys")}, nil)}
	s.t.Cleanup(p.Close)
	chainOptions := chain.Options{Admitted: func(ctx context.Context) { _ = p.Keys.Settle(ctx) }}
	if cfg.Audit.Mirror != nil {
		chainOptions.Appended = func() { p.Mirror.Nudge() }
		chainOptions.Sources = []chain.Source{func(ctx context.Context) error { return p.Mirror.Hold(ctx) }}
	}
	chainOptions.Sources = append(chainOptions.Sources, func(ctx context.Context) error { return p.Notary.Hold(ctx) })
	p.Chain = chain.New(p.Store.Chain(), chainOptions)
	p.Router = plugin.New([]*plugin.Route{{Name: "hsm", Patterns: []string{"*"}, Impl: s.Backend}}, nil)
	p.Keys = keys.New(p.Store.Keyrings(), p.Chain, p.Router, keys.PolicyOf(cfg), log)
	p.Signer = &signer.Signer{Chain: p.Chain, Keys: p.Keys, Router: p.Router}
	p.Notary = &notary.Notary{
		Log: p.Store.Chain(), Chain: p.Chain, Signer: p.Signer, Identity: cfg.Audit.Identity, Logger: log,
		Trust: notary.Trust{Keys: p.Keys, Notaries: []certificate.TrustedSigner{{Identity: cfg.Audit.Identity}}},
	}
	p.Notary.Panel = testkit.Must(witness.NewPanel(witness.Configured(cfg.Audit), p.Store.Chain(), p.Chain, log))
	p.Issuer = issuer.New(issuer.Options{Log: p.Store.Ledger(), Chain: p.Chain, Signer: p.Signer, Keys: p.Keys, Identity: cfg.PSI.Identity})
	if cfg.Audit.Mirror != nil {
		p.Mirror = mirror.New(mirror.Options{
			Sink: s.Bucket, Target: "bucket", Required: cfg.Audit.Mirror.Required, Chain: p.Chain,
			Volume: p.Store.Chain().Live(), Archive: p.Store.Chain().Archive,
		})
		p.Signer.Mirrored, p.Notary.Stored = p.Mirror.Await, p.Mirror.AwaitCheckpoints
	}
	p.Auditor = &auditor.Auditor{Log: p.Store.Chain(), Trust: notary.Trust{Keys: p.Keys}, Registry: p.Keys.Registry(), Mirror: p.Mirror}
	p.Auditor.Objection = p.Notary.Recall
	if t := cfg.Audit.Timestamp; t != nil {
		p.Notary.Authority, p.Auditor.TimestampRoots = &timestamp.Authority{URL: t.URL, RootsFile: t.CACert}, t.CACert
	}
	p.Recovery = &recovery.Recovery{Store: p.Store, Chain: p.Chain, Keys: p.Keys, LedgerMarks: p.Issuer.Marks, Mirror: p.Mirror, Witnesses: p.Notary}
	p.Recovery.CheckStamp = func(ctx context.Context, stamp, note []byte) error {
		_, err := timestamp.Check(ctx, stamp, note, nil)
		return err
	}
	p.Recovery.LostRules = approval.New(cfg.Approvals, p.Chain, p.Keys).LostRules
	p.Doctor = &doctor.Doctor{
		Config: cfg, Root: s.Dir, Policy: func() (*certificate.Policy, error) { return &certificate.Policy{}, nil },
		Router: p.Router, Keys: p.Keys, Store: p.Store, Ledger: p.Issuer, Notary: p.Notary, Mirror: p.Mirror,
		Auditor: &auditor.Auditor{Log: p.Store.Chain(), Trust: notary.Trust{Keys: p.Keys}},
	}
	return p
}

// StartWithKeys is Start on a new site, and gives each identity a key.
func (s *Site) StartWithKeys() *Process {
	p := s.Start()
	for _, identity := range []string{"k", "notary", "issuer"} {
		testkit.Must(p.Keys.Generate(s.t.Context(), identity, keys.Options{}))
	}
	return p
}

// Close ends the process as a host would.
func (p *Process) Close() {
	p.closed.Do(func() {
		p.Chain.Flush()
		if p.Mirror != nil {
			p.Mirror.Close()
		}
		p.Chain.Close()
		p.Store.Close()
	})
}

// TrySign has "k" sign a new message.
func (p *Process) TrySign() (*api.Signature, error) {
	return p.Signer.Sign(p.site.t.Context(), &api.SignRequest{
		Identity: "k", Subject: "blob", Payload: interceptor.Payload{Message: []byte(rand.Text())},
	})
}

// Sign makes n signatures.
func (p *Process) Sign(n int) (signatures []*api.Signature) {
	p.site.t.Helper()
	for range n {
		sig, err := p.TrySign()
		testkit.OK(p.site.t, err)
		signatures = append(signatures, sig)
	}
	return signatures
}

// WantStopped fails the test unless signing is refused, again and again, for a
// loss whose error has the phrase.
func (p *Process) WantStopped(phrase string) {
	p.site.t.Helper()
	for range 3 {
		_, err := p.TrySign()
		parttest.WantError(p.site.t, err, interceptor.Unavailable, phrase)
	}
}

// TrySeal issues a receipt for a new digest.
func (p *Process) TrySeal() (psi.Sealed, error) {
	var digest psi.Hash
	rand.Read(digest[:])
	return p.Issuer.Seal(p.site.t.Context(), digest)
}

// Seal issues a receipt.
func (p *Process) Seal() *psi.Receipt {
	p.site.t.Helper()
	sealed, err := p.TrySeal()
	testkit.OK(p.site.t, err)
	return sealed.Receipt
}

// Checkpoint has the notary sign one.
func (p *Process) Checkpoint() *audit.Checkpoint {
	p.site.t.Helper()
	c, err := p.Notary.Checkpoint(p.site.t.Context(), "")
	testkit.OK(p.site.t, err)
	return c
}

// Audit checks the chain, and the mirror if there is one.
func (p *Process) Audit() *auditor.Report {
	p.site.t.Helper()
	report, err := p.Auditor.Verify(p.site.t.Context(), auditor.Options{Mirror: p.Mirror != nil})
	testkit.OK(p.site.t, err)
	return report
}

// WantAuditOK returns the report of an audit that finds no fault.
func (p *Process) WantAuditOK() *auditor.Report {
	p.site.t.Helper()
	report := p.Audit()
	if !report.OK {
		p.site.t.Errorf("the audit fails: %q", report.Faults)
	}
	return report
}

// Findings returns the doctor's of one level, each as "SUBJECT: MESSAGE; HINT".
func (p *Process) Findings(level doctor.Level) (findings []string) {
	for _, f := range p.Doctor.Examine(p.site.t.Context()) {
		if f.Level == level {
			findings = append(findings, f.Subject+": "+f.Message+"; "+f.Hint)
		}
	}
	return findings
}
