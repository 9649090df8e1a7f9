package command

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/sealhost/sealhost/host/internal/disk"
)

// maxLinks is how many links in a row are followed, as on Linux.
const maxLinks = 40

// descriptorFolder matches where a system shows a process's open files.
var descriptorFolder = regexp.MustCompile(`^(/dev|/proc/\d+(/task/\d+)?)/fd$`)

// writeOutput has write fill the file that an output flag names; "-" is standard
// output. A link stays, and what it leads to is written. A regular file appears
// whole or not at all. A path that cannot be written fails before write is called.
func (a *app) writeOutput(path string, write func(io.Writer) error) error {
	a.reserveOutput(path)
	switch {
	case path == "-":
		return write(a.stdout)
	case leadsTo(path, a.reserved):
		return write(a.reserved)
	case leadsTo(path, a.stderr):
		return write(a.stderr)
	}
	return writeFile(path, nil, write)
}

// writeFile is writeOutput for a path that is none of the program's own streams.
func writeFile(path string, flusher *disk.Flusher, write func(io.Writer) error) error {
	// This also has the system refuse a link that it would not follow, such as
	// another user's in /tmp.
	old, err := os.Stat(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return cannotWrite(path, err)
	}
	target, err := followLinks(path)
	if err != nil {
		return cannotWrite(path, err)
	}
	if descriptorFolder.MatchString(filepath.Dir(target)) || (old != nil && !old.Mode().IsRegular()) {
		return writeInPlace(path, write)
	}
	return replaceFile(path, target, old, flusher, write)
}

// reserveOutput keeps status text out of a result: if path is another name for
// standard output, all that is printed from now on goes to standard error. A
// command that prints before it calls writeOutput calls this first.
func (a *app) reserveOutput(path string) {
	if a.reserved != nil || !leadsTo(path, a.stdout) {
		return
	}
	if info, err := os.Stat(path); err == nil && info.Mode()&fs.ModeCharDevice == 0 {
		a.reserved, a.stdout = a.stdout, a.stderr
	}
}

// leadsTo reports whether path names the file that a stream writes to.
func leadsTo(path string, stream io.Writer) bool {
	f, ok := stream.(*os.File)
	if !ok || path == "-" {
		return false
	}
	open, openErr := f.Stat()
	named, namedErr := os.Stat(path)
	return openErr == nil && namedErr == nil && os.SameFile(open, named)
}

// followLinks returns the name that path leads to, which need not exist yet. It
// stops at an open descriptor, whose file may have no name.
func followLinks(path string) (string, error) {
	for range maxLinks {
		// Dir and Join would drop a ".." before the link in front of it is followed.
		dir, name := filepath.Split(path)
		dir, err := filepath.EvalSymlinks(dir + ".")
		if err != nil {
			return "", err
		}
		path = filepath.Join(dir, name)
		next, err := os.Readlink(path)
		if err != nil || descriptorFolder.MatchString(dir) {
			return path, nil
		}
		path = next
		if !filepath.IsAbs(next) {
			path = dir + string(filepath.Separator) + next
		}
	}
	return "", errors.New("too many links")
}

// writeInPlace is for what cannot be replaced: a device, a pipe or a descriptor.
func writeInPlace(path string, write func(io.Writer) error) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return cannotWrite(path, err)
	}
	defer f.Close()
	if err := write(f); err != nil {
		return err
	}
	return f.Close()
}

// replaceFile writes target, which errors call path. It keeps the permissions of
// the old file, if there is one.
func replaceFile(path, target string, old fs.FileInfo, flusher *disk.Flusher, write func(io.Writer) error) error {
	mode, created := fs.FileMode(0o666), false
	if old != nil {
		mode = old.Mode().Perm()
	}
	err := disk.Replace(target, mode, flusher, func(f *os.File) error {
		if created = true; old != nil {
			_ = f.Chmod(mode) // undoes the umask, where the file system has modes
		}
		return write(f)
	})
	if !created {
		return cannotWrite(path, err)
	}
	return err
}

func cannotWrite(path string, err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = failed.Err
	}
	return usagef("cannot write %s: %w", path, err)
}
