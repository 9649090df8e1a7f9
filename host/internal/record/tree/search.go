package tree

import (
	"errors"
	"io"
	"math"
	"slices"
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
	// Keys, if any, are those of which a line must have one.
	Keys []Key
	// Since and Until bound an entry's time, unless they are zero.
	Since, Until time.Time
	FromSeq      int64
}

// overlaps reports whether a node, which ends before the seq end, may have a match.
func (q *Search) overlaps(n node, end int64) bool {
	since, until := int64(math.MinInt64), int64(math.MaxInt64)
	if !q.Since.IsZero() {
		since = q.Since.UnixMicro()
	}
	if !q.Until.IsZero() {
		until = q.Until.UnixMicro()
	}
	return end > q.FromSeq && n.latest >= since && n.earliest <= until
}

// A Visitor is given a line without its newline, which it must not keep. The
// line's seq is -1 if that is not known without parsing it.
type Visitor func(seq int64, line []byte) error

// Visit calls visit for each line that may match, in order. An error of visit
// ends it, and is returned as it is.
func (v *View) Visit(q *Search, visit Visitor) error {
	for _, s := range v.segments {
		var err error
		if len(q.Keys) == 0 {
			err = v.visitNode(q, s.node, s.level, s.start.Size, s.start.Offset, visit)
		} else if q.overlaps(s.node, s.head().Size) {
			err = v.visitKeyed(q, s, visit)
		}
		if err != nil {
			return err
		}
	}
	if len(q.Keys) > 0 {
		return v.visitKeyed(q, nil, visit)
	}
	return v.visitSpan(Span{v.indexed.Size, v.indexed.Offset, v.Head.Offset}, visit)
}

// visitNode descends to the tiles of a node, which begins at seq and start.
func (v *View) visitNode(q *Search, n node, level int, seq, start int64, visit Visitor) error {
	if !q.overlaps(n, seq+linesAt(level)) {
		return nil
	}
	if level == 0 {
		return v.visitSpan(Span{seq, start, n.end}, visit)
	}
	for range fanOut {
		child, err := v.node(level-1, seq/linesAt(level-1))
		if err == nil {
			err = v.visitNode(q, child, level-1, seq, start, visit)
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

// offsets returns those of the lines that have one of the keys, in a segment or,
// if that is nil, in the tail.
func (v *View) offsets(s *segment, keys ...Key) (all []int64, err error) {
	if s == nil {
		for _, p := range v.tail.postings {
			if slices.Contains(keys, p.key) {
				all = append(all, p.offset)
			}
		}
		return slices.Compact(all), nil
	}
	for _, key := range keys {
		offsets, err := v.reader.offsets(s, key)
		if err != nil {
			return nil, err
		}
		all = append(all, offsets...)
	}
	slices.Sort(all)
	return slices.Compact(all), nil
}

func (v *View) visitKeyed(q *Search, s *segment, visit Visitor) error {
	offsets, err := v.offsets(s, q.Keys...)
	if err != nil || len(offsets) == 0 {
		return err
	}
	from, err := v.spanOf(q.FromSeq)
	if err != nil {
		return err
	}
	skipped, _ := slices.BinarySearch(offsets, from.Start)
	for offsets = offsets[skipped:]; len(offsets) > 0; {
		n := 1
		for n < len(offsets) && offsets[n]-offsets[n-1] <= near {
			n++
		}
		if err := v.visitAt(offsets[:n], visit); err != nil {
			return err
		}
		offsets = offsets[n:]
	}
	return nil
}

// visitAt reads the lines that start at the offsets. It begins one byte before
// the first, so that a wrong offset cannot pass a part of a line off as a line.
func (v *View) visitAt(offsets []int64, visit Visitor) error {
	start := max(offsets[0]-1, 0)
	buffer := min(offsets[len(offsets)-1]-start+usualLine, maxBuffer)
	lines := journal.ReadForward(io.NewSectionReader(v.reader.lines, start, min(v.Head.Offset, v.reader.lines.Size())-start), int(buffer))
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
	for _, s := range slices.Backward(append(slices.Clip(v.segments), nil)) {
		if s != nil && s.start.Size >= size {
			continue
		}
		offsets, err := v.offsets(s, key)
		for i := len(offsets) - 1; i >= 0 && err == nil && found < 0; i-- {
			if offsets[i] < beyond.End {
				err = v.visitAt(offsets[i:i+1], check)
			}
		}
		if err != nil || found >= 0 {
			return found, err
		}
	}
	return -1, nil
}
