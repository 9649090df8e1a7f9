package store

import "context"

// A Keyring is what is stored of one identity. A part that is absent is nil.
type Keyring struct {
	// JSON is keyring.json, and PEM is public_key.pem.
	JSON, PEM []byte
	// JSONName and PEMName are what messages call them.
	JSONName, PEMName string
	// PEMErr is why PEM cannot be read. JSON still says which keys are revoked.
	PEMErr error
}

// A KeyringChange returns what replaces an identity's keyring.
type KeyringChange func(old *Keyring) (*Keyring, error)

// A Recorder appends the entry of a keyring's change to the chain. Its encoder
// calls apply, so that the change is decided in the chain's order.
type Recorder func(chain Appender, apply func() error) error

// Keyrings are the pinned keys of all identities. The caller checks that each
// identity is a plain name.
type Keyrings interface {
	// Name is what messages call the place.
	Name() string
	// Identities returns the names under which something is stored, sorted.
	Identities(ctx context.Context) ([]string, error)
	// Read returns the same pointer for as long as nothing has changed. It may miss
	// another process's change to a known identity for a second, but not after this
	// process has opened the chain, got its turn to append, or asked Claimed.
	Read(ctx context.Context, identity string) (*Keyring, error)
	// Stamp changes whenever any keyring does, and costs far less than reading them all.
	Stamp(ctx context.Context) (string, error)
	// Updates grows with each update that this process knows of.
	Updates() int64
	// Update stores what change returns, unless change or record fails. Other
	// updates wait meanwhile. A failure or a crash may leave the entry without
	// the change, but never the change without the entry. With a nil record
	// there is no entry.
	Update(ctx context.Context, identity string, change KeyringChange, record Recorder) error

	// Claim announces that the identity's key is being replaced, and waits for an
	// earlier claim on it. It stops nothing else, and ends with the process.
	Claim(ctx context.Context, identity string) (release func(), err error)
	Claimed(ctx context.Context, identity string) bool
}
