package sha3x4

import (
	"crypto/sha3"
	"errors"
	"io"
)

// readSize is how much of a stream is asked for at once.
const readSize = 64 << 10

// A lane reads one stream after another.
type lane struct {
	stream Stream // nil while the lane is idle
	buffer []byte
	data   []byte // the part of buffer that is read and not yet hashed
	atEOF  bool
}

func (l *lane) start(s Stream) {
	if l.buffer == nil {
		// Less than a block is left over from the read before.
		l.buffer = make([]byte, rate+readSize)
	}
	l.stream, l.data, l.atEOF = s, l.buffer[:0], false
}

// fill reads until the lane has a whole block. Otherwise the lane is idle after
// an error, or has the end of its stream, with room behind it for the padding.
func (l *lane) fill() {
	for l.stream != nil && len(l.data) < rate {
		kept := copy(l.buffer, l.data)
		l.data = l.buffer[:kept]
		if l.atEOF {
			return
		}
		n, err := l.stream.Read(l.buffer[kept : kept+readSize])
		l.data, l.atEOF = l.buffer[:kept+n], errors.Is(err, io.EOF)
		if err != nil && !l.atEOF {
			l.end([Size]byte{}, err)
		}
	}
}

// finishAlone writes the rest of the stream to state, and ends the stream.
func (l *lane) finishAlone(state *sha3.SHA3) {
	for l.stream != nil {
		_, _ = state.Write(l.data) // it never fails
		if l.atEOF {
			l.end([Size]byte(state.Sum(nil)), nil)
			return
		}
		l.data = nil
		l.fill()
	}
}

func (l *lane) end(sum [Size]byte, err error) {
	l.stream.Done(sum, err)
	l.stream = nil
}
