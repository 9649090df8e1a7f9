package journal

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"regexp"
)

var errLongLine = errors.New("a line is longer than the limit of 1 MiB")

// An origin becomes part of object and folder names.
var originPattern = regexp.MustCompile(`^sealhost/[0-9a-z]+$`)

// ValidOrigin reports whether origin is one that a journal can have.
func ValidOrigin(origin string) bool {
	return len(origin) <= len("sealhost/")+64 && originPattern.MatchString(origin)
}

// ReadGenesis returns line 0.
func ReadGenesis(r io.ReaderAt) (*Header, error) {
	line, err := bufio.NewReader(io.NewSectionReader(r, 0, MaxEntry)).ReadBytes('\n')
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	line = bytes.TrimSuffix(line, []byte("\n"))
	var h Header
	if !h.parse(line) {
		return nil, fmt.Errorf("line 1 %s", notAnEntry(line))
	}
	return &h, h.checkGenesis()
}

func (h *Header) checkGenesis() error {
	switch {
	case h.Event == Genesis && h.Version > Version:
		return fmt.Errorf("it has format version %d, which needs a newer sealhost", h.Version)
	case h.Event != Genesis || h.Seq != 0 || h.Prev != Hash{} || h.Version != Version || !ValidOrigin(h.Origin),
		h.Previous != nil && !ValidOrigin(h.Previous.Origin):
		return errors.New("it does not start with a genesis entry: lines were removed or changed")
	}
	return nil
}

// notAnEntry says what is wrong with a line, as far as that can be told.
func notAnEntry(line []byte) string {
	switch {
	case bytes.HasSuffix(line, []byte("}\r")):
		return "ends in CRLF: the line ends were converted, and a hashed file must be copied byte for byte"
	case bytes.HasPrefix(line, []byte("\xef\xbb\xbf")), bytes.HasPrefix(line, []byte("\xff\xfe")):
		return "starts with a byte order mark: an editor saved it, and a hashed file must be copied byte for byte"
	}
	return "is not an entry"
}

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
		if len(text)-i-1 > maxLine {
			return nil, errLongLine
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
		if _, err := b.r.ReadAt(more, b.start-n); err != nil {
			return nil, fmt.Errorf("reading backward: %s", err.Error()) // never io.EOF
		}
		b.start, b.buf, b.next = b.start-n, append(more, b.buf...), min(4*b.next, 256<<10)
	}
}

// Offset returns where the line last returned starts.
func (b *Backward) Offset() int64 { return b.start + int64(len(b.buf)) }

// Terminated reports whether the first line returned had its newline.
func (b *Backward) Terminated() bool { return b.terminated }

// IsEntry reports whether a line is an entry and not the remains of one.
func IsEntry(line []byte) bool { return new(Header).parse(line) }
