package chain

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/tree"
)

// maxTorn bounds how many torn lines a result lists.
const maxTorn = 1000

// A Sighting is a statement, kept apart from the chain, of what its first lines
// were. It has either the Hash of a head or the Root of a checkpoint.
type Sighting struct {
	// Source is what a message calls it.
	Source string
	audit.Head
	Root tlog.Hash
	// NotAfter, if set, is the latest time that its last line may have: that of
	// the retirement of the key that signed it.
	NotAfter time.Time
}

// Sighted returns what a checkpoint says of its chain.
func Sighted(c *audit.Checkpoint, source string) Sighting {
	return Sighting{Source: source, Head: audit.Head{Origin: c.Origin, Size: c.Size}, Root: c.Root}
}

// A Verdict is what [Verify] finds of one chain.
type Verdict struct {
	// Head is the end of the lines that link up.
	audit.Head
	// Previous is the head that the genesis names, if any.
	Previous *audit.Head `json:"previous,omitzero"`
	// Fault names the first thing that is wrong. It is empty for a good chain.
	Fault string `json:"fault,omitzero"`
	// Vouched is how many lines the furthest sighting vouches for, and VouchedBy
	// is its source. Past it, a cut or a rewrite would not show.
	Vouched   int64  `json:"witnessed"`
	VouchedBy string `json:"witness,omitzero"`
	// Torn has the seq of each line that a torn write left, up to 1,000.
	Torn []int64 `json:"torn,omitempty"`
	// Unfinished counts the bytes of a write at the end that nobody was told of.
	Unfinished int64 `json:"unfinished_bytes,omitzero"`
}

// Verify streams a chain in constant memory, and checks it against itself and
// every sighting. It hands each entry's line to visit, which may be nil and must
// not keep it. The error is for a failure to read; a bad chain has a Fault.
func Verify(r io.Reader, sightings []Sighting, visit func(line []byte)) (*Verdict, error) {
	v := &verifier{pending: slices.Clone(sightings), visit: visit}
	slices.SortStableFunc(v.pending, func(a, b Sighting) int { return cmp.Compare(a.Size, b.Size) })
	summary, err := journal.Scan(r, journal.Head{}, v.line)
	v.Head, v.Unfinished = HeadOf(summary.Head), summary.Unfinished
	switch fault, broken := errors.AsType[*journal.Fault](err); {
	case broken: // more exact than a sighting can be
		v.Fault = fault.Error()
	case err != nil:
		return nil, err
	case v.Fault == "" && len(v.pending) > 0:
		last := v.pending[len(v.pending)-1]
		v.Fault = fmt.Sprintf("the tail was cut: the chain has %d lines, but %s covers %d",
			v.Size, last.Source, last.Size)
	}
	return &v.Verdict, nil
}

type verifier struct {
	Verdict
	pending []Sighting
	roots   tree.Stack
	visit   func([]byte)
}

func (v *verifier) line(line *journal.Line) error {
	if line.Head.Size == 1 {
		v.genesis(line)
	}
	if !line.Entry && len(v.Torn) < maxTorn {
		v.Torn = append(v.Torn, line.Head.Size-1)
	}
	if line.Entry && v.visit != nil {
		v.visit(line.Bytes)
	}
	if len(v.pending) > 0 {
		v.roots.Push(line.Leaf)
	}
	for v.Fault == "" && len(v.pending) > 0 && v.pending[0].Size <= line.Head.Size {
		v.compare(v.pending[0], line)
		v.pending = v.pending[1:]
	}
	return nil
}

func (v *verifier) genesis(line *journal.Line) {
	if previous := line.Header.Previous; previous != nil {
		v.Previous = new(HeadOf(*previous))
	}
	for _, w := range v.pending {
		if w.Origin != line.Head.Origin {
			v.Fault = fmt.Sprintf("the chain was replaced, or is the wrong one: its origin is %s, but %s is of %q",
				line.Head.Origin, w.Source, w.Origin)
			return
		}
	}
}

func (v *verifier) compare(w Sighting, line *journal.Line) {
	same := strings.EqualFold(w.Hash, line.Head.Hash.String())
	if w.Hash == "" {
		same = w.Root == v.roots.Root()
	}
	switch {
	case !same || w.Size != line.Head.Size:
		v.Fault = fmt.Sprintf("history was rewritten between lines %d and %d: the chain is not what %s saw",
			min(v.Vouched+1, w.Size), w.Size, w.Source)
	case !w.NotAfter.IsZero() && line.Header.Time.After(w.NotAfter):
		v.Fault = fmt.Sprintf("%s was signed by a key that was retired before line %d was written", w.Source, w.Size)
	default:
		v.Vouched, v.VouchedBy = w.Size, w.Source
	}
}
