package transfer

import (
	"context"
	"io"
	"maps"
	"slices"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/store/file"
)

// A Server makes an [Offer] from afar.
type Server interface {
	URL() string
	Export(ctx context.Context, ledger bool) (*api.Export, error)
	ExportLines(ctx context.Context, p api.Piece) ([]byte, error)
	ExportNotes(ctx context.Context, p api.Piece) (api.Notes, error)
}

// Fetch is [Export] of a server's record.
func Fetch(ctx context.Context, server Server, dir string, ledger bool) (*Exported, error) {
	offered, err := server.Export(ctx, ledger)
	if err != nil {
		return nil, err
	}
	record := file.Record{
		Chain:    &farLog{server: server, volumes: offered.Chain},
		Keyrings: farKeyrings{name: server.URL(), stored: offered.Keyrings},
	}
	if ledger {
		record.Ledger = &farLog{server: server, volumes: offered.Ledger, isLedger: true}
	}
	return export(ctx, record, dir)
}

// The types below have only the methods that an export calls.

type farLog struct {
	server   Server
	volumes  []api.Volume
	isLedger bool
}

func (l *farLog) Live() store.Volume {
	if len(l.volumes) == 0 {
		return l.Archive("")
	}
	return l.Archive(l.volumes[len(l.volumes)-1].Origin)
}

func (l *farLog) Archive(origin string) store.Volume {
	v := &farVolume{server: l.server, piece: api.Piece{Ledger: l.isLedger, Origin: origin}}
	if i := slices.IndexFunc(l.volumes, func(v api.Volume) bool { return v.Origin == origin }); i >= 0 {
		v.listed = l.volumes[i]
	}
	return v
}

type farVolume struct {
	store.Volume
	server Server
	piece  api.Piece
	listed api.Volume
	notes  api.Notes // the last that were fetched
}

func (v *farVolume) Name() string { return v.server.URL() }

func (v *farVolume) NoteNames(context.Context) ([]string, error)    { return v.listed.Checkpoints, nil }
func (v *farVolume) StampedNotes(context.Context) ([]string, error) { return v.listed.Stamped, nil }

func (v *farVolume) Open(ctx context.Context) (store.Snapshot, error) {
	if len(v.listed.Sizes) == 0 {
		return nil, store.ErrMissing
	}
	return farLines{io.NewSectionReader(farReader{ctx, v}, 0, v.listed.Sizes[v.piece.Branch])}, nil
}

func (v *farVolume) Branches(context.Context) (branches []store.Source, _ error) {
	for i := 1; i < len(v.listed.Sizes); i++ {
		branch := *v
		branch.piece.Branch = int64(i)
		branches = append(branches, &branch)
	}
	return branches, nil
}

func (v *farVolume) Note(ctx context.Context, name string) (_ *store.Note, err error) {
	if v.notes[name].Text == nil {
		v.piece.From = name
		v.notes, err = v.server.ExportNotes(ctx, v.piece)
	}
	return &store.Note{Where: v.Name() + ", " + name, Text: v.notes[name].Text}, err
}

func (v *farVolume) Stamp(ctx context.Context, name string) ([]byte, error) {
	_, err := v.Note(ctx, name)
	return v.notes[name].Stamp, err
}

type farLines struct{ *io.SectionReader }

func (farLines) Close() error { return nil }

type farReader struct {
	ctx    context.Context // ReadAt takes none
	volume *farVolume
}

func (r farReader) ReadAt(into []byte, offset int64) (n int, err error) {
	for part := range slices.Chunk(into, api.MaxPiece) {
		piece := r.volume.piece
		piece.Offset, piece.Size = offset+int64(n), int64(len(part))
		data, err := r.volume.server.ExportLines(r.ctx, piece)
		if n += copy(part, data); err != nil {
			return n, err
		}
	}
	return n, nil
}

type farKeyrings struct {
	store.Keyrings
	name   string
	stored map[string]api.StoredKeyring
}

func (k farKeyrings) Name() string { return k.name }

func (k farKeyrings) Identities(context.Context) ([]string, error) {
	return slices.Sorted(maps.Keys(k.stored)), nil
}

func (k farKeyrings) Read(_ context.Context, identity string) (*store.Keyring, error) {
	return &store.Keyring{JSON: k.stored[identity].JSON, PEM: k.stored[identity].PEM}, nil
}
