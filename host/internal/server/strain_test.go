package server

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/store/postgres"
	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// slack is what a busy machine may add to a deadline. The store's own limit is ten seconds.
const slack = 2 * time.Second

// newRigBehindProxy returns one whose requests have a second, and whose database can stall.
func newRigBehindProxy(t *testing.T) (*rig, *pgtest.Proxy) {
	db := pgtest.Shared(t).NewDatabase()
	owner := testkit.Must(postgres.New(postgres.Options{URL: db.URL(pgtest.Owner)}))
	defer owner.Close()
	testkit.Must(owner.Init(t.Context(), pgtest.Signer))
	proxy, url := db.Proxy(pgtest.Signer), filepath.Join(t.TempDir(), "url")
	testkit.WriteFile(t, url, proxy.URL)
	cfg := parse("timeout = \"1s\"\n" + tokenCaller("boss", `"org-*"`, `"approve", "audit_own"`))
	cfg.Store.Postgres = "file:" + url
	r := newRigOf(t, cfg)
	t.Cleanup(proxy.Resume)
	r.eventually(200, "admin", signBlob)
	return r, proxy
}

func (r *rig) wantWithin(limit time.Duration, status int, token, request string) {
	start := time.Now()
	r.want(status, token, request)
	if took := time.Since(start); took > limit+slack {
		r.t.Errorf("%.60s took %v, past its deadline of %v", request, took, limit)
	}
}

func (r *rig) eventually(status int, token, request string) {
	r.t.Helper()
	for deadline := time.Now().Add(20 * time.Second); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if r.ask(token, request).status == status {
			return
		}
	}
	r.want(status, token, request)
}

// outcomes returns those of a subject's entries, once none is owed.
func (r *rig) outcomes(subject string) string {
	g := r.acquire()
	defer g.release()
	for deadline := time.Now().Add(20 * time.Second); g.host.Chain.Owed() > 0 && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	var all []string
	for _, e := range r.chain() {
		if e.Subject == subject && e.Withheld != 0 {
			all = append(all, "withheld")
		} else if e.Subject == subject {
			all = append(all, string(e.Outcome))
		}
	}
	return strings.Join(all, " ")
}

func TestEveryRouteKeepsItsDeadlineWhileTheDatabaseStalls(t *testing.T) {
	r, proxy := newRigBehindProxy(t)
	digest := strings.Repeat("ab", 32)
	seal := `POST /v1/psi/seal {"digest": "sha256:` + digest + `"}`
	r.eventually(200, "admin", seal)
	requests := map[string][]string{
		"admin": {
			signBlob, strings.Replace(signBlob, "org-blobs", "org-none", 1), strings.Replace(signBlob, "org-", "not-", 1),
			seal, `POST /v1/psi/seal-batch {"digests": ["sha256:` + digest + `"]}`,
			"GET /v1/keys", `POST /v1/keys/statement {"nonce": "0123456789abcdef", "identities": ["org-key"]}`,
			"GET /v1/audit/head", "GET /v1/audit/entries", "GET /v1/audit/log", "GET /v1/audit/log?identity=org-key",
			"GET /v1/audit/proof?seq=1", "GET /v1/audit/proof?from=1", "GET /v1/audit/proof?signature=" + digest,
		},
		"boss": {
			"GET /v1/approvals", "GET /v1/approvals/x", `POST /v1/approvals/x {"decision": "approve"}`,
			"GET /v1/audit/entries", "GET /v1/audit/proof?seq=1",
		},
		"": {
			"GET /v1/identity/org-key/public_key", "GET /v1/audit/checkpoint", "GET /v1/psi/proof?receipt_id=psi-1-2",
			"GET /.well-known/apex-psi-trust-anchor.json",
		},
	}
	proxy.StallAt("")
	var wg sync.WaitGroup
	for range 2 { // the second round finds the chain doubted, and each lock held
		for token, all := range requests {
			for _, request := range all {
				wg.Go(func() { r.wantWithin(time.Second, 503, token, request) })
			}
		}
		wg.Go(func() { r.wantWithin(0, 200, "", "GET /metrics") })
		wg.Wait()
	}
	for range 3 {
		wg.Go(func() { r.wantWithin(3*time.Second, 503, "", "GET /readyz") })
	}
	wg.Wait()

	proxy.Resume()
	r.eventually(200, "admin", signBlob)
	r.eventually(200, "admin", seal)
	r.eventually(200, "", "GET /readyz")
}

func TestASignatureWhoseCommitStallsIsRetracted(t *testing.T) {
	r, proxy := newRigBehindProxy(t)
	proxy.StallAt("stalled")
	r.wantWithin(time.Second, 503, "admin", strings.Replace(signBlob, `"hi"`, `"stalled"`, 1))
	proxy.Resume()
	if got := r.outcomes("stalled"); got != "ok withheld" {
		t.Errorf("its entries are %q", got)
	}
}

func TestARefusalWhoseCommitStallsIsRecordedOnce(t *testing.T) {
	r, proxy := newRigBehindProxy(t)
	for subject, trigger := range map[string]string{"early": "", "late": "late"} {
		r.eventually(200, "admin", signBlob)
		proxy.StallAt(trigger)
		r.wantWithin(time.Second, 503, "admin", fmt.Sprintf(`POST /v1/sign {"identity": "no", "subject": %q}`, subject))
		proxy.Resume()
		if got := r.outcomes(subject); got != string(audit.Refused) {
			t.Errorf("the entries of %q are %q", subject, got)
		}
	}
}

func TestIdleConnectionsGiveWay(t *testing.T) {
	t.Parallel()
	const limit = 8
	r := newRig(t, fmt.Sprint("max_connections = ", limit))
	r.client.Timeout = headerTimeout - time.Second // before any would have ended by itself
	open := func(sent string) net.Conn {
		conn := testkit.Must(net.Dial("tcp", strings.TrimPrefix(r.url, "http://")))
		t.Cleanup(func() { conn.Close() })
		testkit.Must(io.WriteString(conn, sent))
		return conn
	}
	const body = `{"identity": "org-blobs", "data": "aGk="}`
	busy := open(fmt.Sprintf("POST /v1/sign HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer admin\r\n"+
		"Content-Length: %d\r\n\r\n", len(body)))
	for _, sent := range []string{"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n", "", "GET /hea"} {
		first := open(sent)
		for range 2 * limit { // those that come together fall idle in any order
			open(sent)
		}
		r.want(200, "admin", signBlob)
		r.client.CloseIdleConnections()
		testkit.OK(t, first.SetReadDeadline(time.Now().Add(time.Second)))
		if _, err := io.ReadAll(first); os.IsTimeout(err) {
			t.Errorf("the oldest connection that sent %q is still open", sent)
		}
	}
	testkit.Must(io.WriteString(busy, body))
	answer := testkit.Must(http.ReadResponse(bufio.NewReader(busy), nil)) //nolint:bodyclose // the test closes the connection
	defer answer.Body.Close()
	if answer.StatusCode != http.StatusOK {
		t.Errorf("the request that was under way got %s", answer.Status)
	}
}

func TestListingsTakeNoPlaceFromProofs(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	for range cap(r.load.auditing.working) {
		defer testkit.Must(r.load.auditing.enter(t.Context()))()
	}
	r.want(200, "admin", "GET /v1/audit/proof?seq=1")
}
