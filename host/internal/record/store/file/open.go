package file

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
)

// prepare returns the head to append after. It starts a new log, and ends a
// torn write. The lock is held.
func (l *Log) prepare() (journal.Head, error) {
	if l.unchanged() {
		return *l.seen.Load(), nil
	}
	l.current = false
	ends, err := l.check()
	if err == nil && ends == nil {
		if err = l.start(); err == nil {
			ends, err = l.check()
		}
	}
	if err != nil {
		return journal.Head{}, err
	}
	if seen := l.seen.Load(); seen == nil || seen.Origin != ends.Head.Origin {
		if err := l.furnish(ends.Head.Origin); err != nil {
			return journal.Head{}, err
		}
	}
	repair, head, err := ends.Repair(l.file)
	if err == nil && len(repair) > 0 {
		_, err = l.file.Write(repair)
	}
	return head, err
}

// unchanged reports whether the file and its marks are as this process left them.
func (l *Log) unchanged() bool {
	if !l.current {
		return false
	}
	seen := *l.seen.Load()
	info, err := os.Stat(l.path)
	if err != nil || !os.SameFile(info, l.info) || info.Size() != seen.Offset || !journal.Holds(l.file, seen) {
		return false
	}
	for _, path := range l.markPaths() {
		if m := readMark(path); m != nil && *m != (sizeMark{seen.Offset, seen}) {
			return false
		}
	}
	return true
}

// check opens the file that has the log's name now, and holds it against all
// marks. The ends are nil if the log has never been started.
func (l *Log) check() (*journal.Ends, error) {
	if err := l.checkWritable(); err != nil {
		return nil, err
	}
	if err := l.followName(); err != nil {
		return nil, err
	}
	marks, err := l.Marks(context.Background())
	if err != nil {
		return nil, err
	}
	if l.file == nil {
		return store.Hold(nil, 0, marks)
	}
	info, err := l.file.Stat()
	if err != nil {
		return nil, err
	}
	ends, err := store.Hold(l.file, info.Size(), marks)
	if err != nil || ends == nil {
		return nil, err
	}
	if err := l.clearDoubt(info, ends); err != nil {
		return nil, err
	}
	l.settleOrphan(ends)
	return ends, nil
}

// followName leaves in l.file what the log's path names now, or nil. A file that
// has lost that name is kept open, since its lines may exist nowhere else.
func (l *Log) followName() error {
	info, err := os.Stat(l.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if l.file != nil {
		if err == nil && os.SameFile(info, l.info) {
			return nil
		}
		l.orphan = &orphan{file: l.file, replaced: err == nil}
		l.file, l.doubted = nil, true
		l.seeOrphan()
	}
	f, info, err := disk.OpenRegular(os.OpenFile, l.path, os.O_RDWR|os.O_APPEND)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	l.file, l.info = l.wrap(f), info
	return nil
}

// A rejection keeps a damaged file from being read again for every request.
type rejection struct {
	info fs.FileInfo
	loss *store.Loss
}

// clearDoubt reads a file that was put back from its start. Its ends can be
// right while a line in its middle is not.
func (l *Log) clearDoubt(info fs.FileInfo, ends *journal.Ends) error {
	seen := l.seen.Load()
	if l.doubted && seen != nil && seen.Origin == ends.Head.Origin {
		if l.rejected != nil && sameContents(l.rejected.info, info) {
			return l.rejected.loss
		}
		_, err := journal.Scan(io.NewSectionReader(l.file, 0, seen.Offset), journal.Head{}, nil)
		if fault, ok := errors.AsType[*journal.Fault](err); ok {
			l.rejected = &rejection{info, &store.Loss{Problem: "is a damaged copy: " + fault.Error(), Differs: true}}
			return l.rejected.loss
		} else if err != nil {
			return err
		}
	}
	l.doubted, l.rejected = false, nil
	return nil
}

// sameContents reports whether a file is unchanged, as far as a stat can tell.
// Either may be nil, for no file.
func sameContents(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	return os.SameFile(a, b) && a.ModTime().Equal(b.ModTime()) && a.Size() == b.Size()
}

// start writes the genesis of a new log.
func (l *Log) start() error {
	line, _, err := journal.NewGenesis(l.opts.Previous, nil)
	if err != nil {
		return err
	}
	line = append(line, '\n')
	if l.file == nil {
		return disk.WriteFile(l.path, line, 0o640)
	}
	// An empty file was made by hand, so that it could be marked append-only.
	_, err = l.file.Write(line)
	return err
}

// furnish writes the files that belong beside a live volume, where they lack.
func (l *Log) furnish(origin string) error {
	// The record is safe without this one, so a full disk may refuse it.
	_ = writeIfAbsent(filepath.Join(l.opts.Dir, ".gitignore"), l.live.gitignore(), 0o644)
	return writeIfAbsent(l.path+originSuffix, origin+"\n", 0o640)
}

func writeIfAbsent(path, text string, perm fs.FileMode) error {
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return disk.WriteFile(path, []byte(text), perm)
}
