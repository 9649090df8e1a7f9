package postgres

import (
	"context"
	"fmt"
	"strings"

	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

const inspected = "database"

// Inspect implements [store.Store]. It looks at the role's rights, the server's
// settings and the connection.
func (s *Store) Inspect(ctx context.Context) (problems []store.Problem) {
	if s.also != nil {
		problems = s.also(ctx)
	}
	warn := func(subject, message, hint string) {
		problems = append(problems, store.Problem{Subject: subject, Message: message, Hint: hint})
	}
	var exposed, tornPages bool
	err := s.db.get(ctx, `SELECT coalesce(NOT (SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid())
			AND NOT (inet_client_addr() << '127.0.0.0/8' OR inet_client_addr() = '::1'), false),
		current_setting('full_page_writes') = 'off' FROM sealhost.durable()`).into(&exposed, &tornPages)
	if err == nil {
		err = checkSchema(ctx, s.db)
	}
	var rights []string
	if err == nil {
		rights, err = excessRights(ctx, s.db, "")
	}
	if err != nil {
		return append(problems, store.Problem{
			Fails: true, Subject: inspected, Message: err.Error(), Hint: interceptor.HintOf(err),
		})
	}
	for _, right := range rights {
		warn(inspected, right,
			"sign with a role that owns nothing and has only what sealhost store init --role NAME grants")
	}
	// Behind a pooler, the database knows only of the pooler's connection.
	if own, err := s.db.conns.Acquire(ctx); err == nil {
		exposed = exposed || isExposed(own.Conn().PgConn().Conn())
		own.Release()
	}
	if exposed {
		warn(inspected, "the connection crosses the network without TLS", "add sslmode=verify-full to the URL")
	}
	if tornPages {
		warn(inspected, "it runs with full_page_writes = off",
			"turn that on, unless its file system never tears a page")
	}
	for _, l := range []*Log{s.chain, s.ledger} {
		if l.opts.Memo == nil {
			continue
		}
		if err := l.opts.Memo.Writable(); err != nil {
			warn(l.name, fmt.Sprintf("its size mark cannot be written (%v), "+
				"so after a restart a restored database would not show here", err),
				"give this user a folder that lasts, at "+l.opts.Memo.Name())
		}
	}
	return problems
}

// excessRights says how a role could change the record. An empty role means the
// one in use. Rights of the roles that it can become count too.
func excessRights(ctx context.Context, db querier, role string) (warnings []string, err error) {
	var super, makesRoles, writesFiles, owns bool
	var tables []string
	err = db.get(ctx, `WITH roles AS (SELECT oid, rolname, rolsuper, rolcreaterole FROM pg_roles
			WHERE pg_has_role(coalesce(nullif($1::text, ''), session_user::text)::name, oid, 'MEMBER')),
		tables AS (SELECT oid, relname, relowner FROM pg_class
			WHERE relnamespace = 'sealhost'::regnamespace AND relkind = 'r' AND relname <> 'derived')
		SELECT (SELECT bool_or(rolsuper) FROM roles),
			(SELECT bool_or(rolcreaterole) FROM roles) AND current_setting('server_version_num')::integer < 160000,
			EXISTS (SELECT FROM roles WHERE rolname IN ('pg_write_server_files', 'pg_execute_server_program')),
			EXISTS (SELECT FROM roles WHERE oid IN (SELECT relowner FROM tables
				UNION SELECT nspowner FROM pg_namespace WHERE nspname = 'sealhost'
				UNION SELECT datdba FROM pg_database WHERE datname = current_database())),
			(SELECT array_agg(DISTINCT t.relname::text) FROM tables t, roles r
				WHERE has_table_privilege(r.oid, t.oid, 'DELETE, TRUNCATE, TRIGGER')
				OR has_any_column_privilege(r.oid, t.oid, 'UPDATE')
				OR (t.relname = 'lines' AND has_any_column_privilege(r.oid, t.oid, 'INSERT'))
				OR (t.relname = 'volumes'
					AND has_column_privilege(r.oid, 'sealhost.volumes', 'generation', 'INSERT')))`, role).
		into(&super, &makesRoles, &writesFiles, &owns, &tables)
	switch {
	case err != nil:
		return nil, err
	case super:
		return []string{"the role is a superuser, and can change or delete the record"}, nil
	case owns:
		return []string{"the role owns the database, its schema or a table, and can change or delete the record"}, nil
	}
	if makesRoles {
		warnings = append(warnings,
			"the role has CREATEROLE, and so can take the owner's rights and change or delete the record")
	}
	if writesFiles {
		warnings = append(warnings, "the role can write the server's files, and so change or delete the record")
	}
	if len(tables) > 0 {
		warnings = append(warnings, "the role can change or delete rows of the record, in: "+strings.Join(tables, ", "))
	}
	return warnings, nil
}
