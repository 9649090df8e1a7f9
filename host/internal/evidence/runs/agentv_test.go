package runs_test

import (
	"encoding/hex"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/evidence/runs"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

var (
	samples    = filepath.Join(testkit.Root(), "testdata", "agentv")
	sampleTime = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
)

func TestAgentVCases(t *testing.T) {
	store, keys := openAgentV(samples)
	table := string(testkit.Must(os.ReadFile(filepath.Join(samples, "cases.tsv"))))
	for _, row := range strings.Split(strings.TrimSpace(table), "\n")[1:] {
		cells := strings.Split(row, "\t")
		t.Run(cells[0], func(t *testing.T) {
			var want reasons
			if cells[1] != "ok" {
				want = reasons{certificate.Reason(cells[1])}
			}
			opts := certificate.VerifyOptions{RunID: cells[0], At: sampleTime, Policy: &policy{}}
			wantReasons(t, testkit.Must(store.Verify(t.Context(), keys, opts)), want...)
			opts.Policy = nil
			if cells[1] == "not_compliant" {
				want = nil
			}
			wantReasons(t, testkit.Must(store.Verify(t.Context(), keys, opts)), want...)
		})
	}
}

func TestCertifiesAgentVRunsAgain(t *testing.T) {
	for _, name := range []string{"plain", "crlf", "no-final-newline", "twice", "unicode", "edited-trace"} {
		t.Run(name, func(t *testing.T) {
			w := newWorkspace(t)
			testkit.OK(t, os.RemoveAll(w.path("")))
			testkit.OK(t, os.CopyFS(w.path(""), os.DirFS(filepath.Join(samples, "runs", name))))
			if name != "edited-trace" {
				w.certify(options{})
				w.gate(policy{})
				w.write("run.jsonl", strings.Replace(string(testkit.Must(os.ReadFile(filepath.Join(samples, "runs", name, "run.jsonl")))), "18.5", "18.6", 1))
			}
			w.refuse(options{}, interceptor.Denied, "changed since it was sealed")
		})
	}
}

func TestAgentVRealRun(t *testing.T) {
	dir := t.TempDir()
	testkit.OK(t, os.CopyFS(dir, os.DirFS(testkit.Shared(t, "agentv-real"))))
	store, keys := openAgentV(dir)
	ids, _, err := store.List("", 1)
	testkit.OK(t, err)
	opts := certificate.VerifyOptions{RunID: ids[0], At: sampleTime, Policy: &policy{}}
	theirs := testkit.Must(store.Verify(t.Context(), keys, opts))
	wantReasons(t, theirs)

	keys, opts.At = newKeyring("system_id"), time.Time{}
	ours := testkit.Must(store.Certify(t.Context(), keys, options{RunID: ids[0]}))
	wantReasons(t, testkit.Must(store.Verify(t.Context(), keys, opts)))
	if ours.SealHash != theirs.Certificate.TraceHash {
		t.Errorf("our seal %s is not the hash of the trace as AgentV left it", ours.SealHash)
	}
}

const pythonGate = `
import hashlib, json, pathlib, sys
from cryptography.hazmat.primitives.serialization import load_der_public_key
run, key = pathlib.Path(sys.argv[1]), load_der_public_key(bytes.fromhex(sys.argv[2]))
m = json.loads((run / "run_manifest.json").read_text("ascii"))
s = m.pop("provenance_chain")[0]
message = json.dumps(m, sort_keys=True).encode()
if s["algorithm"] == "ED25519-SHAKE256":
    message = b"sealhost-vc-v1\0" + hashlib.shake_256(message).digest(64)
key.verify(bytes.fromhex(s["signature"]), message)
sha3 = lambda data: hashlib.sha3_256(data).hexdigest()
trace = (run / m["trace_file"]).read_bytes()
lines = trace.splitlines(keepends=True)
assert sha3(trace) == m["trace_hash"]
assert sha3(b"".join(lines[:-1])) == json.loads(lines[-1])["seal_hash"] == m["metadata"]["seal_hash"]
assert all(sha3((run / name).read_bytes()) == h for name, h in m["evidence_ledger"].items())
from datetime import datetime
assert datetime.fromisoformat(m["timestamp"]).utcoffset() is not None
print(s["algorithm"], m["compliance"], repr(m["governance_ttl"]), len(m["evidence_ledger"]), sorted(m))
print(hashlib.shake_256(json.dumps(m, sort_keys=True).encode()).hexdigest(32))
`

func TestPythonAcceptsOurs(t *testing.T) {
	python := testkit.Python(t, "cryptography")
	for label, prehash := range map[string]bool{"ED25519": false, "ED25519-SHAKE256": true} {
		w := newWorkspace(t, "system_id@pqc", "auditor")
		w.write("run.jsonl", strings.TrimSpace(sampleTrace))
		w.write("rapports/résumé 😀.txt", "x")
		w.certify(options{TTL: 90, PQC: true, Prehash: prehash, Metadata: map[string]string{"né": "\"<\x7f\u2028>\\"}})
		c := testkit.Must(w.countersign("auditor", runs.CountersignOptions{}))
		key := testkit.Must(interceptor.NewPublicKey(w.keys.public["system_id"]))
		out, err := exec.Command(python, "-c", pythonGate, w.path(""), hex.EncodeToString(key.SPKI)).CombinedOutput()
		if err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		wantText(t, string(out), label+" {'policy_ref': 'NIST-AI-100-1', 'status': 'pass'} 90 2 "+
			"['behavioral_fingerprint_id', 'compliance', 'evidence_ledger', 'governance_ttl', 'harness_version', "+
			"'hash_algorithm', 'metadata', 'run_id', 'timestamp', 'trace_file', 'trace_hash', 'vc_version']",
			"\n"+hex.EncodeToString(c.Message(c.Signatures[1]))+"\n")
	}
}
