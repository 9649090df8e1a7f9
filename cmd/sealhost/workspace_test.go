package main

import (
	"bytes"
	"context"
	"encoding/hex"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/softhsm"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// A workspace runs the built program in a folder and an environment of its own.
type workspace struct {
	t   testing.TB
	dir string
	bin string // the folder of the programs
	env []string
}

func newWorkspace(t testing.TB) *workspace {
	return &workspace{t: t, dir: t.TempDir(), bin: binDir, env: []string{"TMPDIR=" + os.TempDir(), "PATH=" + binDir + string(os.PathListSeparator) + os.Getenv("PATH")}}
}

func (w *workspace) path(name string) string { return filepath.Join(w.dir, name) }

func (w *workspace) write(name, content string) { testkit.WriteFile(w.t, w.path(name), content) }

func (w *workspace) read(name string) string { return string(testkit.Must(os.ReadFile(w.path(name)))) }

func (w *workspace) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(context.WithoutCancel(w.t.Context()), filepath.Join(w.bin, "sealhost"), args...)
	cmd.Dir, cmd.Env = w.dir, slices.Clone(w.env)
	return cmd
}

// exits runs sealhost, demands its exit code, and returns all that it printed.
func (w *workspace) exits(code int, args ...string) string {
	w.t.Helper()
	cmd := w.command(args...)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil || cmd.ProcessState.ExitCode() != code {
		w.t.Fatalf("sealhost %s: %v, want exit code %d\n%s", strings.Join(args, " "), err, code, out)
	}
	return string(out)
}

func (w *workspace) run(args ...string) string {
	w.t.Helper()
	return w.exits(0, args...)
}

// says is like exits, and also demands a text in the output.
func (w *workspace) says(code int, text string, args ...string) {
	w.t.Helper()
	if out := w.exits(code, args...); !strings.Contains(out, text) {
		w.t.Fatalf("sealhost %s did not say %q:\n%s", strings.Join(args, " "), text, out)
	}
}

// configure adds text to the workspace's configuration.
func (w *workspace) configure(text string) {
	old, _ := os.ReadFile(w.path("hsm/config.toml"))
	w.write("hsm/config.toml", string(old)+text+"\n")
	w.env = append(w.env, "SEALHOST_CONFIG="+w.path("hsm/config.toml"))
}

// allowPEM lets a host with another back end make keys in files too.
const allowPEM = "[registry]\nallow_pem = true"

// withSoftHSM gives the workspace a token with the keys, and returns the module.
func (w *workspace) withSoftHSM(keys ...string) string {
	module, err := softhsm.FindModule()
	if err != nil {
		testkit.Missing(w.t, "SoftHSM")
	}
	w.env = append(w.env, "SOFTHSM2_MODULE="+module)
	args := []string{"softhsm", "init", "hsm"}
	for _, key := range keys {
		args = append(args, "--key", key)
	}
	w.run(args...)
	w.write("hsm/config.toml", strings.Replace(w.read("hsm/config.toml"), "[registry]", allowPEM, 1))
	w.configure("")
	return module
}

type signatureHashes map[string]bool

// has takes a signature in hex.
func (s signatureHashes) has(signature string) bool { return s[hashOf(signature)] }

// hashOf returns what the chain has for a signature in hex.
func hashOf(signature string) string {
	return audit.HashSignature(testkit.Must(hex.DecodeString(signature)))
}

// recorded returns the signatures in the workspace's chain.
func (w *workspace) recorded() signatureHashes {
	signatures := signatureHashes{}
	for line := range bytes.Lines(testkit.Must(os.ReadFile(w.path(".aes/audit/audit_chain.jsonl")))) {
		if e, err := audit.ParseEntry(line); err == nil && e.Outcome == audit.OK && e.SignatureHash() != "" {
			signatures[e.SignatureHash()] = true
		}
	}
	return signatures
}

func firstGroup(pattern, text string) string {
	if match := regexp.MustCompile(pattern).FindStringSubmatch(text); match != nil {
		return match[1]
	}
	return ""
}

func countMatches(pattern, text string) int {
	return len(regexp.MustCompile(pattern).FindAllString(text, -1))
}
