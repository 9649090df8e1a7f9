package chain

import (
	"fmt"
	"io"
	"slices"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/journal"
)

// Begin returns the first lines of a chain that follows another, and their head:
// the genesis, the entries that say why, all that holds in the state after those,
// and then the rest. They are stored in one step, so no chain has a part of them.
func Begin(
	previous *journal.Head, closes []string, why []*audit.Entry, state *audit.State, rest ...*audit.Entry,
) ([]byte, journal.Head, error) {
	lines, head, err := journal.NewGenesis(previous, closes)
	if err != nil {
		return nil, head, err
	}
	for _, e := range why {
		state.Apply(e)
	}
	restated, err := state.Restate()
	if err != nil {
		return nil, head, err
	}
	why[0].Restated = len(restated)
	for _, e := range slices.Concat(why, restated, rest) {
		line, err := Place(e, head)
		if err != nil {
			return nil, head, fmt.Errorf("cannot begin the new chain: %w", err)
		}
		lines, head = append(append(lines, '\n'), line...), head.After(line)
	}
	return append(lines, '\n'), head, nil
}

// An opening is what the first lines of a chain say of those before it.
type opening struct {
	// previous is nil for the first chain of a record.
	previous *journal.Head
	// restated is true if it has all the restate entries that it announces.
	restated bool
	// lost are the heads that its resume entries say are lost.
	lost []audit.Head
}

// readOpening checks no links, and ends at what it cannot read.
func readOpening(r io.ReaderAt, size int64) (o opening) {
	if genesis, err := journal.ReadGenesis(r); err == nil {
		o.previous = genesis.Previous
	}
	owed := 0
	for lines := journal.NewForward(r, 0, size); !o.restated; {
		line, _ := lines.Next()
		e, err := audit.ParseEntry(line)
		switch {
		case err != nil:
			return o
		case e.Event == audit.EventGenesis || e.Event == audit.EventRollover || e.Event == audit.EventResume:
			owed += e.Restated
			if e.Lost != nil {
				o.lost = append(o.lost, *e.Lost)
			}
		case e.Restates():
			owed--
			o.restated = owed == 0
		default:
			return o
		}
	}
	return o
}
