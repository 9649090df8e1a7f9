package mirror

import (
	"bytes"
	"context"
	"crypto/sha256"
	"io"
	"iter"
	"slices"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

// prefetch is how many segments are fetched ahead. A chain whose mirror is
// required has about one for each signature.
const prefetch = 4

// A piece is a segment and its lines, with their newlines.
type piece struct {
	segment
	lines [][]byte
	err   error
}

func (p *piece) whole() bool {
	return int64(len(p.lines)) == p.end-p.first && len(p.lines) > 0 &&
		bytes.HasSuffix(p.lines[len(p.lines)-1], []byte("\n"))
}

func (c *Copy) fetch(ctx context.Context, segments []segment) iter.Seq[piece] {
	return func(yield func(piece) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		var ahead []chan piece
		for i := range segments {
			for next := i + len(ahead); next < len(segments) && len(ahead) < prefetch; next++ {
				result := make(chan piece, 1)
				ahead = append(ahead, result)
				go func() {
					data, err := c.get(ctx, segments[next].Object)
					result <- piece{segments[next], slices.Collect(bytes.Lines(data)), err}
				}()
			}
			if !yield(<-ahead[0]) {
				return
			}
			ahead = ahead[1:]
		}
	}
}

// Open streams the chain that the segments make up. A gap, or segments that
// disagree, is a read error of kind Denied.
func (c *Copy) Open(ctx context.Context) io.ReadCloser {
	return store.Pipe(func(w io.Writer) error {
		// Segments are sorted by their start, so an overlap is always with the one
		// that reaches furthest.
		var furthest piece
		for p := range c.fetch(ctx, c.segments) {
			if err := p.follows(&furthest); err != nil {
				return err
			}
			if p.end <= furthest.end {
				continue
			}
			if _, err := w.Write(bytes.Join(p.lines[furthest.end-p.first:], nil)); err != nil {
				return err
			}
			furthest = p
		}
		return nil
	})
}

func (p *piece) follows(furthest *piece) error {
	switch {
	case p.err != nil:
		return p.err
	case p.first > furthest.end:
		return interceptor.Errorf(interceptor.Denied, "lines %d to %d are missing", furthest.end+1, p.first)
	case !p.whole():
		return interceptor.Errorf(interceptor.Denied, "%s does not have the lines that its name says", p.Name)
	}
	for seq := p.first; seq < min(p.end, furthest.end); seq++ {
		if !bytes.Equal(p.lines[seq-p.first], furthest.lines[seq-furthest.first]) {
			return interceptor.Errorf(interceptor.Denied, "%s and %s disagree on line %d: the chain was rewritten",
				furthest.Name, p.Name, seq+1)
		}
	}
	return nil
}

// A History is one way through a copy's segments. It may start after a gap.
type History struct {
	copy *Copy
	last *link
}

// A link is a segment, and the one that has the line before its first.
type link struct {
	segment
	parent *link
	// hashes are those of its lines, for as long as another segment may overlap it.
	hashes []journal.Hash
	// continued is true if another segment has or follows its last line.
	continued bool
}

func (l *link) has(seq int64, hash journal.Hash) bool {
	return seq >= l.first && seq < l.end && l.hashes[seq-l.first] == hash
}

// Histories sorts the segments of a copy that does not read as one chain by
// which follows which. Every line of a whole segment is in one of the results.
func (c *Copy) Histories(ctx context.Context) ([]History, error) {
	var all, near []*link
	for p := range c.fetch(ctx, c.segments) {
		if p.err != nil {
			return nil, p.err
		}
		if !p.whole() {
			c.Faults = append(c.Faults, p.Name+" does not have the lines that its name says")
			continue
		}
		next := &link{segment: p.segment}
		for _, line := range p.lines {
			next.hashes = append(next.hashes, sha256.Sum256(line[:len(line)-1]))
		}
		near = slices.DeleteFunc(near, func(l *link) bool {
			if l.end < next.first {
				l.hashes = nil
			}
			return l.hashes == nil
		})
		next.attach(near, p.lines[0])
		all, near = append(all, next), append(near, next)
	}
	var histories []History
	for _, l := range all {
		if !l.continued {
			histories = append(histories, History{c, l})
		}
	}
	return histories, nil
}

// attach finds the link's parent among the earlier ones, given its first line.
func (l *link) attach(earlier []*link, firstLine []byte) {
	var prev journal.Hash
	first, err := audit.ParseEntry(firstLine)
	// What a torn write left names no prev, and is taken to follow any line.
	torn := err != nil || prev.UnmarshalText([]byte(first.Prev)) != nil
	for _, other := range earlier {
		follows := other.first < l.first && (torn || other.has(l.first-1, prev))
		if follows {
			l.parent = other
		}
		lastHash := other.hashes[len(other.hashes)-1]
		if other.has(l.end-1, l.hashes[len(l.hashes)-1]) {
			l.continued = true
		} else if l.has(other.end-1, lastHash) || (follows && other.end == l.first) {
			other.continued = true
		}
	}
}

// Open streams the history's lines.
func (h History) Open(ctx context.Context) io.ReadCloser {
	var path []segment
	for l := h.last; l != nil; l = l.parent {
		path = append(path, l.segment)
	}
	slices.Reverse(path)
	return store.Pipe(func(w io.Writer) error {
		rest := path
		for p := range h.copy.fetch(ctx, path) {
			if p.err != nil {
				return p.err
			}
			rest = rest[1:]
			if len(rest) > 0 {
				p.lines = p.lines[:min(rest[0].first-p.first, int64(len(p.lines)))]
			}
			if _, err := w.Write(bytes.Join(p.lines, nil)); err != nil {
				return err
			}
		}
		return nil
	})
}
