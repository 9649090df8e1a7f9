package signer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/access/approval"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/text"
	"github.com/sealhost/sealhost/interceptor"
)

// release returns the signature only once its entry is durable. Whether the key
// may still sign, and its approval is unspent, is decided in the entry's own turn.
func (q *sequence) release(ctx context.Context, signed *interceptor.Signature) (*api.Signature, error) {
	ok := q.entry
	ok.Outcome, ok.Algorithm, ok.KeyID, ok.Opaque = audit.OK, q.key.Algorithm, q.key.ID, q.key.Opaque()
	ok.SignatureSHA256 = audit.HashSignature(signed.Bytes)
	var refusal error
	var before journal.Head // stays zero unless ok got its turn
	head, err := q.signer.Chain.Append(ctx, func(turn chain.Turn) (*audit.Entry, error) {
		if err := q.confirm(ctx, turn, &ok); err != nil {
			refusal = fmt.Errorf("the signature is withheld: %w", err)
			q.entry.KeyID = q.key.ID
			return q.failure(refusal), nil
		}
		before = turn.Tail.Head
		return &ok, nil
	})
	if err != nil {
		q.signer.Chain.Later(q.retraction(&ok, before, err))
		q.end(audit.Failed)
		return nil, err
	}
	if refusal != nil {
		q.end(q.entry.Outcome)
		return nil, refusal
	}
	if q.signer.Mirrored != nil {
		if err := q.signer.Mirrored(ctx, head); err != nil {
			q.entry.Withheld = ok.Seq
			return nil, q.fail(ctx,
				interceptor.Errorf(interceptor.Unavailable, "the signature in entry %d is withheld: %w", ok.Seq, err))
		}
	}
	q.signer.Keys.PinPurpose(ctx, q.req.Identity, q.key)
	q.signer.mismatches.Delete(q.req.Identity)
	q.end(audit.OK)
	return &api.Signature{
		Bytes: signed.Bytes, Algorithm: q.key.Algorithm, KeyID: q.key.ID, Interceptor: q.route.Name, AuditSeq: ok.Seq,
	}, nil
}

// retraction returns the entry for a signature that was withheld because its
// append failed. The line ok, which would follow before, may be there all the same.
func (q *sequence) retraction(ok *audit.Entry, before journal.Head, cause error) chain.Decision {
	e := q.entry
	e.Outcome = audit.Failed
	return func(turn chain.Turn) (*audit.Entry, error) {
		e.Withheld, e.Error = 0, "the signature is withheld: "+cause.Error()
		if turn.Has(before, ok) {
			e.Withheld, e.Error = ok.Seq, fmt.Sprintf("the signature in entry %d is withheld: %v", ok.Seq, cause)
		}
		e.Error = text.Clip(e.Error, maxErrorText)
		return &e, nil
	}
}

// failure completes the entry for an attempt that ended with cause.
func (q *sequence) failure(cause error) *audit.Entry {
	q.entry.Outcome, q.entry.Error = audit.Failed, text.Clip(cause.Error(), maxErrorText)
	if approval.Waits(cause) {
		q.entry.Outcome = audit.Waiting
	} else if interceptor.KindOf(cause) == interceptor.Denied || errors.Is(cause, approval.ErrFull) {
		q.entry.Outcome = audit.Refused
	}
	if proof := interceptor.ProofOf(cause); proof != nil && proofFits(proof) {
		q.entry.Proof = proof
	}
	return &q.entry
}

// fail records cause, and returns the error for the caller.
func (q *sequence) fail(ctx context.Context, cause error) error {
	defer q.end(q.failure(cause).Outcome)
	if err := q.record(ctx); err != nil {
		return interceptor.Errorf(interceptor.Unavailable, "%s; and that is not on record yet: %w", cause.Error(), err)
	}
	return cause
}

// record writes the entry of an attempt that gave no signature. After an error that is
// done once the chain takes entries again, unless the line turns out to be there.
func (q *sequence) record(ctx context.Context) error {
	e := q.entry
	var before journal.Head
	once := func(turn chain.Turn) (*audit.Entry, error) {
		if turn.Has(before, &e) {
			return nil, nil
		}
		before = turn.Tail.Head
		return &e, nil
	}
	_, err := q.signer.Chain.Append(ctx, once)
	if err != nil {
		q.signer.Chain.Later(once)
	}
	return err
}

// RecordRefusal writes an entry for a request that was turned away before it
// reached an interceptor.
func (s *Signer) RecordRefusal(ctx context.Context, action api.Action, req *api.SignRequest, reason error) error {
	q, err := s.beginAsked(ctx, req, req.Purpose)
	if err != nil {
		return err
	}
	if !slices.Contains(interceptor.Purposes(), req.Purpose) {
		q.entry.Event, q.entry.Action = audit.EventAccess, string(action)
	} else if len(req.Message)+len(req.Digest) > 0 {
		q.describe(req.Payload)
	}
	q.entry.Outcome, q.entry.Error = audit.Refused, text.Clip(reason.Error(), maxErrorText)
	return q.record(ctx)
}
