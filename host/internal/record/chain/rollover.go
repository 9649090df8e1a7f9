package chain

import (
	"context"
	"slices"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
)

// Rollover archives the live volume, and starts one whose genesis names its head
// and whose next entry is e. It returns the heads of both.
func (c *Chain) Rollover(
	ctx context.Context, log store.Roller, e *audit.Entry,
) (closed, started journal.Head, err error) {
	if err := c.admit(ctx); err != nil {
		return closed, started, err
	}
	err = log.Rollover(ctx, func(tail *store.Tail) (lines []byte, err error) {
		old, err := journal.ReadGenesis(tail.Lines)
		if err != nil {
			return nil, err
		}
		state, err := newFold(c.log).catchUp(ctx, tail.Lines, tail.Offset)
		if err != nil {
			return nil, err
		}
		// The genesis lists the earlier origins, so that a process that has been idle
		// since one of them can tell that the new chain continues its own.
		closes := slices.Concat(old.Supersedes, []string{tail.Origin})
		closed = tail.Head
		lines, started, err = Begin(&closed, closes, []*audit.Entry{e}, state)
		return lines, err
	})
	return closed, started, c.noteLoss(err)
}

// RolledOver returns the head of the volume that a rollover closed in favour of
// this one, or nil if this one began in another way.
func RolledOver(ctx context.Context, volume store.Source) (*journal.Head, error) {
	lines, err := volume.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer lines.Close()
	genesis, err := journal.ReadGenesis(lines)
	if err != nil || genesis.Previous == nil {
		return nil, err
	}
	first := journal.NewForward(lines, 0, min(lines.Size(), 2*journal.MaxEntry))
	if _, err := first.Next(); err != nil {
		return nil, err
	}
	line, _ := first.Next()
	if e, err := audit.ParseEntry(line); err != nil || e.Event != audit.EventRollover {
		return nil, nil
	}
	return genesis.Previous, nil
}
