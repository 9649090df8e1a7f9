package journal

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"testing"

	"github.com/sealhost/sealhost/testdata/testkit"
)

// A sample is a journal in memory.
type sample struct {
	data []byte
	head Head
	// heads has the head after each entry.
	heads []Head
}

func start() *sample {
	line, head, err := NewGenesis(nil, nil)
	return &sample{append(testkit.Must(line, err), '\n'), head, []Head{head}}
}

func (s *sample) note(text string) *sample {
	line := testkit.Must(Marshal(&struct {
		Envelope
		Text string `json:"text"`
	}{s.head.Next("note"), text}))
	s.data, s.head = append(append(s.data, line...), '\n'), s.head.After(line)
	s.heads = append(s.heads, s.head)
	return s
}

// tear adds a torn write, and what the next writer makes of it.
func (s *sample) tear(fragment string) *sample {
	s.data = append(s.data, fragment...)
	r := bytes.NewReader(s.data)
	repair, head, err := testkit.Must(ReadEnds(r, r.Size())).Repair(r)
	s.data, s.head = append(s.data, testkit.Must(repair, err)...), head
	s.heads = append(s.heads, head)
	return s
}

func FuzzScan(f *testing.F) {
	seed := start().note("seed").data
	f.Add(seed)
	f.Add(append(seed, "{\"torn\n\n{"...))
	f.Fuzz(func(t *testing.T, data []byte) {
		summary, err := Scan(bytes.NewReader(data), Head{}, nil)
		if _, fault := errors.AsType[*Fault](err); err != nil && !fault {
			t.Fatal(err)
		}
		if whole := append(slices.Clone(data), '\n'); err == nil && !Holds(bytes.NewReader(whole), summary.Head) {
			t.Fatalf("the head %+v is not in the file", summary.Head)
		}
		var lines [][]byte
		for b := NewBackward(bytes.NewReader(data), int64(len(data))); ; {
			line, err := b.Prev()
			if errors.Is(err, io.EOF) {
				break
			}
			testkit.OK(t, err)
			lines = append(lines, line)
		}
		slices.Reverse(lines)
		if !bytes.Equal(bytes.Join(lines, []byte("\n")), bytes.TrimSuffix(data, []byte("\n"))) {
			t.Fatal("reading backward gives other lines")
		}
	})
}
