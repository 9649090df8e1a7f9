// Package runs works on the folders of evaluation runs: it seals and hashes them, writes
// their certificates, and compares them with those. Package certificate has the format.
package runs

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/evidence/vc"
	"github.com/sealhost/sealhost/host/internal/text"
)

const (
	traceName    = "run.jsonl"
	manifestName = "run_manifest.json"
	copiesDir    = "certificates"
	copySuffix   = "_vc.json"
)

// A Store is the folders of a workspace. It holds no state, and any number of
// goroutines and processes can work on the same folders.
type Store struct {
	// Runs has a folder for each run.
	Runs string
	// Reports has the copies, as certificates/<id>_vc.json.
	Reports string
}

// Read returns a run's certificate as it is stored: the one in the run, or else
// its copy. If there is neither, the error is of kind NotFound.
func (s Store) Read(runID string) ([]byte, error) {
	if err := vc.CheckRunID(runID); err != nil {
		return nil, err
	}
	data, _, err := s.read(runID)
	return data, classify(err)
}

// List returns, in order, the IDs after the given one of at most limit runs that
// have a certificate. If there are more, next is where to go on from.
func (s Store) List(after string, limit int) (ids []string, next string, err error) {
	return s.ListFunc(after, limit, func(string) bool { return true })
}

// ListFunc is like [Store.List], as if there were only the runs that match.
func (s Store) ListFunc(after string, limit int, match func(runID string) bool) (ids []string, next string, err error) {
	if limit < 1 {
		return nil, "", invalid("the limit is %d, and must be at least 1", limit)
	}
	copied := map[string]bool{}
	places := []struct{ dir, suffix string }{{s.Runs, ""}, {filepath.Join(s.Reports, copiesDir), copySuffix}}
	for _, place := range places {
		entries, err := os.ReadDir(place.dir)
		if err != nil && !isAbsent(err) {
			return nil, "", err
		}
		for _, e := range entries {
			id, ok := strings.CutSuffix(e.Name(), place.suffix)
			if !ok || id <= after || !vc.IsPlainName(id) || !match(id) {
				continue
			}
			if place.suffix == "" && e.IsDir() {
				copied[id] = false
			} else if place.suffix != "" && e.Type().IsRegular() {
				copied[id] = true
			}
		}
	}
	ids = []string{}
	for _, id := range slices.Sorted(maps.Keys(copied)) {
		if !copied[id] {
			if info, err := os.Lstat(s.manifestPath(id)); err != nil || !info.Mode().IsRegular() {
				continue
			}
		}
		if len(ids) == limit {
			return ids, ids[limit-1], nil
		}
		ids = append(ids, id)
	}
	return ids, "", nil
}

func (s Store) manifestPath(runID string) string { return filepath.Join(s.Runs, runID, manifestName) }

func (s Store) copyPath(runID string) string {
	return filepath.Join(s.Reports, copiesDir, runID+copySuffix)
}

// read returns the certificate that counts, and its path. Only a manifest that
// is absent, not one that is unreadable, gives way to the copy.
func (s Store) read(runID string) ([]byte, string, error) {
	data, err := readIn(s.Runs, runID, manifestName)
	if reasonOf(err) != certificate.NotFound {
		return data, s.manifestPath(runID), err
	}
	data, err = s.readCopy(runID)
	if reasonOf(err) == certificate.NotFound {
		return nil, "", failf(certificate.NotFound, "run %s has no certificate at %s", runID, s.manifestPath(runID))
	}
	return data, s.copyPath(runID), err
}

func (s Store) readCopy(runID string) ([]byte, error) {
	return readIn(s.Reports, copiesDir, runID+copySuffix)
}

func readIn(parent, dir, name string) ([]byte, error) {
	root, err := openFolder(parent, dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	data, err := disk.ReadRegular(root.OpenFile, name, certificate.MaxSize)
	if errors.Is(err, disk.ErrTooLarge) {
		return nil, failf(certificate.Malformed, "%s is larger than the limit of 64 MiB", name)
	}
	return data, asFailure(root, name, err, certificate.NotFound, certificate.Malformed)
}

// openFolder opens a folder directly inside parent, as a root that no path can
// leave. Parent is a setting and may be a link. The folder is what is being
// verified, and may not.
func openFolder(parent, name string) (*os.Root, error) {
	path := filepath.Join(parent, name)
	info, err := os.Lstat(path)
	switch {
	case isAbsent(err):
		return nil, failf(certificate.NotFound, "there is no folder %s", path)
	case err != nil:
		return nil, err
	case info.Mode()&fs.ModeSymlink != 0:
		return nil, failf(certificate.PathEscape, "%s is a symbolic link, not a folder", path)
	case !info.IsDir():
		return nil, failf(certificate.NotFound, "%s is not a folder", path)
	}
	outer, err := os.OpenRoot(parent)
	if err != nil {
		return nil, err
	}
	defer outer.Close()
	return outer.OpenRoot(name)
}

// asFailure turns an error from opening a file in root into a Failure, where it is
// a verdict on the file and not trouble with the machine.
func asFailure(root *os.Root, name string, err error, ifAbsent, ifIrregular certificate.Reason) error {
	switch {
	case err == nil:
		return nil
	case escapes(root, err):
		return failf(certificate.PathEscape, "%s is behind a symbolic link that is absolute or leaves its folder",
			text.Name(name))
	case isAbsent(err):
		return failf(ifAbsent, "%s is missing", text.Name(name))
	}
	info, statErr := root.Stat(name) // a socket cannot even be opened
	if errors.Is(err, disk.ErrNotRegular) || (statErr == nil && !info.Mode().IsRegular()) {
		return failf(ifIrregular, "%s is not a regular file", text.Name(name))
	}
	return err
}

// escapes reports whether err is root's refusal to leave its folder. Package os
// does not export that error, so this provokes one to compare with.
func escapes(root *os.Root, err error) bool {
	_, refusal := root.Lstat("..")
	return errors.Is(err, errors.Unwrap(refusal))
}

// isAbsent reports whether err says that a path leads to no file.
func isAbsent(err error) bool {
	return slices.ContainsFunc(
		[]error{fs.ErrNotExist, syscall.ENOTDIR, syscall.ELOOP, syscall.ENAMETOOLONG},
		func(cause error) bool { return errors.Is(err, cause) })
}
