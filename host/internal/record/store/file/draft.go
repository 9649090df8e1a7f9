package file

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

// A draft is a new folder, which is made whole beside the log's and then takes
// its name.
type draft struct {
	log      *Log
	dir      string // the log's folder, past any links
	next     Volume
	before   fs.FileInfo // of the live volume when the draft began; nil if missing
	branches int
}

// Draft implements [store.Log].
func (l *Log) Draft(context.Context) (store.Draft, error) {
	if err := l.checkWritable(); err != nil {
		return nil, err
	}
	if err := l.checkOwnFolder(); err != nil {
		return nil, err
	}
	// Replacing a link would move the log off the disk that was chosen for it.
	folder := l.opts.Dir
	if _, err := os.Readlink(folder); err == nil {
		if target, err := filepath.EvalSymlinks(folder); err == nil {
			folder = target
		}
	}
	parent := filepath.Dir(folder)
	if err := disk.MkdirAll(parent, 0o755); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(parent, filepath.Base(folder)+".restoring-")
	if err != nil {
		return nil, err
	}
	before, _ := os.Stat(l.path)
	return &draft{log: l, dir: folder, next: Volume{dir: dir, file: l.live.file}, before: before}, nil
}

// checkOwnFolder refuses a folder that has the keys or the other log in it, since
// committing a draft sets the whole folder aside.
func (l *Log) checkOwnFolder() error {
	folder, err := filepath.EvalSymlinks(l.opts.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	for _, other := range l.opts.Others {
		target, err := filepath.EvalSymlinks(other)
		if err != nil {
			continue // there is nothing to take away
		}
		if inside, err := filepath.Rel(folder, target); err != nil || !filepath.IsLocal(inside) {
			continue
		}
		names := l.live.file + "*"
		if l.live.hasNotes() {
			names += ", checkpoint*, " + archiveName + " and " + cursorName
		}
		return interceptor.Errorf(interceptor.Invalid,
			"the %s's folder %s would be set aside, and the record also uses %s", l.opts.Kind.Name, l.opts.Dir, other).
			WithHint("move %s to a folder of their own, point the setting dir there, and run the command again", names)
	}
	return nil
}

func (d *draft) Add(_ context.Context, origin string, lines io.Reader) (store.Volume, error) {
	v := d.next.archive(origin)
	if err := disk.MkdirAll(v.dir, 0o750); err != nil {
		return nil, err
	}
	return v, d.log.writeLines(v.Name(), lines)
}

func (d *draft) AddBranch(_ context.Context, origin string, lines io.Reader) error {
	dir := d.next.archive(origin).dir
	d.branches++
	return d.log.writeLines(filepath.Join(dir, fmt.Sprintf("%s%d.jsonl", branchPrefix, d.branches)), lines)
}

func (d *draft) Commit(_ context.Context, lines []byte) (setAside string, err error) {
	ends, err := journal.ReadEnds(bytes.NewReader(lines), int64(len(lines)))
	if err != nil {
		return "", err
	}
	err = errors.Join(
		d.log.writeLines(d.next.Name(), bytes.NewReader(lines)),
		writeIfAbsent(d.next.Name()+originSuffix, ends.Head.Origin+"\n", 0o640),
		writeIfAbsent(filepath.Join(d.next.dir, ".gitignore"), d.next.gitignore(), 0o644),
		writeMark(d.next.Name()+sizeSuffix, ends.Head),
		os.Chmod(d.next.dir, 0o750),
	)
	if err != nil {
		return "", err
	}
	if setAside, err = d.replaceFolder(); err != nil {
		return "", err
	}
	// A crash before this leaves a mark of the old origin, which the new genesis
	// supersedes. The next commit writes it in any case.
	_, err = d.log.Head(context.Background())
	return setAside, err
}

// replaceFolder renames twice. A crash in between leaves no folder, and the mark
// outside keeps a new log from starting there.
func (d *draft) replaceFolder() (setAside string, err error) {
	dir := d.dir
	if _, err := os.Lstat(dir); err == nil {
		lock := disk.NewLock(d.log.path+lockSuffix, 0o640)
		if err := takeLock(lock); err != nil {
			return "", err
		}
		defer lock.Close()
		if now, _ := os.Stat(d.log.path); !sameContents(d.before, now) {
			return "", interceptor.Errorf(interceptor.Unavailable, "the %s %s changed meanwhile, and was left as it is",
				d.log.opts.Kind.Name, d.log.path).
				WithHint("stop whatever signs with it, and run the command again")
		}
		setAside = dir + ".before-" + time.Now().UTC().Format("20060102T150405.000")
		if err := os.Rename(dir, setAside); err != nil {
			return "", interceptor.Errorf(interceptor.Unavailable, "cannot set the old folder aside: %w", err).
				WithHint("if it is a mount point or append-only, copy it to a new folder, " +
					"point the setting dir there, and run the command again")
		}
	}
	// A running server that looks in this moment makes the folder again.
	for try := 1; ; try++ {
		err := os.Rename(d.next.dir, dir)
		if err == nil {
			return setAside, disk.SyncDir(filepath.Dir(dir))
		}
		if try == 5 || os.Rename(dir, fmt.Sprintf("%s.before-%d", dir, time.Now().UnixNano())) != nil {
			return "", err
		}
	}
}

func (d *draft) Discard() { os.RemoveAll(d.next.dir) }
