package runs_test

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func htmlOf(t testing.TB, report *certificate.Report) string {
	var b strings.Builder
	testkit.OK(t, report.WriteHTML(&b))
	return b.String()
}

func TestReportForms(t *testing.T) {
	w := newWorkspace(t)
	none := w.gate(policy{}, certificate.NotFound)
	w.certify(options{Metrics: &certificate.Metrics{Safety: 0.25, Security: 1}})
	failed, verified := w.gate(policy{}, certificate.NotCompliant), w.verify(certificate.VerifyOptions{})
	for _, report := range []*certificate.Report{none, failed, verified} {
		text := string(testkit.Must(json.Marshal(report)))
		wantText(t, text, `"ok":`, `"checks":[{`, `"reasons":[`, `"warnings":[`, `"signers":[`)
		if strings.Contains(text, "null") {
			t.Error(text)
		}
	}
	wantText(t, htmlOf(t, none), "<h1>Failed</h1>", "not_found")
	wantText(t, htmlOf(t, failed), "width: 25.0%", "caps the score", w.keys.id("system_id"), "reports/summary.html")
	wantText(t, textOf(verified), "VERIFIED: run r\n")
	var colored strings.Builder
	testkit.OK(t, failed.WriteText(&colored, true))
	wantText(t, colored.String(), "\x1b[1;31mFAILED\x1b[0m: run r: not_compliant\n")
}

func TestReportIsBounded(t *testing.T) {
	w := newWorkspace(t)
	w.certify(options{})
	w.edit(true, func(m object) {
		for i := range 3000 {
			m["evidence_ledger"].(object)[fmt.Sprint("gone/", i)] = ""
		}
		m["evidence_ledger"].(object)["z/../../last"] = ""
	})
	report := w.gate(policy{}, certificate.EvidenceMissing, certificate.PathEscape)
	text, page := textOf(report), htmlOf(t, report)
	wantText(t, text, "gone/0 is missing", "and 2991 more")
	wantText(t, page, "And 2502 more")
	if strings.Count(text, "\n") > 25 || len(page) > 200<<10 {
		t.Errorf("%d bytes of HTML, and:\n%s", len(page), text)
	}
}

func TestDocumentTextStaysText(t *testing.T) {
	const text = "<script>x</script>\x1b[2J\nPASSED\u202e"
	w := newWorkspace(t)
	w.certify(options{})
	w.edit(false, func(m object) {
		m["run_id"], m["trace_file"], m["evidence_ledger"] = text, text, object{text: text}
		m["compliance"], m["metadata"] = object{"status": text, "policy_ref": text}, object{"git_hash": text}
		m["provenance_chain"] = []object{{"identity": text, "algorithm": text, "signature": "00"}}
	})
	report := testkit.Must(w.Verify(t.Context(), w.keys, certificate.VerifyOptions{RunID: "r", Policy: &policy{GitHash: commit}}))
	page := htmlOf(t, report)
	wantText(t, page, "&lt;script&gt;", "not authenticated")
	for _, out := range []string{textOf(report), page} {
		if strings.ContainsAny(out, "\x1b\u202e") || strings.Contains(out, "\nPASSED") || strings.Contains(page, "<script") {
			t.Error(out)
		}
	}
}

func FuzzVerify(f *testing.F) {
	store, keys := openAgentV(samples)
	for _, path := range testkit.Must(filepath.Glob(filepath.Join(store.Runs, "*", "run_manifest.json"))) {
		f.Add(testkit.Must(os.ReadFile(path)))
	}
	f.Add(newWorkspace(f).certify(options{Metrics: &certificate.Metrics{}}).Raw)
	genuine := testkit.Must(certificate.Parse(testkit.Must(store.Read("plain"))))
	f.Fuzz(func(t *testing.T, data []byte) {
		opts := certificate.VerifyOptions{RunID: "plain", Certificate: append([]byte{}, data...), At: sampleTime, Policy: &policy{Quorum: 1}}
		report, err := store.Verify(t.Context(), keys, opts)
		testkit.OK(t, err)
		testkit.OK(t, report.WriteHTML(io.Discard))
		if whole := (certificate.Signature{}); report.OK && string(report.Certificate.Message(whole)) != string(genuine.Message(whole)) {
			t.Fatalf("passed:\n%s", data)
		}
	})
}
