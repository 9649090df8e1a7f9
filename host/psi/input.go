package psi

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"iter"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/internal/text"
)

const jsonSpace = " \t\r\n"

// An Input is text that was meant as a record, for [Chain.Keep].
type Input struct {
	Text []byte
	// Line is where it starts.
	Line int
	// Source is the name that a marker gets; the default is "input".
	Source string
	// Cause says why the text is no record, once that is known.
	Cause error
	// Continues is true for each part of a very long line but the last.
	Continues bool

	record *Record
}

// parse returns nil, and sets Cause, if the text is no record.
func (in *Input) parse() *Record {
	if in.record == nil && in.Cause == nil {
		in.record, in.Cause = parseRecord(in.Text)
	}
	if in.Cause != nil {
		return nil
	}
	in.record.Line = in.Line
	return in.record
}

func (in *Input) source() string { return text.Clip(cmp.Or(in.Source, "input"), maxLabel) }

// InputLines yields each line that is not blank, as it arrives. Only a failure
// to read is an error.
func InputLines(r io.Reader) iter.Seq2[*Input, error] {
	return func(yield func(*Input, error) bool) {
		t := newTape(r, yield)
		for t.more() {
			t.takeLine()
		}
	}
}

// Inputs is like [InputLines], but also takes records in every layout that
// [Records] does: over several lines, several on a line, or in an array.
func Inputs(r io.Reader) iter.Seq2[*Input, error] {
	return func(yield func(*Input, error) bool) {
		t := newTape(r, yield)
		for t.more() {
			t.takeFailed(t.takeValues())
		}
	}
}

// A tape keeps the input that has not been yielded yet, so that what fails as
// JSON can be read again as lines.
type tape struct {
	source  io.Reader
	err     error // the source's
	yield   func(*Input, error) bool
	stopped bool

	kept   []byte
	offset int64 // of kept, in the input
	line   int   // on which kept starts
	cursor int   // how much of kept the decoder has had
}

func newTape(r io.Reader, yield func(*Input, error) bool) *tape {
	return &tape{source: decodeMarked(r), yield: yield, line: 1}
}

// decodeMarked heeds a byte order mark. It takes two stray bytes that look like
// the mark of UTF-16 for one only if an ASCII character follows, since decoding
// would change all that comes after them.
func decodeMarked(r io.Reader) io.Reader {
	in := bufio.NewReader(r)
	if first, _ := in.Peek(1); len(first) == 0 || first[0] < 0xef {
		return in
	}
	start, _ := in.Peek(4)
	if len(start) == 4 && start[0] != 0xef && start[2] != 0 && start[3] != 0 {
		return in
	}
	return text.NewReader(in)
}

// fill reads once more, and reports whether the source still had not ended.
func (t *tape) fill() bool {
	if t.err != nil {
		return false
	}
	if cap(t.kept)-len(t.kept) < maxRead {
		t.kept = append(make([]byte, 0, 2*len(t.kept)+4*maxRead), t.kept...)
	}
	var n int
	n, t.err = t.source.Read(t.kept[len(t.kept) : len(t.kept)+maxRead])
	t.kept = t.kept[:len(t.kept)+n]
	return true
}

// more waits for input. If there is none, it yields any error.
func (t *tape) more() bool {
	for !t.stopped && len(t.kept) == 0 {
		if t.fill() {
			continue
		}
		if !errors.Is(t.err, io.EOF) {
			t.yield(nil, t.err)
		}
		t.stopped = true
	}
	return !t.stopped
}

// Read serves the decoder.
func (t *tape) Read(p []byte) (int, error) {
	for t.cursor == len(t.kept) {
		if len(t.kept) > maxRecord+maxRead {
			return 0, errTooLarge
		}
		if !t.fill() {
			return 0, t.err
		}
	}
	n := copy(p[:min(len(p), maxRead)], t.kept[t.cursor:])
	t.cursor += n
	return n, nil
}

func (t *tape) drop(n int) {
	t.line += bytes.Count(t.kept[:n], newline)
	t.kept, t.offset, t.cursor = t.kept[n:], t.offset+int64(n), max(t.cursor-n, 0)
}

func (t *tape) emit(in *Input) { t.stopped = t.stopped || !t.yield(in, nil) }

// takeLine yields the next line, in parts if no record could be so long. It
// reports whether the line was more than white space.
func (t *tape) takeLine() bool {
	var cause error
	for searched := 0; !t.stopped; {
		end := bytes.IndexByte(t.kept[searched:], '\n')
		switch {
		case end >= 0:
			end += searched
		case len(t.kept) > maxRecord:
			cause, end = errTooLarge, wholeRunes(t.kept, maxRecord)
			t.emit(&Input{Text: t.kept[:end:end], Line: t.line, Cause: cause, Continues: true})
			t.drop(end)
			searched = 0
			continue
		default:
			searched = len(t.kept)
			if t.fill() {
				continue
			}
			end = len(t.kept)
		}
		blank := cause == nil && len(bytes.Trim(t.kept[:end], jsonSpace)) == 0
		if !blank {
			t.emit(&Input{Text: t.kept[:end:end], Line: t.line, Cause: cause})
		}
		t.drop(min(end+1, len(t.kept)))
		return !blank
	}
	return false
}

// takeValues yields records until the input is something else, and returns the
// offset at which that showed. What it has not yielded stays on the tape.
func (t *tape) takeValues() int64 {
	t.cursor = 0
	start := t.offset
	dec := jsontext.NewDecoder(t, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	decoded := func() int { return int(start + dec.InputOffset() - t.offset) }
	// An array counts as one of records once it has had one. "[1, 2]" is a stray line.
	inRecords := false
	for !t.stopped {
		kind := dec.PeekKind()
		if (kind == ']' && inRecords) || (kind == '[' && dec.StackDepth() == 0) {
			if _, err := dec.ReadToken(); err != nil {
				break
			}
			if kind == ']' {
				t.drop(decoded())
			}
			inRecords = false
			continue
		}
		value, err := dec.ReadValue()
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			return start + syntax.ByteOffset
		} else if err != nil {
			return t.offset + int64(t.cursor)
		}
		end := decoded()
		from := end - len(value)
		in := &Input{Text: t.kept[from:end:end], Line: t.line + bytes.Count(t.kept[:from], newline)}
		if in.parse() == nil && !inRecords && !bytes.Contains(value, newline) {
			break
		}
		t.emit(in)
		t.drop(end)
		inRecords = dec.StackDepth() > 0
	}
	return start + dec.InputOffset()
}

// takeFailed yields by lines what failed as JSON. The line on which it failed is
// left, unless it is the first, as it may well start the next record.
func (t *tape) takeFailed(failedAt int64) {
	for took := false; !t.stopped && len(t.kept) > 0; {
		end := bytes.IndexByte(t.kept, '\n')
		if took && (end < 0 || t.offset+int64(end) >= failedAt) {
			return
		}
		took = t.takeLine() || took
	}
}
