package file

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

// Rollover implements [store.Roller]. The live file gets a second name in the
// archive, and then one rename replaces it. A crash before that leaves the log as
// it was, but for checkpoints that wait in the archive for the next try. A crash
// after it leaves marks of the old origin, which the new genesis supersedes.
func (l *Log) Rollover(ctx context.Context, next store.Successor) error {
	if _, err := l.Head(ctx); err != nil { // this ends a torn write
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, store.DefaultTimeout)
	defer cancel()
	for _, path := range []string{l.path + lockSuffix, l.live.notesLock()} {
		lock := disk.NewLock(path, 0o640)
		// Writers under load leave no gap that polling would find.
		if err := lockInTurn(waiting, lock); err != nil {
			return interceptor.Errorf(interceptor.Unavailable, "cannot lock %s: %w", path, err).
				WithHint("look for a stopped process that holds it")
		}
		defer lock.Close()
	}
	tail, lines, err := l.idleTail(ctx)
	if err != nil {
		return err
	}
	defer lines.Close()
	first, err := next(tail)
	if err != nil {
		return err
	}
	if err := l.replaceLive(ctx, l.live.archive(tail.Origin), first); err != nil {
		return interceptor.Errorf(interceptor.Unavailable, "cannot roll the %s over: %w", l.opts.Kind.Name, err).
			WithHint("check the space and the permissions in %s; a file under chattr +a cannot be archived", l.opts.Dir)
	}
	return nil
}

// lockInTurn waits in the kernel's queue, until ctx ends.
func lockInTurn(ctx context.Context, lock *disk.Lock) error {
	taken := make(chan error, 1)
	go func() { taken <- lock.Lock() }()
	select {
	case err := <-taken:
		return err
	case <-ctx.Done():
		go func() {
			<-taken
			lock.Close()
		}()
		return ctx.Err()
	}
}

// idleTail holds the live file against its marks. The caller has its lock.
func (l *Log) idleTail(ctx context.Context) (*store.Tail, store.Snapshot, error) {
	if err := l.checkWritable(); err != nil {
		return nil, nil, err
	}
	marks, err := l.Marks(ctx)
	if err != nil {
		return nil, nil, err
	}
	ends, err := l.opts.Kind.Check(ctx, plainFile(l.path), marks)
	if err != nil {
		return nil, nil, err
	}
	lines, err := plainFile(l.path).Open(ctx)
	if err != nil {
		return nil, nil, err
	}
	if ends == nil || ends.Head.Offset != lines.Size() {
		lines.Close()
		return nil, nil, interceptor.Errorf(interceptor.Unavailable, "%s ends in an unfinished write", l.path).
			WithHint("run the command again")
	}
	return &store.Tail{Head: ends.Head, Lines: lines}, lines, nil
}

func (l *Log) replaceLive(ctx context.Context, archive Volume, first []byte) error {
	ends, err := journal.ReadEnds(bytes.NewReader(first), int64(len(first)))
	if err != nil {
		return err
	}
	if err := l.linkInto(archive); err != nil {
		return err
	}
	if err := moveNotes(l.live, archive); err != nil {
		return err
	}
	if err := l.writeLines(l.path, bytes.NewReader(first)); err != nil {
		if genesis, _ := store.Genesis(ctx, plainFile(l.path)); genesis != nil && genesis.Origin != ends.Head.Origin {
			err = errors.Join(err, moveNotes(archive, l.live), os.Remove(archive.Name()))
		}
		return err
	}
	l.writeMarks(ends.Head)
	l.moveCaches(archive)
	return disk.WriteFile(l.path+originSuffix, []byte(ends.Head.Origin+"\n"), 0o640)
}

// linkInto gives the live file its name in the archive, durably.
func (l *Log) linkInto(archive Volume) error {
	live, err := os.OpenFile(l.path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer live.Close()
	// A writer may have been killed between its write and its fsync.
	if err := errors.Join(live.Sync(), disk.MkdirAll(archive.dir, 0o750)); err != nil {
		return err
	}
	err = os.Link(l.path, archive.Name())
	if errors.Is(err, fs.ErrExist) {
		// An earlier try left it. After a copy of the folder it is a file of its own.
		if earlier, _ := store.HoldSource(context.Background(), archive, nil); earlier != nil &&
			l.satisfies(&sizeMark{head: earlier.Head}) {
			if err = os.Remove(archive.Name()); err == nil {
				err = os.Link(l.path, archive.Name())
			}
		}
	}
	if err != nil {
		return err
	}
	return disk.SyncDir(archive.dir)
}

// moveNotes moves all checkpoints, with what is stored beside them.
func moveNotes(from, to Volume) error {
	source, target := filepath.Join(from.dir, checkpointsName), filepath.Join(to.dir, checkpointsName)
	if err := os.Rename(source, target); err != nil {
		// The target has some from an earlier try, or the source has none.
		files, err := os.ReadDir(source)
		if err != nil && !absent(err) {
			return err
		}
		for _, f := range files {
			if err := os.Rename(filepath.Join(source, f.Name()), filepath.Join(target, f.Name())); err != nil {
				return err
			}
		}
	}
	if err := os.Rename(filepath.Join(from.dir, latestName), filepath.Join(to.dir, latestName)); err != nil &&
		!absent(err) {
		return err
	}
	return errors.Join(disk.SyncDir(to.dir), disk.SyncDir(from.dir))
}

// moveCaches hands the archive its index and what the mirror has of it. Both can
// be rebuilt, so failures are ignored.
func (l *Log) moveCaches(archive Volume) {
	files, _ := os.ReadDir(l.opts.Dir)
	index := filepath.Base(l.live.derivedPath(store.TreeIndex))
	for _, f := range files {
		if name := f.Name(); name == cursorName || strings.HasPrefix(name, index) {
			_ = os.Rename(filepath.Join(l.opts.Dir, name), filepath.Join(archive.dir, name))
		}
	}
}
