package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/interceptor"
)

// A Mark is something known of a log's past. The parts of its head that are not
// known are zero.
type Mark struct {
	// Source is what messages call it.
	Source string
	journal.Head
}

// A Loss says that a log is not what it is known to have been.
type Loss struct {
	// Problem follows the log's name in a sentence.
	Problem string
	// Mark is the one that the log fails, unless the log cannot be read at all.
	Mark Mark
	// Differs is true if the log has other lines there, and not just too few.
	Differs bool
}

func (l *Loss) Error() string { return l.Problem }

// IsLoss reports whether err wraps a [*Loss].
func IsLoss(err error) bool {
	_, ok := errors.AsType[*Loss](err)
	return ok
}

// Differs reports whether err wraps the [*Loss] of a log that has other lines
// than a mark saw.
func Differs(err error) bool {
	loss, ok := errors.AsType[*Loss](err)
	return ok && loss.Differs
}

// A Kind of log is what its errors say of it.
type Kind struct{ Name, LostHint string }

// The two kinds.
var (
	Chain = Kind{"audit chain", "put the whole chain back, or fetch it from the mirror with: sealhost audit restore; " +
		"if its lines are gone for good: sealhost audit accept-loss --reason TEXT"}
	Ledger = Kind{"receipt ledger",
		"put the whole ledger back, since an older copy would give its last numbers again; " +
			"if its lines are gone for good: sealhost audit accept-loss --reason TEXT"}
)

// Stopped returns the error of a log that takes no entry because of a loss.
func (k Kind) Stopped(where string, loss *Loss) *interceptor.Error {
	return interceptor.Errorf(interceptor.Unavailable, "the %s %s %w", k.Name, where, loss).WithHint("%s", k.LostHint)
}

// Check holds a source against the marks, and returns the error that stops a
// log if it fails one. It writes nothing.
func (k Kind) Check(ctx context.Context, source Source, marks []Mark) (*journal.Ends, error) {
	ends, err := HoldSource(ctx, source, marks)
	if loss, ok := errors.AsType[*Loss](err); ok {
		return ends, k.Stopped(source.Name(), loss)
	}
	return ends, err
}

// Hold is the first rule of the record. It reads the ends of the first size
// bytes of r, and returns a [*Loss] unless those bytes have all that each mark
// saw. The ends are nil for a log that has never been started.
func Hold(r io.ReaderAt, size int64, marks []Mark) (*journal.Ends, error) {
	if size == 0 {
		if len(marks) > 0 {
			return nil, &Loss{Problem: "is missing or empty, but it has had entries", Mark: Furthest(marks)}
		}
		return nil, nil
	}
	// A failure to read says nothing of what the log holds.
	reader := &watchedReader{ReaderAt: r}
	ends, err := journal.ReadEnds(reader, size)
	var loss *Loss
	if err != nil {
		loss = &Loss{Problem: "cannot be used: " + err.Error()}
	}
	for i := 0; loss == nil && i < len(marks); i++ {
		loss = marks[i].hold(reader, size, ends)
	}
	if reader.err != nil {
		return nil, reader.err
	}
	if loss != nil {
		return ends, loss
	}
	return ends, nil
}

// HoldSource is [Hold] for what a source has now. It writes nothing. The marks
// must have been read before the call, or they could be ahead by right.
func HoldSource(ctx context.Context, source Source, marks []Mark) (*journal.Ends, error) {
	lines, err := source.Open(ctx)
	if errors.Is(err, ErrMissing) {
		return Hold(nil, 0, marks)
	} else if err != nil {
		return nil, err
	}
	defer lines.Close()
	return Hold(lines, lines.Size(), marks)
}

func (m Mark) hold(r io.ReaderAt, size int64, ends *journal.Ends) *Loss {
	lost := func(format string, args ...any) *Loss { return &Loss{Problem: fmt.Sprintf(format, args...), Mark: m} }
	switch {
	case m.Origin != "" && ends.Genesis.Replaces(m.Origin):
		return nil
	case m.Origin != "" && m.Origin != ends.Head.Origin:
		return lost("was replaced: its origin is %s, but %s is of %.80q", ends.Head.Origin, m.Source, m.Origin)
	case m.Size > ends.Head.Size:
		return m.Cut(ends.Head)
	case m.Size == 0 && m.Offset > max(size, ends.Head.Offset):
		return lost("was cut: it has %d bytes, but %s covers %d", size, m.Source, m.Offset)
	case m.Hash == journal.Hash{} || m.Head == ends.Head:
		return nil
	case m.Offset > 0 && m.Offset <= size && journal.Holds(r, m.Head):
		return nil
	}
	// The watched reader keeps the error, if there is one.
	if line, _, _ := journal.Seek(r, size, m.Size-1); m.Offset == 0 && sha256.Sum256(line) == m.Hash {
		return nil
	}
	loss := lost("was rewritten: line %d is not the one that %s saw", m.Size, m.Source)
	loss.Differs = true
	return loss
}

// Cut returns the loss of a log that ends at head, before the mark.
func (m Mark) Cut(head journal.Head) *Loss {
	return &Loss{
		Problem: fmt.Sprintf("was cut: it has %d lines, but %s covers %d", head.Size, m.Source, m.Size), Mark: m,
	}
}

// Furthest returns the mark that covers the most lines, or the zero Mark.
func Furthest(marks []Mark) Mark {
	var best Mark
	for i, m := range marks {
		if i == 0 || m.Size > best.Size {
			best = m
		}
	}
	return best
}

// MarkedOrigin returns the origin that the marks expect, or "".
func MarkedOrigin(marks []Mark) string {
	origin := Furthest(marks).Origin
	for _, m := range marks {
		origin = cmp.Or(origin, m.Origin)
	}
	return origin
}

// A watchedReader remembers its first failure.
type watchedReader struct {
	io.ReaderAt
	err error
}

func (w *watchedReader) ReadAt(p []byte, offset int64) (int, error) {
	n, err := w.ReaderAt.ReadAt(p, offset)
	if err != nil && !errors.Is(err, io.EOF) && w.err == nil {
		w.err = err
	}
	return n, err
}
