package main

import (
	"crypto/rand"
	"crypto/rsa"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// newRunnerDesk returns a desk with only the address of a keeper's server, and a token.
func newRunnerDesk(t testing.TB) *desk {
	d := newLocalDesk(t)
	d.keeper = newKeeper(t)
	d.url, d.runner = d.keeper.serve().url, true
	d.env = append(d.env, "SEALHOST_SERVER="+d.url, "SEALHOST_TOKEN="+strings.TrimSpace(d.keeper.read("ci.token")))
	t.Cleanup(d.wantNoRecord)
	return d
}

func (w *workspace) wantNoRecord() {
	if _, err := os.Lstat(w.path(".aes")); err == nil {
		w.t.Errorf("the runner has a folder .aes:\n%s", w.listing(".aes"))
	}
}

func (w *workspace) with(variables ...string) *workspace {
	other := *w
	other.env = append(slices.Clone(w.env), variables...)
	return &other
}

func TestARunnerNeedsOnlyAnAddressAndAToken(t *testing.T) {
	t.Parallel()
	testkit.Tool(t, "git")
	testkit.Tool(t, "ssh-keygen")
	d := newRunnerDesk(t)
	d.keeper.run("key", "generate", "files", "--algorithm", "ECDSA-P256-SHA256")
	for _, identity := range []string{"commits", "runs", "zed"} {
		d.keeper.run("key", "generate", identity)
	}
	// No plugin can start from this folder.
	d.bin = t.TempDir()
	testkit.OK(t, exec.Command("cp", testkit.Program("sealhost"), d.bin).Run())
	d.env = append(d.env, "PATH="+d.bin+string(os.PathListSeparator)+os.Getenv("PATH"))

	d.write("app.tar", "a release")
	seq := firstGroup(`audit entry (\d+)`, d.run("sign-blob", "app.tar", "-i", "files"))
	if got := fmt.Sprint(d.keeper.blobEntries("files")[0].Seq); got != seq {
		t.Errorf("it printed the entry %q, and the server's is %s", seq, got)
	}
	d.keeper.run("verify-blob", d.path("app.tar"), "-i", "files")
	d.with("ID=commits").sh(useGitAndOpenSSH)
	testkit.OK(t, writeRun(d.path("runs/nightly")))
	d.says(0, `"audit_seq": `, "certify", "--run-id", "nightly", "-i", "runs", "--json")

	wantPhrases(t, d.run("audit", "log"), `ok files blob "app.tar"`, `ok commits blob "ssh signature in namespace \"git\"`, `ok runs certificate "nightly"`)
	d.says(0, seq+" ", "audit", "log", "--file", "app.tar")
	if list := d.run("key", "list"); !strings.Contains(list, "commits") || strings.Contains(list, "zed") {
		t.Errorf("the caller's keys are:\n%s", list)
	}
	wantPhrases(t, d.run("doctor"), "proves the caller ci", "sign certify audit_own", "key files")

	d.with("SEALHOST_TOKEN=").says(exitUsage, "SEALHOST_TOKEN", "sign-blob", "app.tar", "-i", "files")

	// A verdict takes no key on the server's word.
	d.says(exitFailed, "unknown_identity", "verify-blob", "app.tar", "-i", "files")
	d.says(exitFailed, "unknown_identity", "gate", "--run-id", "nightly")
	pinned := d.with("TRUST_ROOT=" + d.path("pins"))
	pinned.run("key", "pin", "files")
	pinned.run("key", "pin", "runs")
	pinned.run("verify-blob", "app.tar", "-i", "files")
	pinned.run("gate", "--run-id", "nightly")
	d.says(exitFailed, "action admin", "key", "generate", "k")
	pinned.says(exitFailed, "action admin", "key", "revoke", "files")
	pinned.run("key", "revoke", "files", "--local")
	pinned.says(exitFailed, "revoked_key", "verify-blob", "app.tar", "-i", "files")

	for _, args := range [][]string{
		{"serve"}, {"store", "import"}, {"key", "repair"}, {"audit", "rollover"}, {"plugin", "list"},
	} {
		d.says(exitUsage, "SEALHOST_SERVER names a server", args...)
	}
}

func TestARunnerNeverSignsByItself(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.run("key", "generate", "k")
	w.write("blob", "text")
	testkit.OK(t, writeRun(w.path("runs/r")))
	before := w.read(chainFile)
	away := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer away.Close()
	runner := w.with("SEALHOST_SERVER="+away.URL, "SEALHOST_TOKEN=token")
	for _, args := range [][]string{
		{"sign-blob", "blob", "-i", "k"}, {"certify", "--run-id", "r", "-i", "k"}, {"csr", "-i", "k", "--subject", "CN=a"},
		{"key", "list"}, {"audit", "log"}, {"approval", "list"},
	} {
		runner.exits(exitUnfinished, args...)
	}
	runner.says(exitFailed, away.Listener.Addr().String(), "doctor")
	if _, err := os.Stat(w.path("blob.sig")); err == nil || w.read(chainFile) != before {
		t.Error("something was signed or recorded here")
	}
}

func TestARunnersPinMustMatch(t *testing.T) {
	t.Parallel()
	d := newRunnerDesk(t)
	d.env = append(d.env, "TRUST_ROOT="+d.path("pins"))
	d.newNamedKey("k", interceptor.ECDSAP256)
	d.run("key", "pin", "notary")
	d.write("blob", "text")
	d.run("sign-blob", "blob", "-i", "k")
	d.keeper.run("key", "rotate", "k", "--generate")
	d.says(exitFailed, "differs from the pinned key", "sign-blob", "blob", "-i", "k")
	d.wantSigned("k", "blob")
	d.says(0, "rotated k", "key", "sync", "--notary", "notary")
	d.run("sign-blob", "blob", "-i", "k")
	d.run("verify-blob", "blob", "-i", "k")
}

func TestARunnersWordsReachTheEntryAndApprovers(t *testing.T) {
	g := startGuarded(t, nil)
	w := newWorkspace(t).with("SEALHOST_SERVER="+g.url, "SEALHOST_TOKEN="+g.client.token, "SEALHOST_WAIT_FOR_APPROVAL=1m",
		"SEALHOST_SUBJECT=from the variable", "SEALHOST_METADATA=commit=abc, ticket=1")
	w.write("blob", "text")
	j := w.startJob(w.command("sign-blob", "blob", "-i", "k", "--subject", "release 4.2", "--metadata", "ticket=OPS-7"))
	id := j.waitsFor()
	wantPhrases(t, g.run(g.as("lead", "show", id)...), "release 4.2", "OPS-7", "abc")
	g.approve(id)
	j.ends(0, "audit entry")

	j = w.startJob(w.command("csr", "-i", "k", "--subject", "CN=a"))
	g.approve(j.waitsFor())
	j.ends(0, "CERTIFICATE REQUEST")
	var got []string
	for _, e := range g.signatures("k") {
		got = append(got, fmt.Sprint(e.Subject, e.Metadata))
	}
	if want := []string{"release 4.2map[commit:abc ticket:OPS-7]", "from the variablemap[commit:abc ticket:1]"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	w.says(exitUsage, "KEY=VALUE", "sign-blob", "blob", "-i", "k", "--metadata", "no value")
	w.says(exitUsage, "limit of 32 pairs", "sign-blob", "blob", "-i", "k", "--metadata", "a="+strings.Repeat("x", 3000))
	w.with("SEALHOST_METADATA=note=a, b").run("key", "list")
	w.with("SEALHOST_METADATA=note=a, b").says(exitUsage, "line end", "sign-blob", "blob", "-i", "k")
	w.wantNoRecord()
}

func TestTheClientTableHasTheTLSSettings(t *testing.T) {
	t.Parallel()
	testkit.Tool(t, "openssl")
	keeper, w := newWorkspace(t), newWorkspace(t)
	keeper.sh(`for name in server client; do
		openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout $name.key -out $name.crt \
			-subj /CN=$name -addext subjectAltName=IP:127.0.0.1,DNS:$name.example
	done`)
	keeper.configure(fmt.Sprintf("[server]\ntls_cert = %q\ntls_key = %q\nclient_ca = %q\n"+
		"[[server.caller]]\nname = \"ci\"\nclient_name = \"client.example\"\nidentities = [\"k\"]\nactions = [\"sign\", \"audit_own\"]",
		keeper.path("server.crt"), keeper.path("server.key"), keeper.path("client.crt")))
	keeper.run("key", "generate", "k")
	url := strings.Replace(keeper.serve().url, "http:", "https:", 1)

	w.write("blob", "text")
	w.with("SEALHOST_TOKEN=token").says(exitUsage, "ca_cert", "sign-blob", "blob", "-i", "k", "--server", url)
	w.configure(fmt.Sprintf("[client]\nca_cert = %q\nclient_cert = %q\nclient_key = %q",
		keeper.path("server.crt"), keeper.path("client.crt"), keeper.path("client.key")))
	w.run("sign-blob", "blob", "-i", "k", "--server", url)
	w.configure(fmt.Sprintf("url = %q", url))
	w.says(0, "client_certificate", "audit", "log", "--file", "blob")
	w.says(exitUsage, "no certificate for that run", "verify", "--run-id", "r", "--certificate", url+"/v1/certificates/r")
	wantPhrases(t, w.run("doctor"), "server.crt", "the client certificate proves the caller ci")
	w.wantNoRecord()
}

// The mock is both GitHub's endpoint for a job and its issuer. Its tokens last four seconds.
func TestAWaitForApprovalOutlastsGitHubsToken(t *testing.T) {
	key := testkit.Must(rsa.GenerateKey(rand.Reader, 2048))
	signer := testkit.Must(jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: jose.JSONWebKey{Key: key, KeyID: "1"}}, nil))
	var fetched atomic.Int64
	mux := http.NewServeMux()
	github := httptest.NewServer(mux)
	defer github.Close()
	mux.HandleFunc("/.well-known/openid-configuration", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"issuer": %q, "jwks_uri": "%[1]s/keys"}`, github.URL)
	})
	mux.HandleFunc("/keys", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"keys": [%s]}`, testkit.Must(jose.JSONWebKey{Key: key.Public(), KeyID: "1"}.MarshalJSON()))
	})
	mux.HandleFunc("/token", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer of-the-job" || r.FormValue("api-version") != "2.0" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		fetched.Add(1)
		now := time.Now()
		fmt.Fprintf(w, `{"value": %q}`, testkit.Must(jwt.Signed(signer).Claims(jwt.Claims{
			Issuer: github.URL, Subject: "repo:acme/app", Audience: jwt.Audience{r.FormValue("audience")},
			IssuedAt: jwt.NewNumericDate(now), Expiry: jwt.NewNumericDate(now.Add(4 * time.Second)),
		}).Serialize()))
	})
	g := startGuarded(t, nil, func(w *workspace) {
		w.configure(fmt.Sprintf("[[server.caller]]\nname = \"app\"\nidentities = [\"k\"]\nactions = [\"sign\"]\n"+
			"oidc = { issuer = %q, audience = \"sealhost\", claims = { sub = \"repo:acme/app\" } }", github.URL))
	})

	w := newWorkspace(t).with("SEALHOST_SERVER="+g.url, "SEALHOST_TOKEN_SOURCE=github:sealhost", "SEALHOST_WAIT_FOR_APPROVAL=1m")
	w.write("blob", "text")
	w.says(exitUsage, "id-token: write", "sign-blob", "blob", "-i", "k")
	w = w.with("ACTIONS_ID_TOKEN_REQUEST_URL=" + github.URL + "/token?api-version=2.0")
	w.with("ACTIONS_ID_TOKEN_REQUEST_TOKEN=wrong").says(exitUsage, "Forbidden", "sign-blob", "blob", "-i", "k")
	w = w.with("ACTIONS_ID_TOKEN_REQUEST_TOKEN=of-the-job")

	j := w.startJob(w.command("sign-blob", "blob", "-i", "k"))
	id := j.waitsFor()
	g.eventually("the first token's end", func() bool { return fetched.Load() >= 3 })
	g.approve(id)
	j.ends(0, "audit entry")
	if e := g.signatures("k")[0]; e.Caller != "app" || e.Auth.Subject != "repo:acme/app" {
		t.Errorf("the entry is %+v", e)
	}
}

func TestARunnersPinOfTheIssuerMustMatch(t *testing.T) {
	t.Parallel()
	keeper, w := newWorkspace(t), newWorkspace(t)
	keeper.configure("[psi]\nidentity = \"issuer\"")
	keeper.run("key", "generate", "issuer")
	token := keeper.allowCaller()
	w = w.with("SEALHOST_TOKEN="+token, "SEALHOST_SERVER="+keeper.serve().url, "TRUST_ROOT="+w.path("pins"))
	w.write("actions.jsonl", `{"event": "decision", "name": "approve", "result": true}`+"\n")
	w.run("key", "pin", "issuer")
	w.run("psi", "seal", "actions.jsonl")
	keeper.run("key", "rotate", "issuer", "--generate")
	w.says(exitFailed, "differs from the pinned key", "psi", "seal", "actions.jsonl")
	if sealed := countMatches(`ok issuer receipt`, w.run("audit", "log")); sealed != 1 {
		t.Errorf("the server issued %d receipts, want 1", sealed)
	}
	w.wantNoRecord()
}
