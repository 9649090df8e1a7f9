// Package disk writes files so that a crash leaves the old one or the new one.
package disk

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
)

// tempMark is in the name of every file that is still being written.
const tempMark = ".sealhost-tmp-"

// IsTemp reports whether a base name is that of an unfinished file, which a
// crash may have left behind.
func IsTemp(name string) bool { return strings.HasPrefix(name, tempMark) }

// WriteFile replaces the file at path, and returns once the change is durable.
func WriteFile(path string, data []byte, perm fs.FileMode) error {
	if err := Replace(path, perm, nil, writing(data)); err != nil {
		return named(path, err)
	}
	return SyncDir(filepath.Dir(path))
}

// Replace has write fill a new file, which gets the name path once it is whole and
// on disk. [SyncDir] then makes the name durable. The flusher may be nil.
func Replace(path string, perm fs.FileMode, flusher *Flusher, write func(*os.File) error) error {
	temp := filepath.Join(filepath.Dir(path), tempMark+rand.Text())
	err := create(os.OpenFile, temp, perm, flusher, write)
	if err == nil {
		err = os.Rename(temp, path)
	}
	if err != nil {
		os.Remove(temp)
	}
	return err
}

func create(open Opener, name string, perm fs.FileMode, flusher *Flusher, write func(*os.File) error) error {
	f, err := open(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm)
	if err != nil {
		return err
	}
	if err = write(f); err == nil {
		err = flusher.Sync(f)
	}
	return cmp.Or(err, f.Close())
}

func writing(data []byte) func(*os.File) error {
	return func(f *os.File) error {
		_, err := f.Write(data)
		return err
	}
}

// A Staged file is whole and on disk, under a temporary name.
type Staged struct {
	root       *os.Root
	temp, name string
}

// Stage does the part of replacing a file directly inside root that can fail
// for want of space or permission. The caller must call Discard.
func Stage(root *os.Root, name string, data []byte, perm fs.FileMode) (*Staged, error) {
	s := &Staged{root: root, temp: tempMark + rand.Text(), name: name}
	if err := create(root.OpenFile, s.temp, perm, nil, writing(data)); err != nil {
		s.Discard()
		return nil, named(filepath.Join(root.Name(), name), err)
	}
	return s, nil
}

// Commit gives the file its name.
func (s *Staged) Commit() error {
	if err := s.root.Rename(s.temp, s.name); err != nil {
		return named(filepath.Join(s.root.Name(), s.name), err)
	}
	return SyncDir(s.root.Name())
}

// Discard removes the file unless it was committed.
func (s *Staged) Discard() { _ = s.root.Remove(s.temp) }

// named reports err under the name that the user knows.
func named(path string, err error) error {
	if cause := errors.Unwrap(err); cause != nil {
		err = cause
	}
	return &fs.PathError{Op: "write", Path: path, Err: err}
}

// SyncDir makes the names in a folder durable.
func SyncDir(dir string) error {
	if runtime.GOOS == "windows" {
		return nil // a folder cannot be flushed there
	}
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Sync()
}

// MkdirAll is [os.MkdirAll], but durable.
func MkdirAll(dir string, perm fs.FileMode) error {
	if info, err := os.Stat(dir); err == nil && info.IsDir() {
		return nil
	}
	parent := filepath.Dir(dir)
	if parent != dir {
		if err := MkdirAll(parent, 0o755); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(dir, perm); err != nil {
		return err
	}
	return SyncDir(parent)
}

// ErrNotRegular and ErrTooLarge are the causes of the errors that are
// particular to [OpenRegular] and [ReadRegular].
var (
	ErrNotRegular = errors.New("not a regular file")
	ErrTooLarge   = errors.New("larger than the limit")
)

// An Opener is [os.OpenFile], or the method of an [os.Root].
type Opener func(name string, flag int, perm fs.FileMode) (*os.File, error)

// OpenRegular opens a regular file. A FIFO or a device in its place is an
// error, and does not block.
func OpenRegular(open Opener, name string, flag int) (*os.File, fs.FileInfo, error) {
	f, err := open(name, flag|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = &fs.PathError{Op: "open", Path: name, Err: ErrNotRegular}
	}
	if err != nil {
		f.Close()
		return nil, nil, err
	}
	return f, info, nil
}

// ReadRegular reads a regular file of at most limit bytes.
func ReadRegular(open Opener, name string, limit int64) ([]byte, error) {
	f, info, err := OpenRegular(open, name, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info.Size() > limit {
		return nil, &fs.PathError{Op: "read", Path: name, Err: ErrTooLarge}
	}
	data := make([]byte, info.Size())
	_, err = io.ReadFull(f, data)
	return data, err
}
