package host

import (
	"context"

	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// KeyOptions say how a key is pinned: its Algorithm, its Usage, and whether it
// may Rotate the active one out. What is left out is taken from the key that it
// follows, or else is the default.
type KeyOptions = keys.Options

// Registry returns the pinned keys as they are stored. Change them through the
// host, which records each change in the chain.
func (h *Host) Registry() *registry.Registry { return h.keys.Registry() }

// Keyring returns an identity's keys, each with the status that counts: the
// stricter of the registry's and the chain's.
func (h *Host) Keyring(ctx context.Context, identity string) (*registry.Keyring, error) {
	return h.keys.Keyring(ctx, identity)
}

// KeyHolder names the interceptor that has one of an identity's keys, or returns
// "" for a key that only verifies here. It asks no HSM and no KMS.
func (h *Host) KeyHolder(ctx context.Context, identity string, key *registry.Key) (string, error) {
	return h.keys.Holder(ctx, identity, key)
}

// KeyUsage returns what an identity's key is for: its usage, less what the
// configuration rules out by reserving the identity.
func (h *Host) KeyUsage(identity string, key *registry.Key) []interceptor.Purpose {
	return h.keys.Usage(identity, key)
}

// KeyPurposes returns what an identity's key may sign from now on. That is nothing
// while its first signature is still to decide.
func (h *Host) KeyPurposes(ctx context.Context, identity string, key *registry.Key) ([]interceptor.Purpose, error) {
	return h.keys.Purposes(ctx, identity, key)
}

// GenerateKey has an interceptor make a key, and pins it.
func (h *Host) GenerateKey(ctx context.Context, identity string, opts KeyOptions) (*registry.Key, error) {
	return h.keys.Generate(ctx, identity, opts)
}

// PinKey pins the key that the identity's interceptor has. Pinning the same key
// again changes only its usage, if one is given.
func (h *Host) PinKey(ctx context.Context, identity string, opts KeyOptions) (*registry.Key, error) {
	return h.keys.Pin(ctx, identity, opts)
}

// ImportKey is like [Host.PinKey] for a given SPKI. It starts no plugin.
func (h *Host) ImportKey(ctx context.Context, identity string, spki []byte, opts KeyOptions) (*registry.Key, error) {
	return h.keys.Import(ctx, identity, spki, opts)
}

// RevokeKey withdraws all trust in one of an identity's keys, or in its active
// key if keyID is empty, under every identity that has it. It works on a chain that
// has stopped. After a success, every running replica remembers it.
func (h *Host) RevokeKey(ctx context.Context, identity, keyID string) (*registry.Key, error) {
	key, err := h.keys.Revoke(ctx, identity, keyID)
	if err != nil {
		return nil, err
	}
	return key, h.tellRevoked(ctx)
}

// A KeyRepair is a key that the registry and the chain disagreed on.
type KeyRepair = keys.Repair

// RepairKeys brings the registry up to the changes that the chain has, and
// records the revocations and rotations that only the registry has.
func (h *Host) RepairKeys(ctx context.Context) ([]KeyRepair, error) { return h.keys.Repair(ctx) }

// BrokenKeys returns, by identity, why a pinned key cannot sign: its keyring is
// damaged or behind the chain, or its last signature failed its pin.
func (h *Host) BrokenKeys(ctx context.Context) (map[string]error, error) {
	return h.keys.Broken(ctx, h.signer.FailsPin)
}
