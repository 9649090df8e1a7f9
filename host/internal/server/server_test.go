package server

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func eventually(t *testing.T, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !ok(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("it never happened that " + what)
		}
	}
}

func TestBadRequests(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_body_bytes = 4096")
	for request, status := range map[string]int{
		`POST /v1/sign`:                                                               400,
		`POST /v1/sign []`:                                                            400,
		`POST /v1/sign {"identity": "org-key"}`:                                       400,
		`POST /v1/sign {"identity": "org-blobs", "data": "!"}`:                        400,
		`POST /v1/sign {"identity": "org-blobs", "digest": ""}`:                       400,
		`POST /v1/sign {"identity": "org-blobs", "digest": "aGk="}`:                   400,
		`POST /v1/sign {"identity": "org-blobs", "data": "", "identity": "x"}`:        400,
		`POST /v1/sign {"identity": "org-none", "data": ""}`:                          404,
		`POST /v1/sign {"data": "` + strings.Repeat("A", 4096) + `"}`:                 413,
		`POST /v1/certify {"run_id": "r", "identity": "org-key", "scroe": 0.1}`:       400,
		`POST /v1/certify {"run_id": "r", "identity": "org-key", "metrics": {"a":1}}`: 400,
		`POST /v1/certify {"run_id": "absent", "identity": "org-key"}`:                404,
		`POST /v1/psi/seal {"digest": "the record itself"}`:                           400,
		`GET /v1/sign`:                       405,
		`GET /v2/sign`:                       404,
		`GET /v1/certificates/..%2F.aes`:     404,
		`GET /v1/certificates?limit=1001`:    400,
		`GET /v1/verify/absent`:              404,
		`GET /v1/identity/..%2Fx/public_key`: 400,
		`GET /v1/identity/absent/public_key`: 404,
		`GET /v1/psi/proof?receipt_id=x`:     404,
		`GET /v1/audit/checkpoint`:           404,
		`GET /v1/audit/proof`:                400,
		`GET /v1/audit/entries?start=-1`:     400,
	} {
		if a := r.want(status, "admin", request); strings.HasPrefix(request, "GET") && strings.Contains(a.body, r.root) {
			t.Errorf("%s shows a path: %s", request, a.body)
		}
	}
}

func TestKeyChangesTakeEffectAtOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.want(200, "admin", signBlob)
	next := testkit.Must(r.cli.Keys.Generate(t.Context(), "org-blobs", keys.Options{Rotate: true}))
	if got := r.want(200, "admin", signBlob).member("key_id"); got != next.ID {
		t.Errorf("signed with %s", got)
	}
	testkit.Must(r.cli.RevokeKey(t.Context(), "org-blobs", "", ""))
	r.want(403, "admin", signBlob)
	r.want(404, "", "GET /v1/identity/org-blobs/public_key")

	// The server pins nothing by itself.
	for _, name := range []string{"keyring.json", "public_key.pem"} {
		os.Remove(filepath.Join(r.root, ".aes", "keys", "org-blobs", name))
	}
	r.want(404, "admin", signBlob)
}

func TestVerifyRoute(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	if a := r.want(200, "", "GET /api/v1/verify/r"); a.member("verified") != "true" {
		t.Error(a.body)
	}
	testkit.WriteFile(t, filepath.Join(r.root, "runs", "r", "run.jsonl"), "changed\n")
	if a := r.want(200, "", "GET /v1/verify/r"); a.member("verified") != "false" || !strings.Contains(a.member("reasons"), "trace_mismatch") {
		t.Error(a.body)
	}
	page := r.ask("", "GET /v1/verify/r", "Accept", "text/html,*/*")
	if !strings.Contains(page.body, "trace_mismatch") || strings.Contains(page.body, r.root) || page.header.Get("Content-Security-Policy") == "" {
		t.Error(page.body)
	}
}

func TestLimits(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_in_flight = 1\n"+tokenCaller("slow", `"*"`, `"sign"`)+"rate = 0.01\nburst = 2\n")
	r.want(200, "slow", signBlob)
	r.want(200, "slow", signBlob)
	if a := r.want(429, "slow", signBlob); a.header.Get("Retry-After") != "100" {
		t.Error(a.header)
	}
	testkit.OK(t, r.Reload(t.Context(), r.current.cfg))
	r.want(429, "slow", signBlob)

	leave := testkit.Must(r.load.enterSigning(1))
	r.want(503, "admin", signBlob)
	leave()

	// With every place for public verification taken, signing goes on.
	for range cap(r.load.verifying.admitted) {
		r.load.verifying.admitted <- struct{}{}
	}
	r.want(503, "", "GET /v1/verify/r")
	r.want(200, "admin", signBlob)
}

func TestAStalledBodyIsCutOff(t *testing.T) {
	t.Parallel()
	r := newRig(t, `timeout = "500ms"`)
	conn := testkit.Must(net.Dial("tcp", strings.TrimPrefix(r.url, "http://")))
	defer conn.Close()
	testkit.OK(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
	fmt.Fprint(conn, "POST /v1/sign HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer admin\r\nContent-Length: 99\r\n\r\n{")
	resp := testkit.Must(http.ReadResponse(bufio.NewReader(conn), nil)) //nolint:bodyclose // closed with conn
	if resp.StatusCode != http.StatusBadRequest {
		t.Error(resp.Status)
	}
}

func TestReloadDropsNoRequest(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	var done atomic.Bool
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 2000 {
				if r.want(200, "admin", signBlob).status != 200 || done.Load() {
					return
				}
			}
		})
	}
	for i := range 5 {
		name := fmt.Sprint("caller", i)
		testkit.OK(t, r.Reload(t.Context(), parse(tokenCaller(name, `"*"`, `"sign"`))))
		r.want(200, name, signBlob)
		r.want(401, fmt.Sprint("caller", i-1), signBlob)
	}
	if err := r.Reload(t.Context(), parse("[[interceptor]]\nname = \"gone\"\ncommand = [\"/no/such/plugin\"]")); err == nil {
		t.Error("a configuration with a missing plugin was taken")
	}
	r.want(200, "caller4", signBlob)
	done.Store(true)
	wg.Wait()
}

func TestCheckpointsOnScheduleAndAtShutdown(t *testing.T) {
	t.Parallel()
	r := newRig(t, `checkpoint_every = "20ms"`)
	eventually(t, "a checkpoint was signed", func() bool { return r.ask("", "GET /v1/audit/checkpoint").status == 200 })
	testkit.OK(t, r.Reload(t.Context(), parse(`checkpoint_every = "1h"`)))
	testkit.OK(t, r.checkpoint(t.Context())) // of the reload's own entry
	idle := len(r.chain())
	if testkit.OK(t, r.checkpoint(t.Context())); len(r.chain()) != idle {
		t.Error("an idle chain grows by its own checkpoints")
	}
	first := testkit.Must(r.cli.Notary.Latest(t.Context()))

	seq := r.want(200, "admin", signBlob).member("audit_seq")
	for _, query := range []string{"seq=" + seq, fmt.Sprint("from=", first.Size)} {
		testkit.Must(r.cli.Trust().Check(t.Context(), testkit.Must(audit.ParseProof([]byte(r.want(200, "admin", "GET /v1/audit/proof?"+query).body)))))
	}
	if got := r.want(200, "admin", "GET /v1/audit/entries").body; got != string(testkit.Must(os.ReadFile(filepath.Join(r.cli.AuditDir(), "audit_chain.jsonl")))) {
		t.Error("the entries are not the chain's bytes")
	}
	r.want(200, "admin", signBlob)
	testkit.OK(t, r.stop())
	if last := testkit.Must(r.cli.Notary.Latest(t.Context())); last.Size != int64(len(r.chain())-1) {
		t.Errorf("the last checkpoint covers %d of %d lines", last.Size, len(r.chain()))
	}
}

func TestReadinessAndMetricsFollowTheChain(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.want(200, "admin", signBlob)
	path := filepath.Join(r.cli.AuditDir(), "audit_chain.jsonl")
	testkit.OK(t, os.Rename(path, path+".away"))
	r.want(503, "admin", signBlob)
	r.want(503, "", "GET /readyz")
	r.want(200, "", "GET /healthz")
	testkit.OK(t, os.Rename(path+".away", path))
	eventually(t, "it was ready again", func() bool { return r.ask("", "GET /readyz").status == 200 })
	metrics := r.want(200, "", "GET /metrics").body
	for _, line := range []string{
		`sealhost_sign_duration_seconds_count{interceptor="pem",outcome="ok"} 1`,
		`sealhost_sign_duration_seconds_count{interceptor="pem",outcome="failed"} 1`,
		`sealhost_http_requests_total{code="503",route="/v1/sign"} 1`,
		`sealhost_plugin_restarts_total{interceptor="pem"} 0`,
		"sealhost_audit_fsync_duration_seconds_count", "sealhost_mirror_lag_entries 0",
	} {
		if !strings.Contains(metrics, line) {
			t.Errorf("the metrics lack %s", line)
		}
	}
}

func TestAWrongURLIsNoMissingKey(t *testing.T) {
	t.Parallel()
	if a := newRig(t, "").want(404, "", "GET /v1/v1/identity/org-key/public_key"); a.member("kind") != "unsupported" {
		t.Error(a.body)
	}
}

// A gate takes 404 to mean that a signature is not on record.
func TestNoCheckpointIsNoVerdictOnASignature(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	proof := "GET /v1/audit/proof?seq=" + r.want(200, "admin", signBlob).member("audit_seq")
	cfg := parse("")
	cfg.Audit.Identity = "org-absent"
	testkit.OK(t, r.Reload(t.Context(), cfg))
	if a := r.want(503, "admin", proof); !strings.Contains(a.body, "cannot sign a checkpoint") {
		t.Error(a.body)
	}
	cfg = parse("")
	cfg.Audit.Identity = ""
	testkit.OK(t, r.Reload(t.Context(), cfg))
	if a := r.want(400, "admin", proof); !strings.Contains(a.body, "signs no checkpoints") {
		t.Error(a.body)
	}
}

// A stalledWriter is a reader that takes nothing until it is let go.
type stalledWriter struct {
	http.ResponseWriter
	writing func()
	letGo   chan struct{}
}

func (w stalledWriter) Write(p []byte) (int, error) {
	w.writing()
	<-w.letGo
	return w.ResponseWriter.Write(p)
}

func TestSlowDownloadsAreBoundedAndHoldUpNoProof(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	stored := `{"padding": "` + strings.Repeat("x", 2*transferChunk) + `"}`
	testkit.WriteFile(t, filepath.Join(r.root, "runs", "r", "run_manifest.json"), stored)
	var wg sync.WaitGroup
	var writing atomic.Int64
	letGo, pool := make(chan struct{}), r.load.downloading
	const readers = 12
	for range readers {
		wg.Go(func() {
			got := httptest.NewRecorder()
			r.ServeHTTP(stalledWriter{got, sync.OnceFunc(func() { writing.Add(1) }), letGo}, httptest.NewRequest(http.MethodGet, "/v1/certificates/r", nil))
			if got.Code == http.StatusOK && got.Body.String() != stored {
				t.Errorf("got %d bytes of %d", got.Body.Len(), len(stored))
			}
		})
	}
	eventually(t, "the downloads left the queue", func() bool { return len(pool.admitted) == 0 && writing.Load() == readers })
	id := r.want(200, "admin", `POST /v1/psi/seal {"digest": "sha256:`+strings.Repeat("ab", 32)+`"}`).member("receipt_id")
	r.want(200, "", "GET /v1/psi/proof?receipt_id="+id)
	close(letGo)
	wg.Wait()
}

func TestACallerWhoLeftIsNoFailure(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	ctx, leave := context.WithCancel(t.Context())
	leave()
	req := httptest.NewRequestWithContext(ctx, http.MethodPost, "/v1/sign",
		strings.NewReader(`{"identity": "org-blobs", "data": ""}`))
	req.Header.Set("Authorization", "Bearer admin")
	r.ServeHTTP(httptest.NewRecorder(), req)
	if metrics := r.want(200, "", "GET /metrics").body; !strings.Contains(metrics, `{code="499",route="/v1/sign"} 1`) {
		t.Error(metrics)
	}
}
