package hosttest

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"os"
	"testing"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/doctor"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/host/internal/notary/auditor"
	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/recovery"
	"github.com/sealhost/sealhost/host/internal/record/store/file"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// A Process is one host. It shares no memory with another.
type Process struct {
	*node.Host
	Site    *Site
	Backend *Backend
	// Writes and Syncs run before each write and each fsync of the chain's file.
	Writes, Syncs Hook

	Log      *file.Log // the chain's
	Auditor  *auditor.Auditor
	Recovery *recovery.Recovery
}

// Start returns a process on a new site, which has no notary and no issuer.
func Start(t testing.TB) *Process { return StartOn(t, Site{}) }

// StartOn is like Start, with what the site has set.
func StartOn(t testing.TB, s Site) *Process { return s.fill(t).Start() }

// Start returns a process, which ends with the test at the latest.
func (s *Site) Start() *Process {
	p, cfg := &Process{Site: s, Backend: s.Backend}, *s.Config
	cfg.Audit.Dir, cfg.PSI.Dir, cfg.Registry.Dir = "audit", "psi", "keys"
	p.Host = testkit.Must(node.New(node.Options{Config: &cfg, Root: s.Dir, StandIns: node.StandIns{
		Router: cmp.Or(s.Router, plugin.New([]*plugin.Route{s.Backend.Route("hsm", "*")}, nil)),
		Sink:   s.Bucket,
		Chain:  file.Options{Timeout: s.Timeout, Wrap: func(h file.Handle) file.Handle { return hookedFile{h, p} }},
	}}))
	s.t.Cleanup(func() { p.Close() })
	p.Log, p.Auditor, p.Recovery = p.Store().Chain().(*file.Log), p.Host.Auditor(), p.Host.Recovery(s.t.Context())
	return p
}

// Another returns a second process on the same site, with the default router.
func (p *Process) Another(t testing.TB) *Process {
	site := *p.Site
	site.Router = nil
	return StartOn(t, site)
}

// StartWithKeys is Start on a new site, and gives each identity a key.
func (s *Site) StartWithKeys() *Process {
	p := s.Start()
	for _, identity := range []string{"k", "notary", "issuer"} {
		testkit.Must(p.Keys.Generate(s.t.Context(), identity, keys.Options{}))
	}
	return p
}

// Generate makes and pins the first key of an identity.
func (p *Process) Generate(t testing.TB, identity string) *registry.Key {
	t.Helper()
	key, err := p.Keys.Generate(t.Context(), identity, keys.Options{})
	testkit.OK(t, err)
	return key
}

// Rotate makes and pins the next key of an identity.
func (p *Process) Rotate(t testing.TB, identity string) *registry.Key {
	t.Helper()
	key, err := p.Keys.Generate(t.Context(), identity, keys.Options{Rotate: true})
	testkit.OK(t, err)
	return key
}

// Message is what [Process.SignAs] signs.
const Message = "a message"

// SignAs signs [Message] as a blob.
func (p *Process) SignAs(t testing.TB, identity string) (*api.Signature, error) {
	return p.Signer.Sign(t.Context(),
		&api.SignRequest{Identity: identity, Payload: interceptor.Payload{Message: []byte(Message)}})
}

// Verified checks the live chain as it is in its file, and returns its entries.
func (p *Process) Verified(t testing.TB) (entries []*audit.Entry) {
	t.Helper()
	data, err := os.ReadFile(p.Log.Live().Name())
	testkit.OK(t, err)
	report, err := chain.Verify(bytes.NewReader(data), nil, nil)
	testkit.OK(t, err)
	if report.Fault != "" {
		t.Fatalf("the chain does not verify: %s", report.Fault)
	}
	for line := range bytes.Lines(data) {
		if e, err := audit.ParseEntry(line); err == nil {
			entries = append(entries, e)
		}
	}
	return entries
}

// Last returns the chain's last entry.
func (p *Process) Last(t testing.TB) *audit.Entry {
	t.Helper()
	entries := p.Verified(t)
	return entries[len(entries)-1]
}

// TrySign has "k" sign a new message.
func (p *Process) TrySign() (*api.Signature, error) {
	return p.Signer.Sign(p.Site.t.Context(), &api.SignRequest{
		Identity: "k", Subject: "blob", Payload: interceptor.Payload{Message: []byte(rand.Text())},
	})
}

// Sign makes n signatures.
func (p *Process) Sign(n int) (signatures []*api.Signature) {
	p.Site.t.Helper()
	for range n {
		sig, err := p.TrySign()
		testkit.OK(p.Site.t, err)
		signatures = append(signatures, sig)
	}
	return signatures
}

// WantStopped fails the test unless signing is refused, again and again, for a
// loss whose error has the phrase.
func (p *Process) WantStopped(phrase string) {
	p.Site.t.Helper()
	for range 3 {
		_, err := p.TrySign()
		WantError(p.Site.t, err, interceptor.Unavailable, phrase)
	}
}

// TrySeal issues a receipt for a new digest.
func (p *Process) TrySeal() (psi.Sealed, error) {
	var digest psi.Hash
	rand.Read(digest[:])
	return p.Issuer.Seal(p.Site.t.Context(), digest)
}

// Seal issues a receipt.
func (p *Process) Seal() *psi.Receipt {
	p.Site.t.Helper()
	sealed, err := p.TrySeal()
	testkit.OK(p.Site.t, err)
	return sealed.Receipt
}

// Checkpoint has the notary sign one.
func (p *Process) Checkpoint() *audit.Checkpoint {
	p.Site.t.Helper()
	c, err := p.Notary.Checkpoint(p.Site.t.Context(), "")
	testkit.OK(p.Site.t, err)
	return c
}

// Audit checks the chain, and the mirror if there is one.
func (p *Process) Audit() *auditor.Report {
	p.Site.t.Helper()
	report, err := p.Auditor.Verify(p.Site.t.Context(), auditor.Options{Mirror: p.Mirror != nil})
	testkit.OK(p.Site.t, err)
	return report
}

// WantAuditOK returns the report of an audit that finds no fault.
func (p *Process) WantAuditOK() *auditor.Report {
	p.Site.t.Helper()
	report := p.Audit()
	if !report.OK {
		p.Site.t.Errorf("the audit fails: %q", report.Faults)
	}
	return report
}

// Findings returns the doctor's of one level, each as "SUBJECT: MESSAGE; HINT".
func (p *Process) Findings(level doctor.Level) (findings []string) {
	for _, f := range p.Doctor(p.Site.t.Context()) {
		if f.Level == level {
			findings = append(findings, f.Subject+": "+f.Message+"; "+f.Hint)
		}
	}
	return findings
}
