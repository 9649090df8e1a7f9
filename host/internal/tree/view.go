package tree

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/sealhost/sealhost/host/internal/journal"
)

// A View is a journal up to the head that it had when the view was made. It is
// a [tlog.HashReader], for one goroutine.
type View struct {
	Head  journal.Head
	file  *os.File
	tiles []tile
}

// Close releases the file.
func (v *View) Close() error { return v.file.Close() }

// read returns the bytes of tile n, which may be the partial one at the end.
func (v *View) read(n int64, buf []byte) ([]byte, error) {
	start, end := int64(0), v.Head.Offset
	if n > 0 {
		start = v.tiles[n-1].End
	}
	if n < int64(len(v.tiles)) {
		end = v.tiles[n].End
	}
	if start < 0 || end < start || end > v.Head.Offset {
		return nil, fmt.Errorf("the index %s.index is wrong; delete it", v.file.Name())
	}
	// The last newline is left out: the file's last entry may lack it.
	size := max(end-start-1, 0)
	if int64(cap(buf)) < size {
		buf = make([]byte, size)
	}
	_, err := v.file.ReadAt(buf[:size], start)
	if errors.Is(err, io.EOF) {
		err = broken(v.file.Name(), errors.New("it was cut while being read"))
	}
	return buf[:size], err
}

// lines returns the lines of tile n and their leaf hashes.
func (v *View) lines(n int64) ([][]byte, []tlog.Hash, error) {
	data, err := v.read(n, nil)
	if err != nil {
		return nil, nil, err
	}
	lines := bytes.Split(data, []byte("\n"))
	leaves := make([]tlog.Hash, len(lines))
	for i, line := range lines {
		leaves[i] = tlog.RecordHash(line)
	}
	want := min(v.Head.Size-n*tileLines, tileLines)
	if int64(len(lines)) != want || (want == tileLines && rootOf(leaves) != v.tiles[n].Root) {
		return nil, nil, broken(v.file.Name(), fmt.Errorf("lines %d to %d changed after they were indexed", n*tileLines+1, n*tileLines+want))
	}
	return lines, leaves, nil
}

// Lines returns up to limit lines from seq on, without their newlines.
func (v *View) Lines(seq int64, limit int) ([][]byte, error) {
	var out [][]byte
	for ; seq >= 0 && seq < v.Head.Size && len(out) < limit; seq = (seq/tileLines + 1) * tileLines {
		lines, _, err := v.lines(seq / tileLines)
		if err != nil {
			return nil, err
		}
		out = append(out, lines[seq%tileLines:]...)
	}
	return out[:min(len(out), limit)], nil
}

// Find returns the seq of the last of the first size lines that contains text
// and that accept takes, or -1.
func (v *View) Find(size int64, text []byte, accept func(line []byte) bool) (int64, error) {
	var data []byte
	size = min(size, v.Head.Size)
	for n := (size - 1) / tileLines; n >= 0 && size > 0; n-- {
		var err error
		if data, err = v.read(n, data); err != nil {
			return -1, err
		}
		if !bytes.Contains(data, text) {
			continue
		}
		lines, _, err := v.lines(n)
		if err != nil {
			return -1, err
		}
		for i := min(size-n*tileLines, tileLines) - 1; i >= 0; i-- {
			if bytes.Contains(lines[i], text) && accept(lines[i]) {
				return n*tileLines + i, nil
			}
		}
	}
	return -1, nil
}

// ReadHashes implements [tlog.HashReader].
func (v *View) ReadHashes(indexes []int64) ([]tlog.Hash, error) {
	hashes := make([]tlog.Hash, len(indexes))
	leavesOf := map[int64][]tlog.Hash{}
	for i, index := range indexes {
		level, n := tlog.SplitStoredHashIndex(index)
		first, end := n<<level, (n+1)<<level
		if end > v.Head.Size {
			return nil, broken(v.file.Name(), fmt.Errorf("it has only %d lines", v.Head.Size))
		}
		if level >= tileHeight {
			var s Stack
			for _, t := range v.tiles[first/tileLines : end/tileLines] {
				s.Push(t.Root)
			}
			hashes[i] = s.Root()
			continue
		}
		at := first / tileLines
		if leavesOf[at] == nil {
			var err error
			if _, leavesOf[at], err = v.lines(at); err != nil {
				return nil, err
			}
		}
		hashes[i] = rootOf(leavesOf[at][first-at*tileLines : end-at*tileLines])
	}
	return hashes, nil
}
