//go:build unix

// Package plugins_test runs the built programs together, as a user does.
package plugins_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/host"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/interceptor/rpc/testdata/moodytest"
	"github.com/sealhost/sealhost/softhsm"
	"github.com/sealhost/sealhost/testdata/testkit"
)

var moody string

func TestMain(m *testing.M) {
	moodytest.Main(m, &moody, "./cmd/sealhost", "./cmd/sealhost-pkcs11", "./plugins/examples/...")
}

// A workspace has a configuration, the file "blob" and the run "r1".
type workspace struct {
	t   *testing.T
	dir string
	// env is the whole environment of its commands.
	env []string
}

func newWorkspace(t *testing.T) *workspace {
	t.Parallel()
	w := &workspace{t: t, dir: t.TempDir()}
	w.write("config.toml", "")
	w.write("blob", "hello")
	w.write("runs/r1/run.jsonl", `{"event": "run_start"}`+"\n")
	return w
}

func (w *workspace) path(name string) string { return filepath.Join(w.dir, name) }
func (w *workspace) read(name string) string { return string(testkit.Must(os.ReadFile(w.path(name)))) }
func (w *workspace) write(name, text string) { testkit.WriteFile(w.t, w.path(name), text) }

// add configures an interceptor for the identities NAME-*.
func (w *workspace) add(name, format string, args ...any) {
	w.write("config.toml", w.read("config.toml")+
		fmt.Sprintf("[[interceptor]]\nname = %[1]q\nidentities = ['%[1]s-*']\n", name)+fmt.Sprintf(format, args...)+"\n")
}

// addMoody configures the test plugin, which logs its starts in NAME.starts, and
// pins its key for NAME-k.
func (w *workspace) addMoody(name, mode, timeout string) {
	w.add(name, "command = [%q, %q]\ntimeout = %q\nenv = ['MOODY_STARTS=%s', 'KEEP_*', 'NAMED', 'SET=a=b']", moody, mode, timeout, w.path(name+".starts"))
	w.write(name+".der", string(moodytest.Key.SPKI))
	cmd := exec.Command(testkit.Program("sealhost"), "key", "import", name+"-k", "--public-key", name+".der")
	cmd.Dir, cmd.Env = w.dir, []string{"SEALHOST_CONFIG=" + w.path("config.toml")}
	testkit.Must(cmd.Output())
}

func (w *workspace) starts(name string) []moodytest.Start {
	return moodytest.Starts(w.path(name + ".starts"))
}

// addHSM configures a new token behind a module, by default SoftHSM's own.
func (w *workspace) addHSM(module string) {
	token := softhsm.New(w.t)
	if module == "" {
		module = token.Module
	}
	w.env = append(w.env, token.Env()...)
	w.add("hsm", "plugin = 'pkcs11'\nenv = ['FAULTY_MODULE=%s', 'FAULTY_DIR=%s']\nconfig = { module = %q, token = %q, pin_source = 'file:%s' }",
		token.Module, w.dir, module, token.Label, token.PINFile)
}

func (w *workspace) host() *host.Host {
	h := testkit.Must(host.New(host.Options{Root: w.dir, Program: testkit.Program("sealhost"), Config: testkit.Must(config.Load(w.path("config.toml")))}))
	w.t.Cleanup(func() { h.Close() })
	return h
}

func (w *workspace) command(args string) *exec.Cmd {
	cmd := exec.Command(testkit.Program("sealhost"), strings.Fields(args)...)
	cmd.Dir, cmd.Env = w.dir, append([]string{"SEALHOST_CONFIG=" + w.path("config.toml")}, w.env...)
	return cmd
}

// run wants an exit code from sealhost, and each phrase in its output.
func (w *workspace) run(args string, code int, phrases ...string) string {
	w.t.Helper()
	return expect(w.t, w.command(args), code, phrases...)
}

func expect(t *testing.T, cmd *exec.Cmd, code int, phrases ...string) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != code {
		t.Fatalf("%s: %v, want exit code %d\n%s", cmd, err, code, out)
	}
	for _, phrase := range phrases {
		if !bytes.Contains(out, []byte(phrase)) {
			t.Fatalf("%s did not print %q:\n%s", cmd, phrase, out)
		}
	}
	return string(out)
}

// entries returns the chain, which must verify.
func (w *workspace) entries() (entries []*audit.Entry) {
	w.t.Helper()
	w.run("audit verify", 0)
	for line := range strings.Lines(w.read(".aes/audit/audit_chain.jsonl")) {
		entries = append(entries, testkit.Must(audit.ParseEntry([]byte(line))))
	}
	return entries
}

func (w *workspace) lastEntry() *audit.Entry {
	entries := w.entries()
	return entries[len(entries)-1]
}
