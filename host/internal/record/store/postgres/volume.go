package postgres

import (
	"context"
	"fmt"
	"path"

	"github.com/sealhost/sealhost/host/internal/record/store"
)

// The kinds of volumes.
const (
	kindLive    = "live"
	kindArchive = "archive"
	kindBranch  = "branch"
)

// A volume is a [store.Volume]. It is the one with the given id, or else the
// log's archive of the given origin, or else its live one.
type volume struct {
	log    *Log
	db     querier
	origin string
	id     int32
}

// get runs a statement in which sealhost.find($1, $2, $3) is the volume's id.
func (v volume) get(ctx context.Context, sql string, args ...any) row {
	return v.db.get(ctx, sql, append([]any{v.log.name, v.origin, v.id}, args...)...)
}

func (v volume) exec(ctx context.Context, sql string, args ...any) error {
	return v.db.exec(ctx, sql, append([]any{v.log.name, v.origin, v.id}, args...)...)
}

func (v volume) isLive() bool { return v.origin == "" && v.id == 0 }

func (v volume) Name() string {
	name := "postgres:" + v.log.name
	if v.origin != "" {
		name += "/archive/" + path.Base(v.origin)
	}
	if v.id != 0 {
		name += fmt.Sprintf("/volume-%d", v.id)
	}
	return name
}

func (v volume) look(ctx context.Context) (*look, error) {
	k := new(look)
	if err := v.get(ctx, lookSQL, 0).into(k.fields()...); err != nil {
		return nil, err
	}
	v.log.keyrings.expect(k.keysStamp)
	return k, checkVersion(k.version)
}

// Open sees only what is committed, and a commit is durable before it shows.
func (v volume) Open(ctx context.Context) (store.Snapshot, error) {
	k, err := v.look(ctx)
	if err != nil {
		return nil, err
	}
	if k.id == 0 {
		return nil, fmt.Errorf("%s: %w", v.Name(), store.ErrMissing)
	}
	return &snapshot{ctx: ctx, db: v.db, look: k}, nil
}

func (v volume) Branches(ctx context.Context) (branches []store.Source, err error) {
	if v.isLive() {
		return nil, nil
	}
	var ids []int32
	err = v.get(ctx, `SELECT array_agg(b.id ORDER BY b.id)
		FROM sealhost.volumes a JOIN sealhost.volumes b USING (log, generation, origin)
		WHERE a.id = sealhost.find($1, $2, $3) AND b.kind = 'branch'`).into(&ids)
	for _, id := range ids {
		branches = append(branches, volume{log: v.log, db: v.db, origin: v.origin, id: id})
	}
	return branches, err
}

func (v volume) AddNote(ctx context.Context, size int64, text []byte) error {
	return v.exec(ctx, `INSERT INTO sealhost.checkpoints (volume, size, name, note)
		SELECT sealhost.find($1, $2, $3), $4, $5, $6 FROM sealhost.durable() ON CONFLICT DO NOTHING`,
		size, store.NoteName(size, text), text)
}

func (v volume) LatestNote(ctx context.Context) (*store.Note, error) {
	var name string
	var text []byte
	err := v.get(ctx, `SELECT coalesce(c.name, ''), c.note
		FROM (SELECT) one LEFT JOIN (SELECT name, note FROM sealhost.checkpoints
		WHERE volume = (SELECT sealhost.find($1, $2, $3)) ORDER BY size DESC, id DESC LIMIT 1) c ON true`).
		into(&name, &text)
	if name == "" || err != nil {
		return nil, err
	}
	return &store.Note{Where: v.Name() + "/checkpoints/" + name, Text: text}, nil
}

func (v volume) NoteNames(ctx context.Context) (names []string, err error) {
	err = v.get(ctx, `SELECT array_agg(name ORDER BY name) FROM sealhost.checkpoints
		WHERE volume = (SELECT sealhost.find($1, $2, $3))`).into(&names)
	return names, err
}

func (v volume) Note(ctx context.Context, name string) (*store.Note, error) {
	note := &store.Note{Where: v.Name() + "/checkpoints/" + name}
	err := v.get(ctx, `SELECT (SELECT note FROM sealhost.checkpoints
		WHERE volume = (SELECT sealhost.find($1, $2, $3)) AND name = $4)`, name).into(&note.Text)
	if err != nil {
		return nil, err
	}
	if note.Text == nil {
		return nil, fmt.Errorf("%s: %w", note.Where, store.ErrMissing)
	}
	return note, nil
}

func (v volume) AddStamp(ctx context.Context, note string, stamp []byte) error {
	// The volume may have been replaced while the authority was asked.
	if _, err := v.Note(ctx, note); err != nil {
		return err
	}
	return v.exec(ctx, `INSERT INTO sealhost.stamps (volume, name, stamp)
		SELECT c.volume, c.name, $5 FROM sealhost.checkpoints c, sealhost.durable()
		WHERE c.volume = (SELECT sealhost.find($1, $2, $3)) AND c.name = $4 ON CONFLICT DO NOTHING`, note, stamp)
}

func (v volume) Stamp(ctx context.Context, note string) (stamp []byte, err error) {
	err = v.get(ctx, `SELECT (SELECT stamp FROM sealhost.stamps
		WHERE volume = (SELECT sealhost.find($1, $2, $3)) AND name = $4)`, note).into(&stamp)
	if err == nil && stamp == nil {
		err = fmt.Errorf("%s/checkpoints/%s: %w", v.Name(), store.StampName(note), store.ErrMissing)
	}
	return stamp, err
}

func (v volume) StampedNotes(ctx context.Context) (names []string, err error) {
	err = v.get(ctx, `SELECT array_agg(name ORDER BY name) FROM sealhost.stamps
		WHERE volume = (SELECT sealhost.find($1, $2, $3))`).into(&names)
	return names, err
}

func (v volume) Load(ctx context.Context, name store.Derived) (data []byte) {
	if v.get(ctx, `SELECT (SELECT data FROM sealhost.derived
		WHERE volume = (SELECT sealhost.find($1, $2, $3)) AND name = $4)`, string(name)).into(&data) != nil {
		return nil
	}
	return data
}

func (v volume) LoadPart(ctx context.Context, name store.Derived, offset, size int64) (data []byte) {
	err := v.get(ctx, `SELECT (SELECT substring(data FROM $5::integer FOR $6::integer) FROM sealhost.derived
		WHERE volume = (SELECT sealhost.find($1, $2, $3)) AND name = $4)`, string(name), offset+1, size).into(&data)
	if err != nil {
		return nil
	}
	return data
}

func (v volume) Save(ctx context.Context, name store.Derived, data []byte) error {
	return v.exec(ctx, `INSERT INTO sealhost.derived (volume, name, data) VALUES (sealhost.find($1, $2, $3), $4, $5)
		ON CONFLICT (volume, name) DO UPDATE SET data = excluded.data`, string(name), data)
}

// addVolume makes an empty volume. The signing role may do so only in the first
// generation, whose number it then leaves out.
func addVolume(ctx context.Context, tx querier, log *Log, generation int32, kind, origin string) (volume, error) {
	v := volume{log: log, db: tx, origin: origin}
	if generation == 0 {
		err := tx.get(ctx, `INSERT INTO sealhost.volumes (log, kind, origin)
			VALUES ($1, $2, $3) RETURNING id`, log.name, kind, origin).into(&v.id)
		return v, err
	}
	err := tx.get(ctx, `INSERT INTO sealhost.volumes (log, kind, origin, generation)
		VALUES ($1, $2, $3, $4) RETURNING id`, log.name, kind, origin, generation).into(&v.id)
	return v, err
}
