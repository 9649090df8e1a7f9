package file

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
)

// AddNote implements [store.Checkpoints].
func (v Volume) AddNote(ctx context.Context, size int64, text []byte) error {
	if err := disk.MkdirAll(v.dir, 0o750); err != nil {
		return err
	}
	lock, err := v.lockNotes(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	if archive, closed := v.archiveOf(ctx, text); closed {
		return archive.AddNote(ctx, size, text)
	}
	all := filepath.Join(v.dir, checkpointsName)
	if err := disk.MkdirAll(all, 0o750); err != nil {
		return err
	}
	if err := disk.WriteFile(filepath.Join(all, store.NoteName(size, text)), text, 0o644); err != nil {
		return err
	}
	if latest, err := v.Note(ctx, latestName); err == nil {
		if mark, err := latest.Mark(); err == nil && mark.Size > size {
			return nil
		}
	}
	return disk.WriteFile(filepath.Join(v.dir, latestName), text, 0o644)
}

// hasNotes is false for the ledger. If it shares the chain's folder, the
// checkpoints there are the chain's.
func (v Volume) hasNotes() bool { return v.file != LedgerName }

// lockNotes returns the lock on the checkpoints, which the caller must close.
func (v Volume) lockNotes(ctx context.Context) (*disk.Lock, error) {
	ctx, cancel := context.WithTimeout(ctx, store.DefaultTimeout)
	defer cancel()
	lock := disk.NewLock(v.notesLock(), 0o640)
	err := lock.Poll(ctx, 5*time.Millisecond)
	return lock, err
}

func (v Volume) notesLock() string { return v.Name() + ".checkpoint" + lockSuffix }

// archiveOf finds the place of a checkpoint whose chain was rolled over while it
// was being signed.
func (v Volume) archiveOf(ctx context.Context, text []byte) (archive Volume, closed bool) {
	mark, err := (&store.Note{Text: text}).Mark()
	if !v.live || err != nil {
		return v, false
	}
	genesis, err := store.Genesis(ctx, plainFile(v.Name()))
	return v.archive(mark.Origin), err == nil && genesis.Replaces(mark.Origin)
}

// LatestNote implements [store.Checkpoints].
func (v Volume) LatestNote(ctx context.Context) (*store.Note, error) {
	if !v.hasNotes() {
		return nil, nil
	}
	note, err := v.Note(ctx, latestName)
	if !errors.Is(err, fs.ErrNotExist) {
		return note, err
	}
	names, err := v.NoteNames(ctx)
	if len(names) == 0 {
		return nil, err
	}
	return v.Note(ctx, names[len(names)-1])
}

// NoteNames implements [store.Checkpoints].
func (v Volume) NoteNames(context.Context) ([]string, error) {
	if !v.hasNotes() {
		return nil, nil
	}
	entries, err := os.ReadDir(filepath.Join(v.dir, checkpointsName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var names []string
	for _, e := range entries {
		if strings.HasSuffix(e.Name(), store.NoteSuffix) {
			names = append(names, e.Name())
		}
	}
	if _, err := os.Lstat(filepath.Join(v.dir, latestName)); err == nil {
		names = append(names, latestName)
	}
	return names, nil
}

// Note implements [store.Checkpoints].
func (v Volume) Note(_ context.Context, name string) (*store.Note, error) {
	if name == latestName {
		return ReadNote(filepath.Join(v.dir, name))
	}
	return ReadNote(filepath.Join(v.dir, checkpointsName, name))
}

// ReadNote reads a checkpoint's file.
func ReadNote(path string) (*store.Note, error) {
	text, err := disk.ReadRegular(os.OpenFile, path, journal.MaxNote)
	if err != nil {
		return nil, err
	}
	return &store.Note{Where: path, Text: text}, nil
}
