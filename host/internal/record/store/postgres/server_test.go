package postgres

import (
	"testing"
	"time"

	"github.com/sealhost/sealhost/host/internal/record/store/storetest"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func refuses(t *testing.T, s *Store, phrase string) {
	t.Helper()
	_, err := s.chain.Append(t.Context(), storetest.Entry("refused"))
	wantError(t, err, interceptor.Unavailable, phrase)
	wantError(t, s.chain.Ready(t.Context()), interceptor.Unavailable, phrase)
	problems := s.Inspect(t.Context())
	if len(problems) != 1 || !problems[0].Fails {
		t.Errorf("Inspect finds %+v, want one failure", problems)
	}
}

// One server goes through all of these, since making one is slow.
func TestAServerThatCrashesAndFailsOver(t *testing.T) {
	t.Parallel()
	// Only a commit that waits for its WAL has it written within the test.
	ctx, primary := t.Context(), pgtest.Start(t, "wal_writer_delay=10s", "shared_buffers=16MB")
	p := newPlace(t, primary)
	p.Exec(pgtest.Admin, "ALTER ROLE "+pgtest.Signer+" SET synchronous_commit = off")
	s := p.open(pgtest.Signer)
	add(t, s.chain, "first")
	testkit.OK(t, s.keyrings.Update(ctx, "k", storetest.Set("ring", ""), nil))
	head := add(t, s.chain, "before the crash")

	primary.Kill()
	refuses(t, s, "goes on by itself")
	storetest.Equal(t, "claimed while it is down", s.keyrings.Claimed(ctx, "k"), false)
	_, err := s.keyrings.Read(ctx, "k")
	wantError(t, err, interceptor.Unavailable, "cannot use the database")
	primary.Restart("fsync=off")
	refuses(t, s, "fsync = off")
	primary.Restart("fsync=on") // this breaks the pool's connections unseen
	storetest.Equal(t, "the head after the crashes", testkit.Must(s.chain.Head(ctx)), head)

	standby := &place{&pgtest.Database{Server: primary.Standby(), Name: p.Name}, t, p.memos}
	refuses(t, standby.open(pgtest.Signer), "as a standby is")
	standby.Server.Promote()
	add(t, s.chain, "only on the old primary")
	wantStopped(t, standby.open(pgtest.Signer).chain, "was cut")
	wantStopped(t, open(t, Options{URL: standby.URL(pgtest.Signer)}).chain, "a replica covers 4")
	add(t, s.chain, "the old primary has all lines")

	// A commit that stops waiting for its synchronous standby is no success.
	primary.Restart("synchronous_standby_names=absent")
	admin, failed := p.Connect(pgtest.Admin), make(chan error, 1)
	go func() {
		for { // the setting takes effect a moment after the start
			if _, err := s.chain.Append(ctx, storetest.Entry("unconfirmed")); err != nil {
				failed <- err
				return
			}
		}
	}()
	for timeout := time.Now().Add(time.Minute); len(failed) == 0; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(timeout) {
			t.Fatal("commits succeed without their standby")
		}
		testkit.Must(admin.Exec(ctx, "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"))
	}
	wantError(t, <-failed, interceptor.Unavailable, "standby has not confirmed")
}

func TestAnUnloggedTableIsRefused(t *testing.T) {
	p := newPlace(t, pgtest.Shared(t))
	s := p.open(pgtest.Signer)
	add(t, s.chain, "first")
	p.Exec(pgtest.Owner, "ALTER TABLE sealhost.lines SET UNLOGGED")
	refuses(t, s, "unlogged")
	p.Exec(pgtest.Owner, "ALTER TABLE sealhost.lines SET LOGGED")
	add(t, s.chain, "second")
}
