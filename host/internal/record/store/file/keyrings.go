package file

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	keyringName = "keyring.json"
	pemName     = "public_key.pem"
	maxKeyring  = 16 << 20
)

// Keyrings are [store.Keyrings] in a folder that has one folder an identity.
// They see the changes that other processes make at once.
type Keyrings struct {
	dir     string
	chain   store.Appender
	updates atomic.Int64

	mu     sync.RWMutex
	cached map[string]*cachedKeyring
}

type cachedKeyring struct {
	store.Keyring
	files keyringFiles
}

// keyringFiles describe keyring.json and public_key.pem. One that is absent is nil.
type keyringFiles [2]fs.FileInfo

func (a keyringFiles) same(b keyringFiles) bool {
	return sameContents(a[0], b[0]) && sameContents(a[1], b[1])
}

// NewKeyrings returns the keyrings in dir, which need not exist. The chain takes
// the entries of their changes, and may be nil if there will be none.
func NewKeyrings(dir string, chain store.Appender) *Keyrings {
	return &Keyrings{dir: dir, chain: chain, cached: map[string]*cachedKeyring{}}
}

// Name returns the folder.
func (k *Keyrings) Name() string { return k.dir }

// Updates implements [store.Keyrings].
func (k *Keyrings) Updates() int64 { return k.updates.Load() }

func (k *Keyrings) list() ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(k.dir)
	if errors.Is(err, syscall.ENOTDIR) {
		return nil, interceptor.Errorf(interceptor.Invalid, "the registry %s is not a folder", k.dir).
			WithHint("check --trust-root, TRUST_ROOT and [registry] dir")
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return entries, nil
}

// Stamp implements [store.Keyrings]. It looks at one file of each identity: the PEM file
// counts only where it is alone.
func (k *Keyrings) Stamp(context.Context) (string, error) {
	entries, err := k.list()
	all := []byte(k.dir)
	for _, e := range entries {
		all = append(append(all, 0), e.Name()...)
		for _, name := range [2]string{keyringName, pemName} {
			version, err := versionOf(filepath.Join(k.dir, e.Name(), name))
			if err == nil {
				all = append(append(all, name...), version...)
				break
			} else if !absent(err) {
				return rand.Text(), nil // reading it tells why
			}
		}
	}
	return fmt.Sprintf("%x", sha256.Sum256(all)), err
}

// Identities implements [store.Keyrings].
func (k *Keyrings) Identities(context.Context) (names []string, err error) {
	entries, err := k.list()
	for _, e := range entries {
		if files, err := k.stat(e.Name()); err != nil || !files.same(keyringFiles{}) {
			names = append(names, e.Name())
		}
	}
	return names, err
}

// Read implements [store.Keyrings].
func (k *Keyrings) Read(_ context.Context, identity string) (*store.Keyring, error) {
	files, err := k.stat(identity)
	if err != nil {
		return nil, err
	}
	k.mu.RLock()
	cached := k.cached[identity]
	k.mu.RUnlock()
	if cached != nil && cached.files.same(files) {
		return &cached.Keyring, nil
	}
	// An update may come between the two files, so they are read until they stand still.
	for range 10 {
		cached = &cachedKeyring{files: files}
		if cached.Keyring, err = k.read(identity); err != nil {
			return nil, err
		}
		if files, err = k.stat(identity); err != nil {
			return nil, err
		}
		if cached.files.same(files) {
			break
		}
	}
	if cached.PEMErr == nil && (cached.JSON != nil || cached.PEM != nil) {
		k.mu.Lock()
		k.cached[identity] = cached
		k.mu.Unlock()
	}
	return &cached.Keyring, nil
}

func (k *Keyrings) stat(identity string) (files keyringFiles, err error) {
	for i, name := range [2]string{keyringName, pemName} {
		if files[i], err = os.Stat(filepath.Join(k.dir, identity, name)); err != nil && !absent(err) {
			return files, err
		}
	}
	return files, nil
}

func absent(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) }

func (k *Keyrings) read(identity string) (ring store.Keyring, err error) {
	ring.JSONName, ring.PEMName = filepath.Join(k.dir, identity, keyringName), filepath.Join(k.dir, identity, pemName)
	ring.PEM, ring.PEMErr = k.readFile(identity, pemName)
	ring.JSON, err = k.readFile(identity, keyringName)
	return ring, err
}

// readFile returns nil for a file that is absent. No link leads it out of the
// registry.
func (k *Keyrings) readFile(identity, name string) ([]byte, error) {
	root, err := os.OpenRoot(k.dir)
	var data []byte
	if err == nil {
		defer root.Close()
		data, err = disk.ReadRegular(root.OpenFile, filepath.Join(identity, name), maxKeyring)
	}
	if err != nil && !absent(err) {
		return nil, interceptor.Errorf(interceptor.Invalid, "%s: %w", filepath.Join(k.dir, identity, name), err).
			WithHint("restore the file from a copy that you trust")
	}
	return data, nil
}
