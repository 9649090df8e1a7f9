package signer_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func startSigning(t *testing.T, r *hosttest.Process) (wait func() (*api.Signature, error)) {
	return hosttest.Go(func() (*api.Signature, error) { return r.SignAs(t, "k") })
}

func TestASignatureIsCheckedAndOnRecord(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	key := r.Generate(t, "k")
	signature := testkit.Must(r.SignAs(t, "k"))
	hosttest.Equal(t, "it verifies", key.Algorithm.Verify(key.Public(), interceptor.Payload{Message: []byte(hosttest.Message)}, signature.Bytes), true)
	e := r.Last(t)
	hosttest.Equal(t, "seq", e.Seq, signature.AuditSeq)
	hosttest.Equal(t, "outcome", e.Outcome, audit.OK)
	hosttest.Equal(t, "signature", e.Signature, "")
	hosttest.Equal(t, "its hash", e.SignatureSHA256, fmt.Sprintf("%x", sha256.Sum256(signature.Bytes)))
	hosttest.Equal(t, "key", e.KeyID, key.ID)
	hosttest.Equal(t, "interceptor", e.Interceptor, "hsm")
}

func TestARevocationWhileThePluginIsStalledWithholdsTheSignature(t *testing.T) {
	t.Parallel()
	for _, restored := range []bool{false, true} {
		r := hosttest.Start(t)
		key := r.Generate(t, "k")
		restore := r.Site.Backup("keys")
		reached, release := r.Backend.Signs.Stall(t)
		wait := startSigning(t, r)
		<-reached
		testkit.Must(r.Another(t).Keys.Revoke(t.Context(), "k", "", ""))
		if restored {
			restore()
		}
		release()
		_, err := wait()
		hosttest.WantError(t, err, interceptor.Denied, "is withheld")
		e := r.Last(t)
		hosttest.Equal(t, "outcome", e.Outcome, audit.Refused)
		hosttest.Equal(t, "key", e.KeyID, key.ID)
		hosttest.Equal(t, "signature", e.SignatureSHA256, "")
	}
}

// underLoad has two processes sign while change runs, and returns their errors.
// Change can wait for some more attempts to end. No key may have signed out of turn.
func underLoad(t *testing.T, r *hosttest.Process, change func(awaitSome func())) (failures []error) {
	var mu sync.Mutex
	var wg sync.WaitGroup
	var done atomic.Bool
	var released atomic.Int64
	ended := make(chan struct{})
	for _, process := range []*hosttest.Process{r, r.Another(t)} {
		for range 4 {
			wg.Go(func() {
				for !done.Load() {
					if _, err := process.SignAs(t, "k"); err != nil {
						mu.Lock()
						failures = append(failures, err)
						mu.Unlock()
					} else {
						released.Add(1)
					}
					select {
					case ended <- struct{}{}:
					default:
					}
				}
			})
		}
	}
	func() {
		defer wg.Wait()
		defer done.Store(true)
		change(func() {
			for range 16 {
				<-ended
			}
		})
	}()
	var active string
	var recorded int64
	for _, e := range r.Verified(t) {
		switch {
		case e.Action == "revoke":
			active = ""
		case e.Event == audit.EventKey:
			active = e.KeyID
		case e.Outcome == audit.OK:
			recorded++
			if e.KeyID != active {
				t.Errorf("entry %d is signed by a key that is not active", e.Seq)
			}
		}
	}
	hosttest.Equal(t, "signatures on record", recorded, released.Load())
	return failures
}

func TestRotationUnderLoadGivesNoErrors(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	r.Generate(t, "k")
	operators := []*hosttest.Process{r, r.Another(t)}
	failures := underLoad(t, r, func(awaitSome func()) {
		for i := range 6 {
			awaitSome()
			operators[i%2].Rotate(t, "k")
		}
		awaitSome()
	})
	testkit.OK(t, errors.Join(failures...))
}

func TestNoSignatureFollowsARevocationUnderLoad(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	r.Generate(t, "k")
	failures := underLoad(t, r, func(awaitSome func()) {
		awaitSome()
		testkit.Must(r.Another(t).Keys.Revoke(t.Context(), "k", "", ""))
		awaitSome()
	})
	if len(failures) == 0 {
		t.Error("nothing was refused")
	}
	for _, err := range failures {
		hosttest.WantError(t, err, interceptor.Denied, "is revoked")
	}
}

func TestASignatureWaitsForTheKeyThatIsBeingPinned(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	r.Generate(t, "k")
	made, pin := r.Backend.Generated.Stall(t)
	rotated := hosttest.Go(func() (*registry.Key, error) { return r.Keys.Generate(t.Context(), "k", keys.Options{Rotate: true}) })
	<-made
	asked, sign := r.Backend.Signs.Stall(t)
	wait := hosttest.Go(func() (*api.Signature, error) {
		return r.Signer.SignStream(t.Context(), &api.SignRequest{Identity: "k", Subject: ""}, strings.NewReader(hosttest.Message))
	})
	<-asked
	sign()
	pin()
	hosttest.Equal(t, "the key that signed", testkit.Must(wait()).KeyID, testkit.Must(rotated()).ID)
}

func TestACallerWhoNamesAKeyGetsNoOther(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	old := r.Generate(t, "k")
	r.Rotate(t, "k")
	_, err := r.Signer.Sign(t.Context(), &api.SignRequest{Identity: "k", KeyID: old.ID})
	hosttest.WantError(t, err, interceptor.Unavailable, "was rotated")
}

func TestAnAppendThatTimesOutAndCommitsLaterIsRetracted(t *testing.T) {
	t.Parallel()
	setUp := hosttest.Start(t)
	setUp.Generate(t, "k")
	r := hosttest.StartOn(t, hosttest.Site{Dir: setUp.Site.Dir, Backend: setUp.Backend, Timeout: 500 * time.Millisecond})
	for r.Chain.Ready(t.Context()) != nil { // a busy disk may miss that timeout
		time.Sleep(time.Millisecond)
	}
	_, release := r.Syncs.Stall(t)
	_, err := r.SignAs(t, "k")
	hosttest.WantError(t, err, interceptor.Unavailable, "took no entry")
	release()
	r.Close()
	entries := r.Verified(t)
	if len(entries) < 4 {
		t.Fatalf("%d entries", len(entries))
	}
	hosttest.Equal(t, "the late entry's outcome", entries[2].Outcome, audit.OK)
	hosttest.Equal(t, "the next entry's outcome", entries[3].Outcome, audit.Failed)
	hosttest.Equal(t, "the entry that it withholds", entries[3].Withheld, 2)
	hosttest.Equal(t, "its request", entries[3].RequestID, entries[2].RequestID)
}

func TestOnlyAnEntryThatWasWrittenIsRetracted(t *testing.T) {
	t.Parallel()
	for withheld, hook := range map[int64]func(*hosttest.Process) *hosttest.Hook{
		0: func(r *hosttest.Process) *hosttest.Hook { return &r.Writes },
		2: func(r *hosttest.Process) *hosttest.Hook { return &r.Syncs },
	} {
		r := hosttest.Start(t)
		r.Generate(t, "k")
		hook(r).Set(func() error {
			hook(r).Fail(nil)
			return syscall.EIO
		})
		_, err := r.SignAs(t, "k")
		hosttest.WantError(t, err, interceptor.Unavailable, "input/output error")
		r.Close()
		hosttest.Equal(t, "outcome", r.Last(t).Outcome, audit.Failed)
		hosttest.Equal(t, "withheld", r.Last(t).Withheld, withheld)
	}
}

func TestNoInterceptorIsAskedWhileTheChainIsStopped(t *testing.T) {
	t.Parallel()
	first := hosttest.Start(t)
	first.Generate(t, "k")
	restore := first.Site.Backup("audit")
	testkit.Must(first.SignAs(t, "k"))
	first.Close()
	restore()
	first.Backend.Asks.Set(func() error {
		t.Error("the interceptor was asked")
		return nil
	})
	_, err := first.Another(t).SignAs(t, "k")
	hosttest.WantError(t, err, interceptor.Unavailable, "was cut")
}

func TestASignatureThatTheMirrorLacksIsWithheld(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	r.Generate(t, "k")
	r.Signer.Mirrored = func(context.Context, journal.Head) error { return errors.New("the bucket is away") }
	_, err := r.SignAs(t, "k")
	hosttest.WantError(t, err, interceptor.Unavailable, "the bucket is away")
	hosttest.Equal(t, "withheld", r.Last(t).Withheld, 2)
}

func TestAWrongKeyFailsThePin(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	key := r.Generate(t, "k")
	right := testkit.Must(r.Backend.Key("k"))
	r.Backend.Put("k", hosttest.NewKey())
	_, err := r.SignAs(t, "k")
	hosttest.WantError(t, err, interceptor.Invalid, "differs from the pinned key")
	hosttest.Equal(t, "outcome", r.Last(t).Outcome, audit.Failed)
	hosttest.Equal(t, "signature", r.Last(t).SignatureSHA256, "")
	hosttest.Equal(t, "it fails its pin", r.Signer.FailsPin("k", key.ID), true)
	r.Backend.Put("k", right)
	testkit.Must(r.SignAs(t, "k"))
	hosttest.Equal(t, "it fails its pin with the key back", r.Signer.FailsPin("k", key.ID), false)
}
