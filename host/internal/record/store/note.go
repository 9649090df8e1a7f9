package store

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/interceptor"
)

// MaxStamp is the size of the largest time stamp.
const MaxStamp = 64 << 10

// The endings of a checkpoint's name, and of its time stamp's in files and buckets.
const (
	NoteSuffix  = ".note"
	StampSuffix = ".tsr"
)

// StampName returns the name of a note's time stamp.
func StampName(note string) string { return strings.TrimSuffix(note, NoteSuffix) + StampSuffix }

// NoteOfStamp is the inverse of [StampName]. It reports whether name is a stamp's.
func NoteOfStamp(name string) (note string, ok bool) {
	base, ok := strings.CutSuffix(name, StampSuffix)
	return base + NoteSuffix, ok
}

// NoteName returns the name of a checkpoint. Names sort by size.
func NoteName(size int64, text []byte) string {
	sum := sha256.Sum256(text)
	return fmt.Sprintf("%s%x%s", NotePrefix(size), sum[:4], NoteSuffix)
}

// NotePrefix returns how the names of the checkpoints at size begin.
func NotePrefix(size int64) string { return fmt.Sprintf("%020d-", size) }

// Mark returns the origin and the size that the note states. No signature is
// checked, since a mark can only stop a log.
func (n *Note) Mark() (Mark, error) {
	lines := strings.SplitN(string(bytes.TrimSpace(interceptor.DecodeText(n.Text))), "\n", 3)
	if len(lines) < 3 {
		return Mark{}, errors.New("not a checkpoint: it needs an origin, a size and a root")
	}
	size, err := strconv.ParseInt(strings.TrimSpace(lines[1]), 10, 62)
	if err != nil {
		return Mark{}, fmt.Errorf("not a checkpoint: its size is %.40q", lines[1])
	}
	return Mark{Source: "its last checkpoint", Head: journal.Head{Origin: strings.TrimSpace(lines[0]), Size: size}}, nil
}

// CopyNotes adds to one volume the checkpoints of another that it lacks, and
// their time stamps.
func CopyNotes(ctx context.Context, to, from Checkpoints) error {
	names, err := from.NoteNames(ctx)
	if err != nil {
		return err
	}
	return CopyNamedNotes(ctx, to, from, names)
}

// CopyNamedNotes is [CopyNotes] for a list that was made earlier.
func CopyNamedNotes(ctx context.Context, to, from Checkpoints, names []string) error {
	has, err := to.NoteNames(ctx)
	if err != nil {
		return err
	}
	slices.Sort(has)
	for _, name := range names {
		if _, found := slices.BinarySearch(has, name); found {
			continue
		}
		note, err := from.Note(ctx, name)
		if err != nil {
			return err
		}
		mark, err := note.Mark()
		if err != nil {
			return fmt.Errorf("%s: %w", note.Where, err)
		}
		if err := to.AddNote(ctx, mark.Size, note.Text); err != nil {
			return err
		}
	}
	return CopyStamps(ctx, to, from)
}

// CopyStamps gives the notes of one volume the time stamps that they have in another.
func CopyStamps(ctx context.Context, to, from Checkpoints) error {
	offered, err := from.StampedNotes(ctx)
	if len(offered) == 0 {
		return err
	}
	wanted, err := UnstampedNotes(ctx, to)
	if err != nil {
		return err
	}
	for _, name := range wanted {
		if _, found := slices.BinarySearch(offered, name); !found {
			continue
		}
		stamp, err := from.Stamp(ctx, name)
		if err != nil {
			return err
		}
		if err := to.AddStamp(ctx, name, stamp); err != nil {
			return err
		}
	}
	return nil
}

// UnstampedNotes lists the notes that have no time stamp, oldest first.
func UnstampedNotes(ctx context.Context, notes Checkpoints) ([]string, error) {
	names, err := notes.NoteNames(ctx)
	if err != nil {
		return nil, err
	}
	stamped, err := notes.StampedNotes(ctx)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(names, func(name string) bool {
		_, found := slices.BinarySearch(stamped, name)
		return found || !strings.HasSuffix(name, NoteSuffix)
	}), nil
}
