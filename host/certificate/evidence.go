package certificate

import (
	"context"
	"crypto/sha3"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"unicode/utf8"

	"github.com/sealhost/sealhost/host/internal/disk"
)

// walk calls visit for everything in dir and below that could be evidence: all
// but folders, the trace, the manifest and litter. It follows no link.
func walk(ctx context.Context, run *os.Root, dir string, visit func(name string, info fs.FileInfo) error) error {
	folders, err := walkFolder(ctx, run, dir, visit)
	for i := 0; err == nil && i < len(folders); i++ {
		err = walk(ctx, run, folders[i], visit)
	}
	return err
}

func walkFolder(ctx context.Context, run *os.Root, dir string, visit func(string, fs.FileInfo) error) (folders []string, err error) {
	f, err := run.OpenFile(dir, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	for ctx.Err() == nil {
		infos, err := f.Readdir(1024)
		if errors.Is(err, io.EOF) {
			return folders, nil
		}
		if err != nil {
			return nil, err
		}
		for _, info := range infos {
			name := path.Join(dir, info.Name())
			switch {
			case info.IsDir():
				folders = append(folders, name)
			case name == traceName, name == manifestName:
			case info.Mode().IsRegular() && (info.Name() == ".DS_Store" || info.Name() == "Thumbs.db"):
			default:
				if err := visit(name, info); err != nil {
					return nil, err
				}
			}
		}
	}
	return nil, ctx.Err()
}

// findEvidence lists the files for a new ledger, and adds up their sizes.
func findEvidence(ctx context.Context, run *os.Root, traceInfo fs.FileInfo) (names []string, size int64, err error) {
	manifestInfo, _ := run.Lstat(manifestName)
	err = walk(ctx, run, ".", func(name string, info fs.FileInfo) (err error) {
		link := info.Mode()&fs.ModeSymlink != 0
		if link {
			if info, err = run.Stat(name); absent(err) {
				return nil
			} else if err != nil {
				return judge(run, name, err, EvidenceMissing, EvidenceMismatch)
			}
		}
		switch {
		case !info.Mode().IsRegular():
		case os.SameFile(info, traceInfo), link && os.SameFile(info, manifestInfo):
			// Certifying is about to change what this name shows.
		case !utf8.ValidString(name):
			return denied("the name of %s is not UTF-8, so a certificate cannot hold it", show(name)).
				WithHint("rename the file")
		case len(names) == maxEvidence:
			return denied("the run has more than the limit of 250,000 evidence files").
				WithHint("pack some of them into an archive")
		default:
			names, size = append(names, name), size+info.Size()
		}
		return nil
	})
	slices.Sort(names)
	return names, size, err
}

// A digest is the hash of a file, or why there is none.
type digest struct {
	hash string
	err  error
}

// hashFiles hashes files of a run on all cores.
func hashFiles(ctx context.Context, run *os.Root, names []string, m *meter) []digest {
	digests := make([]digest, len(names))
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), len(names)) {
		workers.Go(func() {
			buffer := make([]byte, 64<<10)
			for i := next.Add(1) - 1; i < int64(len(names)); i = next.Add(1) - 1 {
				digests[i].hash, digests[i].err = hashFile(ctx, run, names[i], buffer, m)
			}
		})
	}
	workers.Wait()
	return digests
}

func hashFile(ctx context.Context, run *os.Root, name string, buffer []byte, m *meter) (string, error) {
	switch {
	case ctx.Err() != nil:
		return "", ctx.Err()
	case !filepath.IsLocal(name) || strings.ContainsRune(name, 0):
		return "", failf(PathEscape, "%s is not a path inside the run", show(name))
	}
	f, before, err := disk.OpenRegular(run.OpenFile, name, os.O_RDONLY)
	if err != nil {
		return "", judge(run, name, err, EvidenceMissing, EvidenceMismatch)
	}
	defer f.Close()
	var state hash.Hash = sha3.New256()
	for left := before.Size(); left > 0; {
		n, err := f.Read(buffer[:min(left, int64(len(buffer)))])
		if errors.Is(err, io.EOF) {
			break
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			return "", err
		}
		state.Write(buffer[:n])
		m.add(n)
		left -= int64(n)
	}
	after, err := f.Stat()
	if err != nil {
		return "", err
	}
	if !unchanged(before, after) {
		return "", failf(EvidenceMismatch, "%s changed while it was being read", show(name))
	}
	return hex.EncodeToString(state.Sum(nil)), nil
}

func unchanged(before, after fs.FileInfo) bool {
	return os.SameFile(before, after) && before.Size() == after.Size() && before.ModTime().Equal(after.ModTime())
}

// A meter adds up the bytes that several goroutines hash, and reports them one
// call at a time.
type meter struct {
	report func(done, total int64)
	total  int64

	mu   sync.Mutex
	done int64
}

func (m *meter) add(n int) {
	if m.report == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.done += int64(n)
	m.report(min(m.done, m.total), m.total)
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
