package file

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

func exportKeyrings(ctx context.Context, from store.Keyrings, dir string) error {
	identities, err := from.Identities(ctx)
	if err != nil {
		return err
	}
	for _, identity := range identities {
		if !filepath.IsLocal(identity) || strings.ContainsAny(identity, `/\`) {
			return interceptor.Errorf(interceptor.Invalid, "%s has %.140q, which cannot be an identity",
				from.Name(), identity)
		}
		ring, err := from.Read(ctx, identity)
		if err != nil {
			return err
		}
		folder := filepath.Join(dir, identity)
		if err := errors.Join(ring.PEMErr, disk.MkdirAll(folder, 0o755)); err != nil {
			return err
		}
		if err := errors.Join(exportFile(filepath.Join(folder, keyringName), ring.JSON),
			exportFile(filepath.Join(folder, pemName), ring.PEM)); err != nil {
			return err
		}
	}
	return nil
}

// exportFile leaves the file with the data, or absent if that is nil.
func exportFile(path string, data []byte) error {
	old, err := os.ReadFile(path)
	switch {
	case data == nil && absent(err), data != nil && err == nil && bytes.Equal(old, data):
		return nil
	case data == nil:
		return os.Remove(path)
	}
	return disk.WriteFile(path, data, 0o644)
}
