package runs

import (
	"bytes"
	"context"
	"crypto/sha3"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/internal/evidence/vc"
)

const (
	sealEvent = "verification_certificate_issued"
	// maxSeal is the length of the longest object that is taken for a seal.
	maxSeal = 4 << 10
	// traceChunk is how much of a trace is read at once.
	traceChunk = 512 << 10
)

// A trace is what one pass over a trace file found.
type trace struct {
	state hash.Cloner // of every byte
	size  int64
	// open is set if the last line lacks its newline.
	open bool
	// last is the last seal, and broken the first that does not match.
	last, broken *seal
}

// A seal is a certification event in a trace.
type seal struct {
	start, end      int64 // end is past the newline
	claimed, actual string
}

func (s *seal) intact() bool { return strings.EqualFold(s.claimed, s.actual) }

// hash returns the hash of the bytes so far.
func (t *trace) hash() string { return hex.EncodeToString(t.state.Sum(nil)) }

// sealed reports whether nothing follows the last seal.
func (t *trace) sealed() bool { return t.last != nil && t.last.end == t.size }

// clone returns a trace that can be sealed while t stays as it is.
func (t *trace) clone() (*trace, error) {
	state, err := t.state.Clone()
	c := *t
	c.state = state
	return &c, err
}

// seal returns the bytes that certifying appends, and the seal's hash. It moves
// the hash of the trace on past them.
func (t *trace) seal(identity, timestamp string) (tail []byte, sealHash string) {
	if t.open {
		tail = []byte("\n")
		t.state.Write(tail)
	}
	sealHash = t.hash()
	event := fmt.Appendf(nil, `{"event": %q, "timestamp": %q, "identity": %s, "vc_version": %q, "seal_hash": %q}`+"\n",
		sealEvent, timestamp, quote(identity), vc.Version, sealHash)
	t.state.Write(event)
	return append(tail, event...), sealHash
}

// A chunk is a part of a trace that cuts no seal in two.
type chunk struct {
	data  []byte
	seals []seal // with offsets into data
}

// scanTrace hashes the first size bytes of r and checks each seal on the way.
// A second goroutine reads and searches, so that this one only hashes.
func scanTrace(ctx context.Context, r io.Reader, size int64, m *meter) (*trace, error) {
	const buffers = 4
	full, free := make(chan chunk, buffers), make(chan []byte, buffers)
	for range min(buffers, size/traceChunk+1) {
		free <- make([]byte, min(traceChunk, size+1))
	}
	var err error
	go func() {
		defer close(full)
		err = readChunks(ctx, io.LimitReader(r, size), free, full)
	}()
	t := &trace{state: sha3.New256()}
	for c := range full {
		t.addChunk(c)
		m.add(len(c.data))
		free <- c.data[:cap(c.data)]
	}
	return t, err
}

func (t *trace) addChunk(c chunk) {
	var at int64
	for _, s := range c.seals {
		t.state.Write(c.data[at:s.start])
		at = s.start
		t.last = &seal{start: t.size + s.start, end: t.size + s.end, claimed: s.claimed, actual: t.hash()}
		if t.broken == nil && !t.last.intact() {
			t.broken = t.last
		}
	}
	t.state.Write(c.data[at:])
	if n := len(c.data); n > 0 {
		t.size += int64(n)
		t.open = c.data[n-1] != '\n'
	}
}

func readChunks(ctx context.Context, r io.Reader, free <-chan []byte, full chan<- chunk) error {
	var held []byte // the end of an unfinished line, which may prove a seal
	for ctx.Err() == nil {
		buffer := <-free
		kept := copy(buffer, held)
		n, err := io.ReadFull(r, buffer[kept:])
		data := buffer[:kept+n]
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			full <- chunk{data, findSeals(data)}
			return nil
		}
		if err != nil {
			return err
		}
		cut, lines := len(data)-maxSeal, 0
		if i := bytes.LastIndexByte(data[cut:], '\n'); i >= 0 {
			cut += i + 1
			lines = cut
		} else if bytes.IndexByte(data, '\n') >= 0 { // much the faster search
			lines = bytes.LastIndexByte(data, '\n') + 1
		}
		held = append(held[:0], data[cut:]...)
		full <- chunk{data[:cut], findSeals(data[:lines])}
	}
	return ctx.Err()
}

// findSeals returns the seals that end lines. An event that is torn, quoted in
// a string or nested in another is none.
func findSeals(lines []byte) (seals []seal) {
	for at := 0; ; {
		i := bytes.Index(lines[at:], []byte(sealEvent))
		if i < 0 {
			return seals
		}
		end := len(lines)
		if n := bytes.IndexByte(lines[at+i:], '\n'); n >= 0 {
			end = at + i + n + 1
		}
		from := max(at, end-maxSeal)
		if brace := bytes.LastIndexByte(lines[from:end], '{'); brace >= 0 {
			var event struct {
				Event    string `json:"event"`
				SealHash string `json:"seal_hash"`
			}
			if json.Unmarshal(lines[from+brace:end], &event) == nil && event.Event == sealEvent &&
				event.SealHash != "" {
				seals = append(seals, seal{start: int64(from + brace), end: int64(end), claimed: event.SealHash})
			}
		}
		at = end
	}
}
