package node_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/conformance"
	"github.com/sealhost/sealhost/plugins/pem"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// A checkRig is a host with two interceptors for "k*": a guard that vetoes
// while it is told to, and a signer with only the four calls.
type checkRig struct {
	interceptor.Interceptor
	t    *testing.T
	host *node.Host
	veto bool
	// after sees each signature before the host does.
	after func(*interceptor.Signature)

	mu   sync.Mutex
	sent map[string]string // from request ID to the payload's hash
}

type checkGuard struct{ *checkRig }

func (g checkGuard) CanSign(context.Context, *interceptor.Request) (bool, error) {
	if g.veto {
		return false, interceptor.Errorf(interceptor.Denied, "frozen")
	}
	return false, nil
}

func (r *checkRig) Sign(ctx context.Context, req *interceptor.SignRequest) (*interceptor.Signature, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sent[req.RequestID] = fmt.Sprintf("%x", sha256.Sum256(append(req.Digest, req.Message...)))
	sig, err := r.Interceptor.Sign(ctx, req)
	if err == nil && r.after != nil {
		r.after(sig)
	}
	return sig, err
}

func newCheckRig(t *testing.T, cfg *config.Config) *checkRig {
	t.Parallel()
	r := &checkRig{Interceptor: pem.New(t.TempDir()), t: t, sent: map[string]string{}}
	r.host = testkit.Must(node.New(node.Options{Root: t.TempDir(), Config: cfg}))
	t.Cleanup(func() { r.host.Close() })
	testkit.OK(t, r.host.Router.Register("guard", checkGuard{r}, []string{"k*"}))
	testkit.OK(t, r.host.Router.Register("signer", r, []string{"k*"}))
	return r
}

func (r *checkRig) generate(identity string, algorithm interceptor.Algorithm) []byte {
	req := &interceptor.GenerateRequest{Identity: identity, Algorithm: algorithm}
	return testkit.Must(r.Interceptor.(interceptor.KeyGenerator).GenerateKey(r.t.Context(), req)).SPKI
}

func (r *checkRig) pin(identity string, usage ...interceptor.Purpose) {
	testkit.Must(r.host.Keys.Import(r.t.Context(), identity, r.generate(identity, interceptor.ECDSAP256), keys.Options{Usage: usage}))
}

func (r *checkRig) check(name, identity string) *conformance.Report {
	r.t.Helper()
	report, err := r.host.PluginCheck().Run(r.t.Context(), name, identity)
	testkit.OK(r.t, err)
	return report
}

func (r *checkRig) refuses(name, identity string, kind interceptor.Kind, phrase string) {
	r.t.Helper()
	_, err := r.host.PluginCheck().Run(r.t.Context(), name, identity)
	if interceptor.KindOf(err) != kind || !strings.Contains(err.Error()+interceptor.HintOf(err), phrase) {
		r.t.Errorf("got %v (%s), want %s with %q", err, interceptor.KindOf(err), kind, phrase)
	}
}

// outcomes counts the sign entries, after making sure that each Sign has one.
func (r *checkRig) outcomes() string {
	r.t.Helper()
	count, recorded := map[audit.Outcome]int{}, 0
	for line := range strings.Lines(string(testkit.Must(os.ReadFile(filepath.Join(r.host.AuditDir(), "audit_chain.jsonl"))))) {
		e := testkit.Must(audit.ParseEntry([]byte(line)))
		if e.Event != audit.EventSign {
			continue
		}
		count[e.Outcome]++
		if r.sent[e.RequestID] == e.PayloadSHA256 && e.Interceptor == "signer" && e.Purpose == interceptor.Blob && e.Caller != "" {
			recorded++
		}
		if (e.SignatureSHA256 != "") != (e.Outcome == audit.OK) || !e.Trial {
			r.t.Errorf("entry %d has a signature that it should not, or the report shows it", e.Seq)
		}
	}
	if recorded != len(r.sent) {
		r.t.Errorf("%d of %d calls are on record", recorded, len(r.sent))
	}
	return fmt.Sprint(count)
}

func TestCheckRecordsEverySign(t *testing.T) {
	r := newCheckRig(t, nil)
	r.pin("a-elsewhere")
	r.pin("k1", interceptor.Certificate)
	r.pin("k2")
	report := r.check("signer", "")
	if got := r.outcomes(); !report.OK || report.Identity != "k2" || got != "map[failed:1 ok:20]" {
		t.Errorf("recorded %s for %s:\n%s", got, report.Identity, report)
	}
}

func TestCheckRecordsABadSignatureAsFailed(t *testing.T) {
	r := newCheckRig(t, nil)
	r.pin("k")
	r.after = func(sig *interceptor.Signature) { sig.Bytes[10] ^= 1 }
	report := r.check("signer", "k")
	if got := r.outcomes(); report.OK || !strings.Contains(report.String(), "FAIL  sign ") || got != "map[failed:1]" {
		t.Errorf("recorded %s:\n%s", got, report)
	}
}

func TestCheckSignsNoBlobWithAKeyThatMayNot(t *testing.T) {
	r := newCheckRig(t, &config.Config{Audit: config.Audit{Identity: "k-audit"}})
	r.pin("k-usage", interceptor.Certificate)
	testkit.Must(r.host.Keys.Import(t.Context(), "k-audit", r.generate("k-audit", interceptor.Ed25519), keys.Options{}))
	reasons := map[string]string{"k-usage": "signs no blob", "k-audit": "checkpoint and nothing else"}
	for identity, reason := range reasons {
		report := r.check("signer", identity)
		if text := report.String(); !report.OK || !strings.Contains(text, "WARN  sign ") || !strings.Contains(text, reason) || r.outcomes() != "map[]" {
			t.Errorf("%s:\n%s", identity, report)
		}
	}
}

func TestCheckSaysWhatItNeeds(t *testing.T) {
	r := newCheckRig(t, nil)
	r.generate("k", interceptor.Ed25519)
	r.refuses("nobody", "k", interceptor.NotFound, "guard, signer, pem")
	r.refuses("signer", "", interceptor.NotFound, "--identity")
	r.refuses("signer", "k", interceptor.NotFound, "sealhost key pin k")
	r.refuses("signer", "other", interceptor.Invalid, "never asked")
	r.refuses("signer", "k/..", interceptor.Invalid, "k/..")
	if report := r.check("signer", "k-missing"); report.OK {
		t.Errorf("the last interceptor passed without a key:\n%s", report)
	}
	if report := r.check("guard", "k"); !report.OK {
		t.Errorf("the guard needs no pin:\n%s", report)
	}
	if pinned := testkit.Must(r.host.Keys.Registry().Identities(t.Context())); len(r.sent)+len(pinned) != 0 {
		t.Errorf("signed %v and pinned %v", r.sent, pinned)
	}
}

func TestCheckObeysAVeto(t *testing.T) {
	r := newCheckRig(t, nil)
	r.pin("k")
	r.veto = true
	r.refuses("signer", "k", interceptor.Denied, "interceptor guard: frozen")
	if got := r.outcomes(); got != "map[refused:1]" || len(r.sent) != 0 {
		t.Errorf("recorded %s, and sent %d", got, len(r.sent))
	}
}

func TestCheckStopsWhenItCannotRecord(t *testing.T) {
	r := newCheckRig(t, nil)
	r.pin("k")
	r.after = func(*interceptor.Signature) { _ = os.Remove(filepath.Join(r.host.AuditDir(), "audit_chain.jsonl")) }
	r.refuses("signer", "k", interceptor.Unavailable, "audit_chain.jsonl")
	if len(r.sent) != 1 {
		t.Errorf("sent %d calls", len(r.sent))
	}
}
