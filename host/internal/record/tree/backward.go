package tree

import (
	"bytes"
	"slices"
)

// VisitBack is like [View.Visit], newest first. It passes over the tiles from the seq before on.
func (v *View) VisitBack(q *Search, before int64, visit Visitor) error {
	for _, s := range slices.Backward(v.all()) {
		if s.start.Size >= before {
			continue
		}
		f, err := v.reader.filter(s, q.Terms)
		if err == nil {
			b := &backward{View: v, search: q, filter: f, before: before, visit: visit}
			err = b.descend(s.node, s.level, s.start.Size, s.start.Offset)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

type backward struct {
	*View
	search *Search
	filter *filter
	before int64
	visit  Visitor
}

// descend goes through a node, which begins at seq and start.
func (b *backward) descend(n node, level int, seq, start int64) error {
	if since, until := b.search.times(); seq >= b.before || n.latest < since || n.earliest > until {
		return nil
	}
	for _, term := range b.filter.terms { // it only moves forward
		for i := range term {
			term[i].offset = -1
		}
	}
	if first, err := b.filter.next(start); err != nil || first >= n.end {
		return err
	}
	if level == 0 {
		return b.visitTile(Span{seq, start, n.end})
	}
	for i := int64(fanOut - 1); i >= 0; i-- {
		number := seq/linesAt(level-1) + i
		child, err := b.node(level-1, number)
		earlier := node{end: start}
		if i > 0 && err == nil {
			earlier, err = b.node(level-1, number-1)
		}
		if err == nil {
			err = b.descend(child, level-1, number*linesAt(level-1), earlier.end)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *backward) visitTile(span Span) (err error) {
	var lines [][]byte
	keep := func(_ int64, line []byte) error {
		lines = append(lines, bytes.Clone(line))
		return nil
	}
	if len(b.filter.terms) > 0 {
		err = b.visitFiltered(b.filter, span.Start, span.End, keep)
	} else {
		err = b.visitSpan(span, keep)
	}
	for i := len(lines) - 1; i >= 0 && err == nil; i-- {
		err = b.visit(-1, lines[i])
	}
	return err
}
