package file

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/store"
)

const (
	findingsSuffix = ".findings"
	maxFindings    = 64 << 20
)

// findings are kept beside each size mark, one JSON object a line, and in memory.
type findings struct {
	paths []string

	mu    sync.Mutex
	known []store.Finding
}

// Findings implements [store.Memory].
func (f *findings) Findings(context.Context) ([]store.Finding, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, path := range f.paths {
		stored, err := readFindings(path)
		if err != nil {
			return nil, err
		}
		f.known = append(f.known, store.Lacking(f.known, stored)...)
	}
	return slices.Clone(f.known), nil
}

// Keep implements [store.Memory]. One of the files is enough.
func (f *findings) Keep(_ context.Context, added ...store.Finding) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.known = append(f.known, store.Lacking(f.known, added)...)
	if len(f.known) == 0 {
		return nil
	}
	var errs []error
	for _, path := range f.paths {
		errs = append(errs, appendFindings(path, f.known))
	}
	if slices.Contains(errs, nil) {
		return nil
	}
	return cmp.Or(errs...)
}

// Share implements [store.Memory].
func (l *Log) Share(ctx context.Context, finding store.Finding) error {
	if err := l.checkWritable(); err != nil {
		return err
	}
	return l.Keep(ctx, finding)
}

// readFindings passes over a line that a crash has torn.
func readFindings(path string) (all []store.Finding, err error) {
	data, err := disk.ReadRegular(os.OpenFile, path, maxFindings)
	if absent(err) || errors.Is(err, fs.ErrPermission) {
		return nil, nil
	}
	for line := range bytes.Lines(data) {
		var finding store.Finding
		if json.Unmarshal(line, &finding) == nil {
			all = append(all, finding)
		}
	}
	return all, err
}

// appendFindings does not make a log's own folder, which may have been moved away.
func appendFindings(path string, known []store.Finding) error {
	stored, err := readFindings(path)
	var lines []byte
	for _, finding := range store.Lacking(stored, known) {
		line, _ := json.Marshal(finding) // it has only numbers and plain text
		lines = append(append(lines, '\n'), line...)
	}
	if err != nil || lines == nil {
		return err
	}
	if err := makeMarkDir(path); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|noFollow, 0o640)
	if err != nil {
		return err
	}
	_, err = f.Write(lines)
	return errors.Join(err, f.Sync(), f.Close(), disk.SyncDir(filepath.Dir(path)))
}
