package chain_test

import (
	"context"
	"crypto/ed25519"
	"errors"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func addCheckpoint(t *testing.T, r *hosttest.Process) {
	view := testkit.Must(r.Chain.Index().View(t.Context()))
	defer view.Close()
	private := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	key := testkit.Must(audit.VerifierKey("notary", private.Public().(ed25519.PublicKey)))
	tree := tlog.Tree{N: view.Head.Size, Hash: testkit.Must(tlog.TreeHash(view.Head.Size, view))}
	c := testkit.Must(audit.SignCheckpoint(view.Head.Origin, tree, key, func(text []byte) ([]byte, error) { return ed25519.Sign(private, text), nil }))
	testkit.OK(t, r.Log.Live().AddNote(t.Context(), c.Size, c.Note))
}

func TestAChainIsHeldAgainstItsCheckpoint(t *testing.T) {
	t.Parallel()
	for want, others := range map[string]int{"was cut": 0, "was rewritten": 3} {
		r := hosttest.Start(t)
		path := r.Log.Live().Name()
		head := record(t, r, signed("a", "hsm"))
		other := string(testkit.Must(os.ReadFile(path)))
		record(t, r, revocation("a"), padding())
		addCheckpoint(t, r)
		r.Close()
		admitted := r.Another(t) // it caches that the checkpoint matched
		testkit.OK(t, admitted.Chain.Ready(t.Context()))
		admitted.Close()
		whole := string(testkit.Must(os.ReadFile(path)))

		for range others {
			line := testkit.Must(chain.Place(padding(), head))
			other, head = other+string(line)+"\n", head.After(line)
		}
		testkit.WriteFile(t, path, other)
		testkit.OK(t, os.Remove(path+".size"))
		testkit.OK(t, os.RemoveAll(r.Site.Path("audit")+".mark"))
		next := r.Another(t)
		_, err := next.Chain.Record(t.Context(), signed("a", "hsm"))
		hosttest.WantError(t, err, interceptor.Unavailable, want)
		hosttest.WantError(t, next.Chain.Ready(t.Context()), interceptor.Unavailable, "its last checkpoint")
		hosttest.Equal(t, "it is a loss", store.IsLoss(err), true)
		hosttest.Equal(t, "the file is untouched", string(testkit.Must(os.ReadFile(path))) == other, true)

		testkit.WriteFile(t, path, whole)
		wantRevoked(t, next, "a")
	}
}

func TestNoEntryIsTakenBeforeTheHoldPasses(t *testing.T) {
	t.Parallel()
	var holds atomic.Int64
	behind := errors.New("the mirror is ahead")
	r := startWith(t, hosttest.Site{}, chain.Options{Sources: []chain.Source{func(context.Context) error {
		if holds.Add(1) == 1 {
			return behind
		}
		return nil
	}}})
	if _, err := r.Chain.Record(t.Context(), revocation("a")); !errors.Is(err, behind) {
		t.Fatalf("got %v", err)
	}
	if _, err := os.Stat(r.Log.Live().Name()); err == nil {
		t.Error("a chain was started all the same")
	}
	record(t, r, revocation("b"), revocation("c"))
	hosttest.Equal(t, "holds", holds.Load(), 2)

	path := r.Log.Live().Name()
	testkit.OK(t, os.Rename(path, path+".away"))
	_, err := r.Chain.Record(t.Context(), revocation("a"))
	hosttest.WantError(t, err, interceptor.Unavailable, "deleted or moved")
	testkit.OK(t, os.Rename(path+".away", path))
	wantRevoked(t, r, "bc")
	hosttest.Equal(t, "holds after a loss", holds.Load(), 3)
}

func TestADeletedChainWithACheckpointIsRescuedAfterAReload(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	record(t, r, revocation("a"))
	addCheckpoint(t, r)
	testkit.OK(t, os.Remove(r.Log.Live().Name()))
	reloaded := chain.New(r.Log, chain.Options{})
	defer reloaded.Close()
	hosttest.WantError(t, reloaded.Ready(t.Context()), interceptor.Unavailable, ".rescued-")
}

func TestAnEntryIsWrittenForACallerWhoHasLeft(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	testkit.Must(r.Chain.Record(ctx, revocation("a")))
	hosttest.Equal(t, "the last entry's key", r.Last(t).KeyID, "a")
}

func TestADecisionThatFailsChangesNothing(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	refusal := errors.New("no")
	if _, err := r.Chain.Append(t.Context(), func(chain.Turn) (*audit.Entry, error) { return revocation("a"), refusal }); !errors.Is(err, refusal) {
		t.Errorf("got %v", err)
	}
	oversized := revocation("b")
	oversized.Subject = strings.Repeat("x", journal.MaxEntry)
	_, err := r.Chain.Record(t.Context(), oversized)
	hosttest.WantError(t, err, interceptor.Invalid, "larger than the limit")
	wantRevoked(t, r, "")
	hosttest.Equal(t, "entries", len(r.Verified(t)), 1)
}

func TestOwedEntriesAreWrittenInOrderOnceTheChainTakesThem(t *testing.T) {
	t.Parallel()
	appended, failed := make(chan struct{}, 9), make(chan struct{}, 9)
	r := startWith(t, hosttest.Site{}, chain.Options{Appended: func() { appended <- struct{}{} }})
	testkit.OK(t, r.Chain.Ready(t.Context()))
	r.Writes.Set(func() error {
		r.Writes.Fail(nil)
		failed <- struct{}{}
		return syscall.ENOSPC
	})
	for _, id := range []string{"a", "b"} {
		r.Chain.Later(func(chain.Turn) (*audit.Entry, error) { return revocation(id), nil })
	}
	<-failed
	<-appended
	<-appended
	var order []string
	for _, e := range r.Verified(t) {
		order = append(order, e.KeyID)
	}
	hosttest.Equal(t, "the order", strings.Join(order, ""), "ab")
}

func TestClosingGivesOwedEntriesALastTry(t *testing.T) {
	t.Parallel()
	for want, fault := range map[string]error{"a": nil, "": syscall.ENOSPC} {
		r := hosttest.Start(t)
		testkit.OK(t, r.Chain.Ready(t.Context()))
		r.Writes.Fail(fault)
		r.Chain.Later(func(chain.Turn) (*audit.Entry, error) { return revocation("a"), nil })
		r.Close()
		wantRevoked(t, r.Another(t), want)
	}
}

// startWith returns a process whose Chain has these options.
func startWith(t *testing.T, site hosttest.Site, opts chain.Options) *hosttest.Process {
	p := hosttest.StartOn(t, site)
	p.Chain = chain.New(p.Log, opts)
	return p
}
