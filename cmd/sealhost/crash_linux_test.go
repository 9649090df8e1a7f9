package main

import (
	"bytes"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sealhost/sealhost/testdata/testkit"
)

// Two servers and two commands sign on one chain, and each is killed again and
// again at a random moment.
func TestKillWhileSigning(t *testing.T) {
	t.Parallel()
	wanted := int64(40)
	if *long {
		wanted = 1100
	}
	w := newWorkspace(t)
	w.run("key", "generate", "k", "--algorithm", "ECDSA-P256-SHA256") // no two signatures are the same
	w.write("blob", "text")
	client := newSigningClient("k", w.allowCaller())

	var kills atomic.Int64
	var wg sync.WaitGroup
	for i := range uint64(2) {
		wg.Go(func() {
			for random := rand.New(rand.NewPCG(1, i)); kills.Load() < wanted; kills.Add(1) {
				s := w.serve()
				client.sign(s.url) // the plugin is up, so the kill lands in the signing
				var callers sync.WaitGroup
				for range 4 {
					callers.Go(func() {
						for range 10000 {
							if !client.sign(s.url) {
								return
							}
						}
					})
				}
				time.Sleep(time.Duration(random.IntN(40_000)) * time.Microsecond)
				s.kill()
				callers.Wait()
			}
		})
		wg.Go(func() {
			for random := rand.New(rand.NewPCG(2, i)); kills.Load() < wanted; {
				var out bytes.Buffer
				cmd := w.command("sign-blob", "blob", "-i", "k", "--json", "-o", "sig"+strconv.FormatUint(i, 10))
				cmd.Stdout = &out
				if err := cmd.Start(); err != nil {
					t.Error(err)
					return
				}
				timer := time.AfterFunc(time.Duration(random.IntN(200_000))*time.Microsecond, func() { _ = cmd.Process.Kill() })
				_, _ = cmd.Wait(), timer.Stop()
				if code := cmd.ProcessState.ExitCode(); code == -1 {
					kills.Add(1)
				} else if code != 0 {
					t.Errorf("after a kill, signing fails: %s", out.String())
					return
				}
				client.keep(out.Bytes())
			}
		})
	}
	wg.Wait()
	t.Logf("%d kills", kills.Load())
	client.allRecorded(w)
	if client.refused.Load() > kills.Load()*4 {
		t.Error("more requests failed than were under way at the kills")
	}
}

func TestServeUnderLoad(t *testing.T) {
	third := time.Second
	if *long {
		third = 20 * time.Second
	}
	w := newWorkspace(t)
	w.withSoftHSM("hsm-load:ECDSA-P256-SHA256")
	client := newSigningClient("hsm-load", w.allowCaller())
	var current atomic.Pointer[serving]
	current.Store(w.serve())
	var done atomic.Bool
	var wg sync.WaitGroup
	defer wg.Wait()
	defer done.Store(true)
	for range 256 {
		wg.Go(func() {
			for end := time.Now().Add(3*third + time.Minute); !done.Load() && time.Now().Before(end); {
				if !client.sign(current.Load().url) {
					time.Sleep(20 * time.Millisecond)
				}
			}
		})
	}
	// serves waits out a third of the time, in which signing must go on.
	serves := func() {
		time.Sleep(third)
		for before, end := client.count.Load(), time.Now().Add(30*time.Second); client.count.Load() == before; time.Sleep(time.Millisecond) {
			if time.Now().After(end) {
				t.Fatal("service did not return")
			}
		}
		pid := current.Load().Process.Pid
		t.Logf("%d signatures so far; the server's peak is %.0f MiB, and its plugin's %.0f", client.count.Load(), peakMiB(pid), peakMiB(current.Load().plugins()[0]))
		// The race detector multiplies the memory that a program takes.
		if !testkit.Race && peakMiB(pid) >= 128 {
			t.Error("the server took 128 MiB or more")
		}
	}
	serves()
	testkit.OK(t, syscall.Kill(current.Load().plugins()[0], syscall.SIGKILL))
	serves()
	current.Load().kill()
	current.Store(w.serve())
	serves()
	done.Store(true)
	wg.Wait()
	current.Load().drain()
	client.allRecorded(w)
}
