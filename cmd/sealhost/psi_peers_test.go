//go:build peers && unix

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sealhost/sealhost/testdata/testkit"
)

// nodeModules returns the folder of a tool from npm, which has that package.
func nodeModules(t *testing.T, tool, pkg string) string {
	dir := filepath.Join(testkit.Root(), ".tools", tool, "node_modules")
	if _, err := os.Stat(filepath.Join(dir, pkg)); err != nil {
		testkit.Missing(t, tool+", which .ci/need installs")
	}
	return dir
}

func TestPeerTypeScriptExample(t *testing.T) {
	t.Parallel()
	runExample(t, "ts", "agent.mts", testkit.Tool(t, "node"), filepath.Join(nodeModules(t, "mcp", "tsx"), "tsx", "dist", "cli.mjs"))
}

func TestPeerMCPClientSeesNoDifference(t *testing.T) {
	t.Parallel()
	w, node := newIssuer(t), testkit.Tool(t, "node")
	testkit.OK(t, os.Symlink(nodeModules(t, "mcp", "tsx"), w.path("node_modules")))
	w.write("client.mjs", readDoc("testdata/mcp_client.mjs"))
	w.env = append(w.env, "SEALHOST_TOKEN="+w.allowCaller())
	answers := func(proxy ...string) string {
		args := append([]string{"client.mjs"}, proxy...)
		cmd := exec.Command(node, append(args, node, "node_modules/@modelcontextprotocol/server-everything/dist/index.js")...)
		var stderr strings.Builder
		cmd.Dir, cmd.Env, cmd.Stderr = w.dir, w.env, &stderr
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%v\n%s", err, &stderr)
		}
		return string(out)
	}
	direct, server := answers(), w.serve()
	same := func(run string) {
		if got := answers("sealhost", "psi", "mcp", "--dir", "actions", "--run", run, "--server", server.url, "--"); got != direct {
			t.Errorf("with the proxy:\n%.3000s\nwithout:\n%.3000s", got, direct)
		}
	}
	verify := func(run string) []string {
		return []string{"psi", "verify", "actions/" + run, "--trust-anchor", "anchor.json", "--require-closed"}
	}

	same("up")
	w.run(verify("up")...)
	records := w.read("actions/up/records.jsonl")
	for pattern, want := range map[string]int{
		`"event":"tool_end".*"name":"get-sum"`: 200, `"event":"tool_cancelled"`: 1, `"event":"tool_unanswered"`: 1, `"event":"tool_error"`: 2,
		`"kind":"marker".*"name":"echo".*ud83d`: 1, `"event":"tool_task"`: 1, `"event":"tool_end".*"name":"simulate-research-query"`: 1,
		`"event":"tool_end".*"name":"trigger-sampling-request"`: 1,
	} {
		if got := countMatches(pattern, records); got != want {
			t.Errorf("%d records match %s, want %d", got, pattern, want)
		}
	}
	for _, file := range []string{"actions/up/records.jsonl", "actions/up/receipts.jsonl"} {
		text := strings.TrimSuffix(w.read(file), "\n")
		w.write(file, text[:strings.LastIndex(text, "\n")+1])
	}
	w.says(exitFailed, "FAIL not_closed", verify("up")...)

	// The server keeps its port, and answers nothing.
	testkit.OK(t, server.Process.Signal(syscall.SIGSTOP))
	same("down")
	server.kill()
	w.says(exitFailed, "FAIL uncovered", verify("down")...)
	w.run("psi", "flush", "actions", "--server", w.serve().url)
	w.run(verify("down")...)
}
