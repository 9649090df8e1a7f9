// Package signer is the signing sequence: find the key, route, approve, sign,
// check, record. A signature leaves only at its end, and a failure anywhere in it is an
// entry too.
package signer

import (
	"cmp"
	"context"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/host/internal/record/caller"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/signer/edtable"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// An Attempt is a signing sequence that has ended.
type Attempt struct {
	Interceptor string // empty if it ended before routing
	Outcome     audit.Outcome
	Took        time.Duration
}

// A Chain takes the entries.
type Chain interface {
	Ready(ctx context.Context) error
	Append(ctx context.Context, decide chain.Decision) (journal.Head, error)
	Later(decide chain.Decision)
}

// Keys say which key may sign.
type Keys interface {
	ForSigning(ctx context.Context, identity string, purpose interceptor.Purpose) (*registry.Key, error)
	Amended(ctx context.Context, identity string, key *registry.Key) (*registry.Key, error)
	PinFirstUse(ctx context.Context, identity string, route *plugin.Route) error
	RecordPin(ctx context.Context, identity string, key *registry.Key) error
	CheckRoute(ctx context.Context, identity string, key *registry.Key, route *plugin.Route) error
	Confirm(
		ctx context.Context, turn chain.Turn,
		identity string, key *registry.Key, p interceptor.Purpose, route *plugin.Route,
	) error
	CheckBlob(identity string, key *registry.Key, p interceptor.Payload) error
	PinPurpose(ctx context.Context, identity string, key *registry.Key)
	Replaced(ctx context.Context, identity string, key *registry.Key) bool
}

// Approvals hold a signature back until other people have agreed to it.
type Approvals interface {
	Guards(ctx context.Context, identity string) bool
	Admit(ctx context.Context, attempt *audit.Entry, content string) (id string, leave func(), err error)
	Confirm(ctx context.Context, turn chain.Turn, ok *audit.Entry) error
}

// A Router finds the interceptor.
type Router interface {
	Signer(ctx context.Context, req *interceptor.Request) (*plugin.Route, error)
	Candidate(ctx context.Context, req *interceptor.Request) (route *plugin.Route, unasked bool, err error)
	AfterNo(ctx context.Context, req *interceptor.Request) (*plugin.Route, error)
	Warm(identity string)
	MayWait(identity string) bool
}

// A Signer is safe for concurrent use, once its fields are set.
type Signer struct {
	Chain  Chain
	Keys   Keys
	Router Router
	// Approvals may be nil.
	Approvals Approvals
	// Mirrored, if set, returns once the chain's first lines may be relied on.
	Mirrored func(ctx context.Context, head journal.Head) error
	// Ended, if set, is told how each sequence ended.
	Ended func(Attempt)
	// NoFirstUse keeps a PEM key from being pinned when it first signs.
	NoFirstUse bool

	mismatches mismatches
	ed25519    edtable.Checker
}

// Sign runs the signing sequence, and again if it meets a rotation.
func (s *Signer) Sign(ctx context.Context, req *api.SignRequest) (*api.Signature, error) {
	if req.OpenPGP != nil {
		return s.signOpenPGP(ctx, req)
	}
	if req.KeyID != "" {
		return s.attempt(ctx, req, known{})
	}
	return api.AcrossRotations(func() (*api.Signature, error) { return s.attempt(ctx, req, known{}) })
}

// A Receipt says which number of which ledger a signature is for.
type Receipt struct {
	LedgerID string
	Number   int64
}

// SignReceipt is like Sign with a KeyID, and has the entry name the receipt.
func (s *Signer) SignReceipt(ctx context.Context, req *api.SignRequest, receipt Receipt) (*api.Signature, error) {
	return s.attempt(ctx, req, known{receipt: receipt})
}

// attempt is the signing sequence.
func (s *Signer) attempt(ctx context.Context, req *api.SignRequest, facts known) (*api.Signature, error) {
	// If the chain cannot be written, nothing else may happen.
	q, err := s.beginAsked(ctx, req, cmp.Or(req.Purpose, interceptor.Blob))
	if err != nil {
		return nil, err
	}
	q.note(facts)
	q.describe(req.Payload)

	if err := q.findKey(ctx, req.KeyID); err != nil {
		return nil, q.fail(ctx, err)
	}
	if err := q.fitPayload(req.Payload); err != nil {
		return nil, q.fail(ctx, err)
	}
	if err := q.findCandidate(ctx); err != nil {
		return nil, q.fail(ctx, q.diagnose(ctx, err))
	}
	leave, err := q.approve(ctx)
	if err != nil {
		return nil, q.fail(ctx, err)
	}
	defer leave()
	signed, err := q.sign(ctx)
	if err != nil {
		return nil, q.fail(ctx, q.diagnose(ctx, err))
	}
	if err := q.check(ctx, signed); err != nil {
		return nil, q.fail(ctx, q.diagnose(ctx, q.route.Wrap(err)))
	}
	return q.release(ctx, signed)
}

// SigningKey returns the key that would sign now, for callers who must know it before
// they can build the payload. A failure is recorded as one to sign.
func (s *Signer) SigningKey(
	ctx context.Context, identity string, purpose interceptor.Purpose, subject string,
) (*registry.Key, error) {
	q, err := s.beginAsked(ctx, &api.SignRequest{Identity: identity, Subject: subject}, purpose)
	if err != nil {
		return nil, err
	}
	if err := q.findKey(ctx, ""); err != nil {
		return nil, q.fail(ctx, err)
	}
	return q.key, nil
}

// Probe goes as far towards a signature as it can without making one. Suits
// judges the key. A failure is recorded as one to sign.
func (s *Signer) Probe(
	ctx context.Context, identity string, purpose interceptor.Purpose, suits func(*registry.Key) error,
) error {
	q, err := s.begin(ctx, caller.Request(ctx, identity, purpose, ""))
	if err != nil {
		return err
	}
	if err := q.findKey(ctx, ""); err != nil {
		return q.fail(ctx, err)
	}
	if err := suits(q.key); err != nil {
		return q.fail(ctx, err)
	}
	err = q.findRoute(ctx)
	if err == nil && q.route.Fallback { // routing takes that one without asking it
		_, err = q.comparePin(ctx)
	}
	if err != nil {
		return q.fail(ctx, q.diagnose(ctx, err))
	}
	return nil
}
