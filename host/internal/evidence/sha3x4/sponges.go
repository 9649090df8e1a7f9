package sha3x4

import (
	"crypto/sha3"
	"encoding/binary"

	"github.com/cloudflare/circl/simd/keccakf1600"
)

const (
	// rate is the length of a block of SHA3-256.
	rate = 136
	// stateWords is the length of a Keccak state, in words of 64 bits.
	stateWords = 25
)

// sponges are the states of four hashes.
type sponges struct {
	keccak keccakf1600.StateX4
	// words points into keccak. Word w of lane i is at Lanes*w+i.
	words *[Lanes * stateWords]uint64
}

func newSponges() *sponges {
	const halfTheRounds = false
	s := new(sponges)
	s.words = (*[Lanes * stateWords]uint64)(s.keccak.Initialize(halfTheRounds))
	return s
}

func (s *sponges) reset(lane int) {
	for w := range stateWords {
		s.words[Lanes*w+lane] = 0
	}
}

// absorb takes the same number of whole blocks for each lane.
func (s *sponges) absorb(blocks [Lanes][]byte) {
	words := s.words
	for at := 0; at < len(blocks[0]); at += rate {
		// Arrays let the compiler drop the bounds checks from the inner loop.
		a, b := (*[rate]byte)(blocks[0][at:]), (*[rate]byte)(blocks[1][at:])
		c, d := (*[rate]byte)(blocks[2][at:]), (*[rate]byte)(blocks[3][at:])
		for w := range rate / 8 {
			words[Lanes*w] ^= binary.LittleEndian.Uint64(a[8*w : 8*w+8])
			words[Lanes*w+1] ^= binary.LittleEndian.Uint64(b[8*w : 8*w+8])
			words[Lanes*w+2] ^= binary.LittleEndian.Uint64(c[8*w : 8*w+8])
			words[Lanes*w+3] ^= binary.LittleEndian.Uint64(d[8*w : 8*w+8])
		}
		s.keccak.Permute()
	}
}

// pad makes the last block from a tail that is shorter than one, in place. The
// bits are SHA-3's suffix 01, and then the padding 10*1.
func pad(tail []byte) []byte {
	block := tail[:rate]
	clear(block[len(tail):])
	block[len(tail)] = 0x06
	block[rate-1] |= 0x80
	return block
}

// sum returns the hash of a lane that has absorbed its padded block.
func (s *sponges) sum(lane int) (sum [Size]byte) {
	for w := range Size / 8 {
		binary.LittleEndian.PutUint64(sum[8*w:], s.words[Lanes*w+lane])
	}
	return sum
}

// export returns a hash of the standard library that goes on where a lane is. It
// uses the encoding of a saved state, which package hash keeps compatible.
func (s *sponges) export(lane int) (*sha3.SHA3, error) {
	const (
		magic     = "sha\x08"
		buffered  = 0 // bytes of an unfinished block
		absorbing = 0
	)
	saved := append([]byte(magic), rate)
	for w := range stateWords {
		saved = binary.LittleEndian.AppendUint64(saved, s.words[Lanes*w+lane])
	}
	saved = append(saved, buffered, absorbing)
	state := sha3.New256()
	return state, state.UnmarshalBinary(saved)
}
