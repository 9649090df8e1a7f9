package softhsm_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/sealhost/sealhost/softhsm"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func module(t *testing.T) string {
	path, err := softhsm.FindModule()
	if errors.Is(err, softhsm.ErrNotInstalled) {
		testkit.Missing(t, "SoftHSM")
	}
	testkit.OK(t, err)
	return path
}

func pin(token *softhsm.Token) string { return string(testkit.Must(os.ReadFile(token.PINFile))) }

// tool logs in with an independent client.
func tool(t *testing.T, token *softhsm.Token, args ...string) string {
	t.Helper()
	cmd := exec.Command(testkit.Tool(t, "pkcs11-tool"),
		append([]string{"--module", token.Module, "--token-label", token.Label, "--login", "--pin", "env:PIN"}, args...)...)
	cmd.Env = append(token.Env(), "PIN="+pin(token))
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("pkcs11-tool: %v\n%s", err, out)
	}
	return string(out)
}

func TestParallelTokensArePrivate(t *testing.T) {
	for i := range 4 {
		t.Run(fmt.Sprintf("n=%d#", i), func(t *testing.T) {
			t.Parallel()
			token := softhsm.New(t)
			tool(t, token, "--keypairgen", "--key-type", "EC:prime256v1", "--label", "mine")
			if out := tool(t, token, "--list-objects", "--type", "privkey"); strings.Count(out, "mine") != 1 {
				t.Errorf("want this test's key alone, got:\n%s", out)
			}
			if mode := testkit.Must(os.Stat(token.PINFile)).Mode().Perm(); mode != 0o600 {
				t.Errorf("the PIN file has mode %o", mode)
			}
		})
	}
}

func TestNewInProcess(t *testing.T) {
	if token := softhsm.NewInProcess(t); os.Getenv("SOFTHSM2_CONF") != token.ConfigFile {
		t.Error("the process does not see the token")
	}
}

func TestInitKeepsTheTokenWhenRepeatedOrMoved(t *testing.T) {
	module(t)
	t.Chdir(t.TempDir())
	pins := make([]string, 4)
	var wg sync.WaitGroup
	for i := range pins {
		wg.Go(func() { pins[i] = pin(testkit.Must(softhsm.Init("a b/é"))) })
	}
	wg.Wait()
	tool(t, testkit.Must(softhsm.Init("a b/é")), "--keypairgen", "--key-type", "EC:prime256v1", "--label", "kept")
	testkit.OK(t, os.Rename("a b", "moved"))
	token := testkit.Must(softhsm.Init("moved/é"))
	for _, p := range pins {
		if p != pin(token) {
			t.Error("a call made a second token")
		}
	}
	if !filepath.IsAbs(token.ConfigFile) || !strings.Contains(tool(t, token, "--list-objects"), "kept") {
		t.Errorf("the key is not under %s", token.ConfigFile)
	}
}

// install lays out a prefix whose softhsm2-util is a script.
func install(t *testing.T, script string) {
	prefix, library := t.TempDir(), module(t)
	util := filepath.Join(prefix, "bin", "softhsm2-util")
	testkit.WriteFile(t, util, "#!/bin/sh\n"+script+"\n")
	testkit.OK(t, os.Chmod(util, 0o700))
	testkit.OK(t, os.MkdirAll(filepath.Join(prefix, "lib", "softhsm"), 0o700))
	testkit.OK(t, os.Symlink(library, filepath.Join(prefix, "lib", "softhsm", "libsofthsm2.so")))
	t.Setenv("SOFTHSM2_MODULE", "")
	t.Setenv("CONDA_PREFIX", prefix)
}

func TestInitAfterAFailedOrInterruptedRun(t *testing.T) {
	dir := t.TempDir()
	t.Run("failing", func(t *testing.T) {
		install(t, "echo disk full >&2; exit 1")
		if _, err := softhsm.Init(dir); err == nil || !strings.Contains(err.Error(), "disk full") {
			t.Fatalf("got %v", err)
		}
	})
	module(t)
	testkit.WriteFile(t, filepath.Join(dir, ".token.new", "objects", "half", "token.object"), "torn")
	tool(t, testkit.Must(softhsm.Init(dir)), "--list-objects")
}

func TestNoPINOnTheCommandLine(t *testing.T) {
	log := filepath.Join(t.TempDir(), "log")
	install(t, fmt.Sprintf(`{ echo "$@"; env; } >%q; exec %q "$@"`, log, testkit.Tool(t, "softhsm2-util")))
	token := softhsm.New(t)
	if seen := string(testkit.Must(os.ReadFile(log))); strings.Contains(seen, pin(token)) || strings.Contains(seen, "-pin ") {
		t.Error("softhsm2-util got a PIN in its arguments or its environment")
	}
}

func TestInitRefuses(t *testing.T) {
	module(t)
	dir := t.TempDir()
	testkit.WriteFile(t, filepath.Join(dir, "token", "notes"), "mine")
	for path, want := range map[string]string{dir: "not a whole token", dir + "/a#b": "without #", dir + "/a=b": "without #"} {
		if _, err := softhsm.Init(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}

func TestFindModule(t *testing.T) {
	t.Setenv("SOFTHSM2_MODULE", "")
	for _, lib := range []string{"lib/softhsm", "lib64/pkcs11"} {
		prefix := t.TempDir()
		want := filepath.Join(prefix, lib, "libsofthsm2.so")
		testkit.WriteFile(t, want, "")
		t.Setenv("CONDA_PREFIX", prefix)
		if got, err := softhsm.FindModule(); got != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
	t.Setenv("SOFTHSM2_MODULE", filepath.Join(t.TempDir(), "absent.so"))
	if _, err := softhsm.FindModule(); err == nil || errors.Is(err, softhsm.ErrNotInstalled) {
		t.Errorf("a wrong override must be an error that skips no test, got %v", err)
	}
}

type recorder struct {
	*testing.T
	outcome string
}

func (r *recorder) Skipf(string, ...any)  { r.outcome = "skip"; runtime.Goexit() }
func (r *recorder) Fatalf(string, ...any) { r.outcome = "fail"; runtime.Goexit() }

func TestNewWithoutSoftHSM(t *testing.T) {
	library := filepath.Join(t.TempDir(), "lib", "softhsm", "libsofthsm2.so")
	testkit.WriteFile(t, library, "")
	t.Setenv("SOFTHSM2_MODULE", library)
	t.Setenv("PATH", "")
	for ci, want := range map[string]string{"": "skip", "true": "fail"} {
		t.Setenv("CI", ci)
		r := &recorder{T: t}
		var wg sync.WaitGroup
		wg.Go(func() { softhsm.New(r) })
		wg.Wait()
		if r.outcome != want {
			t.Errorf("CI=%q: got %q, want %q", ci, r.outcome, want)
		}
	}
}
