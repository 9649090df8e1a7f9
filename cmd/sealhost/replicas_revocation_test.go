package main

import (
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/slow"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// newcomer returns a machine that has seen nothing of the record, with the owner's URL.
func (f *fleet) newcomer() *workspace {
	w := newWorkspace(f.t)
	w.env = f.owner().env
	return w
}

func (f *fleet) keyID(identity string) string {
	return firstGroup(`active +(\w+)`, f.run("key", "show", identity))
}

// failOverTo loses all that the primary got after the standby was killed.
func (f *fleet) failOverTo(standby *pgtest.Server) {
	f.db.Server.Kill()
	standby.Restart()
	standby.Promote()
	f.db = &pgtest.Database{Server: standby, Name: f.db.Name}
}

func TestAFailoverUndoesNoRevocation(t *testing.T) {
	slow.Test(t)
	revoked := func(t *testing.T, running int) (f *fleet, replicas []*site) {
		f = newFleet(t, nil)
		f.moveTo(pgtest.Start(t))
		standby := f.withStandby()
		standby.Kill()
		for range running {
			replicas = append(replicas, f.startReplica())
		}
		f.run("key", "revoke", "k")
		f.failOverTo(standby)
		return f, replicas
	}
	t.Run("idle replicas", func(t *testing.T) {
		f, replicas := revoked(t, 2)
		for _, r := range replicas {
			r.refusesAll()
			r.answers("/v1/identity/k/public_key", http.StatusNotFound, "")
		}
		f.startReplica().refusesAll()
	})
	t.Run("only the machine that revoked", func(t *testing.T) {
		f, _ := revoked(t, 0)
		ignorant := f.startReplica()
		f.says(exitFailed, "fail  chain", "doctor")
		ignorant.refusesAll()
		f.newcomer().says(0, "of k is revoked", "audit", "accept-loss", "--reason", "a failover")
		ignorant.shows("/readyz", `"ready":true`)
		ignorant.sign(http.StatusForbidden)
	})
}

func testAcceptingALossCarriesRevocationsOver(t *testing.T, server *pgtest.Server) {
	f, a, b := startFleet(t, server, nil)
	restore := f.db.Dump()
	f.run("key", "generate", "later")
	onA, onB, k, later := f.loadOn(a), f.loadOn(b), f.keyID("k"), f.keyID("later")
	f.flows(onA, onB)
	f.run("key", "revoke", "k")
	f.run("key", "revoke", "later")
	f.remove(".aes/audit.mark") // so only the replicas remember
	signed := onA.signed.Load() + onB.signed.Load()
	restore()

	said := f.newcomer().run("audit", "accept-loss", "--reason", "an old dump")
	for _, id := range []string{k, later} {
		if !strings.Contains(said, "carried over: the key "+id) {
			t.Errorf("the revocation of %s is not listed:\n%s", id, said)
		}
	}
	for _, r := range []*site{a, b, f.startReplica()} {
		r.shows("/readyz", `"ready":true`)
		r.sign(http.StatusForbidden)
	}
	if more := onA.signed.Load() + onB.signed.Load() - signed; more > 0 {
		t.Errorf("the revoked key signed %d times", more)
	}
	f.newcomer().says(exitFailed, "is revoked", "key", "pin", "later")
}

func testAMachineThatOnlyReadsTellsWhatItRemembers(t *testing.T, server *pgtest.Server) {
	f := newFleet(t, nil)
	f.moveTo(server)
	restore, other := f.db.Dump(), f.newcomer()
	f.run("key", "revoke", "k")
	other.write("blob", "text")
	other.exits(exitFailed, "sign-blob", "blob", "-i", "k")
	other.remove(".aes/audit.mark/postgres-chain.findings")
	restore()
	other.run("audit", "accept-loss", "--reason", "an old dump")
	r := f.startReplica()
	r.sign(http.StatusOK)

	f.says(0, "revoked", "key", "list")
	f.eventually("the entry", func() bool { return strings.Contains(f.run("audit", "log"), "revoke k") })
	r.sign(http.StatusForbidden)
	f.eventually("the pin", func() bool { return f.command("audit", "verify").Run() == nil })
}

func testADumpFromBeforeALossStopsEveryReplica(t *testing.T, server *pgtest.Server) {
	f, a, b := startFleet(t, server, nil)
	restore := f.db.Dump()
	a.work()
	restore()
	f.owner().run("audit", "accept-loss", "--reason", "the first time")
	a.shows("/readyz", `"ready":true`)
	f.run("key", "revoke", "k")
	f.remove(".aes/audit.mark")
	a.server.kill()
	b.server.kill()

	restore()
	a.start()
	a.refusesAll()
	late := f.startReplica()
	late.refusesAll()
	f.newcomer().says(exitFailed, "was replaced", "audit", "verify")
	f.newcomer().says(0, "of k is revoked", "audit", "accept-loss", "--reason", "the second time")
	for _, r := range []*site{a, late} {
		r.shows("/readyz", `"chain":true`)
		r.sign(http.StatusForbidden)
	}
}

func testARevocationOnAStoppedDatabase(t *testing.T, server *pgtest.Server) {
	f, a, _ := startFleet(t, server, nil)
	restore, k := f.db.Dump(), f.keyID("k")
	a.sign(http.StatusOK)
	restore()
	a.refusesAll()
	a.answers("/v1/identity/k/jwks.json", http.StatusOK, k)

	f.says(0, "gets the entry once it goes on", "key", "revoke", "k")
	if _, keys := a.ask("/v1/identity/k/jwks.json", ""); strings.Contains(keys, k) {
		t.Errorf("a revoked key is served: %s", keys)
	}
	f.newcomer().says(0, k, "audit", "accept-loss", "--reason", "an old dump")
	f.says(0, "revoke k", "audit", "log")
}

func testARevocationWaitsForEachRunningReplica(t *testing.T, server *pgtest.Server) {
	f, frozen, killed := startFleet(t, server, nil)
	killed.server.kill()
	testkit.OK(t, frozen.server.Process.Signal(syscall.SIGSTOP))
	f.says(exitUnfinished, "a replica does not answer: process ", "key", "revoke", "k")
	testkit.OK(t, frozen.server.Process.Signal(syscall.SIGCONT))
	f.says(0, "revoked k", "key", "revoke", "k")
}

func testADeletedRowStopsEveryReplica(t *testing.T, server *pgtest.Server) {
	f, a, b := startFleet(t, server, nil)
	for range 4 {
		a.work()
	}
	f.run("audit", "checkpoint")
	f.db.Exec(pgtest.Owner, `CREATE TABLE sealhost.taken AS SELECT * FROM sealhost.lines WHERE volume = 1 ORDER BY start OFFSET 8 LIMIT 1;
		DELETE FROM sealhost.lines WHERE (volume, start) IN (SELECT volume, start FROM sealhost.taken)`)
	f.says(exitFailed, "line 9", "audit", "verify")
	f.db.Exec(pgtest.Owner, "DELETE FROM sealhost.derived")
	for _, r := range []*site{a, b, f.startReplica()} {
		r.sign(http.StatusServiceUnavailable)
	}

	f.db.Exec(pgtest.Owner, "INSERT INTO sealhost.lines SELECT * FROM sealhost.taken")
	a.work()
	b.work()
	f.audited()
}

// A commit that gives up waiting for its standby shows on the primary all the same.
func TestAStalledStandbyThatTakesOverLosesNothing(t *testing.T) {
	slow.Test(t)
	f := newFleet(t, nil)
	f.moveTo(pgtest.Start(t))
	f.db.Exec(pgtest.Admin, "ALTER ROLE "+pgtest.Signer+" SET client_min_messages = error")
	standby := f.withStandby()
	f.db.Server.Restart("synchronous_standby_names=*")
	a, b := f.startReplica(), f.startReplica()
	a.work()
	b.shows("/readyz", `"ready":true`)

	standby.Kill()
	admin, refused := f.db.Connect(pgtest.Admin), make(chan string, 1)
	cancelCommits := func() int64 {
		const sql = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
		return testkit.Must(admin.Exec(t.Context(), sql)).RowsAffected()
	}
	go func() { refused <- a.sign(http.StatusServiceUnavailable) }()
	f.eventually("the refusal", func() bool { return cancelCommits() >= 0 && len(refused) > 0 })
	f.eventually("the other replica to look", func() bool {
		cancelCommits()
		return strings.Contains(readDoc(b.server.log), "standby has not confirmed")
	})

	f.failOverTo(standby)
	for _, r := range []*site{a, b} {
		r.shows("/readyz", `"ready":true`)
		r.work()
	}
	f.audited()
}
