package postgres

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/store/storetest"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

var (
	add         = storetest.Add
	wantError   = storetest.WantError
	wantStopped = storetest.WantStopped
)

func TestALostCommitFailsAndGivesNoNumberTwice(t *testing.T) {
	ctx, p := t.Context(), newPlace(t, pgtest.Shared(t))
	x := newProxy(p)
	s := x.open(t)
	for f, stored := range map[fault]int{loseRequest: 0, loseAnswer: 1} {
		text := fmt.Sprint("fault ", f)
		before := testkit.Must(s.chain.Head(ctx))
		x.next.Store(int32(f))
		_, err := s.chain.Append(ctx, storetest.Entry(text))
		wantError(t, err, interceptor.Unavailable, "cannot use the database")
		storetest.Equal(t, "the next size", add(t, s.chain, "next").Size, before.Size+int64(stored)+1)

		// A keyring shares the fate of its entry.
		testkit.OK(t, s.keyrings.Update(ctx, "k", storetest.Set("old", ""), nil))
		x.next.Store(int32(f))
		err = s.keyrings.Update(ctx, "k", storetest.Set("new", ""), storetest.Recording(ctx, text))
		wantError(t, err, interceptor.Unavailable, "cannot use the database")
		storetest.Equal(t, "the keyring has changed", string(testkit.Must(s.keyrings.Read(ctx, "k")).JSON) == "new", stored == 1)
		storetest.Equal(t, "entries of "+text, storetest.Count(t, s.chain.Live(), text), 2*stored)
	}
	storetest.Verify(t, s.chain.Live())
}

func TestAFrozenHolderIsOutlasted(t *testing.T) {
	server := pgtest.Shared(t)
	var wg sync.WaitGroup // the two only wait, so they do that together
	defer wg.Wait()
	for name, f := range map[string]fault{"between statements": freezeBefore, "within a statement": freezeWithin} {
		wg.Go(func() {
			t.Run(name, func(t *testing.T) {
				p := newPlace(t, server)
				x := newProxy(p)
				holder, failed := x.open(t), make(chan error, 1)
				x.next.Store(int32(f))
				go func() {
					_, err := holder.chain.Append(t.Context(), storetest.Entry("frozen"))
					failed <- err
				}()
				<-x.frozen
				add(t, p.open(pgtest.Signer).chain, "other")
				x.thaw()
				wantError(t, <-failed, interceptor.Unavailable, "cannot use the database")
				storetest.Equal(t, "the holder's next size", add(t, holder.chain, "thawed").Size, 4)
				storetest.Equal(t, "frozen entries", storetest.Count(t, holder.chain.Live(), "frozen"), 0)
			})
		})
	}
}

func TestARestoredDumpStopsEveryReplica(t *testing.T) {
	p := newPlace(t, pgtest.Shared(t))
	first := p.open(pgtest.Signer)
	add(t, first.chain, "kept")
	restore := p.Dump()
	add(t, first.chain, "lost")
	restore()

	wantStopped(t, open(t, Options{URL: p.URL(pgtest.Signer), Before: first}).chain, "this process covers 3")
	p.Exec(pgtest.Owner, "DELETE FROM sealhost.marks")
	wantStopped(t, p.open(pgtest.Signer).chain, "the size mark "+p.memos)
	wantStopped(t, first.chain, "accept-loss")
	wantStopped(t, open(t, Options{URL: p.URL(pgtest.Signer)}).chain, "a replica covers 3")
}

func TestAMachineAtAnotherDatabaseStopsOnlyItself(t *testing.T) {
	server := pgtest.Shared(t)
	ours, theirs := newPlace(t, server), newPlace(t, server)
	add(t, ours.open(pgtest.Signer).chain, "ours")
	theirs.memos = ours.memos
	stray := theirs.open(pgtest.Signer)
	wantStopped(t, stray.chain, "is missing or empty")
	wantError(t, stray.CheckEmpty(t.Context()), interceptor.Unavailable, "is missing or empty")
	other := open(t, Options{URL: theirs.URL(pgtest.Signer)})
	add(t, other.chain, "theirs")
	wantStopped(t, stray.chain, "was replaced")
	wantStopped(t, stray.chain, "check the URL")
	add(t, other.chain, "theirs")
}

func TestWhatTheOwnerChangesShows(t *testing.T) {
	ctx, p := t.Context(), newPlace(t, pgtest.Shared(t))
	s := p.open(pgtest.Signer)
	starts := []int64{0, testkit.Must(s.chain.Head(ctx)).Offset}
	for range 5 {
		starts = append(starts, add(t, s.chain, "entry").Offset)
	}
	owner := p.Connect(pgtest.Owner)
	testkit.Must(owner.Exec(ctx, "CREATE TEMP TABLE saved AS TABLE sealhost.lines"))
	for _, change := range []string{
		"DELETE FROM sealhost.lines",
		"UPDATE sealhost.lines SET line = overlay(line PLACING 'X' FROM length(line) - 5)",
		"UPDATE sealhost.lines SET line = line || ' '",
		"UPDATE sealhost.lines SET line = substr(line, 2)",
		"UPDATE sealhost.lines SET line = ''",
		"UPDATE sealhost.lines SET start = start + 1",
	} {
		for _, seq := range []int{0, 2, 5} {
			testkit.Must(owner.Exec(ctx, change+" WHERE start = $1", starts[seq]))
			_, err := journal.Scan(bytes.NewReader(storetest.Bytes(t, s.chain.Live())), journal.Head{}, nil)
			_, found := errors.AsType[*journal.Fault](err)
			if seq == 5 { // no line follows it, so only the marks know
				_, err = store.HoldSource(ctx, s.chain.Live(), testkit.Must(s.chain.Marks(ctx)))
				found = store.IsLoss(err)
				wantStopped(t, s.chain, "postgres:chain")
			}
			storetest.Equal(t, fmt.Sprintf("%s at line %d shows", change, seq), found, true)
			testkit.Must(owner.Exec(ctx, "DELETE FROM sealhost.lines; INSERT INTO sealhost.lines TABLE saved"))
		}
	}
	storetest.Equal(t, "the size once the rows are back", add(t, s.chain, "entry").Size, 7)
}

func TestAStricterDefaultIsolationChangesNothing(t *testing.T) {
	ctx, p := t.Context(), newPlace(t, pgtest.Shared(t))
	p.Exec(pgtest.Owner, "ALTER DATABASE "+p.Name+" SET default_transaction_isolation = serializable")
	var wg sync.WaitGroup
	head := add(t, p.open(pgtest.Signer).chain, "first")
	for range 3 {
		s := p.open(pgtest.Signer)
		wg.Go(func() {
			for n := range 10 {
				_, err := s.chain.Append(ctx, storetest.Entry("entry"))
				note := append(storetest.Note(head), strings.Repeat("\n", n)...)
				err = errors.Join(err, s.chain.Live().AddNote(ctx, head.Size, note))
				storetest.Equal(t, "the error", err, nil)
			}
		})
		wg.Go(func() {
			for range 20 {
				storetest.Equal(t, "the error of Save", s.chain.Live().Save(ctx, store.FoldedState, []byte("state")), nil)
			}
		})
	}
	wg.Wait()
	storetest.Equal(t, "lines", storetest.Verify(t, p.open(pgtest.Signer).chain.Live()).Size, 32)
}

func TestUpdatesGrowsWhenAReadFindsAnothersChange(t *testing.T) {
	ctx, p := t.Context(), newPlace(t, pgtest.Shared(t))
	s := p.open(pgtest.Signer)
	testkit.Must(s.keyrings.Identities(ctx))
	before := s.keyrings.Updates()
	testkit.OK(t, p.open(pgtest.Signer).keyrings.Update(ctx, "k", storetest.Set("revoked", ""), nil))
	testkit.Must(s.keyrings.Read(ctx, "k"))
	add(t, s.chain, "entry")
	storetest.Equal(t, "it has grown", s.keyrings.Updates() > before, true)
}

func TestAnEmptyDatabaseAsksBeforeItsFirstLine(t *testing.T) {
	p := newPlace(t, pgtest.Shared(t))
	refusal := errors.New("the folders have a record")
	s := open(t, Options{URL: p.URL(pgtest.Signer), MayStart: func(context.Context) error { return refusal }})
	storetest.Equal(t, "the chain's error", s.chain.Ready(t.Context()), refusal)
	storetest.Equal(t, "the ledger's error", s.ledger.Ready(t.Context()), refusal)
	testkit.OK(t, s.CheckEmpty(t.Context()))
	add(t, p.open(pgtest.Signer).chain, "another replica")
	add(t, s.ledger, "entry")
}

// The server keeps a function's plans, and makes them while the table is small.
func TestNoPlanReadsAllLines(t *testing.T) {
	ctx, p := t.Context(), newPlace(t, pgtest.Shared(t))
	add(t, p.open(pgtest.Signer).chain, "entry")
	for _, analyze := range []string{"", "ANALYZE sealhost.lines"} {
		owner := p.Connect(pgtest.Owner)
		work := func() (rows int64) {
			const fetched = `SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'lines'`
			var before int64
			testkit.Must(owner.Exec(ctx, "BEGIN"))
			testkit.OK(t, owner.QueryRow(ctx, fetched).Scan(&before))
			testkit.Must(owner.Exec(ctx, `SELECT sealhost.look(1, 0), sealhost.read(1, 50, 90), sealhost.append(1, sealhost.size(1), '{line}')`))
			testkit.OK(t, owner.QueryRow(ctx, fetched).Scan(&rows))
			testkit.Must(owner.Exec(ctx, "COMMIT"))
			return rows - before
		}
		testkit.Must(owner.Exec(ctx, "TRUNCATE sealhost.lines; SELECT sealhost.append(1, 0, '{one, two}');"+analyze))
		testkit.Must(owner.Exec(ctx, "SELECT sealhost.look(1, 0) FROM generate_series(1, 10)"))
		p.Exec(pgtest.Signer, `SELECT sealhost.append(1, sealhost.size(1), array_fill(repeat('x', 200)::bytea, '{3000}'))`)
		if rows := work(); rows > 100 {
			t.Errorf("after %q, one commit reads %d rows", analyze, rows)
		}
	}
}

func TestAnEncoderWhoseReadStallsEndsAtItsDeadline(t *testing.T) {
	p := newPlace(t, pgtest.Shared(t))
	proxy := p.Proxy(pgtest.Signer)
	s := open(t, Options{URL: proxy.URL})
	add(t, s.chain, strings.Repeat("x", 20<<10)) // more than a commit reads by itself
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	start := time.Now()
	_, err := s.chain.Append(ctx, func(tail *store.Tail) ([]byte, error) {
		proxy.StallAt("")
		_, err := tail.Lines.ReadAt(make([]byte, 1), 1)
		return nil, err
	})
	wantError(t, err, interceptor.Unavailable, "in time")
	storetest.Equal(t, "it ends before the store's own limit", time.Since(start) < store.DefaultTimeout/2, true)
	proxy.Resume()
	add(t, s.chain, "it goes on")
}
