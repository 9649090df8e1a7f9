// Package sha3x4 computes the SHA3-256 of four streams at once, on one core.
//
// The permutation is circl's, which works on four states with AVX2. This
// package adds the sponge of FIPS 202 around it. Where it is not [Enabled], and
// for a stream that has no other beside it, the standard library does the work.
package sha3x4

import (
	"crypto/fips140"
	"crypto/sha3"
	"io"

	"github.com/cloudflare/circl/simd/keccakf1600"
)

const (
	// Lanes is how many streams are hashed at once.
	Lanes = 4
	// Size is the length of a hash in bytes.
	Size = 32
)

// Enabled reports whether streams are hashed four at once. They are not in FIPS
// mode, nor without circl's AVX2 code and a processor that runs it.
func Enabled() bool {
	return hasAssembly && keccakf1600.IsEnabledX4() && !fips140.Enabled()
}

// A Stream is read to its end or its first error, and is then told the result.
type Stream interface {
	io.Reader
	// Done is called once. After an error, sum is zero.
	Done(sum [Size]byte, err error)
}

// A Hasher holds the buffers of one goroutine. The zero value is ready for use.
type Hasher struct {
	lanes [Lanes]lane
}

// One hashes a stream with the standard library. A stream ends sooner this way
// than in a lane, but has the core to itself.
func (h *Hasher) One(s Stream) {
	l := &h.lanes[0]
	l.start(s)
	l.finishAlone(sha3.New256())
}

// All hashes the streams that next returns, until it returns nil. No more than
// [Lanes] of them are unfinished at any time.
func (h *Hasher) All(next func() Stream) {
	if Enabled() {
		h.allInLanes(next)
		return
	}
	for s := next(); s != nil; s = next() {
		h.One(s)
	}
}

func (h *Hasher) allInLanes(next func() Stream) {
	s := newSponges()
	more := true
	for {
		busy, last := 0, 0
		for i := range h.lanes {
			l := &h.lanes[i]
			l.fill()
			for l.stream == nil && more {
				stream := next()
				if stream == nil {
					more = false
					break
				}
				s.reset(i)
				l.start(stream)
				l.fill()
			}
			if l.stream != nil {
				busy, last = busy+1, i
			}
		}
		switch busy {
		case 0:
			return
		case 1:
			// Four permutations at once take longer than one.
			h.handOver(s, last)
		default:
			h.advance(s)
		}
	}
}

// advance absorbs as many blocks as every busy lane has, and ends the streams
// whose last block that was.
func (h *Hasher) advance(s *sponges) {
	length := readSize
	for i := range h.lanes {
		if l := &h.lanes[i]; l.stream != nil {
			length = min(length, max(len(l.data), rate))
		}
	}
	length -= length % rate

	var blocks [Lanes][]byte
	var ending [Lanes]bool
	var filler []byte
	for i := range h.lanes {
		l := &h.lanes[i]
		if l.stream == nil {
			continue
		}
		if len(l.data) < rate {
			l.data, ending[i] = pad(l.data), true
		}
		blocks[i], l.data = l.data[:length], l.data[length:]
		filler = blocks[i]
	}
	for i := range blocks {
		if blocks[i] == nil {
			blocks[i] = filler // nobody reads the state of an idle lane
		}
	}
	s.absorb(blocks)
	for i := range h.lanes {
		if ending[i] {
			h.lanes[i].end(s.sum(i), nil)
		}
	}
}

// handOver has the standard library finish the stream in lane i.
func (h *Hasher) handOver(s *sponges, i int) {
	state, err := s.export(i)
	if err != nil {
		h.lanes[i].end([Size]byte{}, err)
		return
	}
	h.lanes[i].finishAlone(state)
}
