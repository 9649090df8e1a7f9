package postgres

import (
	"context"
	_ "embed"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sealhost/sealhost/interceptor"
)

var (
	//go:embed schema1.sql
	schema1 string
	//go:embed grants.sql
	grants string

	// migrations[n] takes the schema from version n to the next. A released one
	// is never changed.
	migrations = []string{schema1}
)

const initHint = "as the database's owner, run: sealhost store init --role NAME"

func checkVersion(version int) error {
	switch {
	case version < len(migrations):
		return interceptor.Errorf(interceptor.Unavailable,
			"the database has schema version %d, and this sealhost needs %d", version, len(migrations)).
			WithHint(initHint)
	case version > len(migrations):
		return interceptor.Errorf(interceptor.Unavailable,
			"the database has schema version %d, which needs a newer sealhost", version).
			WithHint("upgrade sealhost here; it knows version %d", len(migrations))
	}
	return nil
}

func checkSchema(ctx context.Context, db querier) error {
	var version int
	if err := db.get(ctx, `SELECT coalesce((SELECT version FROM sealhost.about), 0)`).into(&version); err != nil {
		return err
	}
	return checkVersion(version)
}

// A Schema is what [Store.Init] did.
type Schema struct {
	// Before is 0 if the database had no schema.
	Before  int `json:"version_before"`
	Version int `json:"version"`
	// Warnings say what the role can do that it should not.
	Warnings []string `json:"warnings"`
}

// Init makes or upgrades the schema, and grants an existing role what signing and
// importing need. After an error nothing has changed.
func (s *Store) Init(ctx context.Context, role string) (*Schema, error) {
	tx, err := s.db.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer tx.end()
	if err := tx.exec(ctx, `SELECT set_config('synchronous_commit', 'on', true),
		pg_advisory_xact_lock($1, $2)`, lockClass, initLock); err != nil {
		return nil, err
	}
	result := &Schema{Version: len(migrations)}
	if result.Before, err = checkInit(ctx, tx, role); err != nil {
		return nil, err
	}
	for _, migration := range migrations[result.Before:] {
		if err := tx.exec(ctx, migration); err != nil {
			return nil, err
		}
	}
	if err := tx.exec(ctx, `UPDATE sealhost.about SET version = $1`, result.Version); err != nil {
		return nil, err
	}
	var owns bool
	if err := tx.get(ctx, `SELECT pg_get_userbyid(nspowner) = $1
		FROM pg_namespace WHERE nspname = 'sealhost'`, role).into(&owns); err != nil {
		return nil, err
	}
	if !owns { // the owner would lose its own rights
		if err := tx.exec(ctx, strings.ReplaceAll(grants, ":role", pgx.Identifier{role}.Sanitize())); err != nil {
			return nil, err
		}
	}
	if result.Warnings, err = excessRights(ctx, tx, role); err != nil {
		return nil, err
	}
	return result, tx.commit(ctx)
}

// checkInit returns the schema's version, unless Init could not succeed.
func checkInit(ctx context.Context, db querier, role string) (version int, err error) {
	var roleExists, hasSchema, mayChange bool
	err = db.get(ctx, `SELECT EXISTS (SELECT FROM pg_roles WHERE rolname = $1::text), n.oid IS NOT NULL,
		coalesce(pg_has_role(n.nspowner, 'USAGE'), has_database_privilege(current_database(), 'CREATE'))
		FROM (SELECT) one LEFT JOIN pg_namespace n ON n.nspname = 'sealhost'`, role).
		into(&roleExists, &hasSchema, &mayChange)
	switch {
	case err != nil:
		return 0, err
	case !roleExists:
		return 0, interceptor.Errorf(interceptor.Invalid, "the database has no role %.80q", role).
			WithHint("make it first: CREATE ROLE %s LOGIN PASSWORD '...'", pgx.Identifier{role}.Sanitize())
	case !mayChange:
		return 0, interceptor.Errorf(interceptor.Invalid, "the role in the URL may not make or change the schema").
			WithHint("for this command, give the URL of the database's owner")
	case !hasSchema:
		return 0, nil
	}
	err = db.get(ctx, `SELECT version FROM sealhost.about`).into(&version)
	if codeOf(err) == codeNoTable {
		return 0, interceptor.Errorf(interceptor.Invalid,
			"the database has a schema named sealhost that store init did not make").
			WithHint("drop it if it is empty, or use another database")
	}
	if err == nil && version > len(migrations) {
		err = checkVersion(version)
	}
	return version, err
}
