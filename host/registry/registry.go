package registry

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/store/file"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	maxIdentity = 128
	// surveyedFor is how long what all keyrings say is reused. It delays
	// only a revocation that was copied in under one of a key's several names:
	// the host writes its own into every keyring that has the key.
	surveyedFor = time.Second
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

// A Registry is the keyrings of all identities. It is safe for concurrent use,
// and sees the changes that other processes make at once.
type Registry struct {
	stored store.Keyrings

	mu    sync.RWMutex
	rings map[string]parsedRing

	surveying sync.Mutex
	surveyed  *survey
}

type parsedRing struct {
	from *store.Keyring
	ring *Keyring
}

// New returns the registry in the folder dir, which need not exist.
func New(dir string) *Registry { return In(file.NewKeyrings(dir, nil)) }

// In returns the registry in one of the host's stores. Other programs get that
// from the host.
func In(stored store.Keyrings) *Registry {
	return &Registry{stored: stored, rings: map[string]parsedRing{}}
}

// Dir returns the registry's folder.
func (r *Registry) Dir() string { return r.stored.Name() }

// Identities returns the names that have a keyring or a public key, sorted.
func (r *Registry) Identities() ([]string, error) {
	names, err := r.stored.Identities(context.Background())
	return slices.DeleteFunc(names, func(name string) bool { return CheckIdentity(name) != nil }), err
}

// Keyring returns an identity's keys, or an error of kind NotFound.
func (r *Registry) Keyring(identity string) (*Keyring, error) {
	if err := CheckIdentity(identity); err != nil {
		return nil, err
	}
	stored, err := r.stored.Read(context.Background(), identity)
	if err != nil {
		return nil, err
	}
	r.mu.RLock()
	parsed := r.rings[identity]
	r.mu.RUnlock()
	if parsed.from == stored {
		return parsed.ring, nil
	}
	ring, err := decode(identity, stored)
	if err != nil {
		return nil, err
	}
	if len(ring.Keys) == 0 {
		return nil, interceptor.Errorf(interceptor.NotFound, "%q has no pinned key in %s", identity, r.Dir()).
			WithHint("sealhost key pin %[1]s asks its interceptor; sealhost key import %[1]s --public-key FILE reads a file", identity)
	}
	r.mu.Lock()
	r.rings[identity] = parsedRing{stored, ring}
	r.mu.Unlock()
	return ring, nil
}

// Update lets change edit an identity's keyring, which is empty for a new one,
// and stores it unless change fails. Other writers wait meanwhile. It writes no
// audit entry: the host's key methods do.
func (r *Registry) Update(ctx context.Context, identity string, change func(*Keyring) error) error {
	if err := CheckIdentity(identity); err != nil {
		return err
	}
	return r.stored.Update(ctx, identity, func(old *store.Keyring) (*store.Keyring, error) {
		if err := r.CheckNew(identity); err != nil {
			return nil, err
		}
		ring, err := decode(identity, old)
		if err != nil {
			return nil, err
		}
		if err := change(ring); err != nil {
			return nil, err
		}
		return encode(ring)
	}, nil)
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
