package chain_test

import (
	"bytes"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func keyEntry(action, keyID, previous string) *audit.Entry {
	e := &audit.Entry{Event: audit.EventKey, Outcome: audit.OK, Action: action, Identity: "k", KeyID: keyID}
	e.PreviousKeyID = previous
	return e
}

func revocation(keyID string) *audit.Entry { return keyEntry(audit.ActionRevoke, keyID, "") }

func signed(keyID, by string) *audit.Entry {
	return &audit.Entry{Event: audit.EventSign, Outcome: audit.OK, Identity: "k", KeyID: keyID, Interceptor: by}
}

func record(t *testing.T, r *hosttest.Process, entries ...*audit.Entry) (head journal.Head) {
	t.Helper()
	for _, e := range entries {
		var err error
		head, err = r.Chain.Record(t.Context(), e)
		testkit.OK(t, err)
	}
	return head
}

// padding is large enough to have the state cached.
func padding() *audit.Entry {
	return &audit.Entry{Event: audit.EventAccess, Subject: strings.Repeat("x", 40<<10)}
}

// wantRevoked asks both a reader and a writer which of the keys a, b and c are revoked.
func wantRevoked(t *testing.T, r *hosttest.Process, want string) {
	t.Helper()
	revoked := func(state *audit.State) (ids string) {
		for _, id := range []string{"a", "b", "c"} {
			if !state.Revoked("k", id).IsZero() {
				ids += id
			}
		}
		return ids
	}
	hosttest.Equal(t, "revoked for a reader", revoked(testkit.Must(r.Chain.State(t.Context()))), want)
	_, err := r.Chain.Append(t.Context(), func(turn chain.Turn) (*audit.Entry, error) {
		hosttest.Equal(t, "revoked for a writer", revoked(turn.State), want)
		return nil, nil
	})
	testkit.OK(t, err)
}

func TestWhatEntriesAddUpTo(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	refused := revocation("b")
	refused.Outcome, refused.Subject = audit.Refused, `"outcome":"ok"`
	receipt := func(number int64) *audit.Entry {
		e := signed("b", "hsm")
		e.LedgerID, e.SequenceNumber = "ledger", number
		return e
	}
	record(t, r, keyEntry("generate", "a", ""), signed("a", "pem"), keyEntry("rotate", "b", "a"),
		revocation("a"), revocation("a"), refused, receipt(7), receipt(6))
	for _, state := range []*audit.State{r.Chain.Recent(), testkit.Must(r.Another(t).Chain.State(t.Context()))} {
		a, b := state.Key("k", "a"), state.Key("k", "b")
		current, _ := state.Current("k")
		hosttest.Equal(t, "the entry that pinned a", a.Pinned.Seq, 1)
		hosttest.Equal(t, "the entry that retired a", a.Retired.Seq, 3)
		hosttest.Equal(t, "the successor of a", a.Successor, "b")
		hosttest.Equal(t, "a is guarded", a.Guarded, false)
		hosttest.Equal(t, "the entry that revoked a, under another name", state.Revoked("other", "a").Seq, 4)
		hosttest.Equal(t, "revoked keys", len(state.RevokedKeys()), 1)
		hosttest.Equal(t, "the holder of b", b.Holder, "hsm")
		hosttest.Equal(t, "b is guarded", b.Guarded, true)
		hosttest.Equal(t, "the current key", current, "b")
		hosttest.Equal(t, "the last receipt", state.LastReceipt("ledger"), 7)
	}
}

func TestAnOpaqueAlgorithmIsRevokedForOneIdentity(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	record(t, r, keyEntry("pin", "", ""), revocation(""))
	hosttest.Equal(t, "the entry that revoked it", r.Chain.Recent().Revoked("k", "").Seq, 2)
	hosttest.Equal(t, "another identity is unharmed", r.Chain.Recent().Revoked("other", "").IsZero(), true)
}

func TestAWriterSeesTheEntriesOfOthers(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	record(t, r, revocation("a"))
	wantRevoked(t, r, "a")
	record(t, r.Another(t), revocation("b"))
	wantRevoked(t, r, "ab")
}

func TestTheCacheIsOnlyACache(t *testing.T) {
	t.Parallel()
	cacheOf := func(r *hosttest.Process) []byte {
		r.Close()
		return testkit.Must(os.ReadFile(r.Log.Live().Name() + ".state"))
	}
	foreign := hosttest.Start(t)
	record(t, foreign, revocation("c"), padding())
	first := hosttest.Start(t)
	record(t, first, revocation("a"), padding())
	stale := cacheOf(first)
	second := first.Another(t)
	record(t, second, revocation("b"), padding())
	good := cacheOf(second)
	if bytes.Equal(stale, good) {
		t.Fatal("the cache was not renewed")
	}
	for name, cache := range map[string][]byte{
		"good": good, "stale": stale, "lost": nil, "cut": good[:len(good)/2],
		"edited": bytes.Replace(good, []byte(`"b"`), []byte(`"c"`), 1), "of another chain": cacheOf(foreign),
	} {
		t.Run(name, func(t *testing.T) {
			r := first.Another(t)
			testkit.OK(t, r.Log.Live().Save(t.Context(), store.FoldedState, cache))
			wantRevoked(t, r, "ab")
		})
	}
}

func TestTheCacheSavesReadingTheLinesBeforeIt(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	record(t, r, revocation("a"), padding())
	r.Close()
	path := r.Log.Live().Name()
	testkit.WriteFile(t, path, strings.Replace(string(testkit.Must(os.ReadFile(path))), "revoke", "xxxxxx", 1))
	hosttest.Equal(t, "revoked keys", len(testkit.Must(r.Another(t).Chain.State(t.Context())).RevokedKeys()), 1)
}

func TestAReaderCachesALongChainUnlessItIsReadOnly(t *testing.T) {
	t.Parallel()
	writer := hosttest.Start(t)
	record(t, writer, revocation("a"))
	for testkit.Must(writer.Chain.Head(t.Context())).Offset < 2<<20 {
		record(t, writer, padding())
	}
	writer.Close()
	path := writer.Log.Live().Name()
	testkit.OK(t, os.Remove(path+".state"))
	for _, readOnly := range []bool{true, false} {
		reader := startWith(t, *writer.Site, chain.Options{ReadOnly: readOnly})
		testkit.Must(reader.Chain.State(t.Context()))
		reader.Close()
		_, err := os.Stat(path + ".state")
		hosttest.Equal(t, "there is a cache", err == nil, !readOnly)
	}
	testkit.WriteFile(t, path, strings.Replace(string(testkit.Must(os.ReadFile(path))), "revoke", "xxxxxx", 1))
	hosttest.Equal(t, "revoked keys", len(testkit.Must(writer.Another(t).Chain.State(t.Context())).RevokedKeys()), 1)
}

func TestDamageInOneLineHidesNoRevocationInAnother(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	record(t, r, revocation("a"), revocation("b"), signed("c", "hsm"))
	r.Close()
	path := r.Log.Live().Name()
	testkit.WriteFile(t, path, strings.Replace(string(testkit.Must(os.ReadFile(path))), `{"action"`, `#"action"`, 1))
	wantRevoked(t, r.Another(t), "b")
}

func TestTheStateFollowsTheFileAfterAFailedCommit(t *testing.T) {
	t.Parallel()
	for want, hook := range map[string]func(*hosttest.Process) *hosttest.Hook{
		"a":  func(r *hosttest.Process) *hosttest.Hook { return &r.Writes },
		"ab": func(r *hosttest.Process) *hosttest.Hook { return &r.Syncs },
	} {
		r := hosttest.Start(t)
		record(t, r, revocation("a"))
		hook(r).Fail(syscall.ENOSPC)
		failing := revocation("b")
		failing.Subject = padding().Subject
		_, err := r.Chain.Record(t.Context(), failing)
		hosttest.WantError(t, err, interceptor.Unavailable, "no space left")
		hook(r).Fail(nil)
		testkit.OK(t, r.Chain.Ready(t.Context()))
		hosttest.Equal(t, "recently revoked keys", len(r.Chain.Recent().RevokedKeys()), len(want))
		wantRevoked(t, r, want)
		r.Close()
		wantRevoked(t, r.Another(t), want)
	}
}

func TestAReaderSeesNoEntryBeforeItIsDurable(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	record(t, r, revocation("a"))
	reached, release := r.Syncs.Stall(t)
	wait := hosttest.Go(func() (journal.Head, error) { return r.Chain.Record(t.Context(), revocation("b")) })
	<-reached
	hosttest.Equal(t, "revoked keys", len(testkit.Must(r.Chain.State(t.Context())).RevokedKeys()), 1)
	durable := testkit.Must(store.HoldSource(t.Context(), r.Log.Live(), nil))
	hosttest.Equal(t, "lines", durable.Head.Size, 2)
	release()
	testkit.Must(wait())
	wantRevoked(t, r, "ab")
}

func TestRevocationsInArchivesAndBranchesStillCount(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	head := record(t, r, revocation("a"))
	archived := testkit.Must(os.ReadFile(r.Log.Live().Name()))
	branch := testkit.Must(chain.Place(revocation("b"), head))
	draft := testkit.Must(r.Log.Draft(t.Context()))
	testkit.Must(draft.Add(t.Context(), head.Origin, bytes.NewReader(archived)))
	testkit.OK(t, draft.AddBranch(t.Context(), head.Origin, bytes.NewReader(append(branch, '\n'))))
	genesis, _, err := journal.NewGenesis(&head, nil)
	testkit.OK(t, err)
	testkit.Must(draft.Commit(t.Context(), append(genesis, '\n')))
	wantRevoked(t, r, "ab")
	wantRevoked(t, r.Another(t), "ab")
}
