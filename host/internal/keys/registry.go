package keys

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// A Registry is the keyrings of all identities. It is safe for concurrent use,
// and sees the changes that other processes make at once.
type Registry struct {
	stored store.Keyrings

	mu    sync.RWMutex
	rings map[string]parsedRing

	surveying  store.Mutex
	surveyed   *survey
	surveyedAt time.Time
	updates    int64 // of the store, before it was surveyed
}

type parsedRing struct {
	from *store.Keyring
	ring *registry.Keyring
}

// NewRegistry returns the registry in a store.
func NewRegistry(stored store.Keyrings) *Registry {
	return &Registry{stored: stored, rings: map[string]parsedRing{}}
}

// Dir returns the registry's folder.
func (r *Registry) Dir() string { return r.stored.Name() }

// Identities returns the names that have a keyring or a public key, sorted.
func (r *Registry) Identities(ctx context.Context) ([]string, error) {
	names, err := r.stored.Identities(ctx)
	return slices.DeleteFunc(names, func(name string) bool { return registry.CheckIdentity(name) != nil }), err
}

// Keyring returns an identity's keys, which are shared and must not be changed, or an
// error of kind NotFound.
func (r *Registry) Keyring(ctx context.Context, identity string) (*registry.Keyring, error) {
	if err := registry.CheckIdentity(identity); err != nil {
		return nil, err
	}
	stored, err := r.stored.Read(ctx, identity)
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
			WithHint("sealhost key pin %[1]s asks its interceptor; "+
				"sealhost key import %[1]s --public-key FILE reads a file", identity)
	}
	r.mu.Lock()
	r.rings[identity] = parsedRing{stored, ring}
	r.mu.Unlock()
	return ring, nil
}

// Update lets change edit an identity's keyring, which is empty for a new one,
// and stores it unless change fails. Other writers wait meanwhile. With a nil
// record there is no entry.
func (r *Registry) Update(
	ctx context.Context, identity string, change func(*registry.Keyring) error, record store.Recorder,
) error {
	if err := registry.CheckIdentity(identity); err != nil {
		return err
	}
	return r.stored.Update(ctx, identity, func(old *store.Keyring) (*store.Keyring, error) {
		if err := r.checkNew(ctx, identity); err != nil {
			return nil, err
		}
		ring, err := decode(identity, old)
		if err != nil {
			return nil, err
		}
		if err := change(ring); err != nil {
			return nil, err
		}
		next := &store.Keyring{}
		if active := ring.Active(); active != nil {
			next.PEM = active.PEM()
		}
		next.JSON, err = registry.Encode(ring.Keys)
		return next, err
	}, record)
}

// checkNew is like [registry.CheckIdentity], and also refuses a name that would share
// another identity's folder on macOS and Windows.
func (r *Registry) checkNew(ctx context.Context, identity string) error {
	if err := registry.CheckIdentity(identity); err != nil {
		return err
	}
	names, err := r.Identities(ctx)
	for _, name := range names {
		if name != identity && strings.EqualFold(name, identity) {
			return interceptor.Errorf(interceptor.Invalid, "%q differs from the identity %q only in letter case",
				identity, name).
				WithHint("use that spelling, or another name")
		}
	}
	return err
}

func damaged(name string, err error) error {
	return interceptor.Errorf(interceptor.Invalid, "%s: %w", name, err).
		WithHint("restore the file from a copy that you trust")
}

// decode returns a fresh keyring, which is empty for an unknown identity.
func decode(identity string, stored *store.Keyring) (*registry.Keyring, error) {
	ring := &registry.Keyring{Identity: identity}
	var err error
	if stored.JSON != nil {
		if ring.Keys, err = registry.Parse(stored.JSON); err != nil {
			return nil, damaged(stored.JSONName, err)
		}
	}
	if stored.PEM == nil {
		return ring, stored.PEMErr
	}
	spki, err := registry.ParsePEM(stored.PEM)
	if err != nil {
		return nil, damaged(stored.PEMName, err)
	}
	key, err := registry.NewKey(spki, "", nil)
	if err != nil {
		return nil, damaged(stored.PEMName, err)
	}
	if stored.JSON == nil {
		key.ValidFrom = time.Time{}
		ring.Keys = []*registry.Key{key}
	} else if active := ring.Active(); active == nil || active.ID != key.ID {
		return nil, interceptor.Errorf(interceptor.Invalid, "%s is not the active key of the keyring.json beside it",
			stored.PEMName).
			WithHint("agentv certify overwrites that file when it finds no private key; " +
				"if the keyring is right, delete the PEM file")
	}
	return ring, nil
}
