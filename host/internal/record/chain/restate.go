package chain

import (
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/journal"
)

// Begin returns the first lines of a chain that follows another, and their head:
// the genesis, the entries that say why, all that holds in the state after those,
// and then the rest. They are stored in one step, so no chain has a part of them.
func Begin(previous *journal.Head, closes []string, why []*audit.Entry, state *State, rest ...*audit.Entry) ([]byte, journal.Head, error) {
	lines, head, err := journal.NewGenesis(previous, closes)
	if err != nil {
		return nil, head, err
	}
	for _, e := range why {
		state.Apply(e)
	}
	restated, err := state.restate()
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

// restate returns the state as entries, each of a part that is small enough for one.
// There is always one, for the settings.
func (s *State) restate() (entries []*audit.Entry, err error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, part := range s.facts.parts() {
		state, err := json.Marshal(part)
		if err != nil {
			return nil, err
		}
		entries = append(entries, &audit.Entry{Event: audit.EventRestate, Outcome: audit.OK, State: state})
	}
	return entries, nil
}

func (f *facts) parts() []facts {
	parts := []facts{{Settings: f.Settings}}
	for _, revoked := range each(f.Revoked) {
		parts = append(parts, facts{Revoked: revoked})
	}
	for _, identity := range slices.Sorted(maps.Keys(f.Keys)) {
		for _, key := range each(f.Keys[identity]) {
			parts = append(parts, facts{Keys: map[string]map[string]KeyFacts{identity: key}})
		}
		if id, known := f.Current[identity]; known {
			parts[len(parts)-1].Current = map[string]string{identity: id}
		}
	}
	for _, use := range each(f.Uses) {
		parts = append(parts, facts{Uses: use})
	}
	for _, receipts := range each(f.Receipts) {
		parts = append(parts, facts{Receipts: receipts})
	}
	for _, id := range slices.Sorted(maps.Keys(f.Requests)) {
		r := f.Requests[id]
		parts = append(parts, facts{Requests: map[string]Request{id: {Asked: r.Asked, Used: r.Used}}})
		for decision := range slices.Chunk(r.Decisions, 1) {
			parts = append(parts, facts{Requests: map[string]Request{id: {Decisions: decision}}})
		}
	}
	return parts
}

// each returns a map for each of m's members, in the order of their names.
func each[V any](m map[string]V) (members []map[string]V) {
	for _, name := range slices.Sorted(maps.Keys(m)) {
		members = append(members, map[string]V{name: m[name]})
	}
	return members
}

// restatedBy returns nil for an entry that cannot be read.
func restatedBy(e *audit.Entry) (part *facts) {
	if e.Event != audit.EventRestate || json.Unmarshal(e.State, &part) != nil {
		return nil
	}
	return part
}

// merge takes a part of a state, or a whole one, in.
func (f *facts) merge(part *facts) {
	for id, at := range part.Revoked {
		if f.Revoked[id].IsZero() {
			f.Revoked[id] = at
		}
	}
	for identity, keys := range part.Keys {
		for id, key := range keys {
			f.set(identity, id, key)
		}
	}
	maps.Copy(f.Uses, part.Uses)
	maps.Copy(f.Current, part.Current)
	for ledgerID, number := range part.Receipts {
		f.Receipts[ledgerID] = max(f.Receipts[ledgerID], number)
	}
	for id, r := range part.Requests {
		if r.Asked != nil {
			f.Requests[id] = r
			continue
		}
		for _, decision := range r.Decisions {
			f.foldApproval(decision)
		}
	}
	if part.Settings != nil {
		f.Settings = part.Settings
	}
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
		case restatedBy(e) != nil:
			owed--
			o.restated = owed == 0
		default:
			return o
		}
	}
	return o
}
