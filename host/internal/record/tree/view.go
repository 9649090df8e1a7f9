package tree

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sort"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/sealhost/sealhost/host/internal/record/journal"
)

// A View is a journal up to the head that it had when the view was made. It is
// a [tlog.HashReader], for one goroutine.
type View struct {
	Head     journal.Head
	reader   *reader
	segments []*segment
	// indexed is the head after the segments, where the tail begins.
	indexed journal.Head
	tail    tail
	// last is the tail as a segment, once that was needed.
	last *segment
	// leaves are those of the tile that was last read, which has the number leavesOf.
	leaves   []tlog.Hash
	leavesOf int64
}

// Close releases the lines.
func (v *View) Close() error { return v.reader.lines.Close() }

// all returns the segments, and then the tail in the form of one.
func (v *View) all() []*segment {
	if v.last == nil {
		v.last = &segment{
			start: v.indexed, node: node{end: v.Head.Offset, earliest: math.MinInt64, latest: math.MaxInt64},
		}
		v.last.encode(nil, v.tail.postings, tallyOf(v.tail.lines))
	}
	return append(slices.Clip(v.segments), v.last)
}

// node returns the n-th node of a level. Its lines must be in a segment.
func (v *View) node(level int, n int64) (node, error) {
	first := n * linesAt(level)
	s := v.segments[sort.Search(len(v.segments), func(i int) bool { return v.segments[i].head().Size > first })]
	if s.level == level {
		return s.node, nil
	}
	siblings, err := v.reader.nodes(s, level, (first-s.start.Size)/linesAt(level))
	if err != nil {
		return node{}, err
	}
	return siblings[n%fanOut], nil
}

// A Span is a run of whole lines.
type Span struct {
	// Seq is that of its first line. Start and End are offsets.
	Seq, Start, End int64
}

// spanOf returns the tile that has the line with this seq, or else the tail.
func (v *View) spanOf(seq int64) (Span, error) {
	if seq >= v.indexed.Size {
		return Span{v.indexed.Size, v.indexed.Offset, v.Head.Offset}, nil
	}
	n := seq / tileLines
	var before node
	tile, err := v.node(0, n)
	if err == nil && n > 0 {
		before, err = v.node(0, n-1)
	}
	if err == nil && (before.end < 0 || tile.end <= before.end || tile.end > v.Head.Offset) {
		err = v.reader.changed(n*tileLines, (n+1)*tileLines)
	}
	return Span{n * tileLines, before.end, tile.end}, err
}

// linesAround returns the lines of spanOf(seq), and the seq of the first. It
// checks them against the tree.
func (v *View) linesAround(seq int64) (lines [][]byte, first int64, err error) {
	span, err := v.spanOf(seq)
	if err != nil {
		return nil, 0, err
	}
	// The last newline is left out: the file's last entry may lack it.
	data := make([]byte, span.End-span.Start-1)
	if _, err := v.reader.lines.ReadAt(data, span.Start); errors.Is(err, io.EOF) {
		return nil, 0, v.reader.broken(errors.New("it was cut while being read"))
	} else if err != nil {
		return nil, 0, err
	}
	lines = bytes.Split(data, []byte("\n"))
	leaves := make([]tlog.Hash, len(lines))
	for i, line := range lines {
		leaves[i] = tlog.RecordHash(line)
	}
	end, want := v.Head.Size, node{}
	if seq >= v.indexed.Size {
		want.root = v.tailRoot(span.Seq, end)
	} else if want, err = v.node(0, seq/tileLines); err != nil {
		return nil, 0, err
	} else {
		end = span.Seq + tileLines
	}
	if int64(len(lines)) != end-span.Seq || rootOf(leaves) != want.root {
		return nil, 0, v.reader.changed(span.Seq, end)
	}
	v.leaves, v.leavesOf = leaves, span.Seq/tileLines
	return lines, span.Seq, nil
}

// Lines returns up to limit lines from seq on, without their newlines.
func (v *View) Lines(seq int64, limit int) ([][]byte, error) {
	var out [][]byte
	for seq >= 0 && seq < v.Head.Size && len(out) < limit {
		lines, first, err := v.linesAround(seq)
		if err != nil {
			return nil, err
		}
		out, seq = append(out, lines[seq-first:]...), first+int64(len(lines))
	}
	return out[:min(len(out), limit)], nil
}

// ReadHashes implements [tlog.HashReader].
func (v *View) ReadHashes(indexes []int64) (hashes []tlog.Hash, err error) {
	hashes = make([]tlog.Hash, len(indexes))
	for i, index := range indexes {
		height, n := tlog.SplitStoredHashIndex(index)
		if (n+1)<<height > v.Head.Size {
			return nil, v.reader.broken(fmt.Errorf("it has only %d lines", v.Head.Size))
		}
		if hashes[i], err = v.subtree(height, n); err != nil {
			return nil, err
		}
	}
	return hashes, nil
}

// subtree returns the root of the n-th subtree of a height.
func (v *View) subtree(height int, n int64) (tlog.Hash, error) {
	first, end := n<<height, (n+1)<<height
	level := (height - tileHeight) / fanHeight
	switch {
	case first >= v.indexed.Size:
		return v.tailRoot(first, end), nil
	case height < tileHeight:
		if v.leaves == nil || v.leavesOf != first/tileLines {
			if _, _, err := v.linesAround(first); err != nil {
				return tlog.Hash{}, err
			}
		}
		return rootOf(v.leaves[first%tileLines:][:end-first]), nil
	case end <= v.indexed.Size && level <= topLevel && linesAt(level) == end-first:
		whole, err := v.node(level, n)
		return whole.root, err
	}
	left, err := v.subtree(height-1, 2*n)
	if err != nil {
		return tlog.Hash{}, err
	}
	right, err := v.subtree(height-1, 2*n+1)
	return tlog.NodeHash(left, right), err
}

func (v *View) tailRoot(first, end int64) tlog.Hash {
	var leaves Stack
	for _, line := range v.tail.lines[first-v.indexed.Size : end-v.indexed.Size] {
		leaves.Push(line.leaf)
	}
	return leaves.Root()
}

// Matches reports whether the view begins with the tree of the given origin.
func (v *View) Matches(origin string, t tlog.Tree) (bool, error) {
	if origin != v.Head.Origin || t.N > v.Head.Size {
		return false, nil
	}
	root, err := tlog.TreeHash(t.N, v)
	return err == nil && root == t.Hash, err
}
