package transfer

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

// An Offer is a server's side of an export to another machine.
type Offer struct{ Store store.Store }

// Export lists the record. Like an export here, it refuses one that has lost lines.
func (o Offer) Export(ctx context.Context, ledger bool) (*api.Export, error) {
	record, err := whole(ctx, o.Store, ledger)
	if err != nil {
		return nil, err
	}
	e := &api.Export{Keyrings: map[string]api.StoredKeyring{}}
	if e.Chain, err = listVolumes(ctx, record.Chain); err == nil && ledger {
		e.Ledger, err = listVolumes(ctx, record.Ledger)
	}
	if err != nil {
		return nil, err
	}
	identities, err := record.Keyrings.Identities(ctx)
	for _, identity := range identities {
		ring, err := record.Keyrings.Read(ctx, identity)
		if err != nil {
			return nil, err
		} else if ring.PEMErr != nil {
			return nil, ring.PEMErr
		}
		e.Keyrings[identity] = api.StoredKeyring{JSON: ring.JSON, PEM: ring.PEM}
	}
	return e, err
}

func listVolumes(ctx context.Context, log store.Volumes) (volumes []api.Volume, err error) {
	for _, part := range store.Read(ctx, log) {
		v, err := describe(ctx, part)
		if errors.Is(err, store.ErrMissing) {
			continue
		} else if err != nil {
			return nil, err
		}
		volumes = append(volumes, v)
	}
	return volumes, nil
}

// describe lists the checkpoints first, so that none covers more than the lines.
func describe(ctx context.Context, part store.Part) (v api.Volume, err error) {
	v.Origin = part.Origin
	if v.Checkpoints, err = part.NoteNames(ctx); err != nil {
		return v, err
	}
	if v.Stamped, err = part.StampedNotes(ctx); err != nil {
		return v, err
	}
	sources, err := sourcesOf(ctx, part)
	for _, source := range sources {
		lines, err := source.Open(ctx)
		if err != nil {
			return v, err
		}
		v.Sizes = append(v.Sizes, lines.Size())
		lines.Close()
	}
	return v, err
}

// sourcesOf returns a volume, and then its branches.
func sourcesOf(ctx context.Context, part store.Part) (sources []store.Source, err error) {
	if part.End != nil {
		sources, err = part.Branches(ctx)
	}
	return slices.Insert(sources, 0, store.Source(part)), err
}

func (o Offer) find(ctx context.Context, p api.Piece) (store.Part, error) {
	log := o.Store.Chain()
	if p.Ledger {
		log = o.Store.Ledger()
	}
	parts := store.Read(ctx, log)
	i, err := parts.Find(ctx, p.Origin)
	return parts[i], err
}

// ExportLines returns durable bytes.
func (o Offer) ExportLines(ctx context.Context, p api.Piece) ([]byte, error) {
	part, err := o.find(ctx, p)
	if err != nil {
		return nil, err
	}
	sources, err := sourcesOf(ctx, part)
	if err != nil {
		return nil, err
	}
	absent := interceptor.Errorf(interceptor.NotFound, "%s has no such bytes", part.Origin).WithHint("export again")
	if p.Branch >= int64(len(sources)) {
		return nil, absent
	}
	lines, err := sources[p.Branch].Open(ctx)
	if err != nil {
		return nil, err
	}
	defer lines.Close()
	if p.Size > lines.Size()-p.Offset {
		return nil, absent
	}
	data := make([]byte, p.Size)
	_, err = io.ReadFull(io.NewSectionReader(lines, p.Offset, p.Size), data)
	return data, err
}

// ExportNotes returns the checkpoints from one on, up to about a piece's size.
func (o Offer) ExportNotes(ctx context.Context, p api.Piece) (api.Notes, error) {
	part, err := o.find(ctx, p)
	if err != nil {
		return nil, err
	}
	names, err := part.NoteNames(ctx)
	notes, size := api.Notes{}, 0
	for i := slices.Index(names, p.From); i >= 0 && i < len(names) && size < api.MaxPiece; i++ {
		note, err := part.Note(ctx, names[i])
		if err != nil {
			return nil, err
		}
		var stamp []byte
		if strings.HasSuffix(names[i], store.NoteSuffix) {
			if stamp, err = part.Stamp(ctx, names[i]); err != nil && !errors.Is(err, store.ErrMissing) {
				return nil, err
			}
		}
		notes[names[i]], size = api.Note{Text: note.Text, Stamp: stamp}, size+len(note.Text)+len(stamp)
	}
	return notes, err
}
