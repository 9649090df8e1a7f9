package main

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"golang.org/x/text/encoding/unicode"

	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestTLSFilesAsPeopleHaveThem(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	testkit.Tool(t, "openssl")
	w.sh(`new="openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
		$new -keyout ca.key -out ca.pem -subj /CN=ca
		$new -keyout tls.key -out leaf.pem -subj /CN=leaf -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1
		openssl x509 -in ca.pem -outform DER -out ca.der; chmod 600 tls.key`)
	leaf, ca := w.read("leaf.pem"), w.read("ca.pem")
	w.write("tls.key", "\uFEFF"+strings.ReplaceAll(w.read("tls.key"), "\n", "\r\n"))
	testkit.OK(t, os.Chmod(w.path("tls.key"), 0o600))
	w = w.with("HOME=" + w.dir)
	w.configure("[server]\ntls_cert = '~/tls.crt'\ntls_key = '~/tls.key'\nclient_ca = '~/ca.der'")
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(ca))
	for name, file := range map[string]string{
		"a byte order mark": "\uFEFF" + leaf + "\uFEFF" + ca, "the leaf last": ca + leaf, "no line end": strings.TrimSpace(leaf) + ca,
	} {
		w.write("tls.crt", file)
		server := w.serve()
		conn, err := tls.Dial("tcp", strings.TrimPrefix(server.url, "http://"), &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12})
		if err != nil || len(conn.ConnectionState().PeerCertificates) != 2 {
			t.Fatalf("%s: %v", name, err)
		}
		conn.Close()
		server.kill()
	}
}

func TestNamesTimesAndPathsAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w = w.with("HOME=" + w.path("home"))
	w.run("key", "generate", "k")
	w.says(exitUsage, "use either commas", "csr", "-i", "k", "--subject", "CN=a/O=b")
	w.says(exitUsage, "use either commas", "csr", "-i", "k", "--subject", "/CN=a, O=b")
	w.says(exitUsage, "limit of 64", "csr", "-i", "k", "--subject", "CN="+strings.Repeat("a", 65))
	w.run("csr", "-i", "k", "--subject", "CN="+strings.Repeat("é", 64)+",OU=R/D")
	for _, claims := range []string{`{"exp": "1900000000"}`, `{"exp": 1900000000000}`, `{"exp": 3600}`, `{"nbf": null}`} {
		w.write("claims", claims)
		w.says(exitUsage, "without quotes", "jwt", "claims", "-i", "k")
	}

	w.write("home/dist/app.tar", "a release")
	w.run("sign-blob", "~/dist/app.tar", "-i", "k", "--output", "~/app.sig")
	w.run("verify-blob", "home/dist/app.tar", "-i", "k", "--signature", "home/app.sig")
	w.with("PROJECT_ROOT=~/dist").run("key", "generate", "elsewhere")
	w.with("PROJECT_ROOT=~/dist").run("psi", "record", "--dir", "~/actions", "-i", "elsewhere")
	if w.exists("~") || !w.exists("home/actions") || !w.exists("home/dist/.aes") {
		t.Error("~ is not the home folder")
	}
	w.says(0, `ok k blob "app.tar"`, "audit", "log", "--subject", "dist/app.tar")
	w.says(0, "letter case", "audit", "log", "--identity", "K")
}

func TestTheExamplesListAsHashingToolsWriteIt(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.configure(fmt.Sprintf("[[interceptor]]\nname = 'policy'\ncommand = [%q]\nconfig = { allowed = %q }", testkit.Program("digests"), w.path("list")))
	w.run("key", "generate", "k")
	w.write("blob", "text")
	sum, other := fmt.Sprintf("%x", sha256.Sum256([]byte("text"))), strings.Repeat("ab", 32)
	for _, list := range []string{
		testkit.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("\r\nAlgorithm  Hash  Path\r\n---\r\nSHA256     " + strings.ToUpper(sum) + "   C:\\blob\r\n")),
		"SHA256 (blob) = " + sum, "SHA2-256(blob)= " + sum, sum + " *blob", "sha256:" + sum,
	} {
		w.write("list", list)
		w.run("sign-blob", "blob", "-i", "k")
	}
	w.write("list", other+"  "+sum+"\nSHA256 ("+sum+") = "+other+"\n"+sum[1:]+"  cut")
	w.says(exitFailed, "line 3 of the list", "sign-blob", "blob", "-i", "k")
}

func TestAClustersOwnIssuer(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.run("key", "generate", "cluster", "--algorithm", "ECDSA-P256-SHA256")
	keys := `{"keys": [{"kty": "EC", "crv": "P-256", "x": "AA", "y": "AA"}, ` + w.run("key", "show", "cluster", "--format", "jwk") + `]}`
	issuer := httptest.NewTLSServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		switch url := "https://" + r.Host; {
		case r.Header.Get("Authorization") != "Bearer pod":
			http.Error(out, "only for service accounts", http.StatusForbidden)
		case r.URL.Path == "/jwks":
			fmt.Fprint(out, keys)
		default:
			_ = json.NewEncoder(out).Encode(map[string]any{"issuer": url, "jwks_uri": url + "/jwks", "id_token_signing_alg_values_supported": []jose.SignatureAlgorithm{jose.ES256}})
		}
	}))
	t.Cleanup(issuer.Close)
	w.write("ca.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw})))
	w.write("jwks.json", "\uFEFF"+keys)
	w.write("claims", fmt.Sprintf(`{"iss": %q, "aud": "sealhost", "sub": "builder", "exp": %d}`, issuer.URL, time.Now().Add(time.Hour).Unix()))
	token := firstGroup(`(eyJ\S+)`, w.run("jwt", "claims", "-i", "cluster"))
	for settings, status := range map[string]int{
		"": 503, fmt.Sprintf("ca_cert = %q\ntoken_source = 'env:POD'", w.path("ca.crt")): 200, fmt.Sprintf("jwks_file = %q", w.path("jwks.json")): 200,
	} {
		w.write("hsm/config.toml", "")
		w.configure(fmt.Sprintf("[[server.caller]]\nname = 'pod'\n[server.caller.oidc]\nissuer = %q\naudience = 'sealhost'\nclaims = { sub = 'builder' }\n%s", issuer.URL, settings))
		server := w.with("POD=pod").serve()
		server.want(status, token, "GET /v1/caller")
		server.kill()
	}
	w.write("hsm/config.toml", "")
	w.configure(fmt.Sprintf("[[server.caller]]\nname = 'pod'\noidc = { issuer = %q, audience = 'a', claims = { sub = 'b' }, jwks_file = %q }", issuer.URL, w.path("jwks.json")))
	w.write("jwks.json", w.run("key", "show", "cluster", "--format", "jwk"))
	w.says(exitUsage, "jwks.json is no JWK Set", "serve", "--listen", "127.0.0.1:0")
	w.says(exitFailed, "whole answer", "doctor")
}

func TestPluginCheckSuppliesClaimsAndMetadata(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.configure(fmt.Sprintf("[[interceptor]]\nname = 'policy'\ncommand = [%q, 'echo']", testkit.Program("standin")))
	w.says(0, "map[ref:main] map[ticket:a=b]", "plugin", "check", "policy", "-i", "k", "--claim", "ref=main", "--metadata", "ticket=a=b")
	w.says(exitUsage, "KEY=VALUE", "plugin", "check", "policy", "-i", "k", "--claim", "ref")
}
