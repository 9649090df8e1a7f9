package node_test

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/host/psi/recorder"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/pem"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// psiHost returns a host in root whose issuer has keys in this process.
func psiHost(t testing.TB, root string, cfg config.PSI, ahead ...interceptor.Interceptor) *node.Host {
	h := testkit.Must(node.New(node.Options{Root: root, Config: &config.Config{PSI: cfg}}))
	t.Cleanup(func() { h.Close() })
	for _, impl := range ahead {
		testkit.OK(t, h.Router.Register("ahead", impl, nil))
	}
	testkit.OK(t, h.Router.Register("keys", pem.New(filepath.Join(root, "secrets")), []string{"*"}))
	for _, identity := range []string{cfg.Identity, cfg.PQIdentity} {
		if identity != "" {
			testkit.Must(h.Keys.Generate(t.Context(), identity, keys.Options{}))
		}
	}
	return h
}

func psiVerify(t *testing.T, dir string, anchor *psi.TrustAnchor, opts psi.VerifyOptions) *psi.Report {
	t.Helper()
	file := func(name string) *bytes.Reader {
		return bytes.NewReader(testkit.Must(os.ReadFile(filepath.Join(dir, name))))
	}
	report := testkit.Must(psi.Verify(file("records.jsonl"), file("receipts.jsonl"), anchor, opts))
	if !report.OK {
		t.Fatalf("%+v", report)
	}
	return report
}

func TestPSIRecorderOnAHybridHost(t *testing.T) {
	h := psiHost(t, t.TempDir(), config.PSI{Identity: "issuer", PQIdentity: "issuer-pq", Issuer: "Example"})
	r := testkit.Must(recorder.New(t.TempDir(), h, recorder.Options{}))
	for i := range 3 {
		testkit.Must(r.Record(recorder.Action{Event: "decision", Name: "route", Outputs: i}))
	}
	opts := psi.VerifyOptions{Final: testkit.Must(r.Close(t.Context())).Final, RequireHybrid: true}
	if report := psiVerify(t, r.Dir(), testkit.Must(h.TrustAnchor(t.Context())), opts); report.Hybrid != 4 || !report.Closed || report.Issuer != "Example" {
		t.Errorf("%+v", report)
	}
	receipt := testkit.Must(h.Seal(t.Context(), psi.Hash{1}.Digest()))
	chain := string(testkit.Must(os.ReadFile(filepath.Join(h.AuditDir(), "audit_chain.jsonl"))))
	for _, signature := range []string{receipt.Signature, receipt.PQSignature} {
		hash := audit.HashSignature(testkit.Must(hex.DecodeString(signature)))
		if !strings.Contains(chain, fmt.Sprintf(`"signature_sha256":%q,"subject":%q`, hash, receipt.ID)) {
			t.Errorf("the chain lacks a signature of %s", receipt.ID)
		}
	}
}

const psiInPython = `
import hashlib, json, sys
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
keys = {k["key_id"]: k["public_key"] for k in json.loads(sys.argv[1])["keys"]}
for count, line in enumerate(json.load(sys.stdin), 1):
    r, p = line["receipt"], line["proof"]
    signature = bytes.fromhex(r.pop("signature"))
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(keys[r["key_id"]]))
    key.verify(signature, json.dumps(r, sort_keys=True, separators=(",", ":")).encode())
    assert p["leaf_index"] == p["tree_size"] - 1 == (r["sequence_number"] - 1) % 256
    node = hashlib.sha256(b"\0" + bytes.fromhex(r["decision_hash"])).digest()
    for left in p["audit_path"]:
        node = hashlib.sha256(b"\1" + bytes.fromhex(left) + node).digest()
    assert node.hex() == r["merkle_root"]
print(count)
`

func TestPSISealAll(t *testing.T) {
	h := psiHost(t, t.TempDir(), config.PSI{Identity: "issuer"})
	digests := make([]psi.Hash, 300)
	for i := range digests {
		digests[i] = psi.Hash{byte(i), byte(i >> 8)}
	}
	all := testkit.Must(h.SealAll(t.Context(), digests))
	for i, s := range all {
		if s.Receipt.SequenceNumber != int64(i+1) || s.Proof.Leaf != digests[i] {
			t.Fatalf("receipt %d is out of order: %+v", i, s.Receipt)
		}
		testkit.OK(t, testkit.Must(h.ReceiptProof(t.Context(), s.Receipt.ID)).Check(s.Receipt))
	}
	python := exec.Command(testkit.Python(t, "cryptography"), "-c", psiInPython, string(testkit.Must(json.Marshal(testkit.Must(h.TrustAnchor(t.Context()))))))
	python.Stdin = bytes.NewReader(testkit.Must(json.Marshal(all)))
	if out, err := python.CombinedOutput(); err != nil || strings.TrimSpace(string(out)) != "300" {
		t.Errorf("%v: %s", err, out)
	}
}

func TestPSIAnchorFollowsTheRegistry(t *testing.T) {
	h := psiHost(t, t.TempDir(), config.PSI{Identity: "issuer"})
	old := testkit.Must(h.Seal(t.Context(), psi.Hash{1}.Digest()))
	second := testkit.Must(h.Keys.Generate(t.Context(), "issuer", keys.Options{Rotate: true}))
	fresh := testkit.Must(h.Seal(t.Context(), psi.Hash{2}.Digest()))
	anchor := testkit.Must(h.TrustAnchor(t.Context()))
	testkit.OK(t, anchor.Check(old))
	testkit.OK(t, anchor.Check(fresh))
	if anchor.ActiveKeyID != second.ID || anchor.Keys[0].Status != "retired" {
		t.Errorf("%+v", anchor)
	}

	testkit.Must(h.Keys.Import(t.Context(), "alias", second.SPKI, keys.Options{}))
	testkit.Must(h.RevokeKey(t.Context(), "alias", "", ""))
	testkit.Must(h.Keys.Generate(t.Context(), "issuer", keys.Options{Rotate: true}))
	// No command gives the issuer's key another usage.
	testkit.OK(t, h.Keys.Registry().Update(t.Context(), "issuer", func(ring *registry.Keyring) error {
		ring.Active().Usage = []interceptor.Purpose{interceptor.Blob}
		return nil
	}, nil))
	anchor = testkit.Must(h.TrustAnchor(t.Context()))
	testkit.OK(t, anchor.Check(old))
	if err := anchor.Check(fresh); err == nil || !strings.Contains(err.Error(), "revoked") || anchor.ActiveKeyID != "" || len(anchor.Keys) != 2 {
		t.Errorf("%v, under %+v", err, anchor)
	}
}

// A psiVeto refuses every request while it is on.
type psiVeto struct {
	interceptor.Interceptor
	on atomic.Bool
}

func (v *psiVeto) CanSign(context.Context, *interceptor.Request) (bool, error) {
	if v.on.Load() {
		return false, interceptor.Errorf(interceptor.Denied, "not today")
	}
	return false, nil
}

func TestPSIRefusalsSpendNoNumbers(t *testing.T) {
	veto := new(psiVeto)
	h := psiHost(t, t.TempDir(), config.PSI{Identity: "issuer"}, veto)
	refused := func(digest string, kind interceptor.Kind, want string) {
		t.Helper()
		if r, err := h.Seal(t.Context(), digest); r != nil || interceptor.KindOf(err) != kind || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	next := func(want int64) {
		t.Helper()
		if n := testkit.Must(h.Seal(t.Context(), psi.Hash{1}.Digest())).SequenceNumber; n != want {
			t.Errorf("got the number %d, want %d", n, want)
		}
	}
	good := psi.Hash{1}.Digest()
	for _, bad := range []string{"", good[7:], good + "\n", good[:70], `{"event":"e"}`} {
		refused(bad, interceptor.Invalid, "64 hex digits")
	}
	veto.on.Store(true)
	refused(good, interceptor.Denied, "not today")
	veto.on.Store(false)
	next(1)

	veto.on.Store(true)
	for range 5 { // only the first comes as a surprise
		refused(good, interceptor.Denied, "not today")
	}
	veto.on.Store(false)
	next(3)

	testkit.Must(h.RevokeKey(t.Context(), "issuer", "", ""))
	refused(good, interceptor.Denied, "revoked")
	testkit.Must(h.Keys.Generate(t.Context(), "issuer", keys.Options{Rotate: true}))
	next(4)

	h = psiHost(t, t.TempDir(), config.PSI{})
	refused(good, interceptor.Unsupported, "no identity")
}

// The sample was written by the first release, and is never written again.
func TestPSIFrozenSample(t *testing.T) {
	root := t.TempDir()
	testkit.OK(t, os.CopyFS(root, os.DirFS(filepath.Join(testkit.Root(), "testdata", "formats", "psi"))))
	anchor := testkit.Must(psi.ReadTrustAnchor(bytes.NewReader(testkit.Must(os.ReadFile(filepath.Join(root, "anchor.json"))))))
	report := psiVerify(t, root, anchor, psi.VerifyOptions{})
	if report.Records != 5 || report.Hybrid != 1 {
		t.Errorf("%+v", report)
	}
	h := psiHost(t, root, config.PSI{Identity: "issuer", Dir: "ledger"})
	var last psi.Sealed
	for line := range bytes.Lines(testkit.Must(os.ReadFile(filepath.Join(root, "receipts.jsonl")))) {
		testkit.OK(t, json.Unmarshal(line, &last))
		last.Proof = testkit.Must(h.ReceiptProof(t.Context(), last.Receipt.ID))
		if again := testkit.Must(json.Marshal(last)); !bytes.Equal(again, bytes.TrimSpace(line)) {
			t.Errorf("got  %s\nwant %s", again, line)
		}
	}
	next := testkit.Must(h.SealAll(t.Context(), []psi.Hash{{1}}))[0]
	testkit.OK(t, next.Proof.Check(next.Receipt))
	if r := next.Receipt; r.SequenceNumber != 6 || r.PrevHash != last.Receipt.DecisionHash || r.LedgerID != last.Receipt.LedgerID || next.Proof.TreeSize != 6 {
		t.Errorf("the ledger did not go on: %+v", r)
	}
}

func BenchmarkPSISealBesideSign(b *testing.B) {
	h := psiHost(b, b.TempDir(), config.PSI{Identity: "issuer"})
	testkit.Must(h.Keys.Generate(b.Context(), "plain", keys.Options{}))
	run := func(name string, call func()) {
		b.Run(name, func(b *testing.B) {
			b.SetParallelism(32)
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					call()
				}
			})
		})
	}
	request := &api.SignRequest{Identity: "plain", Payload: interceptor.Payload{Message: make([]byte, 32)}}
	run("sign", func() { testkit.Must(h.Sign(b.Context(), request)) })
	run("seal", func() { testkit.Must(h.Seal(b.Context(), psi.Hash{1}.Digest())) })
}
