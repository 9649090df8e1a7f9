package tree

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"slices"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
)

// A tile is 256 lines, and a node of level 0. A node of the next level is eight
// of these, up to the top level, whose nodes have about a million lines.
const (
	tileHeight = 8
	tileLines  = 1 << tileHeight
	fanHeight  = 3
	fanOut     = 1 << fanHeight
	topLevel   = 4
)

// The sizes of what is stored. A key and an offset have six bytes each.
const (
	nodeSize     = 88
	keySize      = 6
	postingSize  = 12
	pagePostings = 340
	sumSize      = 4
)

func linesAt(level int) int64 { return tileLines << (fanHeight * level) }

// A node sums up a run of lines.
type node struct {
	end  int64        // the offset after them
	last journal.Hash // of the last, which commits to all before it
	root tlog.Hash
	// earliest and latest bound their times, in microseconds. A clock may step
	// back, so they need not be those of the first line and of the last.
	earliest, latest int64
}

var emptyNode = node{earliest: math.MaxInt64, latest: math.MinInt64}

func (n node) append(b []byte) []byte {
	b = append(append(binary.BigEndian.AppendUint64(b, uint64(n.end)), n.last[:]...), n.root[:]...)
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, uint64(n.earliest)), uint64(n.latest))
}

func parseNode(b []byte) node {
	number := func(at int) int64 { return int64(binary.BigEndian.Uint64(b[at:])) }
	return node{
		end: number(0), last: journal.Hash(b[8:40]), root: tlog.Hash(b[40:72]),
		earliest: number(72), latest: number(80),
	}
}

func parentOf(children []node) node {
	parent := emptyNode
	var roots Stack
	for _, child := range children {
		roots.Push(child.root)
		parent.end, parent.last = child.end, child.last
		parent.earliest, parent.latest = min(parent.earliest, child.earliest), max(parent.latest, child.latest)
	}
	parent.root = roots.Root()
	return parent
}

// A Key stands for the value of one member. Two values may share a key, so a
// line that is found by it must still be read.
type Key uint64

func keyOf(member, value string) Key {
	sum := sha256.Sum256([]byte(member + value))
	return Key(uint48(sum[:]))
}

// SubjectKey finds the entries with a subject.
func SubjectKey(subject string) Key { return keyOf("s", subject) }

// SignatureKey finds the entries whose signature has a SHA-256, in lower-case hex.
func SignatureKey(hash string) Key { return keyOf("g", hash) }

// WithheldKey finds the entries that withhold the signature at a seq, in decimal.
func WithheldKey(seq string) Key { return keyOf("w", seq) }

// DigestKey finds the entries whose artefact or payload has a SHA-256, in lower-case hex.
func DigestKey(digest string) Key { return keyOf("d", digest) }

// IdentityKey finds the entries of an identity.
func IdentityKey(identity string) Key { return keyOf("i", identity) }

// CallerKey finds the entries of a caller.
func CallerKey(caller string) Key { return keyOf("c", caller) }

// ApprovalKey finds the entries that name a request for approval.
func ApprovalKey(id string) Key { return keyOf("a", id) }

func uint48(b []byte) int64 {
	return int64(binary.BigEndian.Uint16(b))<<32 | int64(binary.BigEndian.Uint32(b[2:]))
}

func appendUint48(b []byte, n int64) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(b, uint16(n>>32)), uint32(n))
}

// A segment is a node whose parent is not complete yet, or one of the top level.
// It never changes. Its data is a row of blocks, each with a checksum:
//
//	the nodes below it, eight to a block, from the tiles up
//	the first posting of each page
//	its postings, sorted, in pages of 340
//	its [tally]
type segment struct {
	node
	level int
	// start is the head before its first line.
	start     journal.Head
	postings  int64
	tallySize int64
	unsaved   []byte // its data, until that is in the cache
}

func (s *segment) head() journal.Head {
	return journal.Head{Origin: s.start.Origin, Size: s.start.Size + linesAt(s.level), Hash: s.last, Offset: s.end}
}

// name is used again once the segment is merged, so nothing need be deleted.
func (s *segment) name() store.Derived {
	place := s.start.Size / linesAt(s.level)
	if s.level < topLevel {
		place %= fanOut
	}
	return store.Derived(fmt.Sprintf("%s-%d-%d", store.TreeIndex, s.level, place))
}

// A block is where a part of a segment's data is. Its checksum follows it.
type block struct{ offset, size int64 }

// nodeBlock returns the one that has the segment's n-th node of a level.
func (s *segment) nodeBlock(level int, n int64) block {
	before := n / fanOut
	for below := range level {
		before += linesAt(s.level) / linesAt(below+1)
	}
	return block{before * (fanOut*nodeSize + sumSize), fanOut * nodeSize}
}

func (s *segment) pages() int64 { return (s.postings + pagePostings - 1) / pagePostings }

func (s *segment) directory() block {
	return block{s.nodeBlock(s.level, 0).offset, s.pages() * postingSize}
}

func (s *segment) page(n int64) block {
	d := s.directory()
	offset := d.offset + d.size + sumSize + n*(pagePostings*postingSize+sumSize)
	return block{offset, min(s.postings-n*pagePostings, pagePostings) * postingSize}
}

func (s *segment) tallyBlock() block {
	return block{s.page(0).offset + s.postings*postingSize + s.pages()*sumSize, s.tallySize}
}

func (s *segment) size() int64 { return s.tallyBlock().offset + s.tallySize + sumSize }

// sum depends on the segment's lines and on the block's place, so that a block
// of another segment fails it too, as does one of another version of the index.
func (s *segment) sum(offset int64, data []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(s.root[:])^uint32(offset)^versionSum, crc32.IEEETable, data)
}

// open returns a block's contents from its stored bytes, unless they are damaged.
func (s *segment) open(b block, stored []byte) ([]byte, bool) {
	if int64(len(stored)) < b.size+sumSize {
		return nil, false
	}
	return stored[:b.size], s.sum(b.offset, stored[:b.size]) == binary.BigEndian.Uint32(stored[b.size:])
}

// encode sets the segment's data. Nodes has those below it, by level.
func (s *segment) encode(nodes [][]node, postings []posting, identities tally) {
	slices.SortFunc(postings, posting.compare)
	tallied := identities.encode()
	s.postings, s.tallySize = int64(len(postings)), int64(len(tallied))
	data, start := make([]byte, 0, s.size()), 0
	endBlock := func() {
		data = binary.BigEndian.AppendUint32(data, s.sum(int64(start), data[start:]))
		start = len(data)
	}
	for siblings := range slices.Chunk(slices.Concat(nodes...), fanOut) {
		for _, n := range siblings {
			data = n.append(data)
		}
		endBlock()
	}
	for page := range slices.Chunk(postings, pagePostings) {
		data = page[0].append(data)
	}
	endBlock()
	for page := range slices.Chunk(postings, pagePostings) {
		for _, p := range page {
			data = p.append(data)
		}
		endBlock()
	}
	data = append(data, tallied...)
	endBlock()
	s.unsaved = data
}
