package journal

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"runtime"

	"golang.org/x/mod/sumdb/tlog"
)

// A Line is one line of a journal. It is valid only while it is being visited.
type Line struct {
	// Bytes has no newline.
	Bytes []byte
	// Head is the state after this line, whose number is therefore Size-1.
	Head Head
	// Leaf is the line's hash as a leaf of an RFC 6962 tree.
	Leaf tlog.Hash
	// Entry is false for what a torn write left. Then Header is not set.
	Entry  bool
	Header Header
}

// A Fault is the first place at which a journal is not what a writer left.
type Fault struct {
	// Seq is the number of the line, from 0.
	Seq     int64
	Problem string
}

func (f *Fault) Error() string { return fmt.Sprintf("line %d (seq %d) %s", f.Seq+1, f.Seq, f.Problem) }

// A Summary is what [Scan] found.
type Summary struct {
	// Head is the state after the last good entry.
	Head Head
	// Unfinished counts the bytes of a torn write at the very end, which the
	// next writer will recover.
	Unfinished int64
}

// Scan checks the lines in r, which follow from, and visits each in order. It
// hashes and parses on all cores, in constant memory. A broken link is a
// [*Fault]; an error from visit ends the scan and is returned as it is.
func Scan(r io.Reader, from Head, visit func(*Line) error) (Summary, error) {
	s := &scanner{at: from, good: from, resumed: from.Size > 0, run: sha256.New()}
	blocks, stop := readBlocks(r)
	defer stop()
	for b := range blocks {
		<-b.parsed
		for i := range b.lines {
			line := &b.lines[i]
			if err := s.step(line); err != nil {
				return Summary{Head: s.good}, err
			}
			if s.gap == nil && visit != nil && (line.Entry || !b.ragged) {
				if err := visit(line); err != nil {
					return Summary{Head: s.good}, err
				}
			}
		}
		if errors.Is(b.err, bufio.ErrTooLong) {
			return Summary{Head: s.good}, &Fault{s.at.Size, "is longer than the limit of 1 MiB"}
		} else if b.err != nil {
			return Summary{Head: s.good}, b.err
		}
		s.ragged = b.ragged
		b.free <- b
	}
	return s.finish()
}

type scanner struct {
	at, good Head
	resumed  bool      // no entry has been seen since a start in mid-file
	bad      *Fault    // the first of a run of lines that are no entries
	run      hash.Hash // of that run
	gap      *Fault    // an entry is not in its place; is it further on?
	ragged   bool      // the last line had no newline
}

func (s *scanner) step(line *Line) error {
	seq, h := s.at.Size, &line.Header
	if s.gap != nil {
		if line.Entry && h.Seq == s.gap.Seq {
			return &Fault{
				s.gap.Seq, fmt.Sprintf("is out of order: the entry that belongs there was moved to line %d", seq+1),
			}
		}
		s.at.Size++
		return nil
	}
	switch {
	case !line.Entry && seq == 0:
		return &Fault{0, notAnEntry(line.Bytes)}
	case !line.Entry:
		if s.bad == nil {
			s.bad = &Fault{seq, notAnEntry(line.Bytes)}
			s.run.Reset()
		}
		s.run.Write(line.Bytes)
		s.run.Write([]byte{'\n'})
	default:
		if err := s.link(h); err != nil {
			return err
		}
	}
	s.at.Size, s.at.Hash = seq+1, line.Head.Hash
	s.at.Offset += int64(len(line.Bytes)) + 1
	line.Head = s.at
	if line.Entry && s.gap == nil {
		s.good, s.bad, s.resumed = s.at, nil, false
	}
	return nil
}

// link checks that the entry h belongs at the scanner's position.
func (s *scanner) link(h *Header) error {
	seq := s.at.Size
	switch {
	case s.bad != nil && h.Event != Recovered:
		return s.bad
	case h.Seq > seq:
		s.gap = &Fault{seq, fmt.Sprintf("has seq %d: %d line(s) before it were removed", h.Seq, h.Seq-seq)}
	case h.Seq < seq:
		return &Fault{seq, fmt.Sprintf("has seq %d: it was inserted or repeated", h.Seq)}
	case seq == 0:
		if err := h.checkGenesis(); err != nil {
			return &Fault{0, "is wrong: " + err.Error()}
		}
		s.at.Origin = h.Origin
	case h.Prev != s.at.Hash:
		return &Fault{seq - 1, "was edited: its hash is not the prev of the next line"}
	case h.Event == Genesis:
		return &Fault{seq, "is a second genesis"}
	case h.Event == Recovered && !s.resumed &&
		(s.bad == nil || h.BadLines != seq-s.bad.Seq || h.BadSHA256 != Hash(s.run.Sum(nil))):
		return &Fault{seq, "is a recovery that does not match the lines before it"}
	}
	return nil
}

func (s *scanner) finish() (Summary, error) {
	summary := Summary{Head: s.good}
	switch {
	case s.gap != nil:
		return summary, s.gap
	case s.at.Size == 0:
		return summary, &Fault{0, "is missing: the file is empty"}
	case s.bad != nil && !s.ragged:
		return summary, s.bad
	case s.bad != nil:
		summary.Unfinished = s.at.Offset - 1 - s.good.Offset
	}
	return summary, nil
}

// A block is a run of whole lines, or the last line if that has no newline.
type block struct {
	data   []byte
	lines  []Line
	ragged bool
	err    error
	parsed chan struct{}
	free   chan<- *block
}

// readBlocks yields the blocks of r in order. Each is being parsed, and must
// be sent to its free channel after use. Once stop returns, r is left alone.
func readBlocks(r io.Reader) (blocks <-chan *block, stop func()) {
	count := min(runtime.GOMAXPROCS(0), 8) + 2
	out, free, stopped := make(chan *block, count), make(chan *block, count), make(chan struct{})
	for range count {
		free <- &block{free: free}
	}
	go func() {
		defer close(out)
		in := bufio.NewScanner(r)
		in.Buffer(make([]byte, 256<<10), MaxLine+1)
		in.Split(splitAtLastLine)
		for more := true; more; {
			var b *block
			select {
			case b = <-free:
			case <-stopped:
				return
			}
			more = in.Scan()
			if !more && in.Err() == nil {
				return
			}
			b.data, b.err, b.parsed = append(b.data[:0], in.Bytes()...), in.Err(), make(chan struct{})
			if b.err != nil {
				b.data = nil
			}
			go b.parse()
			out <- b
		}
	}()
	return out, func() {
		close(stopped)
		for b := range out {
			<-b.parsed
		}
	}
}

// splitAtLastLine also bounds the number of lines in a block, so that a file
// of nothing but newlines takes no more memory than any other.
func splitAtLastLine(data []byte, atEOF bool) (advance int, token []byte, err error) {
	for range 2048 {
		i := bytes.IndexByte(data[advance:], '\n')
		if i < 0 {
			break
		}
		advance += i + 1
	}
	if advance == 0 && atEOF {
		advance = len(data)
	}
	if advance == 0 {
		return 0, nil, nil
	}
	return advance, data[:advance], nil
}

func (b *block) parse() {
	defer close(b.parsed)
	b.lines, b.ragged = b.lines[:0], !bytes.HasSuffix(b.data, []byte("\n"))
	for text := range bytes.Lines(b.data) {
		text = bytes.TrimSuffix(text, []byte("\n"))
		b.lines = append(b.lines, Line{Bytes: text, Head: Head{Hash: sha256.Sum256(text)}, Leaf: tlog.RecordHash(text)})
		line := &b.lines[len(b.lines)-1]
		line.Entry = line.Header.parse(text)
	}
}

// CopySound writes to w the lines of r that link up, and returns their head. It
// stops after limit lines, at a fault, and before a torn end. Only a failure to
// read or to write is an error.
func CopySound(w io.Writer, r io.Reader, limit int64) (Head, error) {
	var head Head
	var held []byte // torn lines count only once an entry has recovered them
	out := bufio.NewWriterSize(w, 256<<10)
	_, err := Scan(r, Head{}, func(line *Line) error {
		held = append(append(held, line.Bytes...), '\n')
		if !line.Entry {
			return nil
		}
		if _, err := out.Write(held); err != nil {
			return err
		}
		head, held = line.Head, held[:0]
		if head.Size >= limit {
			return io.EOF
		}
		return nil
	})
	if _, fault := errors.AsType[*Fault](err); err != nil && !fault && !errors.Is(err, io.EOF) {
		return head, err
	}
	return head, out.Flush()
}
