package store

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/interceptor"
)

// A Part is the volume of one origin, wherever a rollover puts it meanwhile.
type Part struct {
	Volume
	// Origin is empty for a live volume whose genesis cannot be read.
	Origin string
	// Genesis is nil if it cannot be read.
	Genesis *journal.Header
	// End is the head that the next part names. It is nil for the live one.
	End *journal.Head
}

// A Reading is a log as one reader sees it: the archives, oldest first, and then
// the volume that was live when the reading began. A rollover changes nothing in
// it. What is to be held against it, such as marks, must have been read before.
//
// An archive may be moved away at any time. That is no damage, but the reader
// must tell of it: see [Away].
type Reading []Part

// Volumes are what a reader needs of a [Log].
type Volumes interface {
	Live() Volume
	Archive(origin string) Volume
}

// Read goes back from the live volume until a genesis names no archive, or cannot be read.
func Read(ctx context.Context, log Volumes) Reading {
	r := Reading{ReadLive(ctx, log)}
	for r[0].Genesis != nil {
		end := r[0].Genesis.Previous
		if end == nil || r.Index(end.Origin) >= 0 {
			break
		}
		archive := log.Archive(end.Origin)
		r = slices.Insert(r, 0, Part{
			Volume: archive, Origin: end.Origin, Genesis: genesisOrNil(ctx, archive), End: end,
		})
	}
	return r
}

// ReadLive returns the last part of a [Read], and opens no archive.
func ReadLive(ctx context.Context, log Volumes) Part {
	p := Part{Volume: log.Live(), Genesis: genesisOrNil(ctx, log.Live())}
	if p.Genesis == nil {
		return p
	}
	p.Origin = p.Genesis.Origin
	if _, rolls := log.(Roller); rolls {
		p.Volume = following{Volume: log.Live(), archive: log.Archive(p.Origin), origin: p.Origin}
	}
	return p
}

// genesisOrNil leaves the error to whoever reads the lines.
func genesisOrNil(ctx context.Context, s Source) *journal.Header {
	genesis, err := Genesis(ctx, s)
	if err != nil {
		return nil
	}
	return genesis
}

// Live returns the last part.
func (r Reading) Live() Part { return r[len(r)-1] }

// Archives returns all parts but the last.
func (r Reading) Archives() []Part { return r[:len(r)-1] }

// Index returns the place of the part with an origin, or -1.
func (r Reading) Index(origin string) int {
	return slices.IndexFunc(r, func(p Part) bool { return p.Origin == origin })
}

// Find is like Index, with an error of kind NotFound that says why there is no
// such part.
func (r Reading) Find(ctx context.Context, origin string) (int, error) {
	i := r.Index(origin)
	if i > 0 {
		return i, nil
	}
	// Whatever came before a missing archive is out of reach too.
	if len(r) > 1 && r[0].Genesis == nil && (i == 0 || r[1].Genesis.Replaces(origin)) {
		if _, err := Genesis(ctx, r[0]); errors.Is(err, ErrMissing) {
			return 0, Away(r[0])
		}
	}
	if i < 0 {
		return 0, interceptor.Errorf(interceptor.NotFound, "the record has no chain with the origin %.80q", origin).
			WithHint("sealhost audit verify lists its chains")
	}
	return 0, nil
}

// Away returns the error, which wraps [ErrMissing], for an archive that is not in its place.
func Away(archive Part) *interceptor.Error {
	return interceptor.Errorf(interceptor.NotFound, "%w", away{archive.Origin}).
		WithHint("put it back at %s", archive.Name())
}

type away struct{ origin string }

func (a away) Error() string {
	return "the archive " + a.origin + " is not here, so neither it nor any before it was read"
}

func (away) Unwrap() error { return ErrMissing }

// A following is a live volume that is read from its archive once it is there.
//
// A rollover moves first the checkpoints and then the lines, and may be killed in
// between. So each read tries the live volume before the archive, and afterwards
// makes sure that what it got there was not the next chain's. The cache stays the
// live one's, as all that is in it names its origin.
type following struct {
	Volume
	archive Volume
	origin  string
}

// closed reports whether the live volume is a later one by now. One that merely
// differs was replaced in some other way, which the reader is to find.
func (f following) closed(ctx context.Context) bool {
	return f.closedBy(genesisOrNil(ctx, f.Volume))
}

func (f following) closedBy(genesis *journal.Header) bool {
	return genesis != nil && genesis.Origin != f.origin && genesis.Replaces(f.origin)
}

func (f following) Open(ctx context.Context) (Snapshot, error) {
	lines, err := f.Volume.Open(ctx)
	if err != nil {
		return nil, err
	}
	if genesis, err := journal.ReadGenesis(lines); err != nil || !f.closedBy(genesis) {
		return lines, nil
	}
	lines.Close()
	return f.archive.Open(ctx)
}

func (f following) LatestNote(ctx context.Context) (*Note, error) {
	return f.note(ctx, func(v Volume) (*Note, error) { return v.LatestNote(ctx) })
}

func (f following) Note(ctx context.Context, name string) (*Note, error) {
	return f.note(ctx, func(v Volume) (*Note, error) { return v.Note(ctx, name) })
}

func (f following) note(ctx context.Context, read func(Volume) (*Note, error)) (*Note, error) {
	note, err := read(f.Volume)
	if note != nil {
		if mark, _ := note.Mark(); mark.Origin == f.origin {
			return note, nil
		}
	}
	if f.closed(ctx) {
		return read(f.archive)
	}
	if note == nil && (err == nil || errors.Is(err, fs.ErrNotExist)) {
		if moved, _ := read(f.archive); moved != nil {
			return moved, nil
		}
	}
	return note, err
}

func (f following) NoteNames(ctx context.Context) ([]string, error) {
	return f.names(ctx, func(v Volume) ([]string, error) { return v.NoteNames(ctx) })
}

func (f following) StampedNotes(ctx context.Context) ([]string, error) {
	return f.names(ctx, func(v Volume) ([]string, error) { return v.StampedNotes(ctx) })
}

func (f following) names(ctx context.Context, list func(Volume) ([]string, error)) ([]string, error) {
	names, err := list(f.Volume)
	if f.closed(ctx) {
		return list(f.archive)
	}
	if moved, _ := list(f.archive); len(moved) > 0 {
		return slices.Compact(slices.Sorted(slices.Values(append(names, moved...)))), nil
	}
	return names, err
}

func (f following) Stamp(ctx context.Context, note string) ([]byte, error) {
	stamp, err := f.Volume.Stamp(ctx, note)
	if errors.Is(err, ErrMissing) {
		return f.archive.Stamp(ctx, note)
	}
	return stamp, err
}

func (f following) AddStamp(ctx context.Context, note string, stamp []byte) error {
	err := f.Volume.AddStamp(ctx, note, stamp)
	if errors.Is(err, fs.ErrNotExist) {
		return f.archive.AddStamp(ctx, note, stamp)
	}
	return err
}
