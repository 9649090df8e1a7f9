package journal

import (
	"bytes"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sealhost/sealhost/testdata/testkit"
)

// randomText has lines whose lengths lie around the sizes of the readers' buffers.
func randomText(random *rand.Rand) (data []byte) {
	for range random.IntN(12) {
		length := []int{0, 15, 1023, 4095, 5119}[random.IntN(5)] + random.IntN(3)
		data = append(append(data, bytes.Repeat([]byte{byte('a' + random.IntN(26))}, length)...), '\n')
	}
	if random.IntN(2) == 0 {
		data = bytes.TrimSuffix(data, []byte("\n"))
	}
	return data
}

func TestForwardAndBackwardSplitAsBytesLinesDoes(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 1))
	for range 500 {
		data := randomText(random)
		lines := slices.Collect(bytes.Lines(data))
		forward, offset := ReadForward(bytes.NewReader(data), 16<<random.IntN(10)), int64(0)
		for i, line := range lines {
			want, ended := bytes.CutSuffix(line, []byte("\n"))
			offset += int64(len(line))
			if got := testkit.Must(forward.Next()); !bytes.Equal(got, want) {
				t.Fatalf("forward, line %d has %d bytes, want %d", i, len(got), len(want))
			}
			if forward.Offset() != offset {
				t.Fatalf("forward, line %d ends at %d, want %d", i, forward.Offset(), offset)
			}
			if forward.Terminated() != ended {
				t.Fatalf("forward, line %d: terminated is %v", i, !ended)
			}
		}
		if _, err := forward.Next(); !errors.Is(err, io.EOF) {
			t.Fatalf("after the last line: %v", err)
		}
		backward := NewBackward(bytes.NewReader(data), offset)
		for i, line := range slices.Backward(lines) {
			offset -= int64(len(line))
			if got := testkit.Must(backward.Prev()); !bytes.Equal(got, bytes.TrimSuffix(line, []byte("\n"))) {
				t.Fatalf("backward, line %d differs", i)
			}
			if backward.Offset() != offset {
				t.Fatalf("backward, line %d starts at %d, want %d", i, backward.Offset(), offset)
			}
		}
		if _, err := backward.Prev(); !errors.Is(err, io.EOF) {
			t.Fatalf("before the first line: %v", err)
		}
		if backward.Terminated() != bytes.HasSuffix(data, []byte("\n")) {
			t.Fatalf("backward: terminated is %v", backward.Terminated())
		}
	}
}

func TestTheLimitOfALine(t *testing.T) {
	t.Parallel()
	for length, want := range map[int]error{MaxLine: nil, MaxLine + 1: ErrLongLine, 3 * MaxLine: ErrLongLine} {
		r := strings.NewReader(strings.Repeat("x", length) + "\nnext\n")
		forward := NewForward(r, 0, r.Size())
		if _, err := forward.Next(); !errors.Is(err, want) {
			t.Errorf("forward, %d bytes: got %v", length, err)
		}
		if got := testkit.Must(forward.Next()); string(got) != "next" {
			t.Errorf("after %d bytes, the next line is %.20q", length, got)
		}
		if _, err := NewBackward(r, int64(length)+1).Prev(); !errors.Is(err, want) {
			t.Errorf("backward, %d bytes: got %v", length, err)
		}
	}
}

func TestBackwardInAFileThatWasCut(t *testing.T) {
	t.Parallel()
	if _, err := NewBackward(strings.NewReader("a\n"), 9).Prev(); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %v", err)
	}
}

func randomSample(random *rand.Rand, entries int) *sample {
	s := start()
	for range entries {
		if random.IntN(6) == 0 {
			s.tear(strings.Repeat("{\"torn\n", random.IntN(3)) + strings.Repeat("\x00", 1+random.IntN(3000)))
		} else {
			s.note(strings.Repeat("x", random.IntN(1<<random.IntN(13))))
		}
	}
	return s
}

func TestSeekFindsWhatCountingLinesFinds(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(2, 2))
	for entries := range 30 {
		s := randomSample(random, entries)
		size := s.heads[random.IntN(len(s.heads))].Offset
		var offset int64
		for seq, text := range bytes.Split(s.data, []byte("\n")) {
			offset += int64(len(text)) + 1
			wantEnd := offset
			if !IsEntry(text) || offset > size {
				text, wantEnd = nil, 0
			}
			line, end, err := Seek(bytes.NewReader(s.data), size, int64(seq))
			testkit.OK(t, err)
			if !bytes.Equal(line, text) {
				t.Fatalf("seq %d: got %.80q, want %.80q", seq, line, text)
			}
			if end != wantEnd {
				t.Fatalf("seq %d ends at %d, want %d", seq, end, wantEnd)
			}
		}
	}
}

type countingReader struct {
	io.ReaderAt
	read int
}

func (c *countingReader) ReadAt(p []byte, offset int64) (int, error) {
	c.read += len(p)
	return c.ReaderAt.ReadAt(p, offset)
}

func TestSeekReadsLittle(t *testing.T) {
	t.Parallel()
	s := start()
	for range 2000 {
		s.note(strings.Repeat("x", 500))
	}
	r := &countingReader{ReaderAt: bytes.NewReader(s.data)}
	if line, _, err := Seek(r, s.head.Offset, 1234); !bytes.Contains(line, []byte(`"seq":1234,`)) {
		t.Fatalf("got %q, %v", line, err)
	}
	if r.read > 64<<10 {
		t.Errorf("read %d bytes of %d", r.read, len(s.data))
	}
}

func TestCopySound(t *testing.T) {
	t.Parallel()
	s := start().note("one").tear("{\"torn\n{").note("two").note("three")
	whole := string(s.data)
	const all = math.MaxInt64
	for name, c := range map[string]struct {
		text  string
		limit int64
		want  Head
	}{
		"whole":             {whole, all, s.head},
		"up to a limit":     {whole, 2, s.heads[1]},
		"a torn end":        {whole + `{"to`, all, s.head},
		"junk at the end":   {whole + "junk\n", all, s.head},
		"no last newline":   {whole[:len(whole)-1], all, s.head},
		"not yet recovered": {whole[:s.heads[2].Offset-9], all, s.heads[1]},
		"a removed line":    {whole[:s.heads[2].Offset] + whole[s.heads[3].Offset:], all, s.heads[2]},
		"a repeated line":   {whole + whole[s.heads[3].Offset:], all, s.head},
		"a giant line":      {whole + strings.Repeat("x", 2*MaxLine), all, s.head},
		"no genesis":        {whole[s.heads[0].Offset:], all, Head{}},
		"empty":             {"", all, Head{}},
	} {
		var out strings.Builder
		head, err := CopySound(&out, strings.NewReader(c.text), c.limit)
		testkit.OK(t, err)
		if head != c.want {
			t.Errorf("%s: the head is %+v, want %+v", name, head, c.want)
		}
		if out.String() != whole[:c.want.Offset] {
			t.Errorf("%s: it copied %d bytes, want the first %d", name, out.Len(), c.want.Offset)
		}
	}
}

func TestCopySoundReportsAFailureToReadOrWrite(t *testing.T) {
	t.Parallel()
	data, failure := start().note("one").data, errors.New("the disk is gone")
	if _, err := CopySound(io.Discard, io.MultiReader(bytes.NewReader(data), iotest.ErrReader(failure)), 9); !errors.Is(err, failure) {
		t.Errorf("reading: got %v", err)
	}
	r, w := io.Pipe()
	r.CloseWithError(failure)
	if _, err := CopySound(w, bytes.NewReader(data), 9); !errors.Is(err, failure) {
		t.Errorf("writing: got %v", err)
	}
}
