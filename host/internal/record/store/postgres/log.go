package postgres

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
)

// maxLockWaits is how many frozen holders one commit outlasts.
const maxLockWaits = 3

// confirmSQL makes a commit that adds no line wait for the synchronous standby. The
// lines before it show even if their own commit gave up waiting, and a mark of
// them would stop every replica once the standby takes over.
const confirmSQL = `INSERT INTO sealhost.derived (volume, name, data)
	SELECT 0, $1, '' WHERE current_setting('synchronous_standby_names') <> ''
	ON CONFLICT (volume, name) DO UPDATE SET data = excluded.data`

// A Log is a [store.Log] in a database.
type Log struct {
	*store.Committer
	db       *pool
	keyrings *Keyrings
	kind     store.Kind
	opts     LogOptions
	mayStart func(context.Context) error
	name     string
	lock     int32
	// seen is the last head that this process knows to be committed.
	seen  *atomic.Pointer[journal.Head]
	first atomic.Pointer[beginning]
	// origins are those that the log has had, as of the last commit.
	origins atomic.Pointer[[]string]

	// alongside is what the encoders of the batch under way want committed with
	// their lines. The committing goroutine owns it.
	alongside *pgx.Batch
}

func newLog(db *pool, keyrings *Keyrings, kind store.Kind, opts LogOptions) *Log {
	l := &Log{db: db, keyrings: keyrings, kind: kind, opts: opts, name: "chain",
		lock: chainLock, seen: new(atomic.Pointer[journal.Head])}
	if kind == store.Ledger {
		l.name, l.lock = "ledger", ledgerLock
	}
	l.Committer = store.NewCommitter(store.CommitterOptions{
		Kind: kind, Timeout: db.timeout, Commit: l.commit, Finish: func() {},
		StalledHint: "check the database, and its synchronous standby if it has one",
	})
	return l
}

// Live implements [store.Log].
func (l *Log) Live() store.Volume { return l.live() }

func (l *Log) live() volume { return volume{log: l, db: l.db} }

// Archive implements [store.Log].
func (l *Log) Archive(origin string) store.Volume { return volume{log: l, db: l.db, origin: origin} }

// Archives implements [store.Log].
func (l *Log) Archives(ctx context.Context) (volumes []store.Volume, err error) {
	var origins []string
	err = l.live().get(ctx, `SELECT array_agg(a.origin)
		FROM sealhost.volumes live JOIN sealhost.volumes a USING (log, generation)
		WHERE live.id = sealhost.find($1, $2, $3) AND a.kind = 'archive'`).into(&origins)
	for _, origin := range origins {
		volumes = append(volumes, l.Archive(origin))
	}
	return volumes, err
}

// Rescued implements [store.Log]. A database leaves no lines in an open file.
func (l *Log) Rescued(context.Context) ([]store.Source, error) { return nil, nil }

// commit tells nobody of a line before the database has said that it committed.
// If that answer is lost, the line may be there, and the next commit finds it.
func (l *Log) commit(ctx context.Context, batch *store.Batch) error {
	tx, k, err := l.take(ctx)
	if err != nil {
		return err
	}
	defer tx.end()
	ends, stored, err := l.prepare(ctx, tx, k)
	if err != nil {
		return err
	}
	head := ends.Head
	l.alongside = &pgx.Batch{}
	lines, end := batch.Encode(head, stored)
	if len(lines) > 0 {
		l.alongside.Queue(appendSQL, stored.look.id, head.Offset, split(lines))
	} else if !slices.ContainsFunc(l.ownMarks(), func(m store.Mark) bool { return m.Head == head }) {
		l.alongside.Queue(confirmSQL, l.name)
	}
	start := time.Now()
	if err := tx.commitAfter(ctx, l.alongside); err != nil {
		return err
	}
	if l.opts.Synced != nil && len(lines) > 0 {
		l.opts.Synced(time.Since(start))
	}
	l.remember(ends.Genesis, end)
	return nil
}

// take begins a transaction that holds the log's lock.
func (l *Log) take(ctx context.Context) (tx *transaction, k *look, err error) {
	for range maxLockWaits {
		err = l.db.retry(func() (err error) {
			if tx, err = l.db.acquire(ctx); err != nil {
				return err
			}
			statements := &pgx.Batch{}
			statements.Queue(beginSQL)
			if k, err = l.lockAndLook(ctx, tx, statements); err != nil {
				tx.end()
			}
			return err
		})
		if codeOf(err) != codeLockTimeout {
			break
		}
		l.evict(ctx)
	}
	return tx, k, err
}

// lockAndLook runs the statements, takes the lock, and looks at the live volume.
func (l *Log) lockAndLook(ctx context.Context, tx *transaction, statements *pgx.Batch) (*look, error) {
	var known int64
	if seen := l.seen.Load(); seen != nil {
		known = seen.Offset
	}
	k := new(look)
	statements.Queue(`SELECT sealhost.take($1, $2)`, lockClass, l.lock)
	statements.Queue(lookSQL, l.name, "", 0, known).QueryRow(func(r pgx.Row) error { return r.Scan(k.fields()...) })
	if err := tx.send(ctx, statements); err != nil {
		return nil, err
	}
	l.keyrings.expect(k.keysStamp)
	return k, checkVersion(k.version)
}

// evict ends the session of a holder that froze halfway through a statement. The
// server ends by itself only one that froze between two. It works on sessions of
// the same role; for any other, the next wait times out too.
func (l *Log) evict(ctx context.Context) {
	_ = l.db.exec(ctx, `SELECT pg_terminate_backend(a.pid) FROM pg_locks l JOIN pg_stat_activity a USING (pid)
		WHERE l.locktype = 'advisory' AND l.granted AND a.datname = current_database()
		AND l.classid = $1::integer::oid AND l.objid = $2::integer::oid AND l.objsubid = 2
		AND a.wait_event_type = 'Client' AND a.state_change < clock_timestamp() - interval '3 seconds'`,
		lockClass, l.lock)
}

// prepare returns the ends of the lines to append after. It starts a new log.
func (l *Log) prepare(ctx context.Context, tx *transaction, k *look) (*journal.Ends, *snapshot, error) {
	marks, err := l.marksAt(ctx, tx, k)
	if err != nil {
		return nil, nil, err
	}
	stored := &snapshot{ctx: ctx, db: tx, look: k, first: &l.first}
	ends, err := store.Hold(stored, k.size, marks)
	if err == nil && ends != nil && ends.Head.Offset != k.size {
		err = &store.Loss{Problem: "ends in lines that are no entries", Differs: true} // a transaction tears none
	}
	if loss, ok := errors.AsType[*store.Loss](err); ok {
		l.first.Store(nil)
		return nil, nil, l.stop(ctx, tx, stored, loss)
	} else if err != nil {
		return nil, nil, err
	}
	if ends != nil {
		return ends, stored, nil
	}
	if k, err = l.start(ctx, tx); err != nil {
		return nil, nil, err
	}
	return l.prepare(ctx, tx, k)
}

// start writes the genesis of a new log.
func (l *Log) start(ctx context.Context, tx *transaction) (*look, error) {
	var empty bool
	if err := tx.get(ctx, `SELECT NOT EXISTS (SELECT FROM sealhost.volumes)`).into(&empty); err != nil {
		return nil, err
	}
	if empty && l.mayStart != nil {
		if err := l.mayStart(ctx); err != nil {
			return nil, err
		}
	}
	line, head, err := journal.NewGenesis(nil, nil)
	if err != nil {
		return nil, err
	}
	v, err := addVolume(ctx, tx, l, 0, kindLive, head.Origin)
	if err != nil {
		return nil, err
	}
	if err := tx.exec(ctx, appendSQL, v.id, 0, [][]byte{line}); err != nil {
		return nil, err
	}
	return v.look(ctx)
}
