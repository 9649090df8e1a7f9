package journal

import (
	"crypto/sha256"
	"errors"
	"io"
)

// Ends is what the first and the last lines of a journal say of it.
type Ends struct {
	Genesis *Header
	// Head is the state after the last entry.
	Head Head

	size       int64
	torn       int64 // lines after the last entry
	terminated bool  // the last line has its newline
}

// ReadEnds reads the ends of the first size bytes of r.
func ReadEnds(r io.ReaderAt, size int64) (*Ends, error) {
	genesis, err := ReadGenesis(io.NewSectionReader(r, 0, size))
	if err != nil {
		return nil, err
	}
	e := &Ends{Genesis: genesis, size: size}
	lines := NewBackward(r, size)
	var last Header
	for {
		line, err := lines.Prev()
		if err != nil {
			return nil, err
		}
		if last.parse(line) {
			e.Head = Head{Origin: genesis.Origin, Size: last.Seq, Offset: lines.Offset()}.After(line)
			break
		}
		e.torn++
	}
	e.terminated = lines.Terminated()
	if last.Seq == 0 {
		return e, nil
	}
	before, err := lines.Prev()
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if sha256.Sum256(before) != last.Prev {
		return nil, errors.New("it is broken: its last entry does not follow from the line before")
	}
	return e, nil
}

// Repair returns what must be appended after a torn write, before any new
// entry, and the head after it. It returns no bytes for a whole journal.
func (e *Ends) Repair(r io.ReaderAt) ([]byte, Head, error) {
	var added []byte
	if !e.terminated {
		added = []byte{'\n'}
	}
	if e.torn == 0 {
		return added, e.Head, nil
	}
	run := sha256.New()
	if _, err := io.Copy(run, io.NewSectionReader(r, e.Head.Offset, e.size-e.Head.Offset)); err != nil {
		return nil, Head{}, err
	}
	run.Write(added)
	last, err := NewBackward(r, e.size).Prev()
	if err != nil {
		return nil, Head{}, err
	}
	head := Head{Origin: e.Head.Origin, Size: e.Head.Size + e.torn, Hash: sha256.Sum256(last),
		Offset: e.size + int64(len(added))}
	line, err := Marshal(&Header{Envelope: head.Next(Recovered), BadLines: e.torn, BadSHA256: Hash(run.Sum(nil))})
	return append(append(added, line...), '\n'), head.After(line), err
}
