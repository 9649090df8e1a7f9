package audit

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/journal"
	"github.com/sealhost/sealhost/interceptor"
)

// Names in a chain's folder.
const (
	checkpointDir = "checkpoints"
	// latestName repeats the newest checkpoint, so that opening the chain costs
	// the same however many there are.
	latestName = "checkpoint"
	archiveDir = "archive"
)

// Name returns the checkpoint's file name. Names sort by size.
func (c *Checkpoint) Name() string {
	sum := sha256.Sum256(c.Note)
	return fmt.Sprintf("%020d-%x.note", c.Size, sum[:4])
}

// Store keeps the checkpoint in the chain's folder.
func (c *Checkpoint) Store(dir string) error {
	if err := disk.MkdirAll(filepath.Join(dir, checkpointDir), 0o750); err != nil {
		return err
	}
	if err := disk.WriteFile(filepath.Join(dir, checkpointDir, c.Name()), c.Note, 0o644); err != nil {
		return err
	}
	if latest, err := ReadCheckpoint(filepath.Join(dir, latestName)); err == nil && latest.Size > c.Size {
		return nil
	}
	return disk.WriteFile(filepath.Join(dir, latestName), c.Note, 0o644)
}

// ReadCheckpoint parses a file.
func ReadCheckpoint(path string) (*Checkpoint, error) {
	data, err := disk.ReadRegular(os.OpenFile, path, maxCheckpoint)
	if err != nil {
		return nil, err
	}
	c, err := ParseCheckpoint(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

// CheckpointFiles returns the paths of a folder's checkpoints, oldest first.
// The last may repeat the one before it.
func CheckpointFiles(dir string) ([]string, error) {
	entries, err := os.ReadDir(filepath.Join(dir, checkpointDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var paths []string
	for _, e := range entries {
		if strings.HasSuffix(e.Name(), ".note") {
			paths = append(paths, filepath.Join(dir, checkpointDir, e.Name()))
		}
	}
	if _, err := os.Lstat(filepath.Join(dir, latestName)); err == nil {
		paths = append(paths, filepath.Join(dir, latestName))
	}
	return paths, nil
}

// LatestCheckpoint returns the newest checkpoint stored in a chain's folder,
// or an error of kind NotFound.
func LatestCheckpoint(dir string) (*Checkpoint, error) {
	c, err := ReadCheckpoint(filepath.Join(dir, latestName))
	if !errors.Is(err, fs.ErrNotExist) {
		return c, err
	}
	paths, err := CheckpointFiles(dir)
	if err != nil {
		return nil, err
	}
	if len(paths) == 0 {
		return nil, interceptor.Errorf(interceptor.NotFound, "the audit chain has no checkpoint yet").
			WithHint("sealhost audit checkpoint")
	}
	return ReadCheckpoint(paths[len(paths)-1])
}

// ArchiveDir returns the folder, laid out like dir itself, that holds the
// restored chain with the given origin.
func ArchiveDir(dir, origin string) string { return filepath.Join(dir, archiveDir, path.Base(origin)) }

// Lineage returns the folders of the restored chains that the one in dir
// continues, oldest first, and then dir.
func Lineage(dir string) []string {
	dirs := []string{dir}
	for {
		f, _, err := disk.OpenRegular(os.OpenFile, filepath.Join(dirs[0], FileName), os.O_RDONLY)
		if err != nil {
			return dirs
		}
		genesis, err := journal.ReadGenesis(f)
		f.Close()
		if err != nil || genesis.Previous == nil || slices.Contains(dirs, ArchiveDir(dir, genesis.Previous.Origin)) {
			return dirs
		}
		dirs = slices.Insert(dirs, 0, ArchiveDir(dir, genesis.Previous.Origin))
	}
}
