package tree

import (
	"context"
	"slices"

	"github.com/sealhost/sealhost/host/internal/record/store"
)

// smallSegment is the size up to which a segment's data is read in one piece.
const smallSegment = 96 << 10

// A reader reads the data of segments, for one goroutine. What is missing or
// damaged it makes again from the lines.
type reader struct {
	ctx      context.Context
	volume   store.Volume
	lines    store.Snapshot
	onBroken func(context.Context)
	// data has all of some segments, and blocks has parts of others.
	data   map[*segment][]byte
	blocks map[blockOf][]byte
}

type blockOf struct {
	segment *segment
	offset  int64
}

func newReader(ctx context.Context, volume store.Volume, lines store.Snapshot) *reader {
	return &reader{ctx: ctx, volume: volume, lines: lines, data: map[*segment][]byte{}, blocks: map[blockOf][]byte{}}
}

// whole returns another reader, which has read all of the segment's data.
func (r *reader) whole(s *segment) *reader {
	other := newReader(r.ctx, r.volume, r.lines)
	other.onBroken, other.data[s] = r.onBroken, s.unsaved
	if s.unsaved == nil {
		other.data[s] = r.volume.Load(r.ctx, s.name())
	}
	return other
}

func (r *reader) stored(s *segment, b block) []byte {
	data, loaded := r.data[s]
	switch {
	case loaded:
	case s.unsaved != nil:
		data = s.unsaved
	case s.size() <= smallSegment:
		data = r.volume.Load(r.ctx, s.name())
		r.data[s] = data
	default:
		at := blockOf{s, b.offset}
		if r.blocks[at] == nil {
			r.blocks[at] = r.volume.LoadPart(r.ctx, s.name(), b.offset, b.size+sumSize)
		}
		return r.blocks[at]
	}
	return data[min(b.offset, int64(len(data))):]
}

func (r *reader) block(s *segment, b block) ([]byte, error) {
	if contents, ok := s.open(b, r.stored(s, b)); ok {
		return contents, nil
	}
	data, err := r.rebuild(s)
	if err != nil {
		return nil, err
	}
	r.data[s] = data
	_ = r.volume.Save(r.ctx, s.name(), data) // or the next reader rebuilds it too
	return data[b.offset : b.offset+b.size], nil
}

// nodes returns the segment's n-th node of a level, and its siblings.
func (r *reader) nodes(s *segment, level int, n int64) (siblings []node, err error) {
	contents, err := r.block(s, s.nodeBlock(level, n))
	for b := range slices.Chunk(contents, nodeSize) {
		siblings = append(siblings, parseNode(b))
	}
	return siblings, err
}
