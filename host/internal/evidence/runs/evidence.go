package runs

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"unicode/utf8"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/evidence/vc"
	"github.com/sealhost/sealhost/host/internal/text"
)

type visitor func(name string, info fs.FileInfo) error

// walk calls visit for everything in dir and below that could be evidence: all
// but folders, the trace, the manifest and litter. It follows no link.
func walk(ctx context.Context, run *os.Root, dir string, visit visitor) error {
	folders, err := walkFolder(ctx, run, dir, visit)
	for i := 0; err == nil && i < len(folders); i++ {
		err = walk(ctx, run, folders[i], visit)
	}
	return err
}

func walkFolder(ctx context.Context, run *os.Root, dir string, visit visitor) (folders []string, err error) {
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

// An evidenceFile is a name to hash. Its size is what the walk found, and serves
// only to share out the work and to show progress.
type evidenceFile struct {
	name string
	size int64
}

func totalSize(files []evidenceFile) (total int64) {
	for _, f := range files {
		total += f.size
	}
	return total
}

// findEvidence lists the files for a new ledger, in the order of their names.
func findEvidence(ctx context.Context, run *os.Root, traceInfo fs.FileInfo) (files []evidenceFile, err error) {
	manifestInfo, _ := run.Lstat(manifestName)
	err = walk(ctx, run, ".", func(name string, info fs.FileInfo) (err error) {
		link := info.Mode()&fs.ModeSymlink != 0
		if link {
			info, err = run.Stat(name)
			if isAbsent(err) {
				return nil
			} else if err != nil {
				return asFailure(run, name, err, certificate.EvidenceMissing, certificate.EvidenceMismatch)
			}
		}
		switch {
		case !info.Mode().IsRegular():
		case os.SameFile(info, traceInfo), link && os.SameFile(info, manifestInfo):
			// Certifying is about to change what this name shows.
		case !utf8.ValidString(name):
			return denied("the name of %s is not UTF-8, so a certificate cannot hold it", text.Name(name)).
				WithHint("rename the file")
		case len(files) == vc.MaxEvidence:
			return denied("the run has more than the limit of 250,000 evidence files").
				WithHint("pack some of them into an archive")
		default:
			files = append(files, evidenceFile{name, info.Size()})
		}
		return nil
	})
	slices.SortFunc(files, func(a, b evidenceFile) int { return strings.Compare(a.name, b.name) })
	return files, err
}

func unchanged(before, after fs.FileInfo) bool {
	return os.SameFile(before, after) && before.Size() == after.Size() && before.ModTime().Equal(after.ModTime())
}

// checkUnchanged fails, for the reason given, a file that is no longer as it was opened.
func checkUnchanged(f *os.File, before fs.FileInfo, name string, reason certificate.Reason) error {
	after, err := f.Stat()
	if err == nil && !unchanged(before, after) {
		return failf(reason, "%s changed while it was being read", text.Name(name))
	}
	return err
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
