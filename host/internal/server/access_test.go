package server

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc/oidctest"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestEveryRouteAgainstEveryCaller(t *testing.T) {
	t.Parallel()
	r := newRig(t, tokenCaller("signer", `"org-*"`, `"sign"`)+tokenCaller("certifier", `"org-*"`, `"certify"`)+
		tokenCaller("sealer", `"org-*"`, `"seal"`)+tokenCaller("auditor", "", `"audit"`)+
		tokenCaller("idle", `"*"`, "")+tokenCaller("outsider", `"other-*"`, `"sign", "certify", "seal"`))
	strangers := []string{"", "wrong", "ADMIN", "e30.e30.e30", r.current.cfg.Server.Callers[0].TokenSHA256[0]}
	known := []string{"admin", "signer", "certifier", "sealer", "auditor", "idle", "outsider"}
	anyone := slices.Concat(strangers, known)
	seal := `POST /v1/psi/seal {"digest": "sha256:` + strings.Repeat("ab", 32) + `"}`
	receipt := r.want(200, "admin", seal).member("receipt_id")
	r.want(200, "admin", "GET /v1/audit/proof?seq=1")
	c := testkit.Must(certificate.Parse([]byte(r.want(200, "admin", "GET /v1/certificates/r").body)))
	signCertificate := fmt.Sprintf(`POST /v1/sign {"identity": "org-key", "data": %q, "purpose": "certificate"}`,
		base64.StdEncoding.EncodeToString(c.Message(c.Signatures[0])))
	table := map[string][]string{
		"GET /v1/certificates":                        anyone,
		"GET /api/v1/certificates/r":                  anyone,
		"GET /v1/certificates/r":                      anyone,
		"GET /v1/verify/r":                            anyone,
		"GET /v1/identity/org-key/public_key":         anyone,
		"GET /v1/psi/proof?receipt_id=" + receipt:     anyone,
		"GET /.well-known/apex-psi-trust-anchor.json": anyone,
		"GET /v1/audit/checkpoint":                    anyone,
		"GET /v1/identity/org-key/jwks.json":          anyone,
		"GET /healthz":                                anyone,
		"GET /readyz":                                 anyone,
		"GET /metrics":                                anyone,
		"GET /openapi.yaml":                           anyone,
		"GET /v1/audit/entries":                       {"admin", "auditor"},
		"GET /v1/audit/log":                           {"admin", "auditor"},
		"GET /v1/audit/proof?seq=1":                   {"admin", "auditor"},
		seal:                                          {"admin", "sealer"},
		`POST /v1/keys/statement {"nonce": "0123456789abcdef"}`: known,
		signBlob: {"admin", "signer"},

		batchOf(2): {"admin", "sealer"},

		`POST /v1/certify {"run_id": "r", "identity": "org-key"}`:                   {"admin", "certifier"},
		`POST /api/v1/certify {"run_id": "r", "identity": "org-key", "score": 0.9}`: {"admin", "certifier"},
		signCertificate: {"admin", "certifier"},
		`POST /v1/sign {"identity": "org-audit", "data": "", "purpose": "checkpoint"}`:   nil,
		`POST /v1/sign {"identity": "org-issuer", "data": "", "purpose": "receipt"}`:     nil,
		`POST /v1/sign {"identity": "org-audit", "data": ""}`:                            nil,
		`POST /v1/sign {"identity": "org-issuer", "data": "", "purpose": "certificate"}`: nil,
	}
	turnedAway := 0
	for request, allowed := range table {
		parts := strings.Fields(request)
		for _, token := range anyone {
			before := len(r.chain())
			switch {
			case slices.Contains(allowed, token):
				r.want(200, token, request)
				if e := r.lastEntry(); parts[0] == "POST" && (e.Caller != token || e.Outcome != audit.OK) {
					t.Errorf("%s as %s left %+v", request, token, e)
				}
			case slices.Contains(strangers, token):
				turnedAway++
				if r.want(401, token, request); len(r.chain()) != before {
					t.Errorf("%s: a stranger wrote to the chain", request)
				}
			default:
				r.want(403, token, request)
				if e := r.lastEntry(); len(r.chain()) != before+1 || e.Outcome != audit.Refused || e.Caller != token {
					t.Errorf("%s as %s left %+v", request, token, e)
				}
			}
		}
	}
	if metrics := r.want(200, "", "GET /metrics").body; !strings.Contains(metrics, fmt.Sprintf("sealhost_unknown_callers_total %d\n", turnedAway)) {
		t.Error("the strangers were not counted")
	}
}

func TestOIDC(t *testing.T) {
	t.Parallel()
	key, forger := testkit.Must(rsa.GenerateKey(rand.Reader, 2048)), testkit.Must(rsa.GenerateKey(rand.Reader, 2048))
	provider := &oidctest.Server{PublicKeys: []oidctest.PublicKey{{PublicKey: key.Public(), KeyID: "1", Algorithm: "RS256"}}}
	var fetches atomic.Int64
	var down atomic.Bool
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if fetches.Add(1); down.Load() {
			http.Error(w, "down", http.StatusBadGateway)
			return
		}
		provider.ServeHTTP(w, req)
	}))
	defer issuer.Close()
	provider.SetIssuer(issuer.URL)
	r := newRig(t, fmt.Sprintf(`[[server.caller]]
name = "ci"
oidc = { issuer = %q, audience = "sealhost", claims = { sub = "repo:acme/*:ref:refs/heads/main", protected = "true" } }
identities = ["org-blobs"]
actions = ["sign"]`, issuer.URL))
	later := fmt.Sprint(time.Now().Add(time.Hour).Unix())
	claims := fmt.Sprintf(`{"iss": %q, "aud": "sealhost", "exp": %s, "sub": "repo:acme/app:ref:refs/heads/main", "protected": true}`, issuer.URL, later)
	token := func(key crypto.Signer, old, replacement string) string {
		return oidctest.SignIDToken(key, "1", "RS256", strings.Replace(claims, old, replacement, 1))
	}

	down.Store(true)
	r.want(503, token(key, "", ""), signBlob)
	down.Store(false)
	if r.want(200, token(key, "", ""), signBlob); r.lastEntry().Caller != "ci" {
		t.Errorf("%+v", r.lastEntry())
	}
	for old, replacement := range map[string]string{
		`"sealhost"`: `"other"`, later: "1", "acme": "evil", "heads/main": "heads/main2", "true": "false", `"protected"`: `"other"`, `"iss": "`: `"iss": "x`,
	} {
		r.want(401, token(key, old, replacement), signBlob)
	}
	r.want(401, "eyJhbGciOiJub25lIn0."+strings.Split(token(key, "", ""), ".")[1]+".", signBlob)
	forged, start := token(forger, "", ""), time.Now()
	for range 50 {
		r.want(401, forged, signBlob)
	}
	if n := fetches.Load(); n > 8+int64(time.Since(start).Seconds()) {
		t.Errorf("strangers caused %d requests to the issuer", n)
	}
}

func TestClientCertificates(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	issue := func(name string, args ...string) {
		cmd := exec.Command(testkit.Tool(t, "openssl"), append([]string{"req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
			"-nodes", "-keyout", name + ".key", "-out", name + ".crt", "-subj", "/CN=" + name}, args...)...)
		cmd.Dir = dir
		testkit.Must(cmd.Output())
	}
	issue("ca")
	issue("server", "-addext", "subjectAltName=IP:127.0.0.1")
	issue("builder", "-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "subjectAltName=URI:spiffe://acme/builder")
	issue("intern", "-CA", "ca.crt", "-CAkey", "ca.key")
	issue("forger", "-addext", "subjectAltName=URI:spiffe://acme/builder")
	settings := fmt.Sprintf(`tls_cert = "%[1]s/server.crt"
tls_key = "%[1]s/server.key"
client_ca = "%[1]s/ca.crt"
[[server.caller]]
name = "builder"
client_name = "spiffe://acme/builder"
identities = ["org-blobs"]
actions = ["sign"]`, dir)
	r := newRig(t, settings)
	r.url = strings.Replace(r.url, "http", "https", 1)
	as := func(name string) {
		pair := testkit.Must(tls.LoadX509KeyPair(filepath.Join(dir, name+".crt"), filepath.Join(dir, name+".key")))
		c := &tls.Config{RootCAs: x509.NewCertPool(), GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }}
		c.RootCAs.AppendCertsFromPEM(testkit.Must(os.ReadFile(filepath.Join(dir, "server.crt"))))
		r.client.CloseIdleConnections()
		r.client = &http.Client{Transport: &http.Transport{TLSClientConfig: c}}
	}
	as("forger")
	r.want(0, "", signBlob)
	as("intern")
	r.want(401, "", signBlob)
	r.want(200, "admin", signBlob)
	as("builder")
	r.want(401, "wrong", signBlob)
	if r.want(200, "", signBlob); r.lastEntry().Caller != "builder" {
		t.Errorf("%+v", r.lastEntry())
	}
	der := testkit.Must(tls.LoadX509KeyPair(filepath.Join(dir, "builder.crt"), filepath.Join(dir, "builder.key"))).Certificate[0]
	if got := r.lastEntry().Auth; got.ClientName != "spiffe://acme/builder" || got.CertificateSHA256 != fmt.Sprintf("%x", sha256.Sum256(der)) {
		t.Errorf("the entry has %+v", got)
	}
	// The connection stays open, but its authority is no longer trusted.
	testkit.OK(t, r.Reload(t.Context(), parse(strings.Replace(settings, "ca.crt", "server.crt", 1))))
	r.want(401, "", signBlob)
}

func TestPlainHTTPStaysOnLoopback(t *testing.T) {
	cfg := parse("")
	cfg.Server.Listen = ":0"
	s := testkit.Must(New(Options{Host: node.Options{Config: cfg, Root: t.TempDir()}}))
	defer s.Close()
	if _, err := s.Listen(); !strings.Contains(fmt.Sprint(err), "not a loopback address") {
		t.Errorf("got %v", err)
	}
}
