package tree

import (
	"errors"
	"io"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/internal/record/journal"
)

// Lines that are no further apart than near are read together, with room for a
// usual line after the last.
const (
	near      = 8 << 10
	usualLine = 2 << 10
	maxBuffer = 256 << 10
)

// A Search narrows down which lines to read. It may leave in lines that do not
// match, but leaves out none that does.
type Search struct {
	// Terms must all be met.
	Terms []Term
	// Since and Until bound an entry's time, unless they are zero.
	Since, Until time.Time
	FromSeq      int64
}

// A Term is met by a line that has one of the Keys, or an identity that Identity accepts.
type Term struct {
	Keys     []Key
	Identity func(string) bool
}

// times returns the bounds in microseconds.
func (q *Search) times() (since, until int64) {
	since, until = math.MinInt64, math.MaxInt64
	if !q.Since.IsZero() {
		since = q.Since.UnixMicro()
	}
	if !q.Until.IsZero() {
		until = q.Until.UnixMicro()
	}
	return since, until
}

// A Visitor is given a line without its newline, which it must not keep. The
// line's seq is -1 if that is not known without parsing it.
type Visitor func(seq int64, line []byte) error

// Visit calls visit for each line that may match, in order. An error of visit
// ends it, and is returned as it is.
func (v *View) Visit(q *Search, visit Visitor) error {
	for _, s := range v.all() {
		f := sync.OnceValues(func() (*filter, error) { return v.reader.filter(s, q.Terms) })
		if err := v.visitNode(q, f, s.node, s.level, s.start.Size, s.start.Offset, visit); err != nil {
			return err
		}
	}
	return nil
}

// visitNode descends from a node, which begins at seq and start, to those that are
// within the search's bounds.
func (v *View) visitNode(
	q *Search, filterOf func() (*filter, error), n node, level int, seq, start int64, visit Visitor,
) error {
	since, until := q.times()
	end := seq + linesAt(level)
	if seq == v.indexed.Size { // torn lines can make the tail longer than a tile
		end = v.Head.Size
	}
	if end <= q.FromSeq || n.latest < since || n.earliest > until {
		return nil
	}
	f, err := filterOf()
	switch within := seq >= q.FromSeq && n.earliest >= since && n.latest <= until; {
	case err != nil:
		return err
	case len(f.terms) > 0 && (within || level == 0):
		return v.visitFiltered(f, start, n.end, visit)
	case level == 0:
		return v.visitSpan(Span{seq, start, n.end}, visit)
	}
	for range fanOut {
		child, err := v.node(level-1, seq/linesAt(level-1))
		if err == nil {
			err = v.visitNode(q, filterOf, child, level-1, seq, start, visit)
		}
		if err != nil {
			return err
		}
		seq, start = seq+linesAt(level-1), child.end
	}
	return nil
}

var errMisplaced = errors.New("a line is not where it was indexed")

// visitSpan demands a newline at both ends of the span, so that a wrong offset
// cannot pass a part of a line off as a line.
func (v *View) visitSpan(span Span, visit Visitor) error {
	if err := v.reader.ctx.Err(); err != nil || span.Start == span.End {
		return err
	}
	size := v.reader.lines.Size()
	if span.Start < 0 || span.Start > min(span.End, size) {
		return v.reader.broken(errMisplaced)
	}
	lines := journal.NewForward(v.reader.lines, max(span.Start-1, 0), min(span.End, size))
	if span.Start > 0 {
		if _, err := lines.Next(); err != nil {
			return v.reader.broken(err)
		}
	}
	if lines.Offset() != span.Start {
		return v.reader.broken(errMisplaced)
	}
	for seq := span.Seq; ; seq++ {
		line, err := lines.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return v.reader.broken(err)
		case !lines.Terminated() && span.End < size:
			return v.reader.broken(errMisplaced)
		}
		if err := visit(seq, line); err != nil {
			return err
		}
	}
}

// visitFiltered visits the filter's lines between two offsets.
func (v *View) visitFiltered(f *filter, start, end int64, visit Visitor) error {
	var run []int64
	for at, err := f.next(start); ; at, err = f.next(at + 1) {
		if err != nil {
			return err
		}
		if len(run) > 0 && (at >= end || at-run[len(run)-1] > near || at-run[0] > maxBuffer-usualLine) {
			if err := v.visitAt(run, visit); err != nil {
				return err
			}
			run = run[:0]
		}
		if at >= end {
			return nil
		}
		run = append(run, at)
	}
}

// visitAt reads the lines that start at the offsets. It begins one byte before
// the first, so that a wrong offset cannot pass a part of a line off as a line.
func (v *View) visitAt(offsets []int64, visit Visitor) error {
	start := max(offsets[0]-1, 0)
	buffer := min(offsets[len(offsets)-1]-start+usualLine, maxBuffer)
	end := min(v.Head.Offset, v.reader.lines.Size())
	lines := journal.ReadForward(io.NewSectionReader(v.reader.lines, start, end-start), int(buffer))
	for len(offsets) > 0 {
		if err := v.reader.ctx.Err(); err != nil {
			return err
		}
		at := start + lines.Offset()
		line, err := lines.Next()
		if at > offsets[0] || errors.Is(err, io.EOF) {
			return v.reader.broken(errMisplaced)
		} else if err != nil {
			return v.reader.broken(err)
		}
		if at < offsets[0] {
			continue
		}
		if err := visit(-1, line); err != nil {
			return err
		}
		offsets = offsets[1:]
	}
	return nil
}

// Find returns the seq of the last of the first size lines that has the key and
// that accept takes, or -1.
func (v *View) Find(size int64, key Key, accept func(line []byte) bool) (int64, error) {
	beyond, err := v.spanOf(size)
	if err != nil {
		return -1, err
	}
	found := int64(-1)
	check := func(_ int64, line []byte) error {
		var e journal.Envelope
		if json.Unmarshal(line, &e) == nil && e.Seq < size && accept(line) {
			found = e.Seq
		}
		return nil
	}
	for _, s := range slices.Backward(v.all()) {
		if s.start.Size >= size {
			continue
		}
		postings := v.reader.list(s)
		i, err := postings.search(posting{key, beyond.End})
		for at := int64(0); at != none && err == nil && found < 0; i-- {
			if at, err = postings.offset(i-1, key); at != none {
				err = v.visitAt([]int64{at}, check)
			}
		}
		if err != nil || found >= 0 {
			return found, err
		}
	}
	return -1, nil
}
