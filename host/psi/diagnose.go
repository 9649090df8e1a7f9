package psi

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
)

// checkRun holds the records against the valid receipts, and names what was
// done to them as exactly as the receipts allow.
func (v *run) checkRun() {
	v.match()
	v.findEarliest()
	// If most records were sealed, a receipt that matches no record shows where
	// its record was. If only a few were, as with a run's last, it does not.
	mostSealed := 2*v.Receipts > v.Records
	if mostSealed {
		v.findAltered()
	}
	v.findLeftOut(mostSealed)
	if v.Chained {
		v.findBreaks(mostSealed)
	}
	v.findMoved()
	v.findUncovered()
}

// match gives the records their receipts. Without a chain, equal records need
// one each.
func (v *run) match() {
	waiting := map[Hash][]int{} // the later records with a digest
	for i, a := range v.actions {
		first := v.index[a.digest]
		switch {
		case first != i && v.Chained:
			v.actions[i].blamed = true
			v.reportRecord(inserted, i, "%s was inserted: it repeats %s", v.name(i), v.name(first))
		case first != i:
			waiting[a.digest] = append(waiting[a.digest], i)
		}
	}
	for s := range v.seals {
		digest := v.seals[s].digest
		i, ok := v.index[digest]
		if ok && v.actions[i].seal >= 0 && !v.Chained {
			ok = len(waiting[digest]) > 0
			if ok {
				i, waiting[digest] = waiting[digest][0], waiting[digest][1:]
			}
		}
		if !ok {
			continue
		}
		v.seals[s].action = i
		if v.actions[i].seal < 0 {
			v.actions[i].seal = s
		}
		for ; ok && !v.actions[i].covered; i, ok = v.index[v.actions[i].prev] {
			v.actions[i].covered = true
		}
	}
}

// findAltered pairs a record that nothing covers with a receipt that has no
// record, where the two stand in the same place.
func (v *run) findAltered() {
	next := 0
	for i := range v.actions {
		a := &v.actions[i]
		switch {
		case a.seal >= 0:
			next = a.seal + 1
		case !a.covered && !a.blamed && next < len(v.seals) && v.seals[next].action < 0:
			a.blamed, v.seals[next].action = true, i
			line := v.seals[next].line
			v.add(Problem{Reason: altered, Record: i + 1, Line: a.line, ReceiptLine: line, Message: fmt.Sprintf(
				"%s was altered: its digest is not the one in the receipt on line %d", v.name(i), line)})
			next++
		}
	}
}

// findLeftOut reports each stretch of receipts that have no record.
func (v *run) findLeftOut(mostSealed bool) {
	for s := 0; s < len(v.seals); s++ {
		if v.seals[s].action >= 0 {
			continue
		}
		first := s
		for s+1 < len(v.seals) && v.seals[s+1].action < 0 {
			s++
		}
		p := Problem{Reason: leftOut, ReceiptLine: v.seals[first].line}
		what := "a record was left out"
		why := fmt.Sprintf("none matches the receipt on line %d", p.ReceiptLine)
		if s > first {
			what = fmt.Sprintf("%d records were left out", s-first+1)
			why = fmt.Sprintf("none matches the receipts from line %d to line %d", p.ReceiptLine, v.seals[s].line)
		}
		last, where := len(v.actions)-1, ""
		switch {
		case s+1 < len(v.seals):
			after := v.seals[s+1].action
			p.Record, p.Line, where = after+1, v.actions[after].line, "before "+v.name(after)
		case mostSealed || v.actions[last].covered:
			where = "after " + v.name(last)
		default:
			p.Reason, p.Record, p.Line = brokenChain, last+1, v.actions[last].line
			what, where = v.name(last)+" was altered,", "or records after it were left out"
		}
		p.Message = what + " " + where + ": " + why
		v.add(p)
	}
}

// findBreaks reports the links that lead to no record, unless a receipt has
// explained them, and the start of a second run.
func (v *run) findBreaks(mostSealed bool) {
	explained := map[Hash]bool{}
	for _, s := range v.seals {
		if mostSealed && (s.action < 0 || v.actions[s.action].blamed) {
			explained[s.digest] = true
		}
	}
	started := false
	for i, a := range v.actions {
		_, linked := v.index[a.prev]
		switch {
		case linked || a.blamed || explained[a.prev]:
		case a.prev == Hash{}:
			if started && a.covered {
				v.reportRecord(inserted, i, "%s has no prev: it starts another run, and a file holds one", v.name(i))
			}
			started = started || a.covered
		case i > 0 && !v.actions[i-1].covered:
			v.reportRecord(brokenChain, i-1,
				"%s was altered, or a record after it was left out: it is not the prev of %s", v.name(i-1), v.name(i))
		case a.covered:
			v.reportRecord(leftOut, i, "a record was left out before %s: none has the digest in its prev", v.name(i))
		}
	}
}

// A place says where a record belongs: at some depth in a stretch of the chain,
// which is known by its first record.
type place struct{ stretch, depth int }

func (p place) compare(q place) int {
	return cmp.Or(cmp.Compare(p.stretch, q.stretch), cmp.Compare(p.depth, q.depth))
}

// places orders records by their links, or without those by their receipts.
func (v *run) places() []place {
	places := make([]place, len(v.actions))
	var path []int
	for i, a := range v.actions {
		if !v.Chained {
			places[i].depth = a.seal
			continue
		}
		path = path[:0]
		at, ok := i, true
		for ; ok && places[at].depth == 0; at, ok = v.index[v.actions[at].prev] {
			path = append(path, at)
		}
		p := places[at]
		if !ok {
			p = place{stretch: path[len(path)-1]}
		}
		for _, step := range slices.Backward(path) {
			p.depth++
			places[step] = p
		}
	}
	return places
}

// findMoved names the fewest records without which the rest are in order: those
// outside a longest rising subsequence.
func (v *run) findMoved() {
	places := v.places()
	var covered, ends []int
	before := make([]int, len(v.actions))
	for i, a := range v.actions {
		if !a.covered {
			continue
		}
		covered = append(covered, i)
		n := sort.Search(len(ends), func(k int) bool { return places[ends[k]].compare(places[i]) >= 0 })
		before[i] = -1
		if n > 0 {
			before[i] = ends[n-1]
		}
		if n == len(ends) {
			ends = append(ends, i)
		}
		ends[n] = i
	}
	if len(ends) == len(covered) {
		return
	}
	stays := make([]bool, len(v.actions))
	for i := ends[len(ends)-1]; i >= 0; i = before[i] {
		stays[i] = true
	}
	slices.SortStableFunc(covered, func(a, b int) int { return places[a].compare(places[b]) })
	for n, i := range covered {
		switch {
		case stays[i]:
		case n == 0:
			v.reportRecord(moved, i, "%s was moved: it belongs first", v.name(i))
		default:
			v.reportRecord(moved, i, "%s was moved: it belongs after %s", v.name(i), v.name(covered[n-1]))
		}
	}
}

func (v *run) findUncovered() {
	for first, names := range v.stretches(func(i int) bool { return !v.actions[i].covered && !v.actions[i].blamed }) {
		v.reportRecord(Uncovered, first, "no valid receipt covers %s", names)
	}
}
