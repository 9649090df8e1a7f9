package cloud

import (
	"bytes"
	"cmp"
	"context"
	"crypto"
	"errors"
	"sync"

	"github.com/sealhost/sealhost/interceptor"
)

// A Version is one key pair of a key that has several. It does not change once
// made. Detail is whatever else its plugin needs to sign with it.
type Version[D any] struct {
	// Name is the service's full name for the version.
	Name string
	// KeyID is as by [interceptor.KeyID].
	KeyID  string
	Public crypto.PublicKey
	Detail D
	// Info is what the host is told. Its plugin may adjust it before first use.
	Info interceptor.PublicKey
}

// NewVersion describes a version, with the default algorithm of its key.
func NewVersion[D any](name string, public crypto.PublicKey, detail D) (*Version[D], error) {
	info, err := interceptor.NewPublicKey(public)
	if err != nil {
		return nil, Unsupported("%s: %w", name, err)
	}
	keyID := interceptor.KeyID(info.SPKI)
	return &Version[D]{Name: name, KeyID: keyID, Public: public, Detail: detail, Info: *info}, nil
}

// Describe returns a copy of the public key, which the caller may change.
func (v *Version[D]) Describe() *interceptor.PublicKey {
	info := v.Info
	info.SPKI = bytes.Clone(info.SPKI)
	return &info
}

// Input returns what the version signs for the payload, if it suits the algorithm.
func (v *Version[D]) Input(algorithm interceptor.Algorithm, payload interceptor.Payload) ([]byte, error) {
	if err := algorithm.Check(v.Public); err != nil {
		return nil, err
	}
	return algorithm.Input(payload)
}

type unusable struct{ error }

func (e unusable) Unwrap() error { return e.error }

// Unusable marks err as the reason why a version that exists cannot sign. Such
// an error says nothing about the key's other versions.
func Unusable(err error) error { return unusable{err} }

// IsUnusable reports whether err was marked by [Unusable].
func IsUnusable(err error) bool {
	_, ok := errors.AsType[unusable](err)
	return ok
}

// A Source reads the versions of an identity's key from a service, which names each
// by an L. A missing key is an error of kind [interceptor.NotFound].
type Source[L, D any] struct {
	// Current returns the version that a new pin would take.
	Current func(ctx context.Context, identity string) (*Version[D], error)
	// Enabled lists the versions that the settings allow, the newest first.
	Enabled func(ctx context.Context, identity string) ([]L, error)
	Read    func(ctx context.Context, identity string, listed L) (*Version[D], error)
}

// Versions finds the version that the host has pinned, so that a rotation in the
// service changes nothing until it is adopted. It is safe for concurrent use.
type Versions[L, D any] struct {
	source  Source[L, D]
	current *Cache[currentVersion[D]]

	mu sync.Mutex
	// pinned needs no expiry: a version's key pair never changes, and the
	// service checks the version's state at each signature.
	pinned map[pin]*Version[D]
}

type pin struct{ identity, keyID string }

// A currentVersion belongs to a key that exists. One of its fields is set.
type currentVersion[D any] struct {
	version  *Version[D]
	unusable error
}

// NewVersions returns a finder that has not yet asked the source anything.
func NewVersions[L, D any](source Source[L, D]) *Versions[L, D] {
	lookUp := func(ctx context.Context, identity string) (currentVersion[D], error) {
		version, err := source.Current(ctx, identity)
		if IsUnusable(err) {
			return currentVersion[D]{unusable: err}, nil
		}
		return currentVersion[D]{version: version}, err
	}
	return &Versions[L, D]{source: source, current: NewCache(lookUp), pinned: map[pin]*Version[D]{}}
}

// Has reports whether the identity has a key, usable or not.
func (vs *Versions[L, D]) Has(ctx context.Context, identity string) (bool, error) {
	return vs.current.Has(ctx, identity)
}

// Current asks the service for the key that a new pin would take.
func (vs *Versions[L, D]) Current(ctx context.Context, identity string) (*interceptor.PublicKey, error) {
	current, err := vs.current.Fresh(ctx, identity)
	if err := cmp.Or(err, current.unusable); err != nil {
		return nil, err
	}
	return current.version.Describe(), nil
}

// Add remembers a version that was just made, which the service may not list yet.
func (vs *Versions[L, D]) Add(identity string, version *Version[D]) {
	vs.current.Set(identity, currentVersion[D]{version: version})
	vs.remember(identity, version)
}

// Pinned returns the version that keyID names, or the current one if it is empty.
func (vs *Versions[L, D]) Pinned(ctx context.Context, identity, keyID string) (*Version[D], error) {
	vs.mu.Lock()
	version := vs.pinned[pin{identity, keyID}]
	vs.mu.Unlock()
	if version != nil {
		return version, nil
	}
	suits := func(c currentVersion[D]) bool {
		return c.version != nil && (keyID == "" || c.version.KeyID == keyID)
	}
	current, err := vs.current.Get(ctx, identity, suits)
	if err != nil {
		return nil, err
	}
	if suits(current) {
		vs.remember(identity, current.version)
		return current.version, nil
	}
	if keyID == "" {
		return nil, current.unusable
	}
	return vs.search(ctx, identity, keyID, current.unusable)
}

// search goes through all versions. If the current one is unusable, it may well
// be the pinned one, so a search that finds nothing gives that reason.
func (vs *Versions[L, D]) search(ctx context.Context, identity, keyID string, reason error) (*Version[D], error) {
	enabled, err := vs.source.Enabled(ctx, identity)
	if err != nil && !IsUnusable(err) {
		return nil, err
	}
	for _, listed := range enabled {
		version, err := vs.source.Read(ctx, identity, listed)
		if err != nil && !IsUnusable(err) {
			return nil, err
		}
		if err == nil && version.KeyID == keyID {
			vs.remember(identity, version)
			return version, nil
		}
	}
	if reason != nil {
		return nil, reason
	}
	return nil, Invalid("no usable version of the key of %q is the pinned one", identity).
		WithHint("enable the pinned version and check the entry under keys or, if the change was meant, run: "+
			"sealhost key rotate %s", identity)
}

// Doubt forgets a version if err, from using it, suggests that it is gone.
func (vs *Versions[L, D]) Doubt(identity string, version *Version[D], err error) {
	vs.current.Doubt(identity, err)
	if interceptor.KindOf(err) == interceptor.NotFound {
		vs.mu.Lock()
		defer vs.mu.Unlock()
		delete(vs.pinned, pin{identity, version.KeyID})
	}
}

func (vs *Versions[L, D]) remember(identity string, version *Version[D]) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	if len(vs.pinned) >= maxEntries {
		clear(vs.pinned)
	}
	vs.pinned[pin{identity, version.KeyID}] = version
}
