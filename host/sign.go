package host

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/usertext"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// Bounds that keep every entry within its limit, whatever gets escaped.
const (
	maxSubject   = 1024
	maxErrorText = 2048
	maxSignature = 16 << 10
)

// A SignRequest asks for one signature.
type SignRequest struct {
	Identity string
	// Purpose is [interceptor.Blob] by default.
	Purpose interceptor.Purpose
	// Subject says what is signed, in at most 1,024 bytes.
	Subject string
	interceptor.Payload
	// KeyID, if set, is the key that the caller expects. A rotation since the
	// caller looked is then an error.
	KeyID string
}

// A Signature has been checked against the pin, and is in the audit chain.
type Signature struct {
	Bytes     []byte
	Algorithm interceptor.Algorithm
	// KeyID is empty under an opaque algorithm.
	KeyID       string
	Interceptor string
	// AuditSeq is the seq of its entry.
	AuditSeq int64
}

type callerKey struct{}

// WithCaller returns a context whose requests are recorded, and shown to
// interceptors, as coming from name. The default is the local user.
func WithCaller(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, callerKey{}, usertext.Clip(name, 256))
}

func newRequest(ctx context.Context, identity string, purpose interceptor.Purpose, subject string) *interceptor.Request {
	caller, _ := ctx.Value(callerKey{}).(string)
	if caller == "" {
		caller = localCaller()
	}
	return &interceptor.Request{Identity: identity, Purpose: purpose, Subject: subject, Caller: caller, RequestID: rand.Text()}
}

// A sequence is one attempt to sign, and the entry that will record it.
type sequence struct {
	*Host
	req     *interceptor.Request
	entry   audit.Entry
	started time.Time
}

// begin opens the chain. If that fails nothing can be recorded, so nothing
// else may happen.
func (h *Host) begin(ctx context.Context, req *interceptor.Request) (*sequence, error) {
	s := &sequence{Host: h, req: req, started: time.Now(), entry: audit.Entry{
		Event: audit.EventSign, Identity: usertext.Clip(req.Identity, 256), Caller: req.Caller, RequestID: req.RequestID,
		Purpose: interceptor.Purpose(usertext.Clip(string(req.Purpose), 64)), Subject: usertext.Clip(req.Subject, maxSubject),
	}}
	if err := h.chain.Ready(ctx); err != nil {
		s.observe(audit.Failed)
		return nil, err
	}
	return s, nil
}

// Sign runs the signing sequence.
func (h *Host) Sign(ctx context.Context, req *SignRequest) (*Signature, error) {
	s, err := h.begin(ctx, newRequest(ctx, req.Identity, cmp.Or(req.Purpose, interceptor.Blob), req.Subject))
	if err != nil {
		return nil, err
	}
	sig, err := s.sign(ctx, req)
	if err != nil {
		return nil, s.fail(ctx, err)
	}
	if sig.AuditSeq, err = s.succeed(ctx, sig); err != nil {
		return nil, err
	}
	return sig, nil
}

func (s *sequence) sign(ctx context.Context, req *SignRequest) (*Signature, error) {
	s.describe(req.Payload)
	key, err := s.key(ctx)
	if err != nil {
		return nil, err
	}
	if req.KeyID != "" && !strings.EqualFold(req.KeyID, key.ID) {
		return nil, interceptor.Errorf(interceptor.Unavailable, "the key of %q was rotated just now", req.Identity).WithHint("try again")
	}
	payload, err := fit(key.Algorithm, req.Payload)
	if err != nil {
		return nil, err
	}
	if len(payload.Digest) != len(req.Digest) {
		s.describe(payload)
	}
	r, err := s.routeSigner(ctx, s.req)
	s.entry.Interceptor = r.name
	if err != nil {
		return nil, err
	}
	if key.Opaque() && !strings.EqualFold(string(r.opaque), string(key.Algorithm)) {
		return nil, r.wrap(interceptor.Errorf(interceptor.Invalid, "it is not configured with opaque = %q, as %q is registered", key.Algorithm, req.Identity))
	}
	signed, err := r.impl.Sign(ctx, &interceptor.SignRequest{Request: *s.req, Payload: payload, Algorithm: key.Algorithm, KeyID: key.ID})
	if err == nil {
		err = s.check(ctx, r, key, payload, signed)
	}
	if err != nil {
		return nil, r.wrap(s.diagnose(ctx, r, key, payload, err))
	}
	return &Signature{Bytes: signed.Bytes, Algorithm: key.Algorithm, KeyID: key.ID, Interceptor: r.name}, nil
}

func (s *sequence) describe(p interceptor.Payload) {
	sent, kind := p.Message, "message"
	if len(p.Digest) > 0 {
		sent, kind = p.Digest, "digest"
	}
	sum := sha256.Sum256(sent)
	s.entry.PayloadSHA256, s.entry.PayloadKind = hex.EncodeToString(sum[:]), kind
}

var errFailsPin = errors.New("its signature does not verify with the pinned key")

// check is promise 3: nothing that an interceptor returned is taken on trust.
func (s *sequence) check(ctx context.Context, r *route, key *registry.Key, p interceptor.Payload, sig *interceptor.Signature) error {
	if sig == nil || len(sig.Bytes) == 0 || len(sig.Bytes) > maxSignature {
		return errors.New("its signature is empty or larger than 16 KiB")
	}
	if !proofFits(sig.Proof) {
		return errors.New("its proof is not text within the limit of 4 KiB")
	}
	s.entry.Proof = sig.Proof
	if label := string(sig.Algorithm); !strings.EqualFold(label, string(key.Algorithm)) && (r.opaque == "" || !strings.EqualFold(label, string(r.opaque))) {
		return fmt.Errorf("it signed with %.80q, but the identity is pinned with %s: %w", label, key.Algorithm, errFailsPin)
	}
	if !key.Opaque() {
		if !key.Algorithm.Verify(key.Public(), p, sig.Bytes) {
			return errFailsPin
		}
		return nil
	}
	valid, err := r.impl.Verify(ctx, &interceptor.VerifyRequest{Request: *s.req, Payload: p, Algorithm: key.Algorithm, Signature: sig.Bytes})
	if err == nil && !valid {
		return errors.New("it does not accept its own signature")
	}
	return err
}

func proofFits(proof interceptor.Proof) bool {
	const worstEscape = 6
	size := 2
	for name, value := range proof {
		if size += len(name) + len(value) + 1; !utf8.ValidString(name) || !utf8.ValidString(value) {
			return false
		}
	}
	if size*worstEscape <= interceptor.MaxProof {
		return true
	}
	encoded, err := json.Marshal(proof)
	return err == nil && len(encoded) <= interceptor.MaxProof
}

// diagnose looks for the two common causes of a failed Sign that the user can
// mend: another key than the pinned one, and a message too long for the key.
func (s *sequence) diagnose(ctx context.Context, r *route, key *registry.Key, p interceptor.Payload, cause error) error {
	kind := interceptor.KindOf(cause)
	if key.Opaque() || (kind != interceptor.Invalid && kind != interceptor.Unsupported && !errors.Is(cause, errFailsPin)) {
		return cause
	}
	has, err := r.publicKey(ctx, s.req.Identity)
	switch {
	case err == nil && interceptor.KeyID(has.SPKI) != key.ID:
		return keyDiffers(s.req.Identity, interceptor.KeyID(has.SPKI), key.ID)
	case err == nil && has.MaxMessage > 0 && len(p.Message) > has.MaxMessage && key.Algorithm.Hash() == 0:
		tooLong := interceptor.Errorf(interceptor.Invalid, "the message has %d bytes, and the key of %q signs at most %d",
			len(p.Message), s.req.Identity, has.MaxMessage)
		if s.req.Purpose == interceptor.Certificate {
			return interceptor.Errorf(interceptor.Invalid, "%w without --prehash", tooLong).WithHint("certify with --prehash")
		}
		return tooLong.WithHint("use an ECDSA or RSA key, which signs a digest")
	case errors.Is(cause, errFailsPin):
		return interceptor.Errorf(interceptor.Unavailable, "%w", cause).
			WithHint("the signature was withheld; run: sealhost plugin check %s --identity %s", r.name, s.req.Identity)
	}
	return cause
}

func keyDiffers(identity, has, pinned string) error {
	return interceptor.Errorf(interceptor.Invalid, "the key for %q is %s, which differs from the pinned key %s", identity, has, pinned).
		WithHint("if it was replaced on purpose: sealhost key rotate %s", identity)
}

// succeed is promise 1: it returns nil only once the signature is on record.
func (s *sequence) succeed(ctx context.Context, sig *Signature) (seq int64, err error) {
	e := s.entry
	e.Outcome, e.Algorithm, e.KeyID, e.Opaque = audit.OK, sig.Algorithm, sig.KeyID, sig.KeyID == ""
	e.Signature = hex.EncodeToString(sig.Bytes)
	head, err := s.record(ctx, &e)
	if err != nil {
		s.observe(audit.Failed)
		return 0, err
	}
	if err := s.mirror.await(ctx, head); err != nil {
		return 0, s.fail(ctx, interceptor.Errorf(interceptor.Unavailable, "the signature in entry %d is withheld: %w", head.Size-1, err))
	}
	s.observe(audit.OK)
	return head.Size - 1, nil
}

// fail records cause, and returns the error for the caller.
func (s *sequence) fail(ctx context.Context, cause error) error {
	s.entry.Outcome, s.entry.Error = audit.Failed, usertext.Clip(cause.Error(), maxErrorText)
	if interceptor.KindOf(cause) == interceptor.Denied {
		s.entry.Outcome = audit.Refused
	}
	if proof := interceptor.ProofOf(cause); proof != nil && proofFits(proof) {
		s.entry.Proof = proof
	}
	defer s.observe(s.entry.Outcome)
	if _, err := s.record(ctx, &s.entry); err != nil {
		return interceptor.Errorf(interceptor.Unavailable, "%s; and that went unrecorded: %w", cause.Error(), err)
	}
	return cause
}

func (s *sequence) observe(outcome audit.Outcome) {
	if s.opts.Signed != nil {
		s.opts.Signed(Attempt{Interceptor: s.entry.Interceptor, Outcome: outcome, Took: time.Since(s.started)})
	}
}

// record appends an entry, even for a caller who has given up.
func (h *Host) record(ctx context.Context, e *audit.Entry) (audit.Head, error) {
	head, err := h.chain.Append(context.WithoutCancel(ctx), e)
	if err == nil {
		h.mirror.nudge()
	}
	return head, err
}

// RecordRefusal writes an entry for a request that was turned away before it
// reached an interceptor, as by a server's access rules.
func (h *Host) RecordRefusal(ctx context.Context, action string, req *SignRequest, reason error) error {
	s, err := h.begin(ctx, newRequest(ctx, req.Identity, req.Purpose, req.Subject))
	if err != nil {
		return err
	}
	if slices.Contains(interceptor.Purposes(), req.Purpose) {
		if len(req.Message)+len(req.Digest) > 0 {
			s.describe(req.Payload)
		}
	} else {
		s.entry.Event, s.entry.Action = audit.EventAccess, action
	}
	s.entry.Outcome, s.entry.Error = audit.Refused, usertext.Clip(reason.Error(), maxErrorText)
	_, err = h.record(ctx, &s.entry)
	return err
}
