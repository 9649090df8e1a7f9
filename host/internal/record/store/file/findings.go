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
	"github.com/sealhost/sealhost/host/internal/record/store"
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
	files map[string]findingsFile // as they were last read, by path
	// data is the file that was last parsed.
	data   []byte
	parsed []store.Finding
}

type findingsFile struct {
	info fs.FileInfo
	has  []store.Finding
}

// Findings implements [store.Memory].
func (f *findings) Findings(context.Context) ([]store.Finding, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, path := range f.paths {
		if _, err := f.read(path); err != nil {
			return nil, err
		}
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
		errs = append(errs, f.complete(path))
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

// read returns what a file has, and adds that to what is known. It passes over a
// line that a crash has torn.
func (f *findings) read(path string) (has []store.Finding, err error) {
	info, _ := os.Stat(path)
	if last := f.files[path]; sameContents(last.info, info) {
		return last.has, nil
	}
	data, err := disk.ReadRegular(os.OpenFile, path, maxFindings)
	if err != nil && !absent(err) && !errors.Is(err, fs.ErrPermission) {
		return nil, err
	}
	if !bytes.Equal(data, f.data) { // the files are usually the same
		f.data, f.parsed = data, nil
		for line := range bytes.Lines(data) {
			var finding store.Finding
			if json.Unmarshal(line, &finding) == nil {
				f.parsed = append(f.parsed, finding)
			}
		}
		f.known = append(f.known, store.Lacking(f.known, f.parsed)...)
	}
	if f.files == nil {
		f.files = map[string]findingsFile{}
	}
	f.files[path] = findingsFile{info, f.parsed}
	return f.parsed, nil
}

// complete appends what a file lacks. It does not make a log's own folder, which may
// have been moved away.
func (f *findings) complete(path string) error {
	stored, err := f.read(path)
	if err != nil || slices.Equal(stored, f.known) {
		return err
	}
	var lines []byte
	for _, finding := range store.Lacking(stored, f.known) {
		line, _ := json.Marshal(finding) // it has only numbers and plain text
		lines = append(append(lines, '\n'), line...)
	}
	if lines == nil {
		return nil
	}
	if err := makeMarkDir(path); err != nil {
		return err
	}
	w, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|noFollow, 0o640)
	if err != nil {
		return err
	}
	_, err = w.Write(lines)
	return errors.Join(err, w.Sync(), w.Close(), disk.SyncDir(filepath.Dir(path)))
}
