package signer

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/format/pgp"
	"github.com/sealhost/sealhost/host/internal/record/caller"
	"github.com/sealhost/sealhost/interceptor"
)

// signOpenPGP makes the payload of a request, now that its key and its time are known, and signs that.
func (s *Signer) signOpenPGP(ctx context.Context, req *api.SignRequest) (*api.Signature, error) {
	q, err := s.beginAsked(ctx, req, interceptor.Blob)
	if err != nil {
		return nil, err
	}
	if len(req.OpenPGP.SHA256) == sha256.Size { // so that a refusal is found by its file
		q.note(known{artefact: req.OpenPGP.SHA256})
	}
	if err = q.findKey(ctx, req.KeyID); err == nil {
		q.key, err = s.Keys.Amended(ctx, req.Identity, q.key)
	}
	if err != nil {
		return nil, q.fail(ctx, err)
	}
	c, err := pgp.Complete(req.Identity, q.key, req.OpenPGP, time.Now())
	if err != nil {
		return nil, q.fail(ctx, err)
	}
	facts := known{artefact: req.OpenPGP.SHA256, content: fmt.Sprintf("OpenPGP %s %x", c.Document, req.OpenPGP.SHA256)}
	if !c.Checked && caller.AuthOf(ctx) != nil { // a local caller is this process
		facts.signedAs = c.Document
	}
	completed := *req
	completed.Purpose, completed.KeyID, completed.Payload = interceptor.Blob, q.key.ID, c.Payload
	sig, err := s.attempt(ctx, &completed, facts)
	if err != nil {
		return nil, err
	}
	sig.OpenPGPSuffix = c.Suffix
	return sig, nil
}
