//go:build unix

package supervisor

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/rpc"
	"github.com/sealhost/sealhost/interceptor/rpc/testdata/moodytest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// short is the timeout of a test that waits for one.
const short = 700 * time.Millisecond

var moody string

func TestMain(m *testing.M) { moodytest.Main(m, &moody) }

type rig struct {
	*Plugin
	t *testing.T
	// While the file broken exists, the plugin exits at its start.
	log, broken string
}

func newRig(t *testing.T, timeout time.Duration, args ...string) *rig {
	t.Parallel()
	r := &rig{t: t, log: filepath.Join(t.TempDir(), "starts"), broken: filepath.Join(t.TempDir(), "broken")}
	r.Plugin = New(rpc.Options{Command: append([]string{moody}, args...), Env: []string{"MOODY_STARTS=" + r.log, "MOODY_BROKEN=" + r.broken}}, timeout)
	t.Cleanup(func() {
		testkit.OK(t, r.Close())
		for _, s := range moodytest.Starts(r.log) {
			if _, err := os.Stat(s.Dir); err == nil || !moodytest.Gone(s.PID) {
				t.Errorf("Close left %v", s)
			}
		}
	})
	return r
}

func (r *rig) sign(mood string) error {
	_, err := r.Sign(r.t.Context(), moodytest.Request(mood, ""))
	return err
}

func (r *rig) wantStarts(want int) {
	r.t.Helper()
	if got := moodytest.Starts(r.log); len(got) != want {
		r.t.Fatalf("got the starts %v, want %d", got, want)
	}
}

func (r *rig) stop() {
	testkit.OK(r.t, r.sign(""))
	moodytest.Stop(r.t, r.current.Load().PID())
}

// wantReplaced waits for the first process to end with no further call.
func (r *rig) wantReplaced() {
	r.t.Helper()
	moodytest.Await(r.t, "the first process's end", func() bool { return moodytest.Gone(moodytest.Starts(r.log)[0].PID) && r.Restarts() == 1 })
	testkit.OK(r.t, r.sign(""))
	r.wantStarts(2)
}

func TestFirstUseStartsOneProcess(t *testing.T) {
	r := newRig(t, time.Minute)
	r.wantStarts(0)
	var wg sync.WaitGroup
	for range 32 {
		wg.Go(func() {
			if err := r.sign(""); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	testkit.OK(t, r.Ping(t.Context()))
	testkit.OK(t, r.Close())
	moodytest.Fails(t, r.sign(""), interceptor.Unavailable, "closed")
	r.wantStarts(1)
}

func TestCrashIsFollowedByANewProcess(t *testing.T) {
	r := newRig(t, time.Minute)
	moodytest.Fails(t, r.sign("exit"), interceptor.Unavailable, "exit status 7")
	r.wantReplaced()
}

func TestSlowCallsCostNoRestart(t *testing.T) {
	r := newRig(t, short)
	for range maxMisses + 1 {
		var wg sync.WaitGroup
		errs := make([]error, 2*maxMisses)
		for i := range errs {
			wg.Go(func() { errs[i] = r.sign("sleep:1h") })
		}
		wg.Wait()
		for _, err := range errs {
			moodytest.Fails(t, err, interceptor.Unavailable, "timed out after 700ms")
		}
		testkit.OK(t, r.sign(""))
	}
	r.wantStarts(1)
}

func TestHurriedCallerCannotEndThePlugin(t *testing.T) {
	r := newRig(t, time.Minute)
	testkit.OK(t, r.sign(""))
	for range 2 * maxMisses {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		_, err := r.Sign(ctx, moodytest.Request("stuck", ""))
		cancel()
		moodytest.Fails(t, err, interceptor.Unavailable, "no answer")
	}
	testkit.OK(t, r.sign("sleep:2500ms")) // past the time at which a stuck call ends a process
	r.wantStarts(1)
}

func TestStoppedProcessIsReplaced(t *testing.T) {
	r := newRig(t, short)
	r.stop()
	moodytest.Fails(t, r.sign(""), interceptor.Unavailable, "timed out")
	r.wantReplaced()
}

func TestStoppedProcessIsReplacedThoughCallersGiveUp(t *testing.T) {
	r := newRig(t, short)
	r.stop()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, err := r.Sign(ctx, moodytest.Request("", ""))
	moodytest.Fails(t, err, interceptor.Unavailable, "no answer")
	r.wantReplaced()
}

func TestStuckGoPluginEndsItself(t *testing.T) {
	r := newRig(t, short)
	moodytest.Fails(t, r.sign("stuck"), interceptor.Unavailable, "timed out")
	r.wantReplaced()
}

func TestStuckPluginThatAnswersPingsIsReplaced(t *testing.T) {
	r := newRig(t, short, "plain")
	for range maxMisses {
		testkit.Must(r.CanSign(t.Context(), &interceptor.Request{}))
		moodytest.Fails(t, r.sign("stuck"), interceptor.Unavailable, "timed out")
	}
	r.wantReplaced()
}

func TestFailingStartsBackOff(t *testing.T) {
	r := newRig(t, time.Minute)
	testkit.WriteFile(t, r.broken, "")
	began := time.Now()
	moodytest.Await(t, "six starts", func() bool {
		moodytest.Fails(t, r.sign(""), interceptor.Unavailable, "licence")
		return len(moodytest.Starts(r.log)) == 6
	})
	// No wait, and then at least half of 1, 2, 4 and 8 times the least.
	if took := time.Since(began); took < 15*minBackoff/2 {
		t.Errorf("six starts came within %v", took)
	}
	testkit.OK(t, os.Remove(r.broken))
	moodytest.Await(t, "a signature", func() bool { return r.sign("") == nil })
	r.wantStarts(7)
}

func TestPinHoldsAtEveryStart(t *testing.T) {
	r := newRig(t, time.Minute)
	program, other := filepath.Join(t.TempDir(), "program"), filepath.Join(t.TempDir(), "other")
	testkit.WriteFile(t, other, "another program")
	point := func(target string) {
		_ = os.Remove(program)
		testkit.OK(t, os.Symlink(target, program))
	}
	point(moody)
	r.opts.Command, r.opts.SHA256 = []string{program}, fmt.Sprintf("%x", sha256.Sum256(testkit.Must(os.ReadFile(moody))))
	testkit.OK(t, r.sign(""))
	point(other)
	moodytest.Fails(t, r.sign("exit"), interceptor.Unavailable, "exit status 7")
	moodytest.Fails(t, r.sign(""), interceptor.Invalid, "not the pinned")
	point(moody)
	moodytest.Await(t, "a signature", func() bool { return r.sign("") == nil })
	r.wantStarts(2)
}

func TestCloseEndsAStartAndACall(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"silent", "served"} {
		t.Run(mode, func(t *testing.T) {
			r := newRig(t, time.Hour, mode)
			result := make(chan error)
			go func() { result <- r.sign("stuck") }()
			moodytest.Await(t, "the start", func() bool { return len(moodytest.Starts(r.log)) == 1 && (mode == "silent" || r.current.Load() != nil) })
			testkit.OK(t, r.Close())
			moodytest.Fails(t, <-result, interceptor.Unavailable)
		})
	}
}
