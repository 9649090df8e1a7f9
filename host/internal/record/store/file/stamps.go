package file

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

func (v Volume) stampPath(note string) string {
	return filepath.Join(v.dir, checkpointsName, store.StampName(note))
}

// AddStamp implements [store.Checkpoints].
func (v Volume) AddStamp(ctx context.Context, note string, stamp []byte) error {
	lock, err := v.lockNotes(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	// The note may have moved to an archive while the authority was asked.
	if _, err := os.Lstat(filepath.Join(v.dir, checkpointsName, note)); err != nil {
		return err
	}
	if _, err := os.Lstat(v.stampPath(note)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return disk.WriteFile(v.stampPath(note), stamp, 0o644)
}

// Stamp implements [store.Checkpoints].
func (v Volume) Stamp(_ context.Context, note string) ([]byte, error) {
	stamp, err := disk.ReadRegular(os.OpenFile, v.stampPath(note), store.MaxStamp)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w", v.stampPath(note), store.ErrMissing)
	}
	if errors.Is(err, disk.ErrTooLarge) || errors.Is(err, disk.ErrNotRegular) {
		return nil, interceptor.Errorf(interceptor.Denied, "%w", err)
	}
	return stamp, err
}

// StampedNotes implements [store.Checkpoints].
func (v Volume) StampedNotes(context.Context) (names []string, err error) {
	entries, err := os.ReadDir(filepath.Join(v.dir, checkpointsName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, e := range entries {
		if name, ok := store.NoteOfStamp(e.Name()); ok {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, nil
}
