package file

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/record/store"
)

// Names in a volume's folder, and the endings of those named after its file.
const (
	archiveName     = "archive"
	checkpointsName = "checkpoints"
	// latestName repeats the newest checkpoint, so that opening the chain costs
	// the same however many there are.
	latestName   = "checkpoint"
	cursorName   = "mirror.json"
	branchPrefix = "branch-"

	lockSuffix    = ".lock"
	originSuffix  = ".origin"
	sizeSuffix    = ".size"
	markDirSuffix = ".mark"

	maxDerived = 1 << 30
)

// A Volume is a [store.Volume] in a folder.
type Volume struct {
	dir, file string
	live      bool
	// readOnly is true of an export. It saves no cache, and reads none: whoever
	// made the folder could hide entries with one.
	readOnly bool
}

// ChainIn returns the live volume of the chain in dir, for reading.
func ChainIn(dir string) Volume { return Volume{dir: dir, file: ChainName, live: true} }

func (v Volume) archive(origin string) Volume {
	return Volume{dir: filepath.Join(v.dir, archiveName, path.Base(origin)), file: v.file, readOnly: v.readOnly}
}

// gitignore lists our names, and not "*", as the folder may hold other things.
// It may hold both logs, too.
func (Volume) gitignore() string {
	names := []string{ChainName + "*", LedgerName + "*",
		archiveName, checkpointsName, latestName, cursorName, ".sealhost-tmp-*", ".gitignore"}
	return "# A checkout that brought an older record back would cut it.\n/" + strings.Join(names, "\n/") + "\n"
}

// Name returns the path of the volume's lines.
func (v Volume) Name() string { return filepath.Join(v.dir, v.file) }

// Open implements [store.Source].
func (v Volume) Open(ctx context.Context) (store.Snapshot, error) {
	f, size, err := openLines(v.Name())
	if err != nil {
		return nil, err
	}
	durable := size
	if v.live {
		if durable, err = v.durableSize(ctx, f, size); err != nil {
			f.Close()
			return nil, err
		}
	}
	if durable < size && !v.isAt(f) { // the mark was that of the next chain
		f.Close()
		return v.Open(ctx)
	}
	return snapshot{io.NewSectionReader(f, 0, durable), f}, nil
}

// isAt reports whether f is still the volume's file.
func (v Volume) isAt(f *os.File) bool {
	opened, errOpened := f.Stat()
	named, errNamed := os.Stat(v.Name())
	return errOpened == nil && errNamed == nil && os.SameFile(opened, named)
}

// durableSize returns how much of f, which had size bytes, is on disk for sure.
func (v Volume) durableSize(ctx context.Context, f *os.File, size int64) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, store.DefaultTimeout)
	defer cancel()
	lock := flock.New(v.Name()+lockSuffix, flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	for {
		mark := readMark(v.Name() + sizeSuffix)
		if mark != nil && mark.bytes >= size {
			return size, nil
		}
		// An error means that there is no lock to see, as in a copy of the folder.
		if idle, err := lock.TryRLock(); idle || err != nil {
			break
		}
		// A writer is at work, and has told nobody of anything past the mark. That
		// is read again, as the writer may have taken over from another just now.
		mark = readMark(v.Name() + sizeSuffix)
		if mark != nil && mark.bytes > 0 {
			return min(mark.bytes, size), nil
		}
		select {
		case <-time.After(5 * time.Millisecond):
		case <-ctx.Done():
			return 0, fmt.Errorf("cannot tell how much of %s is on disk while a writer holds its lock: %w",
				v.Name(), ctx.Err())
		}
	}
	// No write is under way. What is past the mark is of a writer that has just
	// finished, or that ended before it could flush.
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	lock.Close()
	return info.Size(), syncForReading(f)
}

type snapshot struct {
	*io.SectionReader
	io.Closer
}

func openLines(path string) (*os.File, int64, error) {
	f, info, err := disk.OpenRegular(os.OpenFile, path, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, 0, fmt.Errorf("%s: %w", path, store.ErrMissing)
	} else if err != nil {
		return nil, 0, err
	}
	return f, info.Size(), nil
}

// A plainFile is a [store.Source] that is read as it is, without regard to a writer.
type plainFile string

func (p plainFile) Name() string { return string(p) }

func (p plainFile) Open(ctx context.Context) (store.Snapshot, error) {
	return Volume{dir: filepath.Dir(string(p)), file: filepath.Base(string(p))}.Open(ctx)
}

// Branches implements [store.Volume].
func (v Volume) Branches(context.Context) ([]store.Source, error) {
	if v.live {
		return nil, nil
	}
	return filesWithPrefix(v.dir, branchPrefix)
}

func (v Volume) derivedPath(name store.Derived) string {
	if name == store.MirrorCursor {
		return filepath.Join(v.dir, cursorName)
	}
	return v.Name() + "." + string(name)
}

// Load implements [store.Cache].
func (v Volume) Load(_ context.Context, name store.Derived) []byte {
	if v.readOnly {
		return nil
	}
	data, err := disk.ReadRegular(os.OpenFile, v.derivedPath(name), maxDerived)
	if err != nil {
		return nil
	}
	return data
}

// LoadPart implements [store.Cache].
func (v Volume) LoadPart(_ context.Context, name store.Derived, offset, size int64) []byte {
	if v.readOnly {
		return nil
	}
	f, _, err := disk.OpenRegular(os.OpenFile, v.derivedPath(name), os.O_RDONLY)
	if err != nil {
		return nil
	}
	defer f.Close()
	data := make([]byte, size)
	n, _ := f.ReadAt(data, offset)
	return data[:n]
}

// Save implements [store.Cache].
func (v Volume) Save(_ context.Context, name store.Derived, data []byte) error {
	if v.readOnly {
		return fs.ErrPermission
	}
	return disk.WriteFile(v.derivedPath(name), data, 0o640)
}
