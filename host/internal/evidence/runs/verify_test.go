package runs_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestAnyChangedByteFails(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		testkit.OK(t, flag.Set("rapid.seed", "1"))
	}
	w := newWorkspace(t)
	w.write("plots/data.bin", strings.Repeat("\x00\r\n\xff", 40_000))
	w.certify(options{})
	want := map[string]certificate.Reason{
		"run.jsonl": certificate.TraceMismatch, "plots/data.bin": certificate.EvidenceMismatch, "reports/summary.html": certificate.EvidenceMismatch,
	}
	for name, reason := range want {
		original := w.read(name)
		rapid.Check(t, func(rt *rapid.T) {
			at := rapid.IntRange(0, len(original)-1).Draw(rt, "at")
			other := string([]byte{original[at] ^ rapid.ByteMin(1).Draw(rt, "flip")})
			w.write(name, original[:at]+rapid.SampledFrom([]string{other, "", other + original[at:at+1]}).Draw(rt, "with")+original[at+1:])
			report := testkit.Must(w.Verify(t.Context(), w.keys, certificate.VerifyOptions{RunID: "r", Policy: &policy{}}))
			if report.OK || report.Reasons[0] != reason || !strings.Contains(textOf(report), name+" has changed") {
				rt.Fatal(textOf(report))
			}
		})
		w.write(name, original)
	}
	w.gate(policy{})
}

func TestAnyChangedSignedValueFails(t *testing.T) {
	w := newWorkspace(t)
	c := w.certify(options{TTL: 90, GitHash: commit, Metrics: &certificate.Metrics{Safety: 1, Security: 0.75, Reliability: 1}})
	signed, _, _ := bytes.Cut(c.Raw, []byte(`"provenance_chain"`))
	for at := range signed {
		for _, flip := range []byte{1, 0x20} {
			changed := bytes.Clone(c.Raw)
			changed[at] ^= flip
			report := testkit.Must(w.Verify(t.Context(), w.keys, certificate.VerifyOptions{RunID: "r", Certificate: changed}))
			if !slices.Contains(report.Reasons, certificate.Malformed) && !slices.Contains(report.Reasons, certificate.BadSignature) {
				t.Fatalf("byte %d, in %q:\n%s", at, changed[max(0, at-20):at+20], textOf(report))
			}
		}
	}
	w.edit(true, func(m object) { m["unknown"] = "x" })
	w.gate(policy{})
	w.edit(false, func(m object) { m["unknown"] = "y" })
	w.gate(policy{}, certificate.BadSignature)
}

func TestAuthenticButWrong(t *testing.T) {
	for name, test := range map[string]struct {
		change func(m object)
		want   reasons
	}{
		"another file as the trace": {func(m object) {
			m["trace_file"], m["trace_hash"] = "reports/summary.html", m["evidence_ledger"].(object)["reports/summary.html"]
		}, reasons{certificate.TraceMismatch}},
		"trace outside":    {func(m object) { m["trace_file"] = "../r/run.jsonl" }, reasons{certificate.PathEscape}},
		"absolute path":    {func(m object) { m["evidence_ledger"] = object{os.DevNull: ""} }, reasons{certificate.PathEscape}},
		"NUL in a path":    {func(m object) { m["evidence_ledger"] = object{"a\x00": ""} }, reasons{certificate.PathEscape}},
		"folder as a file": {func(m object) { m["evidence_ledger"] = object{"reports": "", ".": ""} }, reasons{certificate.EvidenceMismatch}},
		"file as a folder": {func(m object) { m["evidence_ledger"] = object{"run.jsonl/x": ""} }, reasons{certificate.EvidenceMissing}},
		"null hash":        {func(m object) { m["evidence_ledger"] = object{"reports/summary.html": nil} }, reasons{certificate.EvidenceMismatch}},
		"null compliance":  {func(m object) { m["compliance"] = nil }, reasons{certificate.NotCompliant}},
		"unknown status":   {func(m object) { m["compliance"] = object{"status": "skipped"} }, reasons{certificate.NotCompliant}},
		"run ID in caps":   {func(m object) { m["run_id"] = "R" }, reasons{certificate.RunIDMismatch}},
		"from year 1":      {func(m object) { m["timestamp"], m["governance_ttl"] = "0001-01-01T00:00:00Z", 200_000 }, reasons{certificate.Expired}},
		"hash in caps":     {func(m object) { m["trace_hash"] = strings.ToUpper(m["trace_hash"].(string)) }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorkspace(t)
			w.certify(options{})
			w.edit(true, test.change)
			w.gate(policy{AllowUnlisted: true}, test.want...)
		})
	}
}

func TestMalformed(t *testing.T) {
	w := newWorkspace(t)
	good := string(w.certify(options{Score: new(1.0)}).Raw)
	swap := func(from, to string) string { return regexp.MustCompile(from).ReplaceAllString(good, to) }
	for want, text := range map[string]string{
		"no JSON value":                   "",
		"not a JSON object":               "[]",
		"more text follows":               good + good,
		"/run_id appears twice":           swap(`"run_id"`, `"run_id": "x", "run_id"`),
		"/provenance_chain appears twice": swap(`"run_id"`, `"provenance_chain": [], "run_id"`),
		"bad JSON":                        swap(`"score": 1.0`, `"score": NaN`),
		"too large":                       swap(`"score": 1.0`, `"score": 1e999`),
		"/score has a value of the wrong": swap(`"score": 1.0`, `"score": "1.0"`),
		"only version 3":                  swap(`3\.0\.0`, "4.0.0"),
		"only sha3_256":                   swap("sha3_256", "md5"),
		"with a zone":                     swap(`\+00:00`, ""),
		"reads only 1":                    swap(`"version": 1`, `"version": 2`),
		"seal_hash is not":                swap(`"seal_hash": "\w+"`, `"seal_hash": ""`),
		"has no identity":                 swap(`"provenance_chain": \[`, "${0}null,"),
		"limit of 64 signatures":          swap(`"provenance_chain": \[`, "${0}"+strings.Repeat(`{"identity": "x"},`, 64)),
		"limit of 1000":                   strings.Repeat("[", 1001),
		"limit of 64 MiB":                 strings.Repeat(" ", certificate.MaxSize+1),
	} {
		wantText(t, textOf(w.verify(certificate.VerifyOptions{Certificate: []byte(text)}, certificate.Malformed)), want)
	}
	w.verify(certificate.VerifyOptions{Certificate: []byte("\uFEFF" + strings.ReplaceAll(good, "\n", "\r\n"))})
}

func TestSignatureEntries(t *testing.T) {
	bad := reasons{certificate.BadSignature}
	for name, test := range map[string]struct {
		change func(c []object) []object
		want   reasons
	}{
		"post-quantum half stripped": {func(c []object) []object { return c[:1] }, reasons{certificate.MissingSigner}},
		"all stripped":               {func([]object) []object { return nil }, reasons{certificate.Unsigned, certificate.MissingSigner}},
		"half replaced by a twin":    {func(c []object) []object { return []object{c[0], c[0]} }, reasons{certificate.MissingSigner}},
		"renamed to an alias":        {func(c []object) []object { c[0]["identity"] = "alias"; return c }, reasons{certificate.MissingSigner}},
		"not hex":                    {func(c []object) []object { c[0]["signature"] = c[0]["signature"].(string) + "zz"; return c }, bad},
		"a true one under a false label": {func(c []object) []object {
			return append(c, object{"identity": "system_id", "algorithm": "none", "signature": c[0]["signature"]})
		}, bad},
		"a stranger's added": {func(c []object) []object {
			return append(c, object{"identity": "x", "algorithm": "ED25519", "signature": "00"})
		}, reasons{certificate.UnknownIdentity}},
		"other spellings": {func(c []object) []object {
			c[0]["algorithm"], c[0]["signature"] = "Ed25519", strings.ToUpper(c[0]["signature"].(string))
			c[1]["algorithm"] = "ml-dsa-65"
			c[1]["signature"] = base64.StdEncoding.EncodeToString(testkit.Must(hex.DecodeString(c[1]["signature"].(string))))
			return c
		}, nil},
		"unsigned members": {func(c []object) []object {
			c[0]["role"], c[0]["timestamp"], c[0]["key_id"] = 7, nil, "other"
			return []object{c[1], c[0]}
		}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorkspace(t, "system_id@pqc")
			w.keys.add("alias", w.keys.private["system_id"])
			w.certify(options{PQC: true})
			w.editChain(test.change)
			w.gate(policy{}, test.want...)
		})
	}
}

func TestValidity(t *testing.T) {
	w := newWorkspace(t)
	c := w.certify(options{TTL: 2})
	for after, want := range map[time.Duration]reasons{
		-5*time.Minute - 1: {certificate.NotYetValid}, -5 * time.Minute: nil,
		72*time.Hour - 1: nil, 72 * time.Hour: {certificate.Expired},
	} {
		w.verify(certificate.VerifyOptions{At: c.Time.Add(after)}, want...)
	}
}

func TestUnlistedFiles(t *testing.T) {
	w := newWorkspace(t)
	w.certify(options{})
	w.write("reports/.DS_Store", "")
	w.gate(policy{})
	for _, name := range []string{"added.txt", ".sealhost-tmp-x", "Thumbs.db/inside"} {
		w.write(name, "")
		wantText(t, strings.Join(w.gate(policy{AllowUnlisted: true}).Warnings, "\n"), name)
		wantText(t, strings.Join(w.verify(certificate.VerifyOptions{}).Warnings, "\n"), name)
		wantText(t, textOf(w.gate(policy{}, certificate.EvidenceUnlisted)), name)
	}
}

func TestWhichCertificateCounts(t *testing.T) {
	w := newWorkspace(t)
	w.gate(policy{}, certificate.NotFound)
	c := w.certify(options{})
	testkit.WriteFile(t, w.copyPath(), "{}")
	wantText(t, textOf(w.gate(policy{})), "r_vc.json differs")

	testkit.WriteFile(t, w.copyPath(), string(c.Raw))
	w.write("run_manifest.json", "")
	w.gate(policy{}, certificate.Malformed)
	w.verify(certificate.VerifyOptions{Certificate: c.Raw})
	testkit.OK(t, os.Remove(w.path("run_manifest.json")))
	wantText(t, textOf(w.gate(policy{})), "r_vc.json")

	testkit.OK(t, os.RemoveAll(w.Runs))
	w.gate(policy{}, certificate.NotFound)
	stored := testkit.Must(certificate.Parse(testkit.Must(w.Read("r"))))
	wantReasons(t, testkit.Must(stored.Authenticate(t.Context(), w.keys, c.Time.AddDate(50, 0, 0))))
	wantReasons(t, testkit.Must(stored.Authenticate(t.Context(), newKeyring("system_id"), time.Time{})), certificate.BadSignature)
}

func TestList(t *testing.T) {
	w := newWorkspace(t)
	for _, name := range []string{"../a/run_manifest.json", "../c/run_manifest.json", "../d/run.jsonl", "../stray",
		"../../reports/certificates/a-b_vc.json", "../../reports/certificates/c_vc.json", "../../reports/certificates/note.txt"} {
		w.write(name, "{}")
	}
	for after, want := range map[string]string{"": "[a a-b] a-b", "a": "[a-b c] ", "a-b": "[c] ", "c": "[] "} {
		ids, next, err := w.List(after, 2)
		if got := fmt.Sprintf("%v %s", ids, next); err != nil || got != want {
			t.Errorf("after %q: got %q, %v, want %q", after, got, err, want)
		}
	}
}

type outage struct{}

func (outage) Verify(context.Context, *certificate.Claim) (certificate.Key, error) {
	return certificate.Key{}, errors.New("the plugin died")
}

func TestUnfinishedIsNeverOK(t *testing.T) {
	w := newWorkspace(t)
	w.certify(options{})
	opts := certificate.VerifyOptions{RunID: "r", Policy: &policy{Quorum: 1}}
	report, err := w.Verify(t.Context(), outage{}, opts)
	wantError(t, err, interceptor.Unavailable, "system_id: the plugin died")
	if report.OK || len(report.Reasons) > 0 {
		t.Error(textOf(report))
	}
	wantText(t, textOf(report), "ERROR signature", "ok    trace", "NO VERDICT")

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if report, err := w.Verify(ctx, w.keys, opts); !errors.Is(err, context.Canceled) || report.OK {
		t.Errorf("got %v:\n%s", err, textOf(report))
	}
	w.write("reports/summary.html", "changed")
	report, _ = w.Verify(t.Context(), outage{}, opts)
	wantReasons(t, report, certificate.EvidenceMismatch)
}

func BenchmarkGate(b *testing.B) {
	for _, files := range []int{0, 2000} {
		b.Run(fmt.Sprint(files, "files"), func(b *testing.B) {
			w := newWorkspace(b)
			for i := range files {
				w.write(fmt.Sprint("plots/", i), strings.Repeat("x", 256<<10))
			}
			w.certify(options{})
			b.SetBytes(int64(files) * 256 << 10)
			for b.Loop() {
				w.gate(policy{})
			}
		})
	}
}
