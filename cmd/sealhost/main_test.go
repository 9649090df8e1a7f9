package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sealhost/sealhost/softhsm"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// The exit codes, as the manual has them.
const (
	exitFailed     = 1
	exitUsage      = 2
	exitUnfinished = 3
	exitCannotRun  = 126
	exitNoCommand  = 127
)

// binDir holds the programs.
var binDir = testkit.Bin()

func TestMain(m *testing.M) {
	// The plugins for Google and Azure are slow to link, and are tested in ./plugins.
	testkit.Main(m, "./cmd/sealhost", "./cmd/sigstore-kms-sealhost", "./cmd/gpg-sealhost",
		"./cmd/sealhost-awskms", "./cmd/sealhost-pkcs11", "./cmd/sealhost-remote", "./cmd/sealhost-s3", "./cmd/sealhost-vault",
		"./cmd/sealhost/testdata/standin", "./plugins/pkcs11/testdata/mldsa", "./plugins/examples/approval", "./plugins/examples/digests")
}

func TestScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata/script",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", binDir+string(os.PathListSeparator)+env.Getenv("PATH"))
			env.Setenv("TESTDATA", filepath.Join(testkit.Root(), "testdata"))
			env.Values[scriptKey{}] = env.T()
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": exits, "need": need, "evalout": evalOut, "setout": setOut, "replace": replace, "mkrun": mkRun, "copytree": copyTree,
		},
	})
}

// exits CODE PROGRAM ARG... runs a program and demands its exit code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	got := 0
	if err := ts.Exec(args[1], args[2:]...); err != nil {
		exit, ok := errors.AsType[*exec.ExitError](err)
		if !ok {
			ts.Fatalf("%v", err)
		}
		got = exit.ExitCode()
	}
	if strconv.Itoa(got) != args[0] {
		ts.Fatalf("exit code %d, want %s", got, args[0])
	}
}

// need WHAT... ends the script without its tools. "softhsm" sets $MODULE,
// "python" sets $PYTHON, and "shared" sets $SHARED.
func need(ts *testscript.TestScript, _ bool, args []string) {
	t := scriptT{ts: ts}
	for _, what := range args {
		switch what {
		case "softhsm":
			module, err := softhsm.FindModule()
			if err != nil {
				testkit.Missing(t, "SoftHSM")
			}
			ts.Setenv("MODULE", module)
			ts.Setenv("SOFTHSM2_MODULE", module)
		case "python":
			ts.Setenv("PYTHON", testkit.Python(t, "cryptography"))
		case "shared":
			ts.Setenv("SHARED", testkit.Shared(t, ""))
		default:
			testkit.Tool(t, what)
		}
	}
}

// scriptT is as much of a testing.TB as testkit's look-ups use.
type scriptT struct {
	testing.TB
	ts *testscript.TestScript
}

func (scriptT) Helper()                             {}
func (t scriptT) Fatalf(format string, args ...any) { t.ts.Fatalf(format, args...) }
func (t scriptT) Skipf(format string, args ...any) {
	t.ts.Value(scriptKey{}).(testscript.T).Skip(fmt.Sprintf(format, args...))
}

type scriptKey struct{}

// evalout sets the variables that the last command exported.
func evalOut(ts *testscript.TestScript, _ bool, _ []string) {
	for line := range strings.Lines(ts.ReadFile("stdout")) {
		name, value, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(line), "export "), "=")
		ts.Setenv(name, strings.Trim(value, "'"))
	}
}

// setout NAME REGEXP sets a variable to the first group that matches the output.
func setOut(ts *testscript.TestScript, _ bool, args []string) {
	ts.Setenv(args[0], firstGroup(args[1], ts.ReadFile("stdout")))
	if ts.Getenv(args[0]) == "" {
		ts.Fatalf("no match for %s", args[1])
	}
}

// replace FILE OLD NEW changes the first OLD in place.
func replace(ts *testscript.TestScript, _ bool, args []string) {
	data := []byte(ts.ReadFile(args[0]))
	if !bytes.Contains(data, []byte(args[1])) {
		ts.Fatalf("%s has no %q", args[0], args[1])
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), bytes.Replace(data, []byte(args[1]), []byte(args[2]), 1), 0o600))
}

// mkrun DIR... makes finished runs.
func mkRun(ts *testscript.TestScript, _ bool, args []string) {
	for _, dir := range args {
		ts.Check(writeRun(ts.MkAbs(dir)))
	}
}

func writeRun(dir string) error {
	trace, anHourAgo := filepath.Join(dir, "run.jsonl"), time.Now().Add(-time.Hour)
	return errors.Join(
		os.MkdirAll(dir, 0o755),
		os.WriteFile(trace, []byte(`{"event": "run_start"}`+"\n"+`{"event": "run_end", "total": 18.5}`+"\n"), 0o644),
		os.WriteFile(filepath.Join(dir, "report.html"), []byte("<p>12 of 12 passed</p>\n"), 0o644),
		os.Chtimes(trace, anHourAgo, anHourAgo),
	)
}

// copytree FROM TO copies a folder, and makes the copy writable.
func copyTree(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(os.CopyFS(ts.MkAbs(args[1]), os.DirFS(ts.MkAbs(args[0]))))
}
