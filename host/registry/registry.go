package registry

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	keyringName = "keyring.json"
	pemName     = "public_key.pem"
	maxFile     = 16 << 20
	maxIdentity = 128
	// revokedFor is how long the set of all revoked keys is reused. It delays
	// only a revocation that was copied in under one of a key's several names:
	// the host writes its own into every keyring that has the key.
	revokedFor = time.Second
)

// CheckIdentity returns an error unless name can be an identity: up to 128
// ASCII letters, digits, '.', '_', '-' and '@', the first not '.', '-' or '@'.
func CheckIdentity(name string) error {
	plain := !strings.ContainsFunc(name, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("._-@", r)
	})
	if !plain || name == "" || len(name) > maxIdentity || strings.ContainsAny(name[:1], ".-@") || !filepath.IsLocal(name) {
		return interceptor.Errorf(interceptor.Invalid, "%.140q is not a valid identity", name).
			WithHint("use up to 128 letters, digits, '.', '_', '-' and '@', starting with a letter, a digit or '_'")
	}
	return nil
}

// A Registry is a folder of keyrings. It is safe for concurrent use, and sees
// the changes that other processes make at once.
type Registry struct {
	dir string

	mu    sync.RWMutex
	rings map[string]*cachedRing

	revokedMu sync.Mutex
	revoked   map[string]bool
	revokedAt time.Time
}

type cachedRing struct {
	ring  *Keyring
	files [2]fs.FileInfo // keyring.json and public_key.pem; nil if absent
}

// New returns the registry in dir, which need not exist.
func New(dir string) *Registry { return &Registry{dir: dir, rings: map[string]*cachedRing{}} }

// Dir returns the registry's folder.
func (r *Registry) Dir() string { return r.dir }

// Identities returns the names that have a keyring or a public key, sorted.
func (r *Registry) Identities() ([]string, error) {
	entries, err := os.ReadDir(r.dir)
	if errors.Is(err, syscall.ENOTDIR) {
		return nil, interceptor.Errorf(interceptor.Invalid, "the registry %s is not a folder", r.dir).
			WithHint("check --trust-root, TRUST_ROOT and [registry] dir")
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var names []string
	for _, e := range entries {
		if CheckIdentity(e.Name()) != nil {
			continue
		}
		if files, err := r.stat(e.Name()); err != nil || files[0] != nil || files[1] != nil {
			names = append(names, e.Name())
		}
	}
	return names, nil
}

// Keyring returns an identity's keys, or an error of kind NotFound.
func (r *Registry) Keyring(identity string) (*Keyring, error) {
	if err := CheckIdentity(identity); err != nil {
		return nil, err
	}
	files, err := r.stat(identity)
	if err != nil {
		return nil, err
	}
	r.mu.RLock()
	cached := r.rings[identity]
	r.mu.RUnlock()
	if cached != nil && unchanged(cached.files[0], files[0]) && unchanged(cached.files[1], files[1]) {
		return cached.ring, nil
	}
	ring, err := r.read(identity)
	if err != nil {
		ring, err = r.read(identity) // a rotation may have come between its two files
	}
	if err != nil {
		return nil, err
	}
	if len(ring.Keys) == 0 {
		return nil, interceptor.Errorf(interceptor.NotFound, "%q has no pinned key in %s", identity, r.dir).
			WithHint("sealhost key pin %[1]s asks its interceptor; sealhost key import %[1]s --public-key FILE reads a file", identity)
	}
	r.mu.Lock()
	r.rings[identity] = &cachedRing{ring, files}
	r.mu.Unlock()
	return ring, nil
}

// Revoked reports whether any identity has revoked the key with this ID.
func (r *Registry) Revoked(keyID string) (bool, error) {
	r.revokedMu.Lock()
	defer r.revokedMu.Unlock()
	if time.Since(r.revokedAt) < revokedFor {
		return r.revoked[keyID], nil
	}
	identities, err := r.Identities()
	if err != nil {
		return false, err
	}
	revoked := map[string]bool{}
	for _, identity := range identities {
		keys, err := r.readKeyring(identity)
		if err != nil {
			return false, fmt.Errorf("cannot tell which keys are revoked: %w", err)
		}
		for _, k := range keys {
			if k.Status == Revoked && !k.Opaque() {
				revoked[k.ID] = true
			}
		}
	}
	r.revoked, r.revokedAt = revoked, time.Now()
	return revoked[keyID], nil
}

func (r *Registry) stat(identity string) (files [2]fs.FileInfo, err error) {
	for i, name := range [2]string{keyringName, pemName} {
		if files[i], err = os.Stat(filepath.Join(r.dir, identity, name)); err != nil && !absent(err) {
			return files, err
		}
	}
	return files, nil
}

func absent(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) }

func unchanged(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	return os.SameFile(a, b) && a.ModTime().Equal(b.ModTime()) && a.Size() == b.Size()
}

// readFile returns nil for a file that is absent. No link leads it out of the
// registry.
func (r *Registry) readFile(identity, name string) ([]byte, error) {
	root, err := os.OpenRoot(r.dir)
	var data []byte
	if err == nil {
		defer root.Close()
		data, err = disk.ReadRegular(root.OpenFile, filepath.Join(identity, name), maxFile)
	}
	if err != nil && !absent(err) {
		return nil, r.damaged(identity, name, err)
	}
	return data, nil
}

func (r *Registry) damaged(identity, name string, err error) error {
	return interceptor.Errorf(interceptor.Invalid, "%s: %w", filepath.Join(r.dir, identity, name), err).
		WithHint("restore the file from a copy that you trust")
}

func (r *Registry) readKeyring(identity string) ([]*Key, error) {
	data, err := r.readFile(identity, keyringName)
	if data == nil {
		return nil, err
	}
	keys, err := parseKeyring(data)
	if err != nil {
		return nil, r.damaged(identity, keyringName, err)
	}
	return keys, nil
}

// read returns a fresh keyring, which is empty for an unknown identity.
func (r *Registry) read(identity string) (*Keyring, error) {
	keys, err := r.readKeyring(identity)
	if err != nil {
		return nil, err
	}
	ring := &Keyring{Identity: identity, Keys: keys}
	text, err := r.readFile(identity, pemName)
	if text == nil {
		return ring, err
	}
	spki, err := ParsePEM(text)
	var key *Key
	if err == nil {
		key, err = NewKey(spki, "", nil)
	}
	if err != nil {
		return nil, r.damaged(identity, pemName, err)
	}
	if keys == nil {
		key.ValidFrom = time.Time{}
		ring.Keys = []*Key{key}
	} else if active := ring.Active(); active == nil || active.ID != key.ID {
		return nil, interceptor.Errorf(interceptor.Invalid, "%s is not the active key of the %s beside it",
			filepath.Join(r.dir, identity, pemName), keyringName).
			WithHint("agentv certify overwrites that file when it finds no private key; if the keyring is right, delete the PEM file")
	}
	return ring, nil
}
