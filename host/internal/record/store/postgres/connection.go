package postgres

import (
	"cmp"
	"context"
	"crypto/fips140"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	// minConnections leaves some for readers while both logs hold one.
	minConnections = 4
	connectTimeout = 3 * time.Second
	closePatience  = time.Second
	// beginSQL overrides a stricter default, under which a transaction would not
	// see what was committed while it waited for a lock.
	beginSQL = "BEGIN ISOLATION LEVEL READ COMMITTED"
	// warningKey is where a connection notes that a commit did not wait for its standby.
	warningKey = "warning"
)

// A querier is the pool, or one transaction. Each statement has a time limit.
type querier interface {
	// get runs a statement that returns one row.
	get(ctx context.Context, sql string, args ...any) row
	exec(ctx context.Context, sql string, args ...any) error
}

// A row runs its statement when it is read.
type row func(dest ...any) error

func (r row) into(dest ...any) error { return r(dest...) }

type pool struct {
	conns   *pgxpool.Pool
	timeout time.Duration
}

func newPool(url string, timeout time.Duration) (*pool, error) {
	config, err := pgxpool.ParseConfig(url)
	if err == nil {
		config, err = pgxpool.ParseConfig(withHost(url, &config.ConnConfig.Config))
	}
	if err != nil {
		return nil, badURL(err)
	}
	config.MaxConns = max(config.MaxConns, minConnections)
	c := config.ConnConfig
	address, err := takeLibpqSettings(&c.Config)
	if err != nil {
		return nil, err
	}
	c.ConnectTimeout = cmp.Or(c.ConnectTimeout, connectTimeout)
	c.RuntimeParams["application_name"] = cmp.Or(c.RuntimeParams["application_name"], "sealhost")
	if !strings.Contains(url, "default_query_exec_mode") {
		c.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe // no named statement, which a pooler would lose
	}
	if !strings.Contains(url, "sslmode") && os.Getenv("PGSSLMODE") == "" {
		verifyByDefault(&c.Config, address)
	}
	if fips140.Enforced() {
		c.RequireAuth = withoutMD5(c.RequireAuth)
	}
	c.OnNotice = func(conn *pgconn.PgConn, notice *pgconn.Notice) {
		// The message may be in any language, and the routine's name is not.
		if notice.SeverityUnlocalized == "WARNING" && notice.Routine == "SyncRepWaitForLSN" &&
			conn.CustomData() != nil {
			conn.CustomData()[warningKey] = true
		}
	}
	conns, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		return nil, badURL(err)
	}
	return &pool{conns, timeout}, nil
}

// verifyByDefault puts verify-full in place of libpq's default, which checks no
// certificate and does without TLS. It leaves a server on this machine as it is.
func verifyByDefault(c *pgconn.Config, address string) {
	var kept []*pgconn.FallbackConfig
	for _, f := range append([]*pgconn.FallbackConfig{{Host: c.Host, Port: c.Port, TLSConfig: c.TLSConfig}},
		c.Fallbacks...) {
		host := cmp.Or(address, f.Host)
		local := host == "localhost" || net.ParseIP(host).IsLoopback() || filepath.IsAbs(host)
		if !local && f.TLSConfig != nil {
			f.TLSConfig.InsecureSkipVerify, f.TLSConfig.ServerName = false, f.Host
		}
		if local || f.TLSConfig != nil {
			kept = append(kept, f)
		}
	}
	if len(kept) > 0 { // or else a service's file has turned TLS off
		c.Host, c.Port, c.TLSConfig, c.Fallbacks = kept[0].Host, kept[0].Port, kept[0].TLSConfig, kept[1:]
	}
}

// close does not wait long for a database that does not answer.
func (p *pool) close() {
	closed := make(chan struct{})
	go func() {
		p.conns.Close()
		close(closed)
	}()
	select {
	case <-closed:
	case <-time.After(closePatience):
	}
}

// retry repeats work once if its connection broke. After a restart of the
// database, all connections in the pool are broken.
func (p *pool) retry(work func() error) error {
	err := work()
	if f, ok := errors.AsType[*failure](err); ok && f.broken {
		p.conns.Reset()
		return work()
	}
	return err
}

func (p *pool) limit(ctx context.Context, work func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	err := work(limited)
	if err != nil && ctx.Err() != nil {
		return store.GaveUp(ctx)
	}
	return explain(err)
}

// Statements outside a transaction must be safe to run twice.

func (p *pool) get(ctx context.Context, sql string, args ...any) row {
	return func(dest ...any) error {
		return p.retry(func() error {
			return p.limit(ctx, func(ctx context.Context) error {
				return p.conns.QueryRow(ctx, sql, args...).Scan(dest...)
			})
		})
	}
}

// exec sets its isolation: under a stricter one, two writers of a row would fail.
func (p *pool) exec(ctx context.Context, sql string, args ...any) error {
	return p.retry(func() error {
		tx, err := p.acquire(ctx)
		if err != nil {
			return err
		}
		defer tx.end()
		statements := &pgx.Batch{}
		statements.Queue(beginSQL)
		statements.Queue(sql, args...)
		return tx.commitAfter(ctx, statements)
	})
}

// A transaction is safe for concurrent use. Its owner must call end.
type transaction struct {
	pool    *pool
	mu      sync.Mutex
	conn    *pgx.Conn // nil after the end
	release func()
}

// acquire returns a pooled connection, on which the caller sends beginSQL.
func (p *pool) acquire(ctx context.Context) (*transaction, error) {
	tx := &transaction{pool: p}
	return tx, p.limit(ctx, func(ctx context.Context) error {
		conn, err := p.conns.Acquire(ctx)
		if err == nil {
			tx.conn, tx.release = conn.Conn(), conn.Release
		}
		return err
	})
}

// begin starts a transaction that may last long, on a connection of its own.
func (p *pool) begin(ctx context.Context) (*transaction, error) {
	tx := &transaction{pool: p}
	err := p.limit(ctx, func(ctx context.Context) error {
		conn, err := pgx.ConnectConfig(ctx, p.conns.Config().ConnConfig)
		tx.conn, tx.release = conn, func() { conn.Close(context.Background()) }
		return err
	})
	if err == nil {
		err = tx.exec(ctx, beginSQL+"; SET LOCAL idle_in_transaction_session_timeout = '10min'")
	}
	if err != nil {
		tx.end()
		return nil, err
	}
	return tx, nil
}

func (t *transaction) use(ctx context.Context, work func(context.Context, *pgx.Conn) error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.conn == nil {
		return interceptor.Errorf(interceptor.Unavailable, "the transaction has ended")
	}
	return t.pool.limit(ctx, func(ctx context.Context) error { return work(ctx, t.conn) })
}

func (t *transaction) get(ctx context.Context, sql string, args ...any) row {
	return func(dest ...any) error {
		return t.use(ctx, func(ctx context.Context, conn *pgx.Conn) error {
			return conn.QueryRow(ctx, sql, args...).Scan(dest...)
		})
	}
}

func (t *transaction) exec(ctx context.Context, sql string, args ...any) error {
	return t.use(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, sql, args...)
		return err
	})
}

// send runs statements in one round trip.
func (t *transaction) send(ctx context.Context, statements *pgx.Batch) error {
	return t.use(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.SendBatch(ctx, statements).Close()
	})
}

func (t *transaction) commit(ctx context.Context) error { return t.commitAfter(ctx, &pgx.Batch{}) }

// commitAfter runs the statements and commits. After an error that may have
// happened or not.
func (t *transaction) commitAfter(ctx context.Context, statements *pgx.Batch) error {
	statements.Queue(`SET LOCAL client_min_messages = warning`) // or the role could hide the one below
	statements.Queue("COMMIT").Exec(func(tag pgconn.CommandTag) error {
		if tag.String() != "COMMIT" {
			return errors.New("an earlier statement failed, so it was rolled back")
		}
		return nil
	})
	return t.use(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		data := conn.PgConn().CustomData()
		delete(data, warningKey)
		err := conn.SendBatch(ctx, statements).Close()
		// If the wait for a synchronous standby is cancelled, the commit succeeds
		// with a warning, though only the primary has it.
		if err == nil && data[warningKey] != nil {
			return errors.New("its synchronous standby has not confirmed the commit")
		}
		return err
	})
}

// end rolls back what was not committed.
func (t *transaction) end() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.conn == nil {
		return
	}
	if t.conn.PgConn().TxStatus() != 'I' {
		ctx, cancel := context.WithTimeout(context.Background(), closePatience)
		defer cancel()
		_, _ = t.conn.Exec(ctx, "ROLLBACK") // the pool closes a connection on which this failed
	}
	t.release()
	t.conn = nil
}
