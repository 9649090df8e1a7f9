package journal

import (
	"bufio"
	"bytes"
	"errors"
	"io"
)

// ErrLongLine is the error for a line that is longer than [MaxLine].
var ErrLongLine = errors.New("a line is longer than the limit of 1 MiB")

// A Forward reads lines in their order, and checks nothing about them.
type Forward struct {
	in     *bufio.Reader
	long   []byte // a line that does not fit the reader's buffer
	offset int64
	ended  bool
}

// NewForward reads the lines of r from the offset start up to end.
func NewForward(r io.ReaderAt, start, end int64) *Forward {
	f := ReadForward(io.NewSectionReader(r, start, end-start), int(min(end-start, 256<<10)))
	f.offset = start
	return f
}

// ReadForward reads the lines of a stream, buffer bytes at a time.
func ReadForward(r io.Reader, buffer int) *Forward {
	return &Forward{in: bufio.NewReaderSize(r, buffer)}
}

// Next returns the next line without its newline, or [io.EOF]. The bytes are
// valid until the next call. After [ErrLongLine], reading can go on.
func (f *Forward) Next() ([]byte, error) {
	start := f.offset
	f.long = f.long[:0]
	for {
		part, err := f.in.ReadSlice('\n')
		f.offset += int64(len(part))
		if errors.Is(err, bufio.ErrBufferFull) {
			if len(f.long) <= MaxLine {
				f.long = append(f.long, part...)
			}
			continue
		}
		if err != nil && (!errors.Is(err, io.EOF) || f.offset == start) {
			return nil, err
		}
		if len(f.long) > 0 {
			part = append(f.long, part...)
		}
		part, f.ended = bytes.CutSuffix(part, []byte("\n"))
		if len(part) > MaxLine {
			return nil, ErrLongLine
		}
		return part, nil
	}
}

// Offset returns where the next line starts.
func (f *Forward) Offset() int64 { return f.offset }

// Terminated reports whether the last line returned had its newline.
func (f *Forward) Terminated() bool { return f.ended }

// Seek returns the entry with the given seq among the first size bytes of r,
// and the offset at which the next line starts. The line is nil if there is no
// such entry. It bisects, so it reads a few kilobytes however long r is.
func Seek(r io.ReaderAt, size, seq int64) (line []byte, end int64, err error) {
	// The entry, if it is there, starts at or after low and before high.
	low, high := int64(0), size
	for low < high {
		middle := low + (high-low)/2
		found, line, end, err := entryFrom(r, middle, size)
		switch {
		case err != nil:
			return nil, 0, err
		case line == nil || found > seq:
			high = middle
		case found < seq:
			low = end
		default:
			return line, end, nil
		}
	}
	return nil, 0, nil
}

// entryFrom returns the first entry that starts at or after the offset.
func entryFrom(r io.ReaderAt, offset, size int64) (seq int64, line []byte, end int64, err error) {
	// From one byte before, the first line read is the rest of an earlier one.
	start := max(offset-1, 0)
	lines := ReadForward(io.NewSectionReader(r, start, size-start), 2048)
	for whole := offset == 0; ; whole = true {
		line, err := lines.Next()
		var h Header
		switch {
		case errors.Is(err, io.EOF):
			return 0, nil, 0, nil
		case err != nil && !errors.Is(err, ErrLongLine):
			return 0, nil, 0, err
		case whole && h.parse(line):
			return h.Seq, line, start + lines.Offset(), nil
		}
	}
}
