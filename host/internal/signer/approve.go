package signer

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/chain"
)

// Guards reports whether the identity may need approval.
func (s *Signer) Guards(ctx context.Context, identity string) bool {
	return s.Approvals != nil && s.Approvals.Guards(ctx, identity)
}

// approve goes on only with an approval for these bytes, if they need one.
func (q *sequence) approve(ctx context.Context) (leave func(), err error) {
	if !q.signer.Guards(ctx, q.req.Identity) {
		return func() {}, nil
	}
	q.entry.KeyID = q.key.ID
	q.entry.ApprovalID, leave, err = q.signer.Approvals.Admit(ctx, &q.entry, cmp.Or(q.named, q.content()))
	return leave, err
}

// content names the bytes by a digest. A message and its digest give the same
// signature, so they have the same name.
func (q *sequence) content() string {
	hash := q.key.Algorithm.Hash()
	if hash == 0 {
		return "SHA-256 " + q.entry.PayloadSHA256
	}
	digest, _ := q.key.Algorithm.Input(q.payload) // fitPayload has checked it
	return fmt.Sprintf("%v %x", hash, digest)
}

// confirm decides, in the turn of the entry ok, whether its signature may leave.
func (q *sequence) confirm(ctx context.Context, turn chain.Turn, ok *audit.Entry) error {
	if err := q.signer.Keys.Confirm(ctx, turn, q.req.Identity, q.key, q.req.Purpose, q.route); err != nil ||
		q.signer.Approvals == nil {
		return err
	}
	return q.signer.Approvals.Confirm(ctx, turn, ok)
}
