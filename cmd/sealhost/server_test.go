package main

import (
	"encoding/base64"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/testdata/testkit"
)

var long = flag.Bool("long", false, "run the crash and load tests at their full length")

// allowCaller configures the caller "ci", and returns its token.
func (w *workspace) allowCaller() string {
	w.configure("[[server.caller]]\nname = \"ci\"\nidentities = [\"*\"]\nactions = [\"sign\", \"certify\", \"seal\", \"audit\"]\n" + w.run("token", "ci.token"))
	return strings.TrimSpace(w.read("ci.token"))
}

// A serving is a running sealhost serve.
type serving struct {
	*exec.Cmd
	t        testing.TB
	url, log string
}

func (w *workspace) serve() *serving {
	log := testkit.Must(os.CreateTemp(w.dir, "serve-*.log"))
	defer log.Close()
	s := &serving{Cmd: w.command("serve", "--listen", "127.0.0.1:0"), t: w.t, log: log.Name()}
	s.Stderr = log
	testkit.OK(w.t, s.Start())
	w.t.Cleanup(s.kill)
	s.url = "http://" + s.await(`"address":"(.*?)"`)
	return s
}

// await returns the first group of a pattern, once the log has it.
func (s *serving) await(pattern string) string {
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(2 * time.Millisecond) {
		log := string(testkit.Must(os.ReadFile(s.log)))
		if found := firstGroup(pattern, log); found != "" {
			return found
		} else if time.Now().After(deadline) {
			s.t.Errorf("the log never had %s:\n%s", pattern, log)
			return ""
		}
	}
}

func (s *serving) kill() {
	if s.ProcessState == nil {
		_, _ = s.Process.Kill(), s.Wait()
	}
}

func (s *serving) drain() {
	testkit.OK(s.t, s.Process.Signal(syscall.SIGTERM))
	testkit.OK(s.t, s.Wait())
}

// plugins returns the IDs of the server's child processes.
func (s *serving) plugins() (pids []int) {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", s.Process.Pid))
	for _, file := range files {
		text, _ := os.ReadFile(file)
		for field := range strings.FieldsSeq(string(text)) {
			pids = append(pids, testkit.Must(strconv.Atoi(field)))
		}
	}
	return pids
}

// peakMiB returns the most memory that a live process has had.
func peakMiB(pid int) float64 {
	status := string(testkit.Must(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))))
	return testkit.Must(strconv.ParseFloat(firstGroup(`VmHWM:\s+(\d+)`, status), 64)) / 1024
}

// A signingClient keeps every signature that it is given.
type signingClient struct {
	http.Client
	identity, token string
	received        sync.Map
	count, refused  atomic.Int64
}

func newSigningClient(identity, token string) *signingClient {
	return &signingClient{identity: identity, token: token, Client: http.Client{
		Timeout: 30 * time.Second, Transport: &http.Transport{MaxIdleConnsPerHost: 256},
	}}
}

// sign reports whether a server answered at all.
func (c *signingClient) sign(url string) bool {
	data := base64.StdEncoding.EncodeToString(fmt.Append(nil, rand.Uint64()))
	req := testkit.Must(http.NewRequest(http.MethodPost, url+"/v1/sign", strings.NewReader(fmt.Sprintf(`{"identity":%q,"data":%q}`, c.identity, data))))
	req.Header.Set("Authorization", "Bearer "+c.token)
	resp, err := c.Do(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK || err != nil {
		c.refused.Add(1)
		return err == nil
	}
	c.keep(body)
	return true
}

func (c *signingClient) keep(answer []byte) {
	var signed struct {
		Signature string `json:"signature"`
	}
	if json.Unmarshal(answer, &signed) == nil {
		c.received.Store(signed.Signature, true)
		c.count.Add(1)
	}
}

// allRecorded demands a chain that verifies, with everything that c received.
func (c *signingClient) allRecorded(w *workspace) {
	w.t.Log(w.run("audit", "verify"))
	recorded := w.recorded()
	for signature := range c.received.Range {
		if !recorded.has(signature.(string)) {
			w.t.Fatalf("the signature %s is not in the chain", signature)
		}
	}
	if c.count.Load() == 0 {
		w.t.Error("nothing was signed")
	}
	w.t.Logf("%d signatures received, all among the %d on record; %d requests refused", c.count.Load(), len(recorded), c.refused.Load())
}

func TestCertifyWithOnlyAToken(t *testing.T) {
	t.Parallel()
	central, runner := newWorkspace(t), newWorkspace(t)
	central.withSoftHSM("hsm-release", "hsm-ec:ECDSA-P256-SHA256", "hsm-audit", "hsm-issuer",
		"hsm-tools", "hsm-large:ECDSA-P256-SHA256")
	central.configure("[audit]\nidentity = \"hsm-audit\"\n[psi]\nidentity = \"hsm-issuer\"")
	token := central.allowCaller()
	s := central.serve()

	runner.env = append(runner.env, "SEALHOST_TOKEN="+token)
	runner.configure(fmt.Sprintf("[[interceptor]]\nname = \"central\"\nplugin = \"remote\"\nidentities = [\"hsm-*\"]\nconfig = { url = %q }", s.url))
	for _, identity := range []string{"hsm-release", "hsm-ec", "hsm-audit", "hsm-tools", "hsm-large"} {
		runner.run("key", "pin", identity)
	}
	testkit.OK(t, writeRun(runner.path("runs/r")))
	signature := firstGroup(`"signature": "(\w+)"`, runner.run("certify", "--run-id", "r", "-i", "hsm-release", "-i", "hsm-ec", "--json"))
	for _, w := range []*workspace{central, runner} {
		w.says(0, hashOf(signature), "audit", "log", "--json", "--subject", "r", "--purpose", "certificate")
	}
	runner.run("gate", "--run-id", "r", "--offline", "--audit", "--notary", "hsm-audit", "--server", s.url)
	runner.run("plugin", "check", "central", "--identity", "hsm-tools")

	// Only a digest travels where the algorithm allows it.
	runner.write("large", strings.Repeat("x", 2<<20))
	runner.run("sign-blob", "large", "-i", "hsm-large")
	runner.says(exitUsage, "signs at most", "sign-blob", "large", "-i", "hsm-tools")
	runner.says(exitFailed, "has the purpose checkpoint", "sign-blob", "runs/r/report.html", "-i", "hsm-audit")

	// A signature that the server did not make is not on its record.
	runner.configure(allowPEM)
	runner.run("key", "generate", "local")
	runner.run("countersign", "--run-id", "r", "-i", "local")
	runner.says(exitFailed, "not_audited", "gate", "--run-id", "r", "--audit", "--notary", "hsm-audit", "--server", s.url)

	// The server publishes certificates and seals receipts.
	testkit.OK(t, os.CopyFS(central.path("runs"), os.DirFS(runner.path("runs"))))
	runner.run("gate", "--run-id", "r", "--certificate", s.url+"/v1/certificates/r")
	runner.write("actions.jsonl", `{"event": "tool_end", "name": "refund", "result": 18.5}`+"\n")
	runner.run("psi", "seal", "actions.jsonl", "--server", s.url, "--output", "receipts.jsonl")
	runner.write("anchor.json", runner.run("psi", "anchor", "--server", s.url))
	runner.run("psi", "verify", "actions.jsonl", "--receipts", "receipts.jsonl", "--trust-anchor", "anchor.json")

	// A rotation on the server is an error until the runner adopts it.
	central.run("key", "rotate", "hsm-tools", "--generate")
	runner.says(exitUsage, "differs from the pinned key", "sign-blob", "actions.jsonl", "-i", "hsm-tools")
	runner.run("key", "rotate", "hsm-tools")
	runner.run("sign-blob", "actions.jsonl", "-i", "hsm-tools")

	// SIGHUP withdraws the token, and SIGTERM leaves a checkpoint.
	central.write("hsm/config.toml", strings.Split(central.read("hsm/config.toml"), "[[server.caller]]")[0])
	testkit.OK(t, s.Process.Signal(syscall.SIGHUP))
	s.await("(reloaded)")
	runner.says(exitUsage, "does not know this caller", "sign-blob", "actions.jsonl", "-i", "hsm-large")
	s.drain()
	central.says(0, "of the last 1 would not show", "audit", "verify", "--certificates")
	runner.says(exitUnfinished, "interceptor central", "sign-blob", "actions.jsonl", "-i", "hsm-large")

	log := string(testkit.Must(os.ReadFile(s.log)))
	for line := range strings.Lines(log) {
		if json.Unmarshal([]byte(line), new(map[string]any)) != nil {
			t.Errorf("a log line is not JSON: %s", line)
		}
	}
	if strings.Contains(log+central.read(".aes/audit/audit_chain.jsonl")+runner.read(".aes/audit/audit_chain.jsonl"), token) {
		t.Error("the token was written down")
	}
}

func TestGateAtABusyOrMisnamedServer(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	for _, identity := range []string{"a", "b", "notary"} {
		w.run("key", "generate", identity)
	}
	w.configure("[audit]\nidentity = \"notary\"")
	w.env = append(w.env, "SEALHOST_TOKEN="+w.allowCaller()+" ")
	w.configure("rate = 1")
	testkit.OK(t, writeRun(w.path("runs/r")))
	w.run("certify", "--run-id", "r", "-i", "a", "-i", "b")
	s := w.serve()
	w.run("gate", "--run-id", "r", "--audit", "--server", s.url) // two proofs, at one a second
	w.says(exitUsage, "no such route", "gate", "--run-id", "r", "--audit", "--server", s.url+"/v1")
}
