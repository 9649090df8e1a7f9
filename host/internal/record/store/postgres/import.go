package postgres

import (
	"context"
	"errors"
	"io"

	"github.com/jackc/pgx/v5"

	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

// ID returns the random name that the database got with its schema. A dump and
// a standby have the same.
func (s *Store) ID(ctx context.Context) (id string, err error) {
	err = s.db.get(ctx, `SELECT id FROM sealhost.about`).into(&id)
	return id, err
}

// CheckEmpty returns an error unless the database can take an import: it has no
// record, and this machine has seen none in it.
func (s *Store) CheckEmpty(ctx context.Context) error { return s.checkEmpty(ctx, s.db) }

func (s *Store) checkEmpty(ctx context.Context, db querier) error {
	if err := checkSchema(ctx, db); err != nil {
		return err
	}
	var used bool
	if err := db.get(ctx, `SELECT EXISTS (SELECT FROM sealhost.volumes) OR EXISTS (SELECT FROM sealhost.keyrings)
		FROM sealhost.durable()`).into(&used); err != nil {
		return err
	}
	if used {
		return interceptor.Errorf(interceptor.Invalid, "the database has a record already, and two cannot be joined").
			WithHint("import into an empty database before any replica starts; " +
				"keep other workspaces' records with sealhost audit export")
	}
	for _, l := range []*Log{s.chain, s.ledger} {
		_, err := store.Hold(nil, 0, l.ownMarks())
		if loss, ok := errors.AsType[*store.Loss](err); ok {
			return l.stopped(&look{}, loss)
		}
	}
	return nil
}

// Import copies all of another store into the empty database, in one transaction.
// Nothing may write to that store meanwhile. An error with mayHaveCommitted false
// has left the database empty.
func (s *Store) Import(ctx context.Context, from store.Store) (mayHaveCommitted bool, err error) {
	tx, err := s.db.begin(ctx)
	if err != nil {
		return false, err
	}
	defer tx.end()
	for _, l := range []*Log{s.chain, s.ledger} {
		if _, err := l.lockAndLook(ctx, tx, &pgx.Batch{}); err != nil {
			return false, err
		}
	}
	// A slow disk is no reason to give up, as nobody can be signing yet.
	if err := tx.exec(ctx, `SET LOCAL idle_in_transaction_session_timeout = '1min'`); err != nil {
		return false, err
	}
	if err := s.checkEmpty(ctx, tx); err != nil {
		return false, err
	}
	if err := importLog(ctx, tx, s.chain, from.Chain()); err != nil {
		return false, err
	}
	if err := importLog(ctx, tx, s.ledger, from.Ledger()); err != nil {
		return false, err
	}
	if err := importKeyrings(ctx, tx, from.Keyrings()); err != nil {
		return false, err
	}
	defer s.keyrings.doubts.Add(1)
	return true, tx.commit(ctx)
}

func importLog(ctx context.Context, tx querier, to *Log, from store.Log) error {
	volumes, err := from.Archives(ctx)
	if err != nil {
		return err
	}
	for _, archive := range volumes {
		if err := importVolume(ctx, tx, to, kindArchive, archive); err != nil {
			return err
		}
	}
	if err := importVolume(ctx, tx, to, kindLive, from.Live()); !errors.Is(err, store.ErrMissing) {
		return err
	}
	return nil
}

func importVolume(ctx context.Context, tx querier, to *Log, kind string, from store.Volume) error {
	genesis, err := store.Genesis(ctx, from)
	if err != nil {
		return err
	}
	v, err := importLines(ctx, tx, to, kind, genesis.Origin, from)
	if err != nil {
		return err
	}
	branches, err := from.Branches(ctx)
	if err != nil {
		return err
	}
	for _, branch := range branches {
		if _, err := importLines(ctx, tx, to, kindBranch, genesis.Origin, branch); err != nil {
			return err
		}
	}
	if err := store.CopyNotes(ctx, v, from); err != nil {
		return err
	}
	// With these, no replica folds the whole chain again or sends it to the mirror.
	for _, name := range []store.Derived{store.FoldedState, store.MirrorCursor} {
		if data := from.Load(ctx, name); data != nil {
			if err := v.Save(ctx, name, data); err != nil {
				return err
			}
		}
	}
	return nil
}

func importLines(ctx context.Context, tx querier, to *Log, kind, origin string, from store.Source) (volume, error) {
	lines, err := from.Open(ctx)
	if err != nil {
		return volume{}, err
	}
	defer lines.Close()
	v, err := addVolume(ctx, tx, to, 0, kind, origin)
	if err == nil {
		_, err = copyLines(ctx, tx, v.id, io.NewSectionReader(lines, 0, lines.Size()))
	}
	return v, err
}

func importKeyrings(ctx context.Context, tx querier, from store.Keyrings) error {
	identities, err := from.Identities(ctx)
	if err != nil {
		return err
	}
	for _, identity := range identities {
		ring, err := from.Read(ctx, identity)
		if err == nil {
			err = ring.PEMErr
		}
		if err == nil {
			err = tx.exec(ctx, addKeyringSQL, identity, ring.JSON, ring.PEM)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
