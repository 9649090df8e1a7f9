//go:build unix

package plugins_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/rpc/testdata/moodytest"
	"github.com/sealhost/sealhost/testdata/slow"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func (w *workspace) wantNothingLeft(name string) {
	w.t.Helper()
	starts := w.starts(name)
	if len(starts) == 0 {
		w.t.Fatal("the plugin never started")
	}
	for _, s := range starts {
		moodytest.Await(w.t, "the plugin's end", func() bool { return moodytest.Gone(s.PID) })
		if _, err := os.Stat(s.Dir); err == nil || s.Mode != "drwx------" {
			w.t.Errorf("the socket's folder is left, or was not private: %v", s)
		}
	}
}

func TestPluginSeesOnlyItsAllowlist(t *testing.T) {
	w := newWorkspace(t)
	w.addMoody("moody", "served", "1m")
	w.env = []string{"KEEP_A=1", "NAMED=2", "NAMED_NOT=3", "SET=4", "AWS_SECRET_ACCESS_KEY=5", "AES_PRIVATE_KEY_X=6", "HOME=/7", "PATH=/8"}
	w.write("env", "") // the subject is the file's name
	w.run("sign-blob env -i moody-k", 0)
	seen := slices.DeleteFunc(strings.Split(w.lastEntry().Proof["env"], "\n"), func(v string) bool {
		return strings.HasPrefix(v, "PLUGIN_") || strings.HasPrefix(v, "MOODY_")
	})
	slices.Sort(seen)
	if fmt.Sprint(seen) != "[KEEP_A=1 NAMED=2 SEALHOST_PLUGIN=v1 SET=a=b]" {
		t.Errorf("the plugin saw %q", seen)
	}
}

func TestOddMachines(t *testing.T) {
	t.Parallel()
	proxy := "http://" + testkit.FreeAddress().String()
	for name, prepare := range map[string]string{
		"no HOME":          "unset HOME",
		"long TMPDIR":      `export TMPDIR="$PWD/` + strings.Repeat("long", 40) + `"; mkdir "$TMPDIR"`,
		"missing TMPDIR":   `export TMPDIR="$PWD/missing"`,
		"relative TMPDIR":  "export TMPDIR=tmp; mkdir tmp",
		"read-only TMPDIR": `export TMPDIR="$SHORT"; chmod 500 "$SHORT"`,
		"TMPDIR is a file": `export TMPDIR="$PWD/blob"`,
		"usable TMPDIR":    `export TMPDIR="$SHORT"`,
		"umask 0":          "umask 0",
		"dead proxy":       fmt.Sprintf("export HTTP_PROXY=%[1]s HTTPS_PROXY=%[1]s http_proxy=%[1]s https_proxy=%[1]s", proxy),
		"closed stdin":     "exec <&-",
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorkspace(t)
			w.write("config.toml", "registry.allow_pem = true\n")
			w.addMoody("moody", "served", "1m")
			w.addHSM("") // which uses its state folder
			short := testkit.Must(os.MkdirTemp("/tmp", "odd"))
			defer os.RemoveAll(short)
			cmd := w.command("")
			cmd.Path, cmd.Args = testkit.Tool(t, "sh"), []string{"sh", "-ec", prepare + `
				"$0" key generate hsm-k; "$0" key generate local
				"$0" certify --run-id r1 -i moody-k -i hsm-k -i local; "$0" gate --run-id r1`, testkit.Program("sealhost")}
			cmd.Env = append(cmd.Env, "SHORT="+short, "PATH="+os.Getenv("PATH"))
			expect(t, cmd, 0)
			w.wantNothingLeft("moody")
			for _, dir := range []string{short, w.path("tmp"), w.path("missing")} {
				if left, _ := os.ReadDir(dir); len(left) > 0 {
					t.Errorf("left %v in %s", left, dir)
				}
			}
		})
	}
}

func TestNothingOutlivesAKilledHost(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"served", "plain", "plain:deaf", "wrapped"} {
		t.Run(mode, func(t *testing.T) {
			if mode == "plain:deaf" && runtime.GOOS != "linux" {
				t.Skip("only Linux ends a plugin that ignores its lifeline")
			}
			w := newWorkspace(t)
			w.addMoody("moody", mode, "1h")
			if mode == "wrapped" { // the kernel kills only the shell
				w.write("config.toml", strings.Replace(w.read("config.toml"), "command = [", `command = ['/bin/sh', '-c', '"$0"; exit', `, 1))
			}
			w.write("stuck", "")
			cmd := w.command("sign-blob stuck -i moody-k")
			testkit.OK(t, cmd.Start())
			defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
			moodytest.Await(t, "the connection", func() bool {
				starts := w.starts("moody")
				return len(starts) == 1 && !exists(starts[0].Dir)
			})
			testkit.OK(t, cmd.Process.Kill())
			w.wantNothingLeft("moody")
		})
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func TestHungPluginHoldsUpNoOther(t *testing.T) {
	w := newWorkspace(t)
	w.addMoody("moody1", "served", "1h")
	w.addMoody("moody2", "silent", "1h")
	w.addMoody("moody3", "served", "1m")
	h := w.host()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	testkit.Must(h.SignBlob(ctx, "moody1-k", "", bytes.NewReader(nil)))
	moodytest.Stop(t, w.starts("moody1")[0].PID)
	ended := make(chan error, 64)
	for i := range cap(ended) {
		go func() {
			_, err := h.SignBlob(ctx, fmt.Sprintf("moody%d-k", 1+i%2), "", bytes.NewReader(nil))
			ended <- err
		}()
	}
	moodytest.Await(t, "the start that hangs", func() bool { return len(w.starts("moody2")) == 1 })
	for range 50 {
		testkit.Must(h.SignBlob(ctx, "moody3-k", "", bytes.NewReader(nil)))
	}
	if len(ended) > 0 {
		t.Fatalf("a call did not hang: %v", <-ended)
	}
	cancel()
	for range cap(ended) {
		moodytest.Fails(t, <-ended, interceptor.Unavailable, "canceled")
	}
	h.Close()
	for _, name := range []string{"moody1", "moody2", "moody3"} {
		w.wantNothingLeft(name)
	}
}

func TestKillsAndHangsUnderLoad(t *testing.T) {
	slow.Test(t)
	t.Parallel()
	for _, mode := range []string{"served", "plain"} {
		t.Run(mode, func(t *testing.T) {
			w := newWorkspace(t)
			w.addMoody("moody", mode, "1s")
			h := w.host()
			var (
				mu             sync.Mutex
				released       = map[int64][]byte{}
				signed, failed atomic.Int64
				stop           atomic.Bool
				wg             sync.WaitGroup
			)
			finish := func() {
				stop.Store(true)
				wg.Wait()
			}
			defer finish()
			for worker := range 16 {
				wg.Go(func() {
					for i := 0; !stop.Load(); i++ {
						message := fmt.Append(nil, worker, i)
						sig, err := h.SignBlob(t.Context(), "moody-k", "sleep:5ms", bytes.NewReader(message))
						if err != nil {
							failed.Add(1)
							if sig != nil || interceptor.KindOf(err) != interceptor.Unavailable {
								t.Errorf("got %v with %v", sig, err)
							}
							continue
						}
						if !moodytest.Verifies(message, sig.Bytes) {
							t.Error("a wrong signature was released")
						}
						mu.Lock()
						released[sig.AuditSeq] = sig.Bytes
						mu.Unlock()
						signed.Add(1)
					}
				})
			}
			serving := func() {
				from := signed.Load()
				moodytest.Await(t, "service", func() bool { return signed.Load() > from+100 })
			}
			for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP, syscall.SIGKILL} {
				serving()
				// A kill fails no call if it lands while all wait for one commit. It is then repeated.
				failures := failed.Load()
				moodytest.Await(t, "errors", func() bool {
					starts := w.starts("moody")
					testkit.OK(t, syscall.Kill(starts[len(starts)-1].PID, signal))
					moodytest.Await(t, "a new process", func() bool { return len(w.starts("moody")) > len(starts) })
					serving()
					return failed.Load() > failures
				})
			}
			serving()
			finish()
			h.Close()
			w.wantNothingLeft("moody")

			count := map[audit.Outcome]int64{}
			for _, e := range w.entries() {
				if e.Event == audit.EventSign {
					count[e.Outcome]++
				}
				if got := released[e.Seq]; (got != nil || e.SignatureHash() != "") && !e.Records(got) {
					t.Errorf("entry %d is not what its caller got", e.Seq)
				}
			}
			if count[audit.OK] != signed.Load() || count[audit.Failed] != failed.Load() {
				t.Errorf("the chain has %v for %d signatures and %d errors", count, signed.Load(), failed.Load())
			}
			t.Log(count)
		})
	}
}

func TestVendorModulesCrashIsRecorded(t *testing.T) {
	w := newWorkspace(t)
	w.addHSM(testkit.FaultyModule(t))
	w.run("key generate hsm-k", 0)
	w.write("crash", "")
	w.run("sign-blob blob -i hsm-k", 3, "the plugin ended in the middle of a call")
	if e := w.lastEntry(); e.Outcome != audit.Failed || e.Interceptor != "hsm" || !strings.Contains(e.Error, "ended") || exists(w.path("blob.sig")) {
		t.Errorf("recorded %+v, or wrote a signature", e)
	}
	w.run("sign-blob blob -i hsm-k", 0)
	w.run("verify-blob blob -i hsm-k", 0)
}
