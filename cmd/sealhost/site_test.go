package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sealhost/sealhost/testdata/testkit"
)

const (
	chainFile  = ".aes/audit/audit_chain.jsonl"
	ledgerFile = ".aes/psi/ledger.jsonl"
)

// A site is a workspace that signs as "k" and seals as "issuer", in commands and
// in a server. It remembers all that the server has handed out.
type site struct {
	*workspace
	server *serving
	client *signingClient
	// numbers has the ledger and the sequence number of each receipt.
	numbers map[string]bool
}

// newSite takes settings that go ahead of its own. It starts no server.
func newSite(t *testing.T, settings func(*workspace)) *site {
	t.Parallel()
	w := newWorkspace(t)
	if settings != nil {
		settings(w)
	}
	w.configure("[psi]\nidentity = \"issuer\"")
	w.run("key", "generate", "k", "--algorithm", "ECDSA-P256-SHA256") // no two signatures are the same
	w.run("key", "generate", "issuer")
	w.write("blob", "text")
	w.write("actions.jsonl", `{"event": "decision", "name": "approve", "result": true}`)
	return &site{workspace: w, client: newSigningClient("k", w.allowCaller()), numbers: map[string]bool{}}
}

// withHeldKey puts "k" in a back end that stalls while the file held/hold exists.
func withHeldKey(w *workspace) {
	w.configure(allowPEM)
	w.configure(fmt.Sprintf("[[interceptor]]\nname = \"held\"\ncommand = [%q, \"keys\", %q]\nidentities = [\"k\"]\ntimeout = \"1m\"",
		testkit.Program("standin"), w.path("held")))
}

// withMirror adds a required mirror in the folder "bucket".
func withMirror(w *workspace) {
	testkit.OK(w.t, os.MkdirAll(w.path("bucket"), 0o700))
	w.configure(fmt.Sprintf("[audit.mirror]\ncommand = [%q, \"sink\", %q]\nrequired = true", testkit.Program("standin"), w.path("bucket")))
}

func (s *site) start() { s.server = s.serve() }

func (s *site) reload() {
	const answer = "reloaded the configuration|keeping the old configuration"
	before := countMatches(answer, s.read(filepath.Base(s.server.log)))
	testkit.OK(s.t, s.server.Process.Signal(syscall.SIGHUP))
	s.eventually("the reload", func() bool { return countMatches(answer, s.read(filepath.Base(s.server.log))) > before })
}

// upsets are the ways in which a server loses what it has in memory.
var upsets = map[string]func(*site){
	"reload":  (*site).reload,
	"restart": func(s *site) { s.server.drain(); s.start() },
	"kill":    func(s *site) { s.server.kill(); s.start() },
}

// ask sends a GET, or a POST if there is a body. The status is 0 without an answer.
func (s *site) ask(path, body string) (status int, answer string) {
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	req := testkit.Must(http.NewRequest(method, s.server.url+path, strings.NewReader(body)))
	req.Header.Set("Authorization", "Bearer "+s.client.token)
	resp, err := s.client.Do(req)
	if err != nil {
		return 0, err.Error()
	}
	defer resp.Body.Close()
	return resp.StatusCode, string(testkit.Must(io.ReadAll(resp.Body)))
}

// sign asks the server for a signature, and demands the status.
func (s *site) sign(want int) string {
	s.t.Helper()
	status, answer := s.ask("/v1/sign", `{"identity": "k", "data": "dGV4dA=="}`)
	if status != want {
		s.t.Errorf("signing: status %d, want %d: %s", status, want, answer)
	}
	if status == http.StatusOK {
		s.client.keep([]byte(answer))
	}
	return answer
}

// seal asks the server for a receipt, and demands the status and a new number.
func (s *site) seal(want int) string {
	s.t.Helper()
	status, answer := s.ask("/v1/psi/seal", fmt.Sprintf(`{"digest": "sha256:%064x"}`, rand.Uint64()))
	if status != want {
		s.t.Errorf("sealing: status %d, want %d: %s", status, want, answer)
	}
	if status == http.StatusOK {
		number := firstGroup(`"ledger_id":"(.*?)"`, answer) + " " + firstGroup(`"sequence_number":(\d+)`, answer)
		if s.numbers[number] {
			s.t.Errorf("the number %s was given twice", number)
		}
		s.numbers[number] = true
	}
	return answer
}

// work has the server add lines to both logs.
func (s *site) work() {
	s.t.Helper()
	for range 3 {
		s.sign(http.StatusOK)
		s.seal(http.StatusOK)
	}
}

// shows waits until a route's answer has the text.
func (s *site) shows(path, text string) {
	s.t.Helper()
	s.eventually(text+" at "+path, func() bool {
		_, answer := s.ask(path, "")
		return strings.Contains(answer, text)
	})
}

// lostNothing demands a record that verifies, and that has, with its archives,
// each signature that the server gave.
func (s *site) lostNothing() {
	s.t.Helper()
	s.run("audit", "verify")
	log := s.run("audit", "log", "--json")
	for signature := range s.client.received.Range {
		if !strings.Contains(log, hashOf(signature.(string))) {
			s.t.Errorf("the signature %s is not on record", signature)
		}
	}
}

func (w *workspace) eventually(what string, ok func() bool) {
	w.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !ok(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.t.Fatalf("waited in vain for %s", what)
		}
	}
}

func (w *workspace) exists(name string) bool {
	_, err := os.Stat(w.path(name))
	return err == nil
}

func (w *workspace) remove(name string) { testkit.OK(w.t, os.RemoveAll(w.path(name))) }

func (w *workspace) move(from, to string) { testkit.OK(w.t, os.Rename(w.path(from), w.path(to))) }

// backUp copies a folder, and returns the function that puts the copy in its place.
func (w *workspace) backUp(dir string) (restore func()) {
	saved := filepath.Join(w.t.TempDir(), "backup")
	testkit.OK(w.t, os.CopyFS(saved, os.DirFS(w.path(dir))))
	testkit.OK(w.t, filepath.WalkDir(saved, func(path string, d os.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		return os.Chmod(path, 0o600)
	}))
	return func() {
		// A running server makes its folder again if it finds none.
		w.eventually("the folder's place", func() bool {
			_ = os.Rename(w.path(dir), filepath.Join(w.t.TempDir(), "replaced"))
			return os.Rename(saved, w.path(dir)) == nil
		})
	}
}
