package postgres

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"github.com/jackc/pgx/v5"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

// A draft is a log's next generation, in a transaction of its own.
type draft struct {
	log    *Log
	tx     *transaction
	before *look
}

// Draft implements [store.Log].
func (l *Log) Draft(ctx context.Context) (store.Draft, error) {
	before, err := l.live().look(ctx)
	if err != nil {
		return nil, err
	}
	tx, err := l.db.begin(ctx)
	if err != nil {
		return nil, err
	}
	return &draft{l, tx, before}, nil
}

func (d *draft) add(ctx context.Context, kind, origin string, lines io.Reader) (volume, error) {
	v, err := addVolume(ctx, d.tx, d.log, d.before.generation+1, kind, origin)
	if codeOf(err) == codeNoPrivilege {
		return v, interceptor.Errorf(interceptor.Invalid,
			"the signing role may not put another %s in the place of this one", d.log.kind.Name).
			WithHint("nothing was changed; run the command again with the URL of the database's owner")
	} else if err != nil {
		return v, err
	}
	_, err = copyLines(ctx, d.tx, v.id, lines)
	return v, err
}

func (d *draft) Add(ctx context.Context, origin string, lines io.Reader) (store.Volume, error) {
	return d.add(ctx, kindArchive, origin, lines)
}

func (d *draft) AddBranch(ctx context.Context, origin string, lines io.Reader) error {
	_, err := d.add(ctx, kindBranch, origin, lines)
	return err
}

func (d *draft) Commit(ctx context.Context, lines []byte) (setAside string, err error) {
	defer d.tx.end() // after a failure too, nobody should wait for the lock
	ends, err := journal.ReadEnds(bytes.NewReader(lines), int64(len(lines)))
	if err != nil {
		return "", err
	}
	now, err := d.log.lockAndLook(ctx, d.tx, &pgx.Batch{})
	if err != nil {
		return "", err
	}
	if now.id != d.before.id || now.size != d.before.size {
		return "", interceptor.Errorf(interceptor.Unavailable, "the %s %s changed meanwhile, and was left as it is",
			d.log.kind.Name, d.log.Live().Name()).
			WithHint("stop whatever signs with it, and run the command again")
	}
	if _, err := d.add(ctx, kindLive, ends.Head.Origin, bytes.NewReader(lines)); err != nil {
		return "", err
	}
	if err := d.tx.commit(ctx); err != nil {
		return "", err
	}
	d.log.remember(ends.Genesis, ends.Head)
	if now.id == 0 {
		return "", nil
	}
	return fmt.Sprintf("the database, as volume %d", now.id), nil
}

func (d *draft) Discard() { d.tx.end() }
