// Package auditdir knows where things lie in an audit chain's folder.
package auditdir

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
)

// Names in the folder.
const (
	Chain       = "audit_chain.jsonl"
	Checkpoints = "checkpoints"
	// Latest repeats the newest checkpoint, so that opening the chain costs the
	// same however many there are.
	Latest = "checkpoint"
)

// CheckpointName returns the file name of a checkpoint. Names sort by size.
func CheckpointName(size int64, note []byte) string {
	sum := sha256.Sum256(note)
	return fmt.Sprintf("%s%x.note", CheckpointPrefix(size), sum[:4])
}

// CheckpointPrefix returns how the names of the checkpoints at size begin.
func CheckpointPrefix(size int64) string { return fmt.Sprintf("%020d-", size) }

// CheckpointFiles returns the paths of a folder's checkpoints, oldest first.
// The last may repeat the one before it.
func CheckpointFiles(dir string) ([]string, error) {
	entries, err := os.ReadDir(filepath.Join(dir, Checkpoints))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var paths []string
	for _, e := range entries {
		if strings.HasSuffix(e.Name(), ".note") {
			paths = append(paths, filepath.Join(dir, Checkpoints, e.Name()))
		}
	}
	if _, err := os.Lstat(filepath.Join(dir, Latest)); err == nil {
		paths = append(paths, filepath.Join(dir, Latest))
	}
	return paths, nil
}

// Archive returns the folder, laid out like dir itself, that holds the restored
// chain with the given origin.
func Archive(dir, origin string) string { return filepath.Join(dir, "archive", path.Base(origin)) }

// Genesis reads the first line of the chain in dir.
func Genesis(dir string) (*journal.Header, error) {
	f, _, err := disk.OpenRegular(os.OpenFile, filepath.Join(dir, Chain), os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return journal.ReadGenesis(f)
}

// Lineage returns the folders of the restored chains that the one in dir
// continues, oldest first, and then dir.
func Lineage(dir string) []string {
	dirs := []string{dir}
	for {
		genesis, err := Genesis(dirs[0])
		if err != nil || genesis.Previous == nil || slices.Contains(dirs, Archive(dir, genesis.Previous.Origin)) {
			return dirs
		}
		dirs = slices.Insert(dirs, 0, Archive(dir, genesis.Previous.Origin))
	}
}
