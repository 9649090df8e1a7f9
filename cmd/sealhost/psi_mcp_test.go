//go:build unix

package main

import (
	"bufio"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sealhost/sealhost/testdata/testkit"
)

const toolCall = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"refund","arguments":{"order":7}}}` + "\n"

// newIssuer returns a workspace that seals, with its anchor in anchor.json.
func newIssuer(t testing.TB) *workspace {
	w := newWorkspace(t)
	w.configure("[psi]\nidentity = \"issuer\"")
	w.run("key", "generate", "issuer")
	w.write("anchor.json", w.run("psi", "anchor"))
	return w
}

// closedRun demands that a run is whole and closed, and returns its records. On a
// busy machine the proxy may have run out of time for sealing.
func (w *workspace) closedRun(dir string) string {
	w.t.Helper()
	w.run("psi", "flush", filepath.Dir(dir))
	w.run("psi", "verify", dir, "--trust-anchor", "anchor.json", "--require-closed", "--require-salt")
	return w.read(dir + "/records.jsonl")
}

func (w *workspace) awaitRecord(text string) {
	w.eventually(text, func() bool {
		return w.exists("actions/r/records.jsonl") && strings.Contains(w.read("actions/r/records.jsonl"), text)
	})
}

// A session is a running program with pipes, as an MCP client has it.
type session struct {
	*exec.Cmd
	in  io.WriteCloser
	out *bufio.Reader
}

func startSession(t testing.TB, cmd *exec.Cmd) *session {
	s := &session{Cmd: cmd, in: testkit.Must(cmd.StdinPipe()), out: bufio.NewReader(testkit.Must(cmd.StdoutPipe()))}
	testkit.OK(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return s
}

func (w *workspace) proxy(script string, flags ...string) *session {
	args := append([]string{"psi", "mcp", "--dir", "actions", "--run", "r"}, flags...)
	return startSession(w.t, w.command(append(args, "--", "sh", "-c", script)...))
}

func (s *session) send(text string) { testkit.Must(io.WriteString(s.in, text)) }

func (s *session) endsWith(t testing.TB, status int) {
	t.Helper()
	if err := s.Wait(); s.ProcessState.ExitCode() != status {
		t.Errorf("%v, want exit code %d", err, status)
	}
}

func TestProxyPassesBytesAndTheStatus(t *testing.T) {
	t.Parallel()
	w := newIssuer(t)
	s := w.proxy("cat; exit 7")
	sent := toolCall + "\xff\x00 stray\r\n\n" + `{"id":1,"result":{"content":[{"type":"text","text":"` + strings.Repeat("x", 1<<20) + `"}]}}` + "\nno newline"
	go func() {
		s.send(sent)
		s.in.Close()
	}()
	if got := string(testkit.Must(io.ReadAll(s.out))); got != sent {
		t.Errorf("%d bytes came back for %d", len(got), len(sent))
	}
	s.endsWith(t, 7)
	records := w.closedRun("actions/r")
	for _, want := range []string{`"args":{"order":7}`, `"event":"tool_end"`, `"text":"no newline"`, "ended with status 7"} {
		if !strings.Contains(records, want) {
			t.Errorf("no record has %s", want)
		}
	}
}

func TestProxyClosesTheRunOfAServerThatStays(t *testing.T) {
	t.Parallel()
	w := newIssuer(t)
	s := w.proxy(`trap 'echo "{\"id\":1,\"result\":8}"; exit 9' TERM; while :; do sleep 0.05; done`)
	s.send(toolCall)
	s.in.Close()
	w.awaitRecord("run_closed")
	testkit.OK(t, s.Process.Signal(syscall.SIGTERM))
	s.endsWith(t, 9)
	if records := w.closedRun("actions/r"); countMatches(`(?s)tool_unanswered.*run_closed.*"late":true.*run_closed`, records) != 1 {
		t.Errorf("the late answer is not between two ends:\n%s", records)
	}
}

func TestKilledProxyLeavesAnOpenRun(t *testing.T) {
	t.Parallel()
	w := newIssuer(t)
	s := w.proxy("cat >/dev/null")
	s.send(toolCall)
	w.awaitRecord("tool_start")
	testkit.OK(t, s.Process.Kill())
	s.endsWith(t, -1)
	w.run("psi", "flush", "actions")
	w.says(exitFailed, "FAIL not_closed", "psi", "verify", "actions/r")
	w.run("psi", "verify", "actions/r", "--require-closed=false")
}

func TestProxyWithAnIssuerThatHangs(t *testing.T) {
	t.Parallel()
	hung := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}))
	defer hung.Close()
	w := newIssuer(t)
	token := w.allowCaller()
	w.env = append(w.env, "SEALHOST_TOKEN="+token, "COPY="+token, "HEADER=Bearer "+token, "AES_PRIVATE_KEY_OTHER=key", "OTHER=kept")
	// The server's child keeps the output open for as long as there is input.
	s := w.proxy(`echo "$SEALHOST_TOKEN$COPY$HEADER$AES_PRIVATE_KEY_OTHER$OTHER"; read -r call; exec 3<&0; cat <&3 & kill -TERM $$`, "--server", hung.URL)
	if got := testkit.Must(s.out.ReadString('\n')); got != "kept\n" {
		t.Errorf("the server's environment has %q", got)
	}
	s.send(toolCall)
	s.endsWith(t, 128+int(syscall.SIGTERM))
	w.says(exitFailed, "FAIL uncovered", "psi", "verify", "actions/r")
	w.run("psi", "flush", "actions", "--server", w.serve().url)
	w.run("psi", "verify", "actions/r", "--require-closed")
}

func TestRecordSealsWhileTheAgentRuns(t *testing.T) {
	t.Parallel()
	w := newIssuer(t)
	s := startSession(t, w.command("psi", "record", "--dir", "actions", "--run", "r"))
	s.send(`{"event": "decision", "name": "buy", "result": true}` + "\nhalf a li")
	w.eventually("a receipt", func() bool { return w.exists("actions/r/receipts.jsonl") && w.read("actions/r/receipts.jsonl") != "" })
	testkit.OK(t, s.Process.Signal(syscall.SIGTERM))
	s.endsWith(t, exitUnfinished)
	if records := w.closedRun("actions/r"); countMatches(`(?s)half a li.*interrupted`, records) != 1 {
		t.Errorf("the records are\n%s", records)
	}
}

// runExample runs the one example of a language in the manual, with a server of the test's.
func runExample(t *testing.T, language, file string, command ...string) {
	w := newIssuer(t)
	w.env = append(w.env, "SEALHOST_TOKEN="+w.allowCaller())
	example := codeBlocks(readDoc(filepath.Join(testkit.Root(), "docs", "psi.md")), language)[0]
	w.write(file, strings.ReplaceAll(example, "https://sign.example.com", w.serve().url))
	cmd := exec.Command(command[0], append(command[1:], file)...)
	cmd.Dir, cmd.Env = w.dir, w.env
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	w.says(0, "OK: 2 record", "psi", "verify", "actions/booking-17", "--trust-anchor", "anchor.json", "--require-closed")
}

func TestPythonExample(t *testing.T) {
	t.Parallel()
	runExample(t, "python", "agent.py", testkit.Python(t, "json"))
}
