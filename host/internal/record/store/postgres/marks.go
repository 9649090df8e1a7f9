package postgres

import (
	"context"
	"slices"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
)

// Marks implements [store.Log]. Any check begins here, so one that finds the
// database behind this machine stops the other replicas too.
func (l *Log) Marks(ctx context.Context) ([]store.Mark, error) {
	own := l.ownMarks() // first, or they could be ahead by right
	k, err := l.live().look(ctx)
	if err != nil {
		return nil, err
	}
	stored := &snapshot{ctx: ctx, db: l.db, look: k}
	if _, err := store.Hold(stored, k.size, own); store.IsLoss(err) {
		_ = l.publish(ctx, l.db, stored, own) // a reader may have no right to
	}
	return l.marksAt(ctx, l.db, k)
}

// ownMarks returns what is known on this machine.
func (l *Log) ownMarks() (marks []store.Mark) {
	if seen := l.seen.Load(); seen != nil {
		marks = append(marks, store.Mark{Source: "this process", Head: *seen})
	}
	if l.opts.Memo != nil {
		marks = append(marks, l.opts.Memo.Marks()...)
	}
	return marks
}

func (l *Log) marksAt(ctx context.Context, db querier, k *look) ([]store.Mark, error) {
	marks := l.ownMarks()
	if k.covered > 0 {
		marks = append(marks, store.Mark{
			Source: "its last checkpoint", Head: journal.Head{Origin: k.origin, Size: k.covered},
		})
	}
	if k.marked {
		rows, err := l.markRows(ctx, db)
		if err != nil {
			return nil, err
		}
		for _, r := range rows {
			if head, isMark := r.head(); isMark && r.volume == k.id {
				marks = append(marks, store.Mark{Source: "a replica", Head: head})
			}
		}
	}
	if k.id != 0 {
		marks = append(marks, store.Mark{Source: "its row in sealhost.volumes", Head: journal.Head{Origin: k.origin}})
	}
	return marks, nil
}

// remember is called with each committed head, before anybody is told of it.
func (l *Log) remember(genesis *journal.Header, head journal.Head) {
	l.seen.Store(&head)
	origins := originsOf(genesis)
	before := l.origins.Swap(&origins)
	if l.opts.Memo == nil {
		return
	}
	if before == nil || !slices.Equal(*before, origins) {
		l.opts.Memo.NoteOrigins(origins)
	}
	l.opts.Memo.Note(head)
}

func originsOf(genesis *journal.Header) []string {
	origins := append(slices.Clip(genesis.Supersedes), genesis.Origin)
	if genesis.Previous != nil {
		origins = append(origins, genesis.Previous.Origin)
	}
	return origins
}

// stop answers a loss that a commit has met.
func (l *Log) stop(ctx context.Context, tx *transaction, stored *snapshot, loss *store.Loss) error {
	if l.publish(ctx, tx, stored, l.ownMarks()) == nil { // or else the next commit tries again
		_ = tx.commit(ctx)
	}
	return l.stopped(stored.look, loss)
}

// publish leaves in the database what only this machine knows, so that a new replica
// stops too, and whoever accepts the loss carries the revocations over. It leaves
// nothing in another record, to which this machine may have been pointed by mistake.
func (l *Log) publish(ctx context.Context, db querier, stored *snapshot, own []store.Mark) error {
	genesis, err := journal.ReadGenesis(stored)
	if err != nil {
		return err
	}
	var known []string
	if origins := l.origins.Load(); origins != nil {
		known = slices.Clone(*origins)
	}
	var kept []store.Finding
	if l.opts.Memo != nil {
		known = append(known, l.opts.Memo.Origins()...)
		kept, _ = l.opts.Memo.Findings(ctx) // the marks matter more
	}
	var rows []markRow
	for _, m := range own {
		known = append(known, m.Origin)
		if !genesis.Replaces(m.Origin) {
			rows = append(rows, rowOfMark(m.Head, genesis.Origin))
		}
	}
	if !slices.ContainsFunc(originsOf(genesis), func(origin string) bool { return slices.Contains(known, origin) }) {
		return nil
	}
	for _, f := range kept {
		if f.OfKey() {
			rows = append(rows, rowOfFinding(f))
		}
	}
	return addRows(ctx, db, stored.look.id, rows)
}

func (l *Log) stopped(k *look, loss *store.Loss) error {
	hint := "bring back the database that has all commits: " +
		"the old primary, a newer standby, or a backup with its WAL. " +
		"If there is none, run sealhost audit restore (with a mirror) or sealhost audit accept-loss --reason TEXT, " +
		"with the owner's URL"
	if loss.Mark.Origin != k.origin && l.opts.Memo != nil {
		hint = "check the URL; if this workspace is to use another record from now on, " +
			"delete " + l.opts.Memo.Name() + " and restart. Otherwise " + hint
	}
	return l.kind.Stopped(l.Live().Name(), loss).WithHint("%s", hint)
}
