package postgres

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync/atomic"

	"github.com/sealhost/sealhost/host/internal/record/journal"
)

const (
	lookSQL   = `SELECT * FROM sealhost.look(sealhost.find($1, $2, $3), $4)`
	appendSQL = `SELECT sealhost.append($1, $2, $3)`

	// firstBytes is what reading a genesis asks for, and maxRead the most that one
	// statement reads or writes.
	firstBytes = 4096
	maxRead    = 1 << 20
)

// A look is the answer to lookSQL: a volume at one moment.
type look struct {
	version   int
	keysStamp string
	// id is 0, and generation -1, if there is no such volume.
	id, generation int32
	origin         string
	// size is in bytes, and covered is the size of the latest checkpoint.
	size, covered int64
	// marked is true if a replica has left a mark.
	marked bool
	// rows have the bytes from low to the end.
	low  int64
	rows rows
}

func (k *look) fields() []any {
	return []any{&k.version, &k.keysStamp, &k.id, &k.generation, &k.origin, &k.size, &k.covered, &k.marked, &k.low,
		&k.rows.starts, &k.rows.lines}
}

// rows are lines and the bytes at which they start, in order.
type rows struct {
	starts []int64
	lines  [][]byte
}

// render fills p with the volume's bytes from offset on. Where the owner has
// deleted a row there is a line of zeros, which no verification passes.
func (r rows) render(p []byte, offset int64) {
	clear(p)
	put := func(at int64, data []byte) {
		at -= offset
		if at >= 0 && at < int64(len(p)) {
			copy(p[at:], data)
		} else if at < 0 && -at < int64(len(data)) {
			copy(p, data[-at:])
		}
	}
	newline := []byte{'\n'}
	var end int64
	for i, start := range r.starts {
		if start > end {
			put(start-1, newline)
		}
		end = start + int64(len(r.lines[i])) + 1
		put(start, r.lines[i])
		put(end-1, newline)
	}
}

// A beginning is the first bytes of a volume, which every commit reads.
type beginning struct {
	id     int32
	origin string
	data   []byte
}

// A snapshot is a [store.Snapshot] of a volume as a look found it.
type snapshot struct {
	ctx   context.Context
	db    querier
	look  *look
	first *atomic.Pointer[beginning]
}

func (s *snapshot) Size() int64  { return s.look.size }
func (s *snapshot) Close() error { return nil }

func (s *snapshot) ReadAt(p []byte, offset int64) (n int, err error) {
	if offset < 0 {
		return 0, errors.New("a read before the first byte")
	}
	for want := int(min(int64(len(p)), s.look.size-offset)); n < want; {
		part := p[n:min(n+maxRead, want)]
		if err := s.fill(part, offset+int64(n)); err != nil {
			return n, err
		}
		n += len(part)
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

func (s *snapshot) fill(p []byte, offset int64) error {
	k := s.look
	if offset >= k.low {
		k.rows.render(p, offset)
		return nil
	}
	isFirst := s.first != nil && offset == 0 && len(p) == firstBytes
	if isFirst {
		if b := s.first.Load(); b != nil && b.id == k.id && b.origin == k.origin {
			copy(p, b.data)
			return nil
		}
	}
	var r rows
	read := s.db.get(s.ctx, `SELECT * FROM sealhost.read($1, $2, $3)`, k.id, offset, offset+int64(len(p)))
	if err := read.into(&r.starts, &r.lines); err != nil {
		return err
	}
	r.render(p, offset)
	if isFirst {
		s.first.Store(&beginning{k.id, k.origin, bytes.Clone(p)})
	}
	return nil
}

// split returns whole lines without their newlines.
func split(lines []byte) [][]byte { return bytes.Split(lines[:len(lines)-1], []byte{'\n'}) }

// copyLines fills a volume that the transaction has made, and returns its size.
func copyLines(ctx context.Context, tx querier, volume int32, r io.Reader) (size int64, err error) {
	var chunk []byte
	for lines := journal.ReadForward(r, 256<<10); ; {
		line, err := lines.Next()
		ended := errors.Is(err, io.EOF)
		if err != nil && !ended {
			return size, err
		}
		if !ended {
			chunk = append(append(chunk, line...), '\n')
		}
		if len(chunk) >= maxRead || (ended && len(chunk) > 0) {
			if err := tx.exec(ctx, appendSQL, volume, size, split(chunk)); err != nil {
				return size, err
			}
			size, chunk = size+int64(len(chunk)), chunk[:0]
		}
		if ended {
			return size, nil
		}
	}
}
