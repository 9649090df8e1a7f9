// Package access says who asks a server, and what they may do.
package access

import (
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/text"
	"github.com/sealhost/sealhost/interceptor"
)

// What a route may need in place of an action. No configuration can give these.
const (
	// Public is for anyone, and Known for any caller.
	Public api.Action = "public"
	Known  api.Action = "known"
	// PublicRuns is Public for the runs under public_runs, and Known for the others.
	PublicRuns api.Action = "public_runs"
)

// A Caller is one that the configuration lists.
type Caller struct {
	api.Caller
	limiter *rate.Limiter // nil for no limit
	// proofs are what proves it in the configuration: each token's hash, or its OIDC rule.
	proofs []string
}

// Permit returns an error unless the caller has one of the actions.
func (c *Caller) Permit(actions ...api.Action) error {
	names := make([]string, len(actions))
	for i, action := range actions {
		if action == Known || action == PublicRuns || slices.Contains(c.Actions, action) {
			return nil
		}
		names[i] = string(action)
	}
	return interceptor.Errorf(interceptor.Denied, "the caller %s does not have the action %s",
		c.Name, strings.Join(names, " or ")).
		WithHint("the server's configuration lists each caller's actions")
}

// Has reports whether an identity is one of the caller's.
func (c *Caller) Has(identity string) bool { return text.Covers(c.Identities, identity) }

// PermitFor is Permit for one action, with some identities.
func (c *Caller) PermitFor(action api.Action, identities ...string) error {
	if err := c.Permit(action); err != nil {
		return err
	}
	for _, identity := range identities {
		if !c.Has(identity) {
			return interceptor.Errorf(interceptor.Denied, "the caller %s may not use the identity %.140q",
				c.Name, identity).
				WithHint("the server's configuration lists each caller's identities")
		}
	}
	return nil
}

// ActionFor returns the one that a signature for a purpose takes.
func ActionFor(purpose interceptor.Purpose) api.Action {
	switch purpose {
	case interceptor.Certificate:
		return api.ActionCertify
	case interceptor.Receipt:
		return api.ActionSeal
	}
	return api.ActionSign
}

// A Scope says which identities' entries a caller may see. It is nil for all entries.
// What is outside it must be answered exactly as what does not exist.
type Scope func(identity string) bool

// Scope returns the caller's, which without the action audit has only its identities.
func (c *Caller) Scope() Scope {
	if c.Permit(api.ActionAudit) == nil {
		return nil
	}
	return func(identity string) bool { return identity != "" && c.Has(identity) }
}

// Shows reports whether a line of the chain is in the scope.
func (s Scope) Shows(line []byte) bool {
	if s == nil {
		return true
	}
	e, err := audit.ParseEntry(line)
	return err == nil && s(e.Identity)
}

// Spend counts up to n requests against the caller's rate, and returns how many it allowed.
func (c *Caller) Spend(n int) int {
	for spent := range n {
		if c.limiter != nil && !c.limiter.Allow() {
			return spent
		}
	}
	return n
}

// OverRate returns the error for a request that Spend did not allow, and the time to wait.
func (c *Caller) OverRate() (time.Duration, error) {
	limit := float64(c.limiter.Limit())
	return time.Duration(float64(time.Second) / max(limit, 1e-6)),
		interceptor.Errorf(interceptor.Throttled, "the caller %s is over its rate of %g a second", c.Name, limit)
}
