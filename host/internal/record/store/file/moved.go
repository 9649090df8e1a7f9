package file

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

// A log that has moved to a database has a file with that database's ID, in its
// folder and beside its outer mark. A size mark of movedBytes has a running writer
// look for that file. Some origin files end in movedLine, which says no more.
const (
	movedSuffix = ".moved"
	movedLine   = "moved to a database by sealhost store import\n"
	movedBytes  = math.MaxInt64
)

func (l *Log) movedPaths() (paths []string) {
	for _, mark := range l.markPaths() {
		paths = append(paths, strings.TrimSuffix(mark, sizeSuffix)+movedSuffix)
	}
	return paths
}

func (l *Log) movedTo() (id string, moved bool) {
	for _, path := range l.movedPaths() {
		if data, err := disk.ReadRegular(os.OpenFile, path, 256); !absent(err) && !errors.Is(err, fs.ErrPermission) {
			return string(bytes.TrimSpace(data)), true
		}
	}
	return "", false
}

// checkWritable refuses a log whose lines go on elsewhere.
func (l *Log) checkWritable() error {
	if l.opts.ReadOnly {
		return interceptor.Errorf(interceptor.Invalid, "%s is an export, and takes no entry", l.opts.Dir)
	}
	if _, moved := l.movedTo(); moved {
		return interceptor.Errorf(interceptor.Unavailable,
			"the %s %s has moved to a database, and takes no more entries here", l.opts.Kind.Name, l.path).
			WithHint("use the configuration that has postgres under [store]; " +
				"if the import did not finish, run sealhost store import again")
	}
	return nil
}

// MovedTo returns the ID of the database that the record has moved to.
func (s *Store) MovedTo() (id string, moved bool) { return s.chain.movedTo() }

// HasRecord reports whether a log has ever been started in the folders.
func (s *Store) HasRecord(ctx context.Context) bool {
	return s.chain.started(ctx) || s.ledger.started(ctx)
}

// CheckUnused keeps a database from beginning a record while these folders have
// one. The two would be different histories of the same keys.
func (s *Store) CheckUnused(ctx context.Context) error {
	if !s.HasRecord(ctx) {
		return nil
	}
	return interceptor.Errorf(interceptor.Unavailable,
		"the database has no audit chain, and this workspace has one at %s", s.chain.path).
		WithHint("move it there with: sealhost store import; to begin a new record instead, use another --root")
}

func (l *Log) started(ctx context.Context) bool {
	marks, _ := l.Marks(ctx)
	info, err := os.Stat(l.path)
	return len(marks) > 0 || (err == nil && info.Size() > 0)
}

// LockMove waits until no other process is moving the record. Without it, one that
// fails could take back the move on which another has relied.
func (s *Store) LockMove(ctx context.Context) (release func(), err error) {
	if err := disk.MkdirAll(s.chain.opts.Dir, 0o750); err != nil {
		return nil, err
	}
	lock := disk.NewLock(s.chain.path+".move"+lockSuffix, 0o640)
	if err := lock.Poll(ctx, lockPoll); err != nil {
		return nil, err
	}
	return func() { lock.Close() }, nil
}

// Move stops the logs for good, in every process, so that the database with this
// ID can take them over. They can still be read.
func (s *Store) Move(ctx context.Context, id string) error {
	if err := s.chain.move(ctx, id); err != nil || !s.ledger.started(ctx) {
		return err
	}
	return s.ledger.move(ctx, id)
}

func (l *Log) move(ctx context.Context, id string) error {
	if _, moved := l.movedTo(); !moved {
		if _, err := l.Head(ctx); err != nil { // this ends a torn write
			return err
		}
	}
	return l.whileIdle(ctx, func() error {
		for _, path := range l.movedPaths() {
			err := disk.MkdirAll(filepath.Dir(path), 0o750)
			if err == nil {
				err = disk.WriteFile(path, []byte(id+"\n"), 0o640)
			}
			// Like the outer mark, the file outside is done without if it cannot be had.
			if err != nil && filepath.Dir(path) == filepath.Dir(l.path) {
				return err
			}
		}
		return l.setMarkedBytes(movedBytes)
	})
}

// Unmove takes back a Move after which the database is known to have stayed empty.
func (s *Store) Unmove(ctx context.Context) error {
	return errors.Join(s.ledger.unmove(ctx), s.chain.unmove(ctx))
}

func (l *Log) unmove(ctx context.Context) error {
	if _, moved := l.movedTo(); !moved {
		return nil
	}
	return l.whileIdle(ctx, func() error {
		info, err := os.Stat(l.path)
		if err != nil {
			return err
		}
		if err := l.setMarkedBytes(info.Size()); err != nil {
			return err
		}
		for _, path := range l.movedPaths() {
			if err := os.Remove(path); err != nil && !absent(err) {
				return err
			}
		}
		return nil
	})
}

// whileIdle runs work under the log's lock, if the log ends with a whole entry.
func (l *Log) whileIdle(ctx context.Context, work func() error) error {
	lock := disk.NewLock(l.path+lockSuffix, 0o640)
	if err := lock.Poll(ctx, lockPoll); err != nil {
		return err
	}
	defer lock.Close()
	lines, err := plainFile(l.path).Open(ctx)
	if err != nil {
		return err
	}
	defer lines.Close()
	ends, err := store.Hold(lines, lines.Size(), nil)
	if err != nil {
		return err
	}
	if ends == nil || ends.Head.Offset != lines.Size() {
		return interceptor.Errorf(interceptor.Unavailable, "%s ends in an unfinished write", l.path).
			WithHint("run the command again")
	}
	return work()
}

// setMarkedBytes leaves the rest of the mark as it is.
func (l *Log) setMarkedBytes(size int64) error {
	f, err := os.OpenFile(l.path+sizeSuffix, os.O_WRONLY|os.O_CREATE|noFollow, 0o640)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(binary.BigEndian.AppendUint64(nil, uint64(size)), 0)
	return errors.Join(err, f.Close())
}
