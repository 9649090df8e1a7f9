package file

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	registryLockTimeout = 30 * time.Second
	lockPoll            = 5 * time.Millisecond
)

// Update implements [store.Keyrings]. The new files are on disk, under temporary
// names, before the entry is written. So a full disk fails the change while
// there is no entry yet, and only renames are left to do after it.
func (k *Keyrings) Update(
	ctx context.Context, identity string, change store.KeyringChange, record store.Recorder,
) error {
	if err := disk.MkdirAll(k.dir, 0o755); err != nil {
		return k.unwritable(err)
	}
	waiting, cancel := context.WithTimeout(ctx, registryLockTimeout)
	defer cancel()
	lock := disk.NewLock(filepath.Join(k.dir, lockSuffix), 0o644)
	if err := lock.Poll(waiting, lockPoll); errors.Is(err, context.DeadlineExceeded) {
		return interceptor.Errorf(interceptor.Unavailable, "another process has kept the registry locked for %v",
			registryLockTimeout).
			WithHint("look for a stopped sealhost that holds %s", lock.Path())
	} else if err != nil {
		return k.unwritable(err)
	}
	defer lock.Close()

	var staged stagedKeyring
	defer staged.discard()
	apply := func() error {
		old, err := k.read(identity)
		if err != nil {
			return err
		}
		next, err := change(&old)
		if err != nil {
			return err
		}
		return k.unwritable(staged.stage(k.dir, identity, &old, next))
	}
	var err error
	if record == nil {
		err = apply()
	} else {
		err = record(k.chain, apply)
	}
	if err != nil || staged.keyring == nil {
		return err
	}
	defer k.updates.Add(1)
	return k.unwritable(staged.commit())
}

func (k *Keyrings) unwritable(err error) error {
	if err == nil {
		return nil
	}
	return interceptor.Errorf(interceptor.Unavailable, "cannot write the registry: %w", err).
		WithHint("check the space and the permissions in %s", k.dir)
}

// A stagedKeyring is an identity's next files.
type stagedKeyring struct {
	dir          *os.Root
	keyring, pem *disk.Staged // pem is nil without an active key
	// first is true if the identity has no keyring.json yet.
	first bool
}

func (s *stagedKeyring) stage(registry, identity string, old, next *store.Keyring) error {
	root, err := os.OpenRoot(registry)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := writeIfAbsent(filepath.Join(registry, ".gitignore"), "private_key*\n.lock\n", 0o644); err != nil {
		return err
	}
	if err := errors.Join(root.MkdirAll(identity, 0o755), disk.SyncDir(registry)); err != nil {
		return err
	}
	if s.dir, err = root.OpenRoot(identity); err != nil {
		return err
	}
	if next.PEM != nil {
		if s.pem, err = disk.Stage(s.dir, pemName, next.PEM, 0o644); err != nil {
			return err
		}
	}
	s.first = old.JSON == nil
	s.keyring, err = disk.Stage(s.dir, keyringName, next.JSON, 0o644)
	return err
}

// commit replaces both files. The old PEM file goes first, so that a crash
// leaves no two that disagree. But where it is the only record of its key, it
// stays until the keyring is there: a crash then leaves an error, and no loss.
func (s *stagedKeyring) commit() error {
	if s.first {
		if err := s.keyring.Commit(); err != nil {
			return err
		}
	}
	if err := s.dir.Remove(pemName); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if !s.first {
		if err := s.keyring.Commit(); err != nil {
			return err
		}
	}
	if s.pem == nil {
		return disk.SyncDir(s.dir.Name())
	}
	return s.pem.Commit()
}

func (s *stagedKeyring) discard() {
	for _, staged := range []*disk.Staged{s.keyring, s.pem} {
		if staged != nil {
			staged.Discard()
		}
	}
	if s.dir != nil {
		s.dir.Close()
	}
}

func (k *Keyrings) claimPath(identity string) string {
	return filepath.Join(k.dir, identity, lockSuffix)
}

// Claim implements [store.Keyrings].
func (k *Keyrings) Claim(ctx context.Context, identity string) (release func(), err error) {
	lock := disk.NewLock(k.claimPath(identity), 0o644)
	if err := lock.Poll(ctx, lockPoll); err != nil && ctx.Err() != nil {
		return nil, err
	} else if err != nil {
		return nil, k.unwritable(err)
	}
	return func() { lock.Close() }, nil
}

// Claimed implements [store.Keyrings].
func (k *Keyrings) Claimed(_ context.Context, identity string) bool {
	lock := flock.New(k.claimPath(identity), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	free, err := lock.TryRLock()
	return err == nil && !free
}
