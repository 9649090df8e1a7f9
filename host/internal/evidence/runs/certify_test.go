package runs_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/evidence/runs"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestCertify(t *testing.T) {
	w := newWorkspace(t, "a", "a@pqc", "ec", "ec@pqc")
	for _, name := range []string{".DS_Store", "plots/Thumbs.db", "sub/run.jsonl", "sub/run_manifest.json", ".hidden"} {
		w.write(name, name)
	}
	head := audit.Head{Origin: "o", Size: 7, Hash: strings.Repeat("a", 64)}
	metrics := certificate.Metrics{Safety: 0.9, Security: 1, Reliability: 0.5}
	var done, total int64
	c := w.certify(options{
		Identities: []string{"a", "ec", "a"}, PQC: true, Metrics: &metrics, GitHash: strings.ToUpper(commit),
		AuditHead: func(context.Context) (audit.Head, error) { return head, nil },
		Progress:  func(d, t int64) { done, total = d, t },
	})
	got := fmt.Sprint(slices.Sorted(maps.Keys(c.Evidence)), len(c.Signatures), c.Compliance, c.GitHash)
	wantText(t, got, "[.hidden reports/summary.html sub/run.jsonl sub/run_manifest.json] 4", `"pass", score 0.525`, commit)
	if *c.AuditHead != head || *c.Metrics != metrics || done != total || total <= int64(len(sampleTrace)) {
		t.Errorf("got %v, %v, progress %d of %d", c.AuditHead, c.Metrics, done, total)
	}
	if string(c.Raw) != w.read("run_manifest.json") || string(c.Raw) != string(testkit.Must(os.ReadFile(w.copyPath()))) {
		t.Error("the stored certificates are not the one returned")
	}
	if report := w.gate(policy{}); len(report.Warnings) > 0 {
		t.Error(report.Warnings)
	}
}

func TestResultDefaults(t *testing.T) {
	for want, opts := range map[string]options{
		`"pass", policy`: {}, `"fail", score 0.3,`: {Score: new(0.3)}, `"pass", score 0.5,`: {Score: new(0.5)},
		`"error", policy`: {Status: "Error"}, `"warning", score 0.2,`: {Status: "warning", Score: new(0.2)},
	} {
		wantText(t, newWorkspace(t).certify(opts).Compliance.String(), want)
	}
}

func TestBadOptions(t *testing.T) {
	w := newWorkspace(t)
	w.keys.add("system_id@pqc", w.keys.private["system_id"])
	for text, opts := range map[string]options{
		"score is NaN":         {Score: new(math.NaN())},
		"score is 85":          {Score: new(85.0)},
		"unknown status":       {Status: "passed"},
		"metrics decide":       {Metrics: &certificate.Metrics{}, Status: "pass"},
		"privacy is 2":         {Metrics: &certificate.Metrics{Privacy: 2}},
		"TTL is -1":            {TTL: -1},
		"hex digits":           {GitHash: "main"},
		"sealhost is reserved": {Metadata: map[string]string{"sealhost": "x"}},
		"git_hash is reserved": {Metadata: map[string]string{"git_hash": "x"}},
		"not UTF-8":            {Metadata: map[string]string{"k": "\xff"}},
		"valid identity":       {Identities: []string{"../x"}},
		"needs an ML-DSA key":  {PQC: true},
	} {
		w.refuse(opts, interceptor.Invalid, text)
	}
	for _, id := range []string{"", ".", "..", "../runs/r", "r/", `a\b`, w.path(""), "a\nb", strings.Repeat("x", 250)} {
		_, err := w.Certify(t.Context(), w.keys, options{RunID: id})
		wantError(t, err, interceptor.Invalid, "run ID")
	}
	_, err := w.Certify(t.Context(), w.keys, options{RunID: "other"})
	wantError(t, err, interceptor.NotFound, "no folder")
}

func TestAllOrNothing(t *testing.T) {
	w := newWorkspace(t, "second")
	w.certify(options{})
	both := options{Identities: []string{"system_id", "second"}}
	w.keys.beforeSign = func(identity string) error {
		if identity == "second" {
			return interceptor.Errorf(interceptor.Denied, "vetoed")
		}
		return nil
	}
	w.refuse(both, interceptor.Denied, "vetoed")

	signed := w.keys.signatures.Load()
	w.refuse(options{PQC: true}, interceptor.NotFound, "no key for system_id@pqc")
	w.refuse(options{AuditHead: func(context.Context) (audit.Head, error) {
		return audit.Head{}, errors.New("no chain")
	}}, interceptor.Unavailable, "no chain")
	testkit.OK(t, errors.Join(os.Remove(w.copyPath()), os.Mkdir(w.copyPath(), 0o755)))
	w.refuse(options{}, interceptor.Denied, "is a folder")
	if w.keys.signatures.Load() != signed {
		t.Error("something was signed for a certificate that could not be issued")
	}
	w.gate(policy{})
}

func TestUndoesTheSealIfTheManifestCannotBePlaced(t *testing.T) {
	w := newWorkspace(t)
	w.keys.beforeSign = func(string) error { return os.MkdirAll(w.path("run_manifest.json/x"), 0o755) }
	w.refuse(options{}, interceptor.Unavailable, "run_manifest.json")
}

func TestRefusesWhatIsStillBeingWritten(t *testing.T) {
	for _, when := range []string{"hashing", "signing"} {
		w := newWorkspace(t)
		grow := sync.OnceFunc(func() { w.write("run.jsonl", sampleTrace+"{}\n") })
		var opts options
		if when == "hashing" {
			opts.Progress = func(_, _ int64) { grow() }
		} else {
			w.keys.beforeSign = func(string) error { grow(); return nil }
		}
		_, err := w.try(opts)
		wantError(t, err, interceptor.Denied, "still being written")
		if _, err := w.Read("r"); interceptor.KindOf(err) != interceptor.NotFound || w.read("run.jsonl") != sampleTrace+"{}\n" {
			t.Errorf("while %s: the run changed (%v)", when, err)
		}
	}

	w := newWorkspace(t)
	w.write("run.jsonl", "")
	_, err := w.try(options{Progress: func(done, _ int64) {
		if done > 0 {
			w.write("reports/summary.html", "longer than it was before")
		}
	}})
	wantError(t, err, interceptor.Denied, "reports/summary.html changed while")
}

func TestConcurrentCertifiers(t *testing.T) {
	w := newWorkspace(t, "a", "b", "c", "d")
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			if _, err := w.try(options{}); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	for _, identity := range []string{"a", "b", "c", "d"} {
		group.Go(func() {
			if _, err := w.countersign(identity, runs.CountersignOptions{}); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	report := w.gate(policy{Quorum: 5})
	if seals := strings.Count(w.read("run.jsonl"), "seal_hash"); seals != 8 || len(report.Warnings) > 0 {
		t.Errorf("%d seals, warnings %v", seals, report.Warnings)
	}
}

func TestGivesUpWaitingForTheLock(t *testing.T) {
	w := newWorkspace(t)
	w.keys.beforeSign = func(string) error {
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
		defer cancel()
		_, err := w.Certify(ctx, w.keys, options{RunID: "r"})
		wantError(t, err, interceptor.Unavailable, "waiting for the lock")
		return nil
	}
	w.certify(options{})
}

func TestCertifiesAfterACrash(t *testing.T) {
	w := newWorkspace(t)
	w.certify(options{})
	before, manifest := w.read("run.jsonl"), w.read("run_manifest.json")
	w.certify(options{})
	after := w.read("run.jsonl")
	// The event is cut at every byte, with the staged file and the old manifest left.
	for size := len(before); size <= len(after); size++ {
		w.write("run.jsonl", after[:size])
		w.write("run_manifest.json", manifest)
		w.write(".sealhost-tmp-LEFT", "{")
		if report := testkit.Must(w.Verify(t.Context(), w.keys, certificate.VerifyOptions{RunID: "r"})); report.OK != (size == len(before)) {
			t.Fatalf("at %d bytes:\n%s", size, textOf(report))
		}
		c := w.certify(options{})
		w.gate(policy{})
		if len(c.Evidence) != 1 || !strings.HasPrefix(w.read("run.jsonl"), after[:size]) {
			t.Fatalf("at %d bytes: the ledger is %v, or the trace lost bytes", size, c.Evidence)
		}
	}
}

func TestLongLineTakesLittleMemory(t *testing.T) {
	w := newWorkspace(t)
	testkit.OK(t, os.Truncate(w.path("run.jsonl"), 48<<20))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	w.certify(options{})
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; used > 8<<20 {
		t.Errorf("allocated %d bytes", used)
	}
}

func TestCountersign(t *testing.T) {
	w := newWorkspace(t, "auditor", "auditor@pqc", "late")
	w.keys.add("alias", w.keys.private["system_id"])
	w.certify(options{})
	trace, old := w.read("run.jsonl"), w.read("run_manifest.json")
	for range 2 { // the second time is as after a crash between the two renames
		testkit.WriteFile(t, w.copyPath(), old)
		c, err := w.countersign("auditor", runs.CountersignOptions{PQC: true, Prehash: true})
		testkit.OK(t, err)
		report := w.gate(policy{Quorum: 2})
		if len(c.Signatures) != 3 || len(report.Warnings) > 0 || w.read("run.jsonl") != trace || !report.Signers[0].Issuer || report.Signers[1].Issuer {
			t.Fatal(textOf(report))
		}
		wantText(t, string(c.Raw), `"role": "Auditor"`, "ED25519-SHAKE256")
	}
	for _, identity := range []string{"system_id", "alias"} {
		_, err := w.countersign(identity, runs.CountersignOptions{})
		wantError(t, err, interceptor.Invalid, "already signed this certificate, as system_id")
	}
	w.write("reports/summary.html", "changed")
	_, err := w.countersign("late", runs.CountersignOptions{})
	wantError(t, err, interceptor.Denied, "evidence_mismatch")
	if n := w.keys.signatures.Load(); n != 3 {
		t.Errorf("%d signatures were made, want 3", n)
	}
}

func BenchmarkCertifyTrace(b *testing.B) {
	w := newWorkspace(b)
	w.write("run.jsonl", strings.Repeat(sampleTrace, 64<<20/len(sampleTrace)))
	b.SetBytes(64 << 20)
	for b.Loop() {
		w.certify(options{})
	}
}
