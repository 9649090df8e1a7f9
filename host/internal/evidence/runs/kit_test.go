package runs_test

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/hex"
	"encoding/pem"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cloudflare/circl/sign/mldsa/mldsa65"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/evidence/runs"
	"github.com/sealhost/sealhost/host/internal/evidence/vc/pyjson"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

const (
	sampleTrace = `{"event": "run_start"}` + "\n" + `{"event": "run_end", "total": 18.5}` + "\n"
	commit      = "0123456789abcdef0123456789abcdef01234567"
)

type (
	reasons = []certificate.Reason
	options = runs.CertifyOptions
	policy  = certificate.Policy
	object  = map[string]any
)

// A keyring signs and verifies with keys in memory.
type keyring struct {
	private    map[string]crypto.Signer
	public     map[string]crypto.PublicKey
	opaque     bool
	beforeSign func(identity string) error
	signatures atomic.Int64
}

// newKeyring gives ML-DSA to names that end in @pqc, ECDSA to those that start
// with ec, and Ed25519 to the rest.
func newKeyring(identities ...string) *keyring {
	k := &keyring{private: map[string]crypto.Signer{}, public: map[string]crypto.PublicKey{}}
	for _, identity := range identities {
		var key crypto.Signer
		switch {
		case strings.HasSuffix(identity, "@pqc"):
			_, key, _ = mldsa65.GenerateKey(rand.Reader)
		case strings.HasPrefix(identity, "ec"):
			key = testkit.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
		default:
			_, key, _ = ed25519.GenerateKey(rand.Reader)
		}
		k.add(identity, key)
	}
	return k
}

func (k *keyring) add(identity string, key crypto.Signer) {
	k.private[identity], k.public[identity] = key, key.Public()
}

func (k *keyring) id(identity string) string {
	return testkit.Must(k.Key(context.Background(), identity)).KeyID
}

func (k *keyring) Key(_ context.Context, identity string) (certificate.Key, error) {
	if k.public[identity] == nil {
		return certificate.Key{}, interceptor.Errorf(interceptor.NotFound, "no key for %s", identity)
	}
	if k.opaque {
		return certificate.Key{Identity: identity, Algorithm: "kms-hsm-hybrid"}, nil
	}
	key := testkit.Must(interceptor.NewPublicKey(k.public[identity]))
	return certificate.Key{Identity: identity, KeyID: interceptor.KeyID(key.SPKI), Algorithm: key.Algorithm}, nil
}

func (k *keyring) Sign(_ context.Context, key certificate.Key, _ string, message []byte) ([]byte, error) {
	if k.beforeSign != nil {
		if err := k.beforeSign(key.Identity); err != nil {
			return nil, err
		}
	}
	k.signatures.Add(1)
	algorithm := testkit.Must(interceptor.DefaultAlgorithm(k.public[key.Identity]))
	return algorithm.Sign(k.private[key.Identity], interceptor.Payload{Message: message})
}

// Verify ignores the claim's algorithm, which the package must then check.
func (k *keyring) Verify(ctx context.Context, claim *certificate.Claim) (certificate.Key, error) {
	key, err := k.Key(ctx, claim.Identity)
	if err != nil {
		return key, &certificate.Failure{Reason: certificate.UnknownIdentity, Detail: "not in the registry"}
	}
	public := k.public[claim.Identity]
	if !testkit.Must(interceptor.DefaultAlgorithm(public)).Verify(public, interceptor.Payload{Message: claim.Message}, claim.Signature) {
		return key, &certificate.Failure{Reason: certificate.BadSignature, Detail: "the signature does not match"}
	}
	return key, nil
}

// A workspace has one run, named "r".
type workspace struct {
	runs.Store
	t    testing.TB
	keys *keyring
}

func newWorkspace(t testing.TB, identities ...string) *workspace {
	dir := t.TempDir()
	w := &workspace{
		runs.Store{Runs: filepath.Join(dir, "runs"), Reports: filepath.Join(dir, "reports")},
		t, newKeyring(append(identities, "system_id")...),
	}
	w.write("run.jsonl", sampleTrace)
	w.write("reports/summary.html", "<p>fine</p>")
	return w
}

// openAgentV opens a workspace that AgentV made.
func openAgentV(dir string) (runs.Store, *keyring) {
	block, _ := pem.Decode(testkit.Must(os.ReadFile(filepath.Join(dir, ".aes/keys/system_id/public_key.pem"))))
	keys := newKeyring()
	keys.public["system_id"] = testkit.Must(interceptor.ParsePublicKey(block.Bytes))
	return runs.Store{Runs: filepath.Join(dir, "runs"), Reports: filepath.Join(dir, "reports")}, keys
}

func (w *workspace) path(name string) string { return filepath.Join(w.Runs, "r", name) }
func (w *workspace) copyPath() string        { return filepath.Join(w.Reports, "certificates", "r_vc.json") }
func (w *workspace) read(name string) string { return string(testkit.Must(os.ReadFile(w.path(name)))) }

// write makes a file that looks long finished.
func (w *workspace) write(name, content string) {
	testkit.WriteFile(w.t, w.path(name), content)
	testkit.OK(w.t, os.Chtimes(w.path(name), time.Time{}, time.Now().Add(-time.Hour)))
}

func (w *workspace) try(opts options) (*certificate.Certificate, error) {
	opts.RunID = "r"
	return w.Certify(w.t.Context(), w.keys, opts)
}

func (w *workspace) certify(opts options) *certificate.Certificate {
	w.t.Helper()
	c, err := w.try(opts)
	testkit.OK(w.t, err)
	return c
}

func (w *workspace) countersign(identity string, opts runs.CountersignOptions) (*certificate.Certificate, error) {
	return w.Countersign(w.t.Context(), w.keys, w.keys, "r", identity, opts)
}

// verify fails the test unless the run fails for exactly the given reasons.
func (w *workspace) verify(opts certificate.VerifyOptions, want ...certificate.Reason) *certificate.Report {
	w.t.Helper()
	opts.RunID = "r"
	report, err := w.Verify(w.t.Context(), w.keys, opts)
	testkit.OK(w.t, err)
	wantReasons(w.t, report, want...)
	return report
}

func (w *workspace) gate(p policy, want ...certificate.Reason) *certificate.Report {
	w.t.Helper()
	return w.verify(certificate.VerifyOptions{Policy: &p}, want...)
}

// edit changes the certificate. With resign, system_id alone signs the result.
func (w *workspace) edit(resign bool, change func(m object)) {
	var m object
	testkit.OK(w.t, json.Unmarshal([]byte(w.read("run_manifest.json")), &m))
	change(m)
	if resign {
		signed := testkit.Must(pyjson.Format(testkit.Must(json.Marshal(m)), "provenance_chain"))
		signature := testkit.Must(w.keys.Sign(w.t.Context(), certificate.Key{Identity: "system_id"}, "r", signed))
		m["provenance_chain"] = []any{object{"identity": "system_id", "algorithm": "ED25519", "signature": hex.EncodeToString(signature)}}
	}
	w.write("run_manifest.json", string(testkit.Must(json.Marshal(m))))
}

// editChain changes the signatures, and leaves the signed part as it is.
func (w *workspace) editChain(change func(chain []object) []object) {
	var m map[string]jsontext.Value
	var chain []object
	testkit.OK(w.t, json.Unmarshal([]byte(w.read("run_manifest.json")), &m))
	testkit.OK(w.t, json.Unmarshal(m["provenance_chain"], &chain))
	m["provenance_chain"] = testkit.Must(json.Marshal(change(chain)))
	w.write("run_manifest.json", string(testkit.Must(json.Marshal(m))))
}

// snapshot returns the names and contents of all regular files.
func (w *workspace) snapshot() string {
	var all strings.Builder
	testkit.OK(w.t, filepath.WalkDir(filepath.Dir(w.Runs), func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.Type().IsRegular() {
			all.WriteString(path + "\n" + string(testkit.Must(os.ReadFile(path))) + "\n")
		}
		return err
	}))
	return all.String()
}

// refuse fails the test unless certifying fails as given and changes nothing.
func (w *workspace) refuse(opts options, kind interceptor.Kind, text string) {
	w.t.Helper()
	before := w.snapshot()
	_, err := w.try(opts)
	wantError(w.t, err, kind, text)
	if after := w.snapshot(); after != before {
		w.t.Errorf("the workspace changed from\n%.2000s\nto\n%.2000s", before, after)
	}
}

func wantError(t testing.TB, err error, kind interceptor.Kind, text string) {
	t.Helper()
	if interceptor.KindOf(err) != kind || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v (%s), want %q (%s)", err, interceptor.KindOf(err), text, kind)
	}
}

func wantReasons(t testing.TB, report *certificate.Report, want ...certificate.Reason) {
	t.Helper()
	if !slices.Equal(report.Reasons, want) || report.OK != (len(want) == 0) {
		t.Fatalf("want %v, got:\n%s", want, textOf(report))
	}
}

func wantText(t testing.TB, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("no %q in:\n%.4000s", part, got)
		}
	}
}

func textOf(report *certificate.Report) string {
	var b strings.Builder
	if err := report.WriteText(&b, false); err != nil {
		panic(err)
	}
	return b.String()
}
