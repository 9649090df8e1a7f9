package registry

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/gofrs/flock"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/interceptor"
)

const lockTimeout = 30 * time.Second

// Update lets change edit an identity's keyring, which is empty for a new one,
// and stores it unless change fails. Other writers wait meanwhile. It writes no
// audit entry: the host's key methods do.
func (r *Registry) Update(ctx context.Context, identity string, change func(*Keyring) error) error {
	if err := CheckIdentity(identity); err != nil {
		return err
	}
	if err := disk.MkdirAll(r.dir, 0o755); err != nil {
		return r.unwritable(err)
	}
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	lock := flock.New(filepath.Join(r.dir, ".lock"), flock.SetPermissions(0o644))
	if _, err := lock.TryLockContext(ctx, 5*time.Millisecond); err != nil {
		return r.unwritable(err)
	}
	defer lock.Close()

	if err := r.CheckNew(identity); err != nil {
		return err
	}
	ring, err := r.read(identity)
	if err != nil {
		return err
	}
	if err := change(ring); err != nil {
		return err
	}
	err = r.write(ring)
	r.revokedMu.Lock()
	r.revokedAt = time.Time{}
	r.revokedMu.Unlock()
	if err != nil {
		return r.unwritable(err)
	}
	return nil
}

func (r *Registry) unwritable(err error) error {
	return interceptor.Errorf(interceptor.Unavailable, "cannot write the registry: %w", err).
		WithHint("check the space and the permissions in %s", r.dir)
}

// CheckNew is like [CheckIdentity], and also refuses a name that would share
// another identity's folder on macOS and Windows.
func (r *Registry) CheckNew(identity string) error {
	if err := CheckIdentity(identity); err != nil {
		return err
	}
	names, err := r.Identities()
	for _, name := range names {
		if name != identity && strings.EqualFold(name, identity) {
			return interceptor.Errorf(interceptor.Invalid, "%q differs from the identity %q only in letter case", identity, name).
				WithHint("use that spelling, or another name")
		}
	}
	return err
}

// write replaces both files. A crash at any step leaves the old state or the
// new: the PEM file is absent for as long as it could disagree.
func (r *Registry) write(ring *Keyring) error {
	data, err := json.Marshal(keyringFile{version, ring.Keys}, jsontext.WithIndent("  "))
	if err != nil {
		return err
	}
	if _, err := parseKeyring(data); err != nil {
		return fmt.Errorf("the changed keyring is not valid: %w", err)
	}
	root, err := os.OpenRoot(r.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := root.MkdirAll(ring.Identity, 0o755); err != nil {
		return err
	}
	dir, err := root.OpenRoot(ring.Identity)
	if err != nil {
		return err
	}
	defer dir.Close()

	if _, err := dir.Stat(keyringName); err != nil {
		// Until a keyring exists, a PEM file is the only record of its key.
		if old, err := r.read(ring.Identity); err == nil && len(old.Keys) > 0 {
			if data, err := json.Marshal(keyringFile{version, old.Keys}); err != nil || put(dir, keyringName, data) != nil {
				return fmt.Errorf("cannot create %s in %s", keyringName, dir.Name())
			}
		}
	}
	staged, err := disk.Stage(dir, keyringName, append(data, '\n'), 0o644)
	if err != nil {
		return err
	}
	defer staged.Discard()
	if err := dir.Remove(pemName); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := staged.Commit(); err != nil {
		return err
	}
	if active := ring.Active(); active != nil && !active.Opaque() {
		if err := put(dir, pemName, active.PEM()); err != nil {
			return err
		}
	}
	if _, err := root.Lstat(".gitignore"); err != nil {
		return put(root, ".gitignore", []byte("private_key*\n.lock\n"))
	}
	return disk.SyncDir(r.dir)
}

func put(dir *os.Root, name string, data []byte) error {
	staged, err := disk.Stage(dir, name, data, 0o644)
	if err != nil {
		return err
	}
	defer staged.Discard()
	return staged.Commit()
}
