package journal

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
)

// Holds reports whether the line that ends at head's offset has head's hash.
func Holds(r io.ReaderAt, head Head) bool {
	lines := NewBackward(r, head.Offset)
	line, err := lines.Prev()
	return err == nil && lines.Terminated() && sha256.Sum256(line) == head.Hash
}

// A Backward reads lines from the end of a file towards its start.
type Backward struct {
	r          io.ReaderAt
	start      int64  // of buf in the file
	buf        []byte // read, and not yet returned
	next       int64  // how much to read next
	end        int64
	terminated bool
}

// NewBackward reads the lines in the first size bytes of r.
func NewBackward(r io.ReaderAt, size int64) *Backward {
	return &Backward{r: r, start: size, end: size, next: 1024}
}

// Prev returns the line before the last one returned, without its newline, or
// [io.EOF]. The bytes stay valid.
func (b *Backward) Prev() ([]byte, error) {
	for {
		if b.Offset() == 0 {
			return nil, io.EOF
		}
		text, ended := bytes.CutSuffix(b.buf, []byte("\n"))
		i := bytes.LastIndexByte(text, '\n')
		if len(text)-i-1 > MaxLine {
			return nil, ErrLongLine
		}
		if i >= 0 || b.start == 0 {
			if b.Offset() == b.end {
				b.terminated = ended
			}
			b.buf = text[:i+1]
			return text[i+1:], nil
		}
		n := min(b.next, b.start)
		more := make([]byte, n, n+int64(len(b.buf)))
		if _, err := b.r.ReadAt(more, b.start-n); errors.Is(err, io.EOF) {
			return nil, io.ErrUnexpectedEOF // EOF would mean that all lines were read
		} else if err != nil {
			return nil, fmt.Errorf("reading backward: %w", err)
		}
		b.start, b.buf, b.next = b.start-n, append(more, b.buf...), min(4*b.next, 256<<10)
	}
}

// Offset returns where the line last returned starts.
func (b *Backward) Offset() int64 { return b.start + int64(len(b.buf)) }

// Terminated reports whether the first line returned had its newline.
func (b *Backward) Terminated() bool { return b.terminated }
