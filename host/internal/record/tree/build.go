package tree

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/sealhost/sealhost/host/internal/record/journal"
)

// keysInLine is the most postings that one line has.
const keysInLine = 9 + journal.MaxDigestsIn

// A tail is lines that are in no segment yet.
type tail struct {
	lines    []tailLine
	postings []posting
}

type tailLine struct {
	head journal.Head // after it
	leaf tlog.Hash
	// time is in microseconds, and set only for an entry.
	time     int64
	entry    bool
	identity string
}

// indexed is what an entry can be found by.
type indexed struct {
	Outcome   string `json:"outcome"`
	Purpose   string `json:"purpose"`
	Identity  string `json:"identity"`
	Caller    string `json:"caller"`
	Subject   string `json:"subject"`
	Approval  string `json:"approval_id"`
	Signature string `json:"signature_sha256"`
	// Raw is the signature of an older entry, in hex.
	Raw      string `json:"signature"`
	Withheld int64  `json:"withheld"`
	Payload  string `json:"payload_sha256"`
	Artefact string `json:"artefact_sha256"`
}

func (t *tail) add(line *journal.Line) {
	t.lines = append(t.lines, tailLine{
		head: line.Head, leaf: line.Leaf, time: line.Header.Time.UnixMicro(), entry: line.Entry,
	})
	var e indexed
	if !line.Entry || json.Unmarshal(line.Bytes, &e) != nil {
		return
	}
	post := func(key func(string) Key, value string) {
		if value != "" {
			t.postings = append(t.postings, posting{key(value), line.Head.Offset - int64(len(line.Bytes)) - 1})
		}
	}
	t.lines[len(t.lines)-1].identity = e.Identity
	post(IdentityKey, e.Identity)
	post(KindKey, line.Header.Event+"."+e.Outcome)
	post(DayKey, Day(line.Header.Time, line.Header.Event, e.Outcome, e.Purpose))
	post(CallerKey, e.Caller)
	post(SubjectKey, e.Subject)
	post(ApprovalKey, e.Approval)
	if raw, err := hex.DecodeString(e.Raw); err == nil && len(raw) > 0 {
		e.Signature = fmt.Sprintf("%x", sha256.Sum256(raw))
	}
	if e.Withheld != 0 {
		post(WithheldKey, strconv.FormatInt(e.Withheld, 10))
	} else {
		post(SignatureKey, e.Signature)
	}
	post(DigestKey, e.Payload)
	if e.Artefact != e.Payload {
		post(DigestKey, e.Artefact)
	}
	for _, named := range slices.Compact(slices.Sorted(slices.Values(journal.DigestsIn(e.Subject)))) {
		if named != e.Payload && named != e.Artefact {
			post(DigestKey, named)
		}
	}
}

// tallyOf counts the lines without an identity too, so that its result is not empty.
func tallyOf(lines []tailLine) tally {
	identities := tally{}
	for _, line := range lines {
		identities[line.identity]++
	}
	return identities
}

// cutTile takes the first 256 lines off the tail, which begins at start.
func (t *tail) cutTile(start journal.Head) *segment {
	s := &segment{node: emptyNode, start: start}
	var leaves Stack
	for _, line := range t.lines[:tileLines] {
		leaves.Push(line.leaf)
		s.end, s.last, s.start.Origin = line.head.Offset, line.head.Hash, line.head.Origin
		if line.entry {
			s.earliest, s.latest = min(s.earliest, line.time), max(s.latest, line.time)
		}
	}
	s.root = leaves.Root()
	n := slices.IndexFunc(t.postings, func(p posting) bool { return p.offset >= s.end })
	if n < 0 {
		n = len(t.postings)
	}
	s.encode(nil, t.postings[:n], tallyOf(t.lines[:tileLines]))
	t.lines, t.postings = slices.Delete(t.lines, 0, tileLines), slices.Delete(t.postings, 0, n)
	return s
}

// A builder extends a row of segments with the lines that follow them.
type builder struct {
	reader   *reader
	segments []*segment
	// at is the head after the segments, where the tail begins.
	at   journal.Head
	tail tail
}

// run checks and indexes the lines, and calls grown after each new tile.
func (b *builder) run(grown func() error) (journal.Summary, error) {
	rest := io.NewSectionReader(b.reader.lines, b.at.Offset, b.reader.lines.Size()-b.at.Offset)
	return journal.Scan(rest, b.at, func(line *journal.Line) error {
		b.tail.add(line)
		// A tile counts only once an entry follows it. Its last line may be torn, or edited.
		for line.Entry && len(b.tail.lines) > tileLines {
			if err := b.push(b.tail.cutTile(b.at)); err != nil {
				return err
			}
			if err := grown(); err != nil {
				return err
			}
		}
		return nil
	})
}

// push adds a tile, and merges the segments that it completes.
func (b *builder) push(s *segment) (err error) {
	kept := b.segments
	for s.level < topLevel && len(kept) >= fanOut-1 && kept[len(kept)-fanOut+1].level == s.level {
		first := len(kept) - fanOut + 1
		if s, err = b.merge(append(slices.Clone(kept[first:]), s)); err != nil {
			return err
		}
		kept = kept[:first]
	}
	// Views share the old row, so it is not written to.
	b.segments, b.at = append(slices.Clip(kept), s), s.head()
	return nil
}

func (b *builder) merge(children []*segment) (*segment, error) {
	level := children[0].level
	nodes := make([][]node, level+1)
	var count int64
	for _, child := range children {
		count += child.postings
	}
	postings, identities := make([]posting, 0, count), tally{}
	for _, child := range children {
		r := b.reader.whole(child)
		for below := range level {
			for n := int64(0); n < linesAt(level)/linesAt(below); n += fanOut {
				siblings, err := r.nodes(child, below, n)
				if err != nil {
					return nil, err
				}
				nodes[below] = append(nodes[below], siblings...)
			}
		}
		nodes[level] = append(nodes[level], child.node)
		for n := range child.pages() {
			page, err := r.block(child, child.page(n))
			if err != nil {
				return nil, err
			}
			for i := range len(page) / postingSize {
				postings = append(postings, postingAt(page, i))
			}
		}
		tallied, err := r.block(child, child.tallyBlock())
		if err != nil {
			return nil, err
		}
		for identity, lines := range eachIn(tallied) {
			identities[identity] += lines
		}
	}
	if slices.ContainsFunc(children, func(child *segment) bool { return child.tallySize == 0 }) {
		identities = nil
	}
	parent := &segment{node: parentOf(nodes[level]), level: level + 1, start: children[0].start}
	parent.encode(nodes, postings, identities)
	return parent, nil
}

var errRebuilt = errors.New("the segment is whole again")

// rebuild makes a segment's data again from its lines.
func (r *reader) rebuild(s *segment) ([]byte, error) {
	b := &builder{reader: r, at: s.start}
	_, err := b.run(func() error {
		if b.at.Size >= s.head().Size {
			return errRebuilt
		}
		return r.ctx.Err()
	})
	if err != nil && !errors.Is(err, errRebuilt) {
		return nil, r.broken(err)
	}
	if len(b.segments) != 1 || b.segments[0].node != s.node || b.segments[0].size() != s.size() ||
		b.segments[0].postings != s.postings {
		return nil, r.changed(s.start.Size, s.head().Size)
	}
	return b.segments[0].unsaved, nil
}

func (r *reader) changed(first, end int64) error {
	return r.broken(fmt.Errorf("lines %d to %d changed after they were indexed", first+1, end))
}
