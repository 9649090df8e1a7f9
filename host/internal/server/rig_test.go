package server

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/evidence/runs"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// program serves the PEM keys, as a real child process.
var program = testkit.Program("sealhost")

func TestMain(m *testing.M) { testkit.Main(m, "./cmd/sealhost") }

// tokenCaller configures a caller whose token is its name.
func tokenCaller(name, identities, actions string) string {
	return fmt.Sprintf("[[server.caller]]\nname = %q\ntoken_sha256 = \"%x\"\nidentities = [%s]\nactions = [%s]\n",
		name, sha256.Sum256([]byte(name)), identities, actions)
}

const allActions = `"sign", "certify", "seal", "audit"`

func parse(serverSettings string) *config.Config {
	return testkit.Must(config.Parse("test.toml", []byte(
		"[audit]\nidentity = \"org-audit\"\n[psi]\nidentity = \"org-issuer\"\n[server]\nlisten = \"127.0.0.1:0\"\n"+
			serverSettings+"\n"+tokenCaller("admin", `"org-*"`, allActions))))
}

// A rig is a running server with the keys org-key, org-blobs, org-audit and org-issuer
// and the run "r", which org-key has certified, and a second host on its workspace, as a command is.
type rig struct {
	*Server
	t      *testing.T
	cli    *node.Host
	root   string
	url    string
	client *http.Client
	stop   func() error
	parsed sync.Map // from a line of the chain to its entry
}

func newRig(t *testing.T, serverSettings string) *rig {
	return newRigOf(t, parse(serverSettings))
}

func newRigOf(t *testing.T, cfg *config.Config) *rig {
	r := &rig{t: t, root: t.TempDir(), client: &http.Client{Transport: &http.Transport{}}}
	opts := node.Options{Config: cfg, Root: r.root, Program: program}
	r.cli = testkit.Must(node.New(opts))
	for _, identity := range []string{"org-key", "org-blobs", "org-audit", "org-issuer"} {
		testkit.Must(r.cli.Keys.Generate(t.Context(), identity, keys.Options{}))
	}
	trace := filepath.Join(r.root, "runs", "r", "run.jsonl")
	testkit.WriteFile(t, trace, "{}\n")
	testkit.OK(t, os.Chtimes(trace, time.Time{}, time.Now().Add(-time.Hour)))
	testkit.Must(r.cli.Certify(t.Context(), r.cli, runs.CertifyOptions{RunID: "r", Identities: []string{"org-key"}}))

	r.Server = testkit.Must(New(Options{Host: opts}))
	listener := testkit.Must(r.Listen())
	r.url = "http://" + listener.Addr().String()
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- r.Serve(ctx, listener) }()
	r.stop = sync.OnceValue(func() error {
		r.client.CloseIdleConnections()
		cancel()
		return <-served
	})
	t.Cleanup(func() {
		_ = r.stop()
		r.Close()
		r.cli.Close()
	})
	return r
}

type answer struct {
	status int
	header http.Header
	body   string
}

func (a answer) member(name string) string {
	var members map[string]any
	_ = json.Unmarshal([]byte(a.body), &members)
	return fmt.Sprint(members[name])
}

// ask sends "METHOD /path BODY", and holds the answer to the OpenAPI file.
func (r *rig) ask(token, request string, header ...string) answer {
	r.t.Helper()
	parts := append(strings.SplitN(request, " ", 3), "")
	req := testkit.Must(http.NewRequest(parts[0], r.url+parts[1], strings.NewReader(parts[2])))
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	if len(header) > 0 {
		req.Header.Set(header[0], header[1])
	}
	resp, err := r.client.Do(req)
	if err != nil {
		return answer{body: err.Error()}
	}
	defer resp.Body.Close()
	a := answer{resp.StatusCode, resp.Header, string(testkit.Must(io.ReadAll(resp.Body)))}
	if err := conforms(req, a); err != nil {
		r.t.Errorf("%.80s: %v: %s", request, err, a.body)
	}
	return a
}

func (r *rig) want(status int, token, request string) answer {
	r.t.Helper()
	a := r.ask(token, request)
	if a.status != status {
		r.t.Errorf("%.100s as %.30q: got %d %s, want %d", request, token, a.status, a.body, status)
	}
	return a
}

// chain reads the whole chain. Tests do that after each of hundreds of requests,
// so a line is parsed only the first time that it is seen.
func (r *rig) chain() (entries []*audit.Entry) {
	for _, line := range testkit.Must(r.cli.Notary.Entries(context.Background(), 0, 1<<20)) {
		entry, ok := r.parsed.Load(string(line))
		if !ok {
			entry = testkit.Must(audit.ParseEntry(line))
			r.parsed.Store(string(line), entry)
		}
		entries = append(entries, entry.(*audit.Entry))
	}
	return entries
}

func (r *rig) lastEntry() *audit.Entry {
	entries := r.chain()
	return entries[len(entries)-1]
}

const signBlob = `POST /v1/sign {"identity": "org-blobs", "data": "aGk=", "subject": "hi"}`
