package audit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sealhost/sealhost/host/internal/auditdir"
	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/interceptor"
)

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

// LatestCheckpoint returns the newest checkpoint stored in a chain's folder,
// or an error of kind NotFound.
func LatestCheckpoint(dir string) (*Checkpoint, error) {
	c, err := ReadCheckpoint(filepath.Join(dir, auditdir.Latest))
	if !errors.Is(err, fs.ErrNotExist) {
		return c, err
	}
	paths, err := auditdir.CheckpointFiles(dir)
	if err != nil {
		return nil, err
	}
	if len(paths) == 0 {
		return nil, interceptor.Errorf(interceptor.NotFound, "the audit chain has no checkpoint yet").
			WithHint("sealhost audit checkpoint")
	}
	return ReadCheckpoint(paths[len(paths)-1])
}
