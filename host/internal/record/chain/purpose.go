package chain

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/interceptor"
)

// A Use is what the chain says that one key is for, under all of its names. Its
// lists are shared, and must not be changed.
type Use struct {
	// Given is the usage that the key was last pinned with, if that [Limits] it.
	Given []interceptor.Purpose `json:"given,omitempty"`
	// Signed has the purposes of its signatures, the first one's first.
	Signed []interceptor.Purpose `json:"signed,omitempty"`
	// Fixed is the entry that gave the usage, or else that of the first signature.
	// Identity is the name under which the key first got a purpose.
	Fixed    Stamp  `json:"fixed"`
	Identity string `json:"identity"`
}

// Limits reports whether a usage settles what a key is for. Whoever may sign blobs
// can sign any bytes, so one that has blob beside another purpose settles nothing.
func Limits(usage []interceptor.Purpose) bool {
	other := func(p interceptor.Purpose) bool {
		return p != interceptor.Blob && slices.Contains(interceptor.Purposes(), p)
	}
	return !slices.Contains(usage, interceptor.Blob) || !slices.ContainsFunc(usage, other)
}

// useOf names a key. An opaque algorithm has no key ID, and goes by its identity.
func useOf(identity, keyID string) string {
	if keyID == "" {
		return "opaque:" + identity
	}
	return keyID
}

// Use returns what an identity's key is for. It is zero while that is open.
func (s *State) Use(identity, keyID string) Use {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.facts.Uses[useOf(identity, keyID)]
}

func (f *facts) signedFor(e *audit.Entry) {
	use := f.Uses[useOf(e.Identity, e.KeyID)]
	if slices.Contains(use.Signed, e.Purpose) || isTrial(e) {
		return
	}
	if use.Fixed.IsZero() {
		use.Fixed, use.Identity = f.stamp(e), e.Identity
	}
	use.Signed = append(slices.Clip(use.Signed), e.Purpose)
	f.Uses[useOf(e.Identity, e.KeyID)] = use
}

// isTrial knows an entry that still has its signature by the suite's subject.
func isTrial(e *audit.Entry) bool {
	return e.Trial || (e.Signature != "" && strings.HasPrefix(e.Subject, "conformance check: "))
}

func (f *facts) pinnedFor(e *audit.Entry) {
	use := f.Uses[useOf(e.Identity, e.KeyID)]
	if len(e.Usage) == 0 || !Limits(e.Usage) || slices.Equal(use.Given, e.Usage) {
		return
	}
	if !slices.Equal(use.Signed, e.Usage) {
		use.Fixed = f.stamp(e)
	}
	use.Given, use.Identity = e.Usage, cmp.Or(use.Identity, e.Identity)
	f.Uses[useOf(e.Identity, e.KeyID)] = use
}
