package postgres

import (
	"context"
	"strings"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

// A markRow is a row of sealhost.marks, which the signing role can add to and nobody
// but the owner can empty. It is a head of its volume, unless bytes is negative:
// then -bytes is a [store.FindingKind] plus 256 times the finding's By.
type markRow struct {
	volume      int32
	origin      string // of the volume
	size, bytes int64
	hash        journal.Hash
}

// otherOrigin is the kind of a row that marks a chain which the database lacks
// altogether. Its hash has the 32 letters that end the origin.
const otherOrigin, originPrefix = 255, "sealhost/"

func rowOfMark(head journal.Head, origin string) markRow {
	if head.Origin == origin {
		return markRow{size: head.Size, bytes: head.Offset, hash: head.Hash}
	}
	r := markRow{size: head.Size, bytes: -otherOrigin}
	copy(r.hash[:], strings.TrimPrefix(head.Origin, originPrefix))
	return r
}

func (r markRow) head() (head journal.Head, isMark bool) {
	if r.bytes == -otherOrigin {
		return journal.Head{Origin: originPrefix + string(r.hash[:]), Size: r.size}, true
	}
	return journal.Head{Origin: r.origin, Size: r.size, Offset: r.bytes, Hash: r.hash}, r.bytes >= 0
}

func rowOfFinding(f store.Finding) markRow {
	return markRow{size: f.Size, bytes: -(int64(f.Kind) + int64(f.By)<<8), hash: f.Hash}
}

func (r markRow) finding() store.Finding {
	f := store.Finding{Kind: store.FindingKind(-r.bytes & 255), Size: r.size, Hash: r.hash, By: uint32(-r.bytes >> 8)}
	if !f.OfKey() {
		f.Origin = r.origin
	}
	return f
}

// markRows returns those of all volumes that the log has had.
func (l *Log) markRows(ctx context.Context, db querier) (rows []markRow, err error) {
	var volumes []int32
	var origins []string
	var sizes, bytes []int64
	var hashes [][]byte
	err = db.get(ctx, `SELECT array_agg(v.id), array_agg(v.origin),
		array_agg(m.size), array_agg(m.bytes), array_agg(m.hash)
		FROM sealhost.marks m JOIN sealhost.volumes v ON v.id = m.volume WHERE v.log = $1`, l.name).
		into(&volumes, &origins, &sizes, &bytes, &hashes)
	for i := range volumes {
		rows = append(rows, markRow{volumes[i], origins[i], sizes[i], bytes[i], journal.Hash(hashes[i])})
	}
	return rows, err
}

func addRows(ctx context.Context, db querier, volume int32, rows []markRow) error {
	var sizes, bytes []int64
	var hashes [][]byte
	for _, r := range rows {
		sizes, bytes, hashes = append(sizes, r.size), append(bytes, r.bytes), append(hashes, r.hash[:])
	}
	return db.exec(ctx, `INSERT INTO sealhost.marks (volume, size, bytes, hash)
		SELECT $1, r.* FROM unnest($2::bigint[], $3::bigint[], $4::bytea[]) r, sealhost.durable()
		ON CONFLICT DO NOTHING`,
		volume, sizes, bytes, hashes)
}

// Findings implements [store.Memory].
func (l *Log) Findings(ctx context.Context) (all []store.Finding, err error) {
	if l.opts.Memo != nil {
		if all, err = l.opts.Memo.Findings(ctx); err != nil {
			return nil, err
		}
	}
	rows, err := l.markRows(ctx, l.db)
	var shared []store.Finding
	for _, r := range rows {
		if _, isMark := r.head(); !isMark {
			shared = append(shared, r.finding())
		}
	}
	return append(all, store.Lacking(all, shared)...), err
}

// Keep implements [store.Memory].
func (l *Log) Keep(ctx context.Context, findings ...store.Finding) error {
	if l.opts.Memo == nil {
		return nil
	}
	return l.opts.Memo.Keep(ctx, findings...)
}

// Share implements [store.Memory].
func (l *Log) Share(ctx context.Context, f store.Finding) error {
	_ = l.Keep(ctx, f) // Inspect tells of a memo that cannot be written
	k, err := l.live().look(ctx)
	if err != nil {
		return err
	}
	if k.id == 0 || (f.Origin != "" && f.Origin != k.origin) {
		return interceptor.Errorf(interceptor.Unavailable, "the database does not have that %s", l.kind.Name)
	}
	return addRows(ctx, l.db, k.id, []markRow{rowOfFinding(f)})
}
