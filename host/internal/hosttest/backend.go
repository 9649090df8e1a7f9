package hosttest

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"sync"

	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/interceptor"
)

// A Backend is an interceptor with Ed25519 and P-256 keys in memory.
type Backend struct {
	// Asks runs in CanSign, Signs before a signature is made, and Verifies before
	// one is checked.
	Asks, Signs, Verifies Hook
	// Generates runs before a key is made, and Generated once it has replaced the old.
	Generates, Generated Hook

	keys sync.Map // of crypto.Signer, by identity
}

// NewBackend returns a back end without keys.
func NewBackend() *Backend { return &Backend{} }

// Route returns a route to b.
func (b *Backend) Route(name string, patterns ...string) *plugin.Route {
	return &plugin.Route{Name: name, Patterns: patterns, Impl: b}
}

// Fallback returns a route on which b stands for the pem plugin.
func (b *Backend) Fallback() *plugin.Route {
	return &plugin.Route{Name: "pem", Bundled: "pem", Fallback: true, Impl: b}
}

// Key returns an identity's private key.
func (b *Backend) Key(identity string) (crypto.Signer, error) {
	key, ok := b.keys.Load(identity)
	if !ok {
		return nil, interceptor.Errorf(interceptor.NotFound, "the back end has no key for %q", identity)
	}
	return key.(crypto.Signer), nil
}

// Put gives an identity a key without the host's knowledge.
func (b *Backend) Put(identity string, key crypto.Signer) { b.keys.Store(identity, key) }

// NewKey returns an Ed25519 key.
func NewKey() crypto.Signer {
	seed := make([]byte, ed25519.SeedSize)
	rand.Read(seed)
	return ed25519.NewKeyFromSeed(seed)
}

// CanSign says yes to an identity that has a key.
func (b *Backend) CanSign(_ context.Context, req *interceptor.Request) (bool, error) {
	if err := b.Asks.run(); err != nil {
		return false, err
	}
	_, has := b.keys.Load(req.Identity)
	return has, nil
}

// Sign signs with the identity's key, whichever one the request names.
func (b *Backend) Sign(_ context.Context, req *interceptor.SignRequest) (*interceptor.Signature, error) {
	if err := b.Signs.run(); err != nil {
		return nil, err
	}
	key, err := b.Key(req.Identity)
	if err != nil {
		return nil, err
	}
	signature, err := req.Algorithm.Sign(key, req.Payload)
	return &interceptor.Signature{Bytes: signature, Algorithm: req.Algorithm}, err
}

// CanVerify says yes to an identity that has a key.
func (b *Backend) CanVerify(_ context.Context, req *interceptor.Request) (bool, error) {
	_, has := b.keys.Load(req.Identity)
	return has, nil
}

// Verify checks with the identity's key.
func (b *Backend) Verify(_ context.Context, req *interceptor.VerifyRequest) (bool, error) {
	if err := b.Verifies.run(); err != nil {
		return false, err
	}
	key, err := b.Key(req.Identity)
	if err != nil {
		return false, err
	}
	return req.Algorithm.Verify(key.Public(), req.Payload, req.Signature), nil
}

// PublicKey implements [interceptor.PublicKeyer].
func (b *Backend) PublicKey(_ context.Context, req *interceptor.KeyRequest) (*interceptor.PublicKey, error) {
	key, err := b.Key(req.Identity)
	if err != nil {
		return nil, err
	}
	return interceptor.NewPublicKey(key.Public())
}

// GenerateKey implements [interceptor.KeyGenerator].
func (b *Backend) GenerateKey(_ context.Context, req *interceptor.GenerateRequest) (*interceptor.PublicKey, error) {
	if err := b.Generates.run(); err != nil {
		return nil, err
	}
	var key crypto.Signer
	var err error
	switch req.Algorithm {
	case interceptor.Ed25519:
		key = NewKey()
	case interceptor.ECDSAP256:
		key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	default:
		err = interceptor.Errorf(interceptor.Unsupported, "the back end makes no %s keys", req.Algorithm)
	}
	if err != nil {
		return nil, err
	}
	b.Put(req.Identity, key)
	if err := b.Generated.run(); err != nil {
		return nil, err
	}
	return interceptor.NewPublicKey(key.Public())
}
