package main

import (
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/slow"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// Two servers on one token and one database sign and seal, while one of them and
// then the database is killed.
func TestKillAReplicaAndTheDatabase(t *testing.T) {
	slow.Test(t)
	rounds := 1
	if *long {
		rounds = 40
	}
	f := newFleet(t, withToken)
	f.client.keep([]byte(f.run("sign-blob", "blob", "-i", "k", "--json")))
	f.run("psi", "seal", "actions.jsonl", "--output", "receipts.jsonl")
	f.write("before.note", f.run("audit", "checkpoint"))
	f.moveTo(pgtest.Start(t))
	// The replicas have only the configuration and the token.
	testkit.OK(t, os.Rename(f.registry, f.path("set-aside")))
	f.remove(".aes")

	victim, other := f.startReplica(), f.startReplica()
	onVictim, onOther := f.loadOn(victim), f.loadOn(other)
	for range rounds {
		f.flows(onVictim, onOther)
		victim.server.kill()
		onVictim.stop()
		f.flows(onOther)
		victim.start()
		onVictim = f.loadOn(victim)
		f.flows(onVictim, onOther)

		f.db.Server.Kill()
		f.grows(&onOther.failed)
		f.db.Server.Restart()
		victim, other, onVictim, onOther = other, victim, onOther, onVictim
	}
	f.flows(onVictim, onOther)
	onVictim.stop()
	onOther.stop()
	f.audited("--checkpoint", f.path("before.note"))
}

func TestReplicasWaitForTheirDatabase(t *testing.T) {
	slow.Test(t)
	f := newFleet(t, nil)
	f.moveTo(pgtest.Start(t))
	running := f.startReplica()
	running.work()
	f.db.Server.Kill()
	started := f.startReplica()
	for _, r := range []*site{running, started} {
		f.hidesURL("the answer", r.sign(http.StatusServiceUnavailable)+r.seal(http.StatusServiceUnavailable))
		r.shows("/readyz", `"ready":false`)
		r.answers("/readyz", http.StatusServiceUnavailable, `"chain":false`)
		r.answers("/v1/identity/k/public_key", http.StatusServiceUnavailable, "")
		r.answers("/healthz", http.StatusOK, "")
	}
	running.reload()
	f.hidesURL("the error", f.exits(exitUnfinished, "sign-blob", "blob", "-i", "k")+f.exits(exitFailed, "doctor"))

	f.db.Server.Restart()
	for _, r := range []*site{running, started} {
		r.shows("/readyz", `"ready":true`)
		r.work()
	}
	f.audited()
}

// freezeHoldingALog stops the only server that has load, in the midst of a commit.
func (f *fleet) freezeHoldingALog(r *site) {
	conn := f.db.Connect(pgtest.Admin)
	f.eventually("the replica to freeze with a lock", func() bool {
		testkit.OK(f.t, r.server.Process.Signal(syscall.SIGSTOP))
		time.Sleep(20 * time.Millisecond) // a commit that was sent ends without its sender
		var held bool
		testkit.OK(f.t, conn.QueryRow(f.t.Context(), `SELECT EXISTS (SELECT FROM pg_locks JOIN pg_stat_activity USING (pid)
			WHERE locktype = 'advisory' AND granted AND datname = current_database() AND wait_event_type = 'Client')`).Scan(&held))
		if !held {
			testkit.OK(f.t, r.server.Process.Signal(syscall.SIGCONT))
		}
		return held
	})
}

func testAFrozenReplicaStopsNoOther(t *testing.T, server *pgtest.Server) {
	f, frozen, other := startFleet(t, server, nil)
	onFrozen := f.loadOn(frozen)
	f.flows(onFrozen)
	f.freezeHoldingALog(frozen)
	onOther := f.loadOn(other)
	f.flows(onOther)
	testkit.OK(t, frozen.server.Process.Signal(syscall.SIGCONT))
	f.flows(onFrozen, onOther)
	onFrozen.stop()
	f.finish(onOther)
	f.audited()
}

func (s *site) refusesAll() {
	s.t.Helper()
	s.sign(http.StatusServiceUnavailable)
	s.seal(http.StatusServiceUnavailable)
	s.shows("/readyz", `"chain":false`)
}

func testARestoredDumpStopsEveryReplica(t *testing.T, server *pgtest.Server) {
	f, a, b := startFleet(t, server, nil)
	b.work()
	restore := f.db.Dump()
	a.work()

	// Each restore also takes away the mark that a has left for the others.
	for _, upset := range []func(*site){func(*site) {}, upsets["reload"], upsets["kill"]} {
		restore()
		upset(a)
		a.refusesAll()
		b.refusesAll()
	}
	f.startReplica().refusesAll()
	f.says(exitUnfinished, "accept-loss", "sign-blob", "blob", "-i", "k")
	f.says(exitFailed, "fail  chain", "doctor")
	f.exits(exitFailed, "audit", "verify")

	f.says(exitUsage, "the database's owner", "audit", "accept-loss", "--reason", "an old dump")
	f.owner().run("audit", "accept-loss", "--reason", "an old dump")
	f.client.received.Clear()
	for _, r := range []*site{a, b} {
		r.shows("/readyz", `"ready":true`)
		r.work()
	}
	f.says(0, "an old dump", "audit", "log", "--json")
	f.run("doctor")
	f.audited()
}

func testTheMirrorMendsARestoredDump(t *testing.T, server *pgtest.Server) {
	f := newFleet(t, withMirror)
	f.moveTo(server)
	lost := f.startReplica()
	lost.sign(http.StatusOK)
	restore := f.db.Dump()
	lost.sign(http.StatusOK)
	f.run("key", "revoke", "issuer")
	lost.server.kill()
	f.remove(".aes/audit.mark")
	restore()

	// No machine that saw the later lines is left.
	fresh := f.startReplica()
	fresh.refusesAll()
	f.owner().says(0, "restored", "audit", "restore")
	fresh.sign(http.StatusOK)
	fresh.seal(http.StatusForbidden)
	fresh.server.drain()
	f.lostNothing()
	f.says(0, "lags by 0", "audit", "verify", "--mirror")
}

// cutAtKeyring passes a connection on, and hangs up on the client in place of the
// answer to a commit that adds a keyring. It waits for that answer: a client that
// loses its connection cancels the statement, which could stop the commit.
func cutAtKeyring(client net.Conn, address string, cuts *atomic.Int64) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	var committing atomic.Bool
	go func() {
		defer server.Close()
		for buffer := make([]byte, 64<<10); ; {
			n, err := client.Read(buffer)
			if err != nil {
				return
			}
			if request := string(buffer[:n]); strings.Contains(request, "COMMIT") && strings.Contains(request, "BEGIN PUBLIC KEY") {
				committing.Store(true)
			}
			_, _ = server.Write(buffer[:n])
		}
	}()
	for buffer := make([]byte, 64<<10); ; {
		n, err := server.Read(buffer)
		switch {
		case err != nil:
			return
		case !committing.Load():
			_, _ = client.Write(buffer[:n])
		case strings.Contains(string(buffer[:n]), "COMMIT"):
			cuts.Add(1)
			return
		}
	}
}

func testALostAnswerToACommitIsLookedUp(t *testing.T, server *pgtest.Server) {
	f := newFleet(t, nil)
	f.moveTo(server)
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	var cuts atomic.Int64
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go cutAtKeyring(client, server.Address(), &cuts)
		}
	}()
	f.withURL(strings.Replace(f.db.URL(pgtest.Signer), server.Address(), listener.Addr().String(), 1)).
		says(0, "pinned new", "key", "generate", "new")
	if cuts.Load() != 1 {
		t.Errorf("%d answers were lost, want one", cuts.Load())
	}
	f.run("sign-blob", "blob", "-i", "new")
}
