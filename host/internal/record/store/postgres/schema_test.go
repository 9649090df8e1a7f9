package postgres

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sealhost/sealhost/host/internal/record/store/storetest"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestTheSigningRoleOnlyAdds(t *testing.T) {
	ctx, p := t.Context(), emptyPlace(t, pgtest.Shared(t))
	for _, kind := range []string{"TABLES", "SEQUENCES", "FUNCTIONS", "SCHEMAS"} {
		p.Exec(pgtest.Owner, "ALTER DEFAULT PRIVILEGES GRANT ALL ON "+kind+" TO PUBLIC, "+pgtest.Signer)
	}
	owner, s := p.open(pgtest.Owner), p.open(pgtest.Signer)
	storetest.Equal(t, "warnings", len(testkit.Must(owner.Init(ctx, pgtest.Signer)).Warnings), 0)
	first := add(t, s.chain, "archived")
	storetest.Resume(t, owner.chain) // volume 1 is set aside, 2 is the archive, and 3 is live
	head := add(t, s.chain, "live")

	denied := map[string]string{}
	for table, column := range map[string]string{"about": "version", "volumes": "origin", "lines": "line", "checkpoints": "note", "marks": "size", "keyrings": "keyring"} {
		for _, statement := range []string{"UPDATE %s SET COLUMN = COLUMN", "DELETE FROM %s", "TRUNCATE %s CASCADE", "DROP TABLE %s CASCADE", "ALTER TABLE %s RENAME TO gone"} {
			denied[strings.ReplaceAll(fmt.Sprintf(statement, "sealhost."+table), "COLUMN", column)] = codeNoPrivilege
		}
	}
	for _, statement := range []string{
		"DROP SCHEMA sealhost CASCADE",
		"DROP FUNCTION sealhost.durable",
		"CREATE TABLE sealhost.more ()",
		"INSERT INTO sealhost.lines VALUES (3, 1, 'line')",
		"INSERT INTO sealhost.volumes (log, kind, origin, generation) VALUES ('chain', 'live', 'o', 9)",
		"INSERT INTO sealhost.keyrings (id, identity) OVERRIDING SYSTEM VALUE VALUES (999, 'k')",
		"SELECT setval('sealhost.keyrings_id_seq', 1)",
	} {
		denied[statement] = codeNoPrivilege
	}
	for _, at := range []string{"3, 1", "3, NULL", "3, sealhost.size(3) + 1", "2, sealhost.size(2)", "1, sealhost.size(1)", "9, 0"} {
		denied["SELECT sealhost.append("+at+", '{line}')"] = codeRaised
	}
	signer := p.Connect(pgtest.Signer)
	for statement, code := range denied {
		_, err := signer.Exec(ctx, statement)
		if answer, ok := errors.AsType[*pgconn.PgError](err); !ok || answer.Code != code {
			t.Errorf("%s: got %v, want the code %s", statement, err, code)
		}
	}
	draft := testkit.Must(s.chain.Draft(ctx))
	defer draft.Discard()
	_, err := draft.Commit(ctx, storetest.Bytes(t, s.chain.Archive(first.Origin)))
	wantError(t, err, interceptor.Invalid, "the URL of the database's owner")
	storetest.Equal(t, "the head", storetest.Verify(t, s.chain.Live()), head)
}

func findings(t *testing.T, s *Store) (all string) {
	var messages []string
	for _, problem := range s.Inspect(t.Context()) {
		storetest.Equal(t, "it fails on "+problem.Message, problem.Fails, false)
		messages = append(messages, problem.Message)
	}
	return strings.Join(messages, "\n")
}

func TestInspectWarnsOfARoleThatCanChangeTheRecord(t *testing.T) {
	p := newPlace(t, pgtest.Shared(t))
	warns := func(s *Store, phrase string) {
		t.Helper()
		if got := findings(t, s); !strings.Contains(got, phrase) {
			t.Errorf("it finds %q, want %q", got, phrase)
		}
	}
	warns(p.open(pgtest.Owner), "the role owns")
	warns(p.open(pgtest.Admin), "superuser")

	role, admin := "role_"+p.Name, p.Connect(pgtest.Admin)
	run := func(sql string) { testkit.Must(admin.Exec(t.Context(), strings.ReplaceAll(sql, "@", role))) }
	run("SET password_encryption = 'md5'; CREATE ROLE @ LOGIN NOINHERIT PASSWORD '" + pgtest.Password + "'")
	testkit.Must(p.open(pgtest.Owner).Init(t.Context(), role))
	s := p.open(role)
	for right, phrase := range map[string]string{
		"DELETE ON sealhost.keyrings":             "in: keyrings",
		"TRUNCATE ON sealhost.marks":              "in: marks",
		"UPDATE (note) ON sealhost.checkpoints":   "in: checkpoints",
		"INSERT ON sealhost.lines":                "in: lines",
		"INSERT (generation) ON sealhost.volumes": "in: volumes",
		"pg_write_all_data":                       "lines",
		"pg_write_server_files":                   "the server's files",
		"pg_execute_server_program":               "the server's files",
		pgtest.Owner:                              "the role owns",
	} {
		run("GRANT " + right + " TO @")
		warns(s, phrase)
		run("REVOKE " + right + " FROM @")
	}
	storetest.Equal(t, "what it finds with no extra right", findings(t, s), "")

	p.memos = filepath.Join(p.memos, "file")
	testkit.WriteFile(t, p.memos, "")
	warns(p.open(role), "its size mark cannot be written")
}

func TestInit(t *testing.T) {
	ctx, p := t.Context(), emptyPlace(t, pgtest.Shared(t))
	owner, s := p.open(pgtest.Owner), p.open(pgtest.Signer)
	fails := func(s *Store, role string, kind interceptor.Kind, phrase string) {
		t.Helper()
		_, err := s.Init(ctx, role)
		wantError(t, err, kind, phrase)
	}
	refuses(t, s, "store init")
	fails(s, pgtest.Signer, interceptor.Invalid, "the URL of the database's owner")
	fails(owner, "public", interceptor.Invalid, `no role "public"`)
	p.Exec(pgtest.Owner, "CREATE SCHEMA sealhost")
	fails(owner, pgtest.Signer, interceptor.Invalid, "did not make")
	p.Exec(pgtest.Owner, "DROP SCHEMA sealhost")

	odd := `A "b"; :role $1 -- ü` + p.Name
	p.Exec(pgtest.Admin, "CREATE ROLE "+pgx.Identifier{odd}.Sanitize())
	var wg sync.WaitGroup
	var made atomic.Int64
	for _, role := range []string{odd, odd, pgtest.Owner} {
		wg.Go(func() {
			schema, err := owner.Init(ctx, role)
			storetest.Equal(t, "the error", err, nil)
			if err == nil && schema.Before == 0 {
				made.Add(1)
			}
		})
	}
	wg.Wait()
	storetest.Equal(t, "runs that made the schema", made.Load(), 1)
	p.Exec(pgtest.Admin, "SET ROLE "+pgx.Identifier{odd}.Sanitize()+"; SELECT sealhost.look(0, 0)")
	storetest.Equal(t, "warnings for the owner", len(testkit.Must(owner.Init(ctx, pgtest.Owner)).Warnings), 1)
	refuses(t, s, "store init") // it has no grant yet

	id, head := testkit.Must(owner.ID(ctx)), add(t, owner.chain, "entry")
	p.Exec(pgtest.Owner, "GRANT DELETE ON sealhost.lines TO "+pgtest.Signer)
	again := testkit.Must(owner.Init(ctx, pgtest.Signer))
	storetest.Equal(t, "the version before", again.Before, len(migrations))
	storetest.Equal(t, "warnings", len(again.Warnings), 0)
	storetest.Equal(t, "the ID", testkit.Must(s.ID(ctx)), id)
	storetest.Equal(t, "the head", testkit.Must(s.chain.Head(ctx)), head)

	p.Exec(pgtest.Owner, "UPDATE sealhost.about SET version = version + 1")
	const newer = "needs a newer sealhost"
	fails(owner, pgtest.Signer, interceptor.Unavailable, newer)
	refuses(t, s, newer)
	_, err := s.chain.Live().Open(ctx)
	wantError(t, err, interceptor.Unavailable, newer)
	_, err = s.keyrings.Identities(ctx)
	wantError(t, err, interceptor.Unavailable, newer)
	wantError(t, s.CheckEmpty(ctx), interceptor.Unavailable, newer)
}
