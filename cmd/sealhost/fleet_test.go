package main

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

const storeSettings = "[store]\npostgres = \"env:SEALHOST_DB\""

// A fleet is a site whose record moves into a database, and the replicas that
// then serve it. Each replica has a workspace of its own.
type fleet struct {
	*site
	db *pgtest.Database
	// onFiles is the configuration without [store].
	onFiles  string
	registry string // its folder

	mu       sync.Mutex
	receipts []*psi.Receipt // those given under load
}

// newFleet returns one whose record is still in files.
func newFleet(t *testing.T, settings func(*workspace)) *fleet {
	f := &fleet{site: newSite(t, func(w *workspace) {
		if settings != nil {
			settings(w)
		}
		w.configure("")
		if !strings.Contains(w.read("hsm/config.toml"), "[registry]") {
			w.configure(fmt.Sprintf("[registry]\ndir = %q", w.path(".aes/keys"))) // the replicas share its PEM keys
		}
		w.configure("[audit]\nidentity = \"notary\"")
	})}
	f.run("key", "generate", "notary")
	f.registry = firstGroup(`(?s)\[registry].*?\ndir = "(.*?)"`, f.read("hsm/config.toml"))
	f.onFiles = f.read("hsm/config.toml")
	return f
}

// startFleet returns one on a new database, with two replicas that serve.
func startFleet(t *testing.T, server *pgtest.Server, settings func(*workspace)) (f *fleet, a, b *site) {
	f = newFleet(t, settings)
	f.moveTo(server)
	return f, f.startReplica(), f.startReplica()
}

// withToken puts every key on one SoftHSM token.
func withToken(w *workspace) {
	w.withSoftHSM()
	w.write("hsm/config.toml", strings.Replace(w.read("hsm/config.toml"), "hsm-*", "*", 1))
}

// withURL returns the same workspace under another URL.
func (w *workspace) withURL(url string) *workspace { return w.with("SEALHOST_DB=" + url) }

// useDatabase configures a new database that has the schema.
func (w *workspace) useDatabase(server *pgtest.Server) *pgtest.Database {
	db := server.NewDatabase()
	w.configure(storeSettings)
	w.env = append(w.env, "SEALHOST_DB="+db.URL(pgtest.Signer))
	w.withURL(db.URL(pgtest.Owner)).says(0, "made the schema", "store", "init", "--role", pgtest.Signer)
	return db
}

func (f *fleet) moveTo(server *pgtest.Server) {
	f.db = f.useDatabase(server)
	f.says(0, "signs no more", "store", "import")
}

func (f *fleet) owner() *workspace { return f.withURL(f.db.URL(pgtest.Owner)) }

// withStandby starts one, and names both servers in the URL.
func (f *fleet) withStandby() *pgtest.Server {
	standby, primary := f.db.Server.Standby(), f.db.Server.Address()
	both := strings.Replace(f.db.URL(pgtest.Signer), primary, primary+","+standby.Address(), 1)
	f.workspace = f.withURL(both + "&target_session_attrs=read-write")
	return standby
}

// startReplica serves from an empty folder, with the fleet's configuration.
func (f *fleet) startReplica() *site {
	r := &site{workspace: newWorkspace(f.t), client: f.client, numbers: f.numbers}
	r.env = slices.Clone(f.env)
	r.start()
	f.t.Cleanup(func() {
		for _, log := range testkit.Must(filepath.Glob(r.path("serve-*.log"))) {
			f.hidesURL("a server's log", readDoc(log))
		}
	})
	return r
}

func (f *fleet) hidesURL(what, text string) {
	f.t.Helper()
	for _, secret := range []string{pgtest.Password, "postgres://" + pgtest.Signer, f.db.Name, f.db.Server.Address()} {
		if strings.Contains(text, secret) {
			f.t.Errorf("%s shows %q:\n%s", what, secret, text)
		}
	}
}

// A traffic is the signing and sealing load on one server.
type traffic struct {
	signed, sealed, failed atomic.Int64
	lastFailure            atomic.Value // a string
	stop                   func()
}

// loadOn has four callers sign and seal at the replica's present server.
func (f *fleet) loadOn(replica *site) *traffic {
	var done atomic.Bool
	var wg sync.WaitGroup
	r, load := *replica, &traffic{}
	post := func(path, body string, count *atomic.Int64, keep func([]byte)) {
		status, answer := r.ask(path, body)
		if status != http.StatusOK {
			load.lastFailure.Store(fmt.Sprint(status, " ", answer))
			load.failed.Add(1)
			backOff()
			return
		}
		keep([]byte(answer))
		count.Add(1)
	}
	for range 4 {
		wg.Go(func() {
			for !done.Load() {
				post("/v1/sign", `{"identity": "k", "data": "dGV4dA=="}`, &load.signed, f.client.keep)
				post("/v1/psi/seal", fmt.Sprintf(`{"digest": "sha256:%064x"}`, rand.Uint64()), &load.sealed, f.keepReceipt)
				if !*long {
					backOff() // other tests need the processor too
				}
			}
		})
	}
	load.stop = func() {
		done.Store(true)
		wg.Wait()
	}
	f.t.Cleanup(load.stop)
	return load
}

func backOff() { time.Sleep(time.Duration(rand.Int64N(int64(80 * time.Millisecond)))) }

func (f *fleet) keepReceipt(answer []byte) {
	receipt := new(psi.Receipt)
	if err := json.Unmarshal(answer, receipt); err != nil {
		f.t.Errorf("%v: %s", err, answer)
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.receipts = append(f.receipts, receipt)
}

// flows waits until each load has had more signatures and receipts.
func (f *fleet) flows(loads ...*traffic) {
	f.t.Helper()
	for _, load := range loads {
		signed, sealed := load.signed.Load(), load.sealed.Load()
		f.eventually("more signatures and receipts", func() bool { return load.signed.Load() > signed+8 && load.sealed.Load() > sealed+8 })
	}
}

// finish stops the loads, and demands that no request of theirs failed.
func (f *fleet) finish(loads ...*traffic) {
	f.t.Helper()
	for _, load := range loads {
		load.stop()
		if failed := load.failed.Load(); failed > 0 {
			f.t.Errorf("%d requests failed, the last with: %s", failed, load.lastFailure.Load())
		}
	}
}

// audited demands an export that verifies with these flags on a machine that has
// nothing else, and that has all that the callers were given, each number once.
func (f *fleet) audited(flags ...string) {
	f.t.Helper()
	auditor := newWorkspace(f.t)
	f.run("audit", "checkpoint")
	f.run("audit", "export", auditor.path("export"), "--ledger")
	auditor.says(0, "OK: no fault found", append([]string{"audit", "verify", "export"}, flags...)...)

	chain, recorded, seq := auditor.read("export/audit_chain.jsonl"), signatureHashes{}, int64(0)
	f.hidesURL("the chain", chain)
	for line := range strings.Lines(chain) {
		entry := testkit.Must(audit.ParseEntry([]byte(line)))
		if entry.Seq != seq {
			f.t.Fatalf("seq %d is in the place of %d", entry.Seq, seq)
		}
		seq++
		if entry.Outcome == audit.OK {
			recorded[entry.SignatureHash()] = true
		}
	}
	for signature := range f.client.received.Range {
		if !recorded.has(signature.(string)) {
			f.t.Fatalf("the signature %s is not in the export", signature)
		}
	}
	ledger := strings.Split(auditor.read("export/ledger/ledger.jsonl"), "\n")
	given := map[int64]bool{}
	for _, r := range f.receipts {
		switch number := r.SequenceNumber; {
		case !recorded.has(r.Signature):
			f.t.Fatalf("the signature of receipt %d is not in the export", number)
		case r.LedgerID != f.receipts[0].LedgerID:
			f.t.Fatalf("receipts came from %s and from %s", r.LedgerID, f.receipts[0].LedgerID)
		case given[number]:
			f.t.Fatalf("the number %d was given twice", number)
		case number >= int64(len(ledger)) || !strings.Contains(ledger[number], r.DecisionHash):
			f.t.Fatalf("the exported ledger lacks receipt %d", number)
		}
		given[r.SequenceNumber] = true
	}
	f.t.Logf("%d signatures and %d receipts received, all among the %d lines", f.client.count.Load(), len(f.receipts), seq)
}
