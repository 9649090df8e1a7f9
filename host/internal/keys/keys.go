// Package keys looks after a key's life, and is the one place that says which
// key may sign or verify something.
//
// A key's status is the stricter of the registry's and the chain's. So a backup
// of the registry, or a change that was cut short, brings no key back.
package keys

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/text"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

const defaultRetiredGraceDays = 90

// A Chain records the changes, and knows of those that others made.
type Chain interface {
	Ready(ctx context.Context) error
	Memory() store.Memory
	Recent() *audit.State
	State(ctx context.Context) (*audit.State, error)
	Append(ctx context.Context, decide chain.Decision) (journal.Head, error)
	AppendTo(ctx context.Context, log store.Appender, decide chain.Decision) (journal.Head, error)
}

// Backends hold the private keys.
type Backends interface {
	RoutesFor(identity string) (asked, keepers []*plugin.Route)
	CurrentKey(ctx context.Context, req *interceptor.Request) (*plugin.Route, *interceptor.PublicKey, error)
	Generate(ctx context.Context, req *interceptor.GenerateRequest) (*plugin.Route, *interceptor.PublicKey, error)
}

// Keys is safe for concurrent use.
type Keys struct {
	Policy
	// Cache, if set, spares a process that writes the chain the reading of every keyring.
	// One that only verifies never looks at it.
	Cache store.Cache

	stored   store.Keyrings
	registry *Registry
	chain    Chain
	backends Backends
	log      hclog.Logger

	confirmed confirmations
	// unpinnable has the identities whose purpose could not be written to the registry.
	unpinnable sync.Map
	// remembered has the findings about keys that this process has read or made.
	remembered sync.Map
	shared     sync.Map // by key ID
	updating   atomic.Int64
	settling   sync.Mutex
}

// New returns the keys in a store.
func New(stored store.Keyrings, c Chain, backends Backends, policy Policy, log hclog.Logger) *Keys {
	return &Keys{Policy: policy, stored: stored, registry: NewRegistry(stored), chain: c, backends: backends, log: log}
}

// Registry returns the keyrings as they are stored.
func (k *Keys) Registry() *Registry { return k.registry }

// Policy is what the configuration says about keys.
type Policy struct {
	// Notary signs checkpoints, and Issuer and PQIssuer receipts, and nothing else.
	Notary, Issuer, PQIssuer string
	RetiredGraceDays         int
	// PinsNamed is true if the user has said which registry to trust.
	PinsNamed bool
}

// PolicyOf reads the policy from a configuration.
func PolicyOf(cfg *config.Config) Policy {
	p := Policy{
		Notary: cfg.Audit.Identity, Issuer: cfg.PSI.Identity, PQIssuer: cfg.PSI.PQIdentity,
		RetiredGraceDays: defaultRetiredGraceDays,
	}
	if days := cfg.Gate.RetiredGraceDays; days != nil {
		p.RetiredGraceDays = *days
	}
	return p
}

// ReservedFor returns the one purpose that the configuration gives an identity, or "".
func (p Policy) ReservedFor(identity string) interceptor.Purpose {
	switch identity {
	case "":
		return ""
	case p.Notary:
		return interceptor.Checkpoint
	case p.Issuer, p.PQIssuer:
		return interceptor.Receipt
	}
	return ""
}

// Permits reports whether an identity's key is for the purpose, whatever its status.
func (p Policy) Permits(identity string, key *registry.Key, purpose interceptor.Purpose) bool {
	only := p.ReservedFor(identity)
	return key.Allows(purpose) && (only == "" || only == purpose)
}

// Usage returns the purposes that [Policy.Permits].
func (p Policy) Usage(identity string, key *registry.Key) []interceptor.Purpose {
	return slices.DeleteFunc(slices.Clone(key.Usage), func(purpose interceptor.Purpose) bool {
		return !p.Permits(identity, key, purpose)
	})
}

// CheckReserved refuses a key that could not do the job that it is kept for.
func (p Policy) CheckReserved(identity string, algorithm interceptor.Algorithm) error {
	want := interceptor.Ed25519
	if identity == p.PQIssuer {
		want = interceptor.MLDSA65
	}
	if purpose := p.ReservedFor(identity); purpose != "" && algorithm != want {
		return interceptor.Errorf(interceptor.Invalid, "%q signs each %s, which takes %s and not %s",
			identity, purpose, want, algorithm)
	}
	return nil
}

func (p Policy) defaultAlgorithm(identity string) interceptor.Algorithm {
	if strings.HasSuffix(identity, text.PQSuffix) || identity == p.PQIssuer {
		return interceptor.MLDSA65
	}
	return interceptor.Ed25519
}

// Differs returns the error for a back end whose key is not the pinned one.
func Differs(identity, has, pinned string) error {
	return interceptor.Errorf(interceptor.Invalid, "the key for %q is %s, which differs from the pinned key %s",
		identity, has, pinned).
		WithHint("if it was replaced on purpose, or a rotation was cut short: sealhost key rotate %s", identity)
}
