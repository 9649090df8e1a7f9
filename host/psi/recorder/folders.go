package recorder

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sealhost/sealhost/host/internal/disk"
)

const ignoreName = ".gitignore"

// makeFolders makes the run's folder and the spool's, before anything is in them.
func makeFolders(dir, run string) error {
	// Names and not "*", as a folder that exists may hold other things.
	ours := []string{recordsName, receiptsName, unprovedName, lockName, ignoreName}
	if err := makeIgnored(filepath.Join(dir, run), ours...); err != nil {
		return err
	}
	// A run that is resumed may have come from a copy, with any mode.
	if err := os.Chmod(filepath.Join(dir, run, recordsName), 0o600); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return makeIgnored(filepath.Join(dir, spoolName), "*")
}

// makeIgnored makes a folder in which git ignores the patterns. It keeps a
// .gitignore that is there.
func makeIgnored(dir string, patterns ...string) error {
	if err := disk.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	path := filepath.Join(dir, ignoreName)
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return disk.WriteFile(path, []byte(strings.Join(patterns, "\n")+"\n"), 0o600)
}
