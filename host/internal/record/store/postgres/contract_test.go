package postgres

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/store/file"
	"github.com/sealhost/sealhost/host/internal/record/store/storetest"
	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// A place is a database, and the folder in which one machine keeps its memos.
type place struct {
	*pgtest.Database
	t     *testing.T
	memos string
}

// newPlace returns a database that has the schema.
func newPlace(t *testing.T, server *pgtest.Server) *place {
	p := emptyPlace(t, server)
	testkit.Must(p.open(pgtest.Owner).Init(t.Context(), pgtest.Signer))
	return p
}

func emptyPlace(t *testing.T, server *pgtest.Server) *place {
	return &place{server.NewDatabase(), t, t.TempDir()}
}

func (p *place) open(role string) *Store {
	return open(p.t, Options{
		URL:    p.URL(role),
		Chain:  LogOptions{Memo: file.MemoBeside(filepath.Join(p.memos, "audit"), store.Chain)},
		Ledger: LogOptions{Memo: file.MemoBeside(filepath.Join(p.memos, "psi"), store.Ledger)},
	})
}

func open(t *testing.T, opts Options) *Store {
	s := testkit.Must(New(opts))
	t.Cleanup(func() { s.Close() })
	return s
}

// Open returns a store that has only the signing role's rights, except for drafts.
func (p *place) Open() store.Store { return withDrafts{p.open(pgtest.Signer), p.open(pgtest.Owner)} }

func (p *place) Backup() (restore func()) { return p.Dump() }

func (p *place) Forget() { testkit.OK(p.t, os.RemoveAll(p.memos)) }

type withDrafts struct {
	*Store
	owner *Store
}

func (s withDrafts) Chain() store.Log { return logWithDrafts{s.chain, s.owner.chain} }

type logWithDrafts struct {
	*Log
	owner *Log
}

func (l logWithDrafts) Draft(ctx context.Context) (store.Draft, error) { return l.owner.Draft(ctx) }

func TestContract(t *testing.T) {
	server := pgtest.Shared(t)
	storetest.Run(t, func(t *testing.T) storetest.Place { return newPlace(t, server) })
}
