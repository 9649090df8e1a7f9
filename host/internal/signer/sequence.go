package signer

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/host/internal/record/caller"
	"github.com/sealhost/sealhost/host/internal/text"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// Bounds that keep every entry within its limit, whatever gets escaped.
const (
	maxErrorText = 2048
	maxSignature = 16 << 10
)

// A sequence is one attempt to sign, and the entry that will record it.
type sequence struct {
	signer  *Signer
	req     *interceptor.Request
	entry   audit.Entry
	started time.Time
	// badWords is why the subject or the metadata cannot be recorded whole.
	badWords error
	// algorithm is the one that the caller named, if any.
	algorithm interceptor.Algorithm
	// named takes the payload's place for an approval, unless it is empty.
	named string

	// Each step sets the next of these.
	key     *registry.Key
	payload interceptor.Payload
	route   *plugin.Route
	// unasked takes the place of route while its CanSign is still to be sent.
	unasked *plugin.Route
}

func (s *Signer) begin(ctx context.Context, req *interceptor.Request) (*sequence, error) {
	q := &sequence{signer: s, req: req, started: time.Now(), entry: audit.Entry{
		Event: audit.EventSign, Identity: text.Clip(req.Identity, 256), Caller: req.Caller, RequestID: req.RequestID,
		Purpose: interceptor.Purpose(text.Clip(string(req.Purpose), 64)),
		Subject: text.Clip(req.Subject, api.MaxSubject),
		Auth:    caller.AuthOf(ctx),
	}}
	if err := s.Chain.Ready(ctx); err != nil {
		q.end(audit.Failed)
		return nil, err
	}
	return q, nil
}

// beginAsked is begin with all that the caller says of its request.
func (s *Signer) beginAsked(ctx context.Context, req *api.SignRequest, purpose interceptor.Purpose) (*sequence, error) {
	q, err := s.begin(ctx, caller.Request(ctx, req.Identity, purpose, req.Subject))
	if err != nil {
		return nil, err
	}
	q.entry.SubjectClaimed, q.algorithm = req.SubjectClaimed, req.Algorithm
	if q.badWords = req.CheckWords(); q.badWords == nil {
		q.entry.Metadata, q.req.Metadata = maps.Clone(req.Metadata), interceptor.NewClaims(req.Metadata)
	}
	return q, nil
}

// describe has the entry, and the request to interceptors, say what is to be signed.
func (q *sequence) describe(p interceptor.Payload) {
	sent, kind := p.Message, audit.PayloadMessage
	if len(p.Digest) > 0 {
		sent, kind = p.Digest, audit.PayloadDigest
	}
	sum := sha256.Sum256(sent)
	q.entry.PayloadSHA256, q.entry.PayloadKind = hex.EncodeToString(sum[:]), kind
	switch {
	case q.entry.ArtefactSHA256 != "": // it was known before p took its place
	case kind == audit.PayloadMessage:
		q.entry.ArtefactSHA256 = q.entry.PayloadSHA256
	case len(p.Digest) == sha256.Size:
		q.entry.ArtefactSHA256 = hex.EncodeToString(p.Digest)
	}
	if q.entry.SignedAs == "" { // no policy is to rest on a claim
		q.req.ArtefactSHA256 = q.entry.ArtefactSHA256
	}
}

// known is what the host knows of a request beyond what a caller can say.
type known struct {
	receipt Receipt
	// artefact is the SHA-256 of a stream that the payload is a digest of.
	artefact []byte
	// content, if set, names the bytes for an approval. signedAs is set if the artefact's
	// hash is only the caller's word, and says what is signed.
	content, signedAs string
}

func (q *sequence) note(k known) {
	q.entry.LedgerID, q.entry.SequenceNumber = k.receipt.LedgerID, k.receipt.Number
	q.entry.ArtefactSHA256, q.entry.SignedAs, q.named = hex.EncodeToString(k.artefact), k.signedAs, k.content
}

// findKey finds the pinned key, which must have the expected ID if one is given.
func (q *sequence) findKey(ctx context.Context, expected string) (err error) {
	identity, purpose := q.req.Identity, q.req.Purpose
	if !slices.Contains(interceptor.Purposes(), purpose) {
		return interceptor.Errorf(interceptor.Invalid, "unknown purpose %.64q", purpose)
	}
	if q.badWords != nil {
		return q.badWords
	}
	q.key, err = q.signer.Keys.ForSigning(ctx, identity, purpose)
	if interceptor.KindOf(err) == interceptor.NotFound && !q.signer.NoFirstUse {
		q.key, err = q.pinFirstUse(ctx, err)
	}
	if err != nil {
		return err
	}
	if expected != "" && !strings.EqualFold(expected, q.key.ID) {
		return api.Rotated(identity)
	}
	if err := q.signer.Keys.RecordPin(ctx, identity, q.key); err != nil {
		return err
	}
	return q.takeAlgorithm()
}

// takeAlgorithm makes the caller's algorithm the key's, for all later steps.
func (q *sequence) takeAlgorithm() error {
	key := q.key.Under(q.algorithm)
	if key == nil {
		return api.LacksAlgorithm(q.req.Identity, q.key, q.algorithm)
	}
	q.key = key
	return nil
}

// pinFirstUse pins a local PEM key. For any other it returns the most useful
// error: a veto or a missing key if there is one, and otherwise unpinned.
func (q *sequence) pinFirstUse(ctx context.Context, unpinned error) (*registry.Key, error) {
	route, err := q.signer.Router.Signer(ctx, q.req)
	q.entry.Interceptor = route.Name
	if err != nil {
		return nil, err
	}
	if !route.IsPEM() {
		return nil, unpinned
	}
	// A key that is missing altogether is the more useful error.
	if err := route.CheckNewKey(q.req.Identity); err != nil {
		_, missing := route.PublicKey(ctx, q.req.Identity)
		return nil, cmp.Or(missing, err)
	}
	if err := q.signer.Keys.PinFirstUse(ctx, q.req.Identity, route); err != nil {
		return nil, err
	}
	return q.signer.Keys.ForSigning(ctx, q.req.Identity, q.req.Purpose)
}

func (q *sequence) fitPayload(p interceptor.Payload) (err error) {
	if q.payload, err = Fit(q.key.Algorithm, p); err != nil {
		return err
	}
	if len(q.payload.Digest) != len(p.Digest) {
		q.describe(q.payload)
	}
	if q.req.Purpose == interceptor.Blob {
		return q.signer.Keys.CheckBlob(q.req.Identity, q.key, q.payload)
	}
	return nil
}

func (q *sequence) end(outcome audit.Outcome) {
	if q.signer.Ended != nil {
		q.signer.Ended(Attempt{Interceptor: q.entry.Interceptor, Outcome: outcome, Took: time.Since(q.started)})
	}
}
