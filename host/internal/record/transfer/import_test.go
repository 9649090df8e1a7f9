package transfer_test

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/notary/auditor"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/store/file"
	"github.com/sealhost/sealhost/host/internal/record/store/postgres"
	"github.com/sealhost/sealhost/host/internal/record/store/storetest"
	"github.com/sealhost/sealhost/host/internal/record/transfer"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

var wantError = storetest.WantError

// newSite returns an empty site, and a server for its databases.
func newSite(t *testing.T) (*hosttest.Site, *pgtest.Server) {
	server := pgtest.Shared(t)
	return hosttest.NewSiteIn(t, nil), server
}

// newDatabase returns an empty database, and its store with the signing role.
func newDatabase(t *testing.T, server *pgtest.Server) (*pgtest.Database, *postgres.Store) {
	db := server.NewDatabase()
	open := func(role string) *postgres.Store {
		s := testkit.Must(postgres.New(postgres.Options{URL: db.URL(role)}))
		t.Cleanup(func() { s.Close() })
		return s
	}
	testkit.Must(open(pgtest.Owner).Init(t.Context(), pgtest.Signer))
	return db, open(pgtest.Signer)
}

// newImport returns the import of a new process.
func newImport(site *hosttest.Site, to transfer.Database) *transfer.Import {
	p := site.Start()
	verify := func(context.Context) (faults, unread []string, err error) {
		report := p.Audit()
		return report.Faults, report.Unread, nil
	}
	return &transfer.Import{From: p.Store().(*file.Store), Pins: p.Keys.Registry(), To: to, Verify: verify, Ready: p.Chain.Ready, CheckLedger: p.Issuer.Check}
}

func run(t *testing.T, site *hosttest.Site, to transfer.Database) (*transfer.Imported, error) {
	return newImport(site, to).Run(t.Context())
}

// contents returns all that a store has, by a name that does not depend on the store.
func contents(t *testing.T, s store.Store) map[string]string {
	ctx, all := t.Context(), map[string]string{}
	for _, log := range []store.Log{s.Chain(), s.Ledger()} {
		for _, volume := range store.Read(ctx, log) {
			origin := testkit.Must(store.Genesis(ctx, volume)).Origin
			all[origin] = string(storetest.Bytes(t, volume))
			for _, branch := range testkit.Must(volume.Branches(ctx)) {
				all[origin+" branch "+string(storetest.Bytes(t, branch))] = "kept"
			}
			for _, name := range testkit.Must(volume.NoteNames(ctx)) {
				all[origin+" note "+string(testkit.Must(volume.Note(ctx, name)).Text)] = "kept"
			}
			if latest := testkit.Must(volume.LatestNote(ctx)); latest != nil {
				all[origin+" latest"] = string(latest.Text)
			}
		}
	}
	for _, identity := range testkit.Must(s.Keyrings().Identities(ctx)) {
		ring := testkit.Must(s.Keyrings().Read(ctx, identity))
		all[identity+" keyring"], all[identity+" PEM"] = string(ring.JSON), string(ring.PEM)
	}
	return all
}

func wantSame(t *testing.T, got, want store.Store) {
	t.Helper()
	has, wanted := contents(t, got), contents(t, want)
	for name := range wanted {
		storetest.Equal(t, name, has[name], wanted[name])
	}
	storetest.Equal(t, "parts", len(has), len(wanted))
}

func appendTo(t *testing.T, path, text string) {
	f := testkit.Must(os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0))
	defer f.Close()
	_, err := f.WriteString(text)
	testkit.OK(t, err)
}

func wantMoved(t *testing.T, p *hosttest.Process) {
	t.Helper()
	_, err := p.TrySign()
	wantError(t, err, interceptor.Unavailable, "has moved to a database")
}

func TestAllOfARecordGoesToADatabaseAndBack(t *testing.T) {
	ctx := t.Context()
	site, server := newSite(t)
	p := site.StartWithKeys()
	p.Sign(2)
	p.Checkpoint()
	storetest.Resume(t, p.Store().Chain(), "a branch\n", "another\n")
	appendTo(t, site.Path(hosttest.ChainFile), "\x00\x00\n{\"torn\xff")
	p.Seal()
	testkit.Must(p.Keys.Revoke(ctx, "k", "", ""))
	p.Checkpoint()
	p.Checkpoint()
	testkit.OK(t, p.Store().Chain().Live().Save(ctx, store.MirrorCursor, []byte("cursor")))
	appendTo(t, site.Path(hosttest.ChainFile), `{"torn`)
	appendTo(t, site.Path(hosttest.LedgerFile), `{"torn`)

	_, db := newDatabase(t, server)
	result := testkit.Must(run(t, site, db))
	wantSame(t, db, p.Store())
	storetest.Equal(t, "lines", result.Chain.Size, storetest.Verify(t, db.Chain().Live()).Size)
	storetest.Equal(t, "lines of the ledger", result.Ledger.Size, storetest.Verify(t, db.Ledger().Live()).Size)
	storetest.Equal(t, "archives", result.Archives, 1)
	storetest.Equal(t, "identities", result.Identities, 3)
	storetest.Equal(t, "already", result.Already, false)
	storetest.Equal(t, "the cursor", string(db.Chain().Live().Load(ctx, store.MirrorCursor)), "cursor")
	report := testkit.Must((&auditor.Auditor{Log: db.Chain(), Trust: p.Auditor.Trust}).Verify(ctx, auditor.Options{}))
	storetest.Equal(t, "it verifies", report.OK, true)

	for _, old := range []*hosttest.Process{p, site.Start()} {
		for _, log := range []store.Log{old.Store().Chain(), old.Store().Ledger()} {
			_, err := log.Head(ctx)
			wantError(t, err, interceptor.Unavailable, "has moved to a database")
		}
	}
	head := storetest.Add(t, db.Chain(), "in the database")
	again := testkit.Must(run(t, site, db))
	storetest.Equal(t, "already, the second time", again.Already, true)
	storetest.Equal(t, "lines then", again.Chain.Size, head.Size)

	dir := t.TempDir()
	exported := testkit.Must(transfer.Export(ctx, db, dir, true))
	storetest.Equal(t, "exported lines", exported.Size, head.Size)
	copied := file.New(file.Exported(dir), file.Options{})
	defer copied.Close()
	wantSame(t, copied, db)
}

func TestPinsAloneAreImported(t *testing.T) {
	site, server := newSite(t)
	_, db := newDatabase(t, server)
	_, err := run(t, site, db)
	wantError(t, err, interceptor.NotFound, "no record to import")
	storetest.Equal(t, "files that it left", len(testkit.Must(os.ReadDir(site.Dir))), 0)

	site.StartWithKeys().Close()
	site.Remove("audit", "audit.mark")
	result := testkit.Must(run(t, site, db))
	storetest.Equal(t, "identities", result.Identities, 3)
	storetest.Equal(t, "the ledger", result.Ledger, nil)
	wantMoved(t, site.Start())
}

func TestARecordThatDoesNotVerifyStays(t *testing.T) {
	good, server := newSite(t)
	_, db := newDatabase(t, server)
	p := good.StartWithKeys()
	p.Seal()
	older := map[string][]byte{hosttest.ChainFile: good.Read(hosttest.ChainFile), hosttest.LedgerFile: good.Read(hosttest.LedgerFile)}
	p.Seal()
	p.Seal()
	p.Close()
	cut := func(name string) func(*hosttest.Site) {
		return func(s *hosttest.Site) { testkit.WriteFile(t, s.Path(name), string(older[name])) }
	}
	for phrase, damage := range map[string]func(*hosttest.Site){
		"does not verify": func(s *hosttest.Site) { s.Edit(hosttest.ChainFile, `"notary"`, `"nobody"`) },
		"nothing was":     cut(hosttest.ChainFile),
		"was cut":         cut(hosttest.LedgerFile),
		"ledger.jsonl: ":  func(s *hosttest.Site) { s.Edit(hosttest.LedgerFile, `"seq":1,`, `"seq":7,`) },
		"keyring.json":    func(s *hosttest.Site) { testkit.WriteFile(t, s.Path("keys/k/keyring.json"), "{") },
	} {
		site := good.Clone()
		damage(site)
		_, err := run(t, site, db)
		wantError(t, err, interceptor.KindOf(err), phrase)
		testkit.OK(t, db.CheckEmpty(t.Context()))
		_, moved := site.Start().Store().(*file.Store).MovedTo()
		storetest.Equal(t, "it has moved after "+phrase, moved, false)
	}
}

// A faulty database has its own Import.
type faulty struct {
	*postgres.Store
	instead func(from store.Store) (mayHaveCommitted bool, err error)
}

func (f faulty) Import(_ context.Context, from store.Store) (bool, error) { return f.instead(from) }

var errLost = errors.New("the connection was lost")

func TestAFailedImportCanBeRunAgain(t *testing.T) {
	ctx := t.Context()
	site, server := newSite(t)
	database, db := newDatabase(t, server)
	p := site.StartWithKeys()
	p.Seal()

	// The keyrings go last, when all lines have been sent.
	database.Exec(pgtest.Owner, "ALTER TABLE sealhost.keyrings ADD CONSTRAINT halfway CHECK (identity <> 'notary')")
	_, err := run(t, site, db)
	wantError(t, err, interceptor.Unavailable, "the folders sign as before")
	testkit.OK(t, db.CheckEmpty(ctx))
	p.Seal()
	site.Start().Seal()

	_, err = run(t, site, faulty{db, func(store.Store) (bool, error) { return true, errLost }})
	wantError(t, err, interceptor.Unavailable, "run sealhost store import again")
	wantMoved(t, p)
	_, err = run(t, site, db)
	wantError(t, err, interceptor.Unavailable, "the folders sign no more")
	wantMoved(t, p)

	database.Exec(pgtest.Owner, "ALTER TABLE sealhost.keyrings DROP CONSTRAINT halfway")
	_, err = run(t, site, faulty{db, func(from store.Store) (bool, error) { return testkit.Must(db.Import(ctx, from)), errLost }})
	wantError(t, err, interceptor.Unavailable, "the folders sign no more")
	storetest.Equal(t, "already", testkit.Must(run(t, site, db)).Already, true)
	wantSame(t, db, p.Store())
}

func TestARecordGoesToOneDatabaseOnly(t *testing.T) {
	site, server := newSite(t)
	_, first := newDatabase(t, server)
	_, second := newDatabase(t, server)
	site.StartWithKeys().Close()
	other := site.Clone()
	restore := site.Backup("audit")
	testkit.Must(run(t, site, first))
	restore()
	wantMoved(t, site.Start())
	_, err := run(t, site, second)
	wantError(t, err, interceptor.Invalid, "has moved to another database")
	testkit.OK(t, second.CheckEmpty(t.Context()))

	_, err = run(t, other, first)
	wantError(t, err, interceptor.Invalid, "has a record already")
	other.Start().Sign(1)
}

func TestTwoImportsAtOnceLeaveOneHistory(t *testing.T) {
	base, server := newSite(t)
	base.StartWithKeys().Close()
	_, db := newDatabase(t, server)
	site := base.Clone()
	slow := newImport(site, db)
	slow.CheckLedger = func(context.Context) (int64, error) { // its last check
		_, err := run(t, site, db)
		return 0, err
	}
	storetest.Equal(t, "already", testkit.Must(slow.Run(t.Context())).Already, true)
	wantMoved(t, site.Start())

	// The first fails, and takes its move back, while the second is under way.
	_, db = newDatabase(t, server)
	site, second := base.Clone(), make(chan error, 1)
	_, err := run(t, site, faulty{db, func(store.Store) (bool, error) {
		go func() {
			_, err := run(t, site, db)
			second <- err
		}()
		time.Sleep(200 * time.Millisecond) // the result is the same however far it gets
		return false, errLost
	}})
	wantError(t, err, interceptor.KindOf(err), errLost.Error())
	testkit.OK(t, <-second)
	wantMoved(t, site.Start())
}
