package tree

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/journal"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	tileHeight = 8
	tileLines  = 1 << tileHeight
	maxIndex   = 1 << 30
	indexMagic = "sealhost index 1\n"
)

// A tile sums up 256 lines.
type tile struct {
	End  int64        // the offset after them
	Last journal.Hash // of the last, which commits to all before it
	Root tlog.Hash
}

// An Index finds lines and subtrees without reading the whole journal. Its
// file is derived: one that is missing, damaged or not of this journal is
// rebuilt. It is safe for concurrent use.
type Index struct {
	path string

	mu    sync.Mutex
	tiles []tile // only appended to, so that views can share it
	saved int
}

// NewIndex returns the index of the journal at path.
func NewIndex(path string) *Index { return &Index{path: path} }

// View opens the journal, and indexes and checks the lines that are new. It
// writes nothing. The caller must close the view.
func (x *Index) View(ctx context.Context) (*View, error) {
	if err := ctx.Err(); err != nil { // once begun, the work serves the next caller too
		return nil, err
	}
	f, info, err := disk.OpenRegular(os.OpenFile, x.path, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, interceptor.Errorf(interceptor.NotFound, "there is no audit chain at %s", x.path).
			WithHint("check --root and [audit] dir")
	} else if err != nil {
		return nil, err
	}
	v, err := x.update(f, info.Size())
	if err != nil {
		f.Close()
		return nil, broken(x.path, err)
	}
	return v, nil
}

func broken(path string, err error) error {
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		return err
	}
	return interceptor.Errorf(interceptor.Denied, "%s is broken: %w", path, err).WithHint("sealhost audit verify")
}

func (x *Index) update(f *os.File, size int64) (*View, error) {
	genesis, err := journal.ReadGenesis(f)
	if err != nil {
		return nil, err
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.tiles == nil {
		x.load()
	}
	var from journal.Head
	if n := len(x.tiles); n > 0 {
		from = journal.Head{Origin: genesis.Origin, Size: int64(n) * tileLines, Hash: x.tiles[n-1].Last, Offset: x.tiles[n-1].End}
		if !journal.Holds(f, from) {
			x.tiles, x.saved, from = nil, 0, journal.Head{}
		}
	}
	var leaves Stack
	tiles := x.tiles
	summary, err := journal.Scan(io.NewSectionReader(f, from.Offset, size-from.Offset), from, func(line *journal.Line) error {
		if leaves.Push(line.Leaf); line.Head.Size%tileLines == 0 {
			tiles, leaves = append(tiles, tile{line.Head.Offset, line.Head.Hash, leaves.Root()}), Stack{}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	x.tiles = tiles[:summary.Head.Size/tileLines]
	return &View{Head: summary.Head, file: f, tiles: slices.Clip(x.tiles)}, nil
}

func (x *Index) load() {
	data, err := disk.ReadRegular(os.OpenFile, x.path+".index", maxIndex)
	if err != nil || len(data) < len(indexMagic)+sha256.Size || !bytes.HasPrefix(data, []byte(indexMagic)) {
		return
	}
	body, sum := data[len(indexMagic):len(data)-sha256.Size], data[len(data)-sha256.Size:]
	tiles := make([]tile, len(body)/binary.Size(tile{}))
	if _, err := binary.Decode(body, binary.BigEndian, tiles); err == nil && sha256.Sum256(body) == [sha256.Size]byte(sum) {
		x.tiles, x.saved = tiles, len(tiles)
	}
}

// Save stores what the views have indexed, for the next process.
func (x *Index) Save() error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if len(x.tiles) == x.saved {
		return nil
	}
	data, err := binary.Append([]byte(indexMagic), binary.BigEndian, x.tiles)
	if err != nil {
		return err
	}
	sum := sha256.Sum256(data[len(indexMagic):])
	if err := disk.WriteFile(x.path+".index", append(data, sum[:]...), 0o640); err != nil {
		return err
	}
	x.saved = len(x.tiles)
	return nil
}
