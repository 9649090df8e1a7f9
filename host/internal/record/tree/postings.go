package tree

import (
	"cmp"
	"encoding/binary"
	"iter"
	"maps"
	"math"
	"slices"
	"sort"
)

// A posting says that the line at an offset has a key.
type posting struct {
	key    Key
	offset int64
}

func (p posting) compare(other posting) int {
	if p.key != other.key {
		return cmp.Compare(p.key, other.key)
	}
	return cmp.Compare(p.offset, other.offset)
}

func (p posting) append(b []byte) []byte {
	return appendUint48(appendUint48(b, int64(p.key)), p.offset)
}

func postingAt(block []byte, i int) posting {
	b := block[i*postingSize:]
	return posting{Key(uint48(b)), uint48(b[keySize:])}
}

// A list is a segment's postings, which can be entered anywhere and walked either way.
// It reads a page when that is first needed.
type list struct {
	reader    *reader
	segment   *segment
	directory []byte
	pages     map[int][]byte
}

func (r *reader) list(s *segment) *list { return &list{reader: r, segment: s, pages: map[int][]byte{}} }

func (l *list) page(n int) (page []byte, err error) {
	if l.pages[n] == nil {
		l.pages[n], err = l.reader.block(l.segment, l.segment.page(int64(n)))
	}
	return l.pages[n], err
}

// search returns how many postings come before p.
func (l *list) search(p posting) (before int, err error) {
	if l.directory == nil {
		if l.directory, err = l.reader.block(l.segment, l.segment.directory()); err != nil {
			return 0, err
		}
	}
	in := func(block []byte) int {
		return sort.Search(len(block)/postingSize, func(i int) bool { return postingAt(block, i).compare(p) >= 0 })
	}
	n := in(l.directory) - 1
	if n < 0 {
		return 0, nil
	}
	page, err := l.page(n)
	return n*pagePostings + in(page), err
}

// none is the offset of a line that there is not.
const none = math.MaxInt64

// offset returns that of the i-th posting, or none unless that has the key.
func (l *list) offset(i int, key Key) (int64, error) {
	if i < 0 || int64(i) >= l.segment.postings {
		return none, nil
	}
	page, err := l.page(i / pagePostings)
	if err != nil || postingAt(page, i%pagePostings).key != key {
		return none, err
	}
	return postingAt(page, i%pagePostings).offset, nil
}

// next returns the offset of the first line from an offset on that has the key.
func (l *list) next(key Key, from int64) (int64, error) {
	i, err := l.search(posting{key, from})
	if err != nil {
		return none, err
	}
	offset, err := l.offset(i, key)
	if offset < from {
		return none, l.reader.broken(errMisplaced)
	}
	return offset, err
}

// A tally has the number of lines of each identity. It is how a pattern finds its
// keys. A segment with too many identities has an empty one.
type tally map[string]int64

const maxTally = 128 << 10

func (t tally) encode() (data []byte) {
	for _, identity := range slices.Sorted(maps.Keys(t)) {
		data = binary.BigEndian.AppendUint32(data, uint32(t[identity]))
		data = append(binary.BigEndian.AppendUint16(data, uint16(len(identity))), identity...)
	}
	if len(data) > maxTally {
		return nil
	}
	return data
}

// eachIn yields the identities in an encoded tally.
func eachIn(data []byte) iter.Seq2[string, int64] {
	return func(yield func(string, int64) bool) {
		for len(data) >= 6 {
			end := min(6+int(binary.BigEndian.Uint16(data[4:])), len(data))
			if !yield(string(data[6:end]), int64(binary.BigEndian.Uint32(data))) {
				return
			}
			data = data[end:]
		}
	}
}

// Reading all lines costs less than following more than fewKeys, if those have one
// line in denseShare.
const fewKeys, denseShare = 8, 8

// A filter finds the lines of a segment that meet all terms. It only moves forward.
type filter struct {
	list *list
	// terms have for each key the next line with it.
	terms [][]posting
}

// filter leaves out a term for which the postings are of no use.
func (r *reader) filter(s *segment, terms []Term) (*filter, error) {
	f := &filter{list: r.list(s)}
	for _, term := range terms {
		var next []posting
		for _, key := range term.Keys {
			next = append(next, posting{key, -1})
		}
		if term.Identity != nil {
			data, err := r.block(s, s.tallyBlock())
			if err != nil {
				return nil, err
			}
			var lines int64
			for identity, count := range eachIn(data) {
				if identity != "" && term.Identity(identity) {
					next, lines = append(next, posting{IdentityKey(identity), -1}), lines+count
				}
			}
			if len(data) == 0 || (len(next) > fewKeys && lines*denseShare >= linesAt(s.level)) {
				continue
			}
		}
		f.terms = append(f.terms, next)
	}
	// A term without a key ends the search before a page is read.
	slices.SortFunc(f.terms, func(a, b []posting) int { return len(a) - len(b) })
	return f, nil
}

// next returns the offset of the first such line from an offset on. Each term in turn
// skips to where the one before it has got, so the rarest sets the pace.
func (f *filter) next(from int64) (_ int64, err error) {
	for agreed, i := 0, 0; agreed < len(f.terms) && from != none; agreed, i = agreed+1, (i+1)%len(f.terms) {
		first := int64(none)
		for j := range f.terms[i] {
			p := &f.terms[i][j]
			if p.offset < from {
				if p.offset, err = f.list.next(p.key, from); err != nil {
					return none, err
				}
			}
			first = min(first, p.offset)
		}
		if first > from {
			from, agreed = first, 0
		}
	}
	return from, nil
}
