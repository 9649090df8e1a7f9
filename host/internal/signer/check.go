package signer

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/interceptor"
)

var errFailsPin = errors.New("its signature does not verify with the pinned key")

// check takes nothing that an interceptor returned on trust. Without it, a
// faulty back end could put another key's signature on record as this one's.
func (q *sequence) check(ctx context.Context, sig *interceptor.Signature) error {
	if sig == nil || len(sig.Bytes) == 0 || len(sig.Bytes) > maxSignature {
		return errors.New("its signature is empty or larger than 16 KiB")
	}
	if !proofFits(sig.Proof) {
		return errors.New("its proof is not text within the limit of 4 KiB")
	}
	q.entry.Proof = sig.Proof
	if !strings.EqualFold(string(sig.Algorithm), string(q.key.Algorithm)) && !q.route.HasOpaque(sig.Algorithm) {
		return fmt.Errorf("it signed with %.80q, but the identity is pinned with %s: %w",
			sig.Algorithm, q.key.Algorithm, errFailsPin)
	}
	if !q.key.Opaque() {
		if !q.fitsPin(sig.Bytes) {
			return errFailsPin
		}
		return nil
	}
	valid, err := q.route.Impl.Verify(ctx, &interceptor.VerifyRequest{
		Request: *q.req, Payload: q.payload, Algorithm: q.key.Algorithm, Signature: sig.Bytes,
	})
	if err == nil && !valid {
		return errors.New("it does not accept its own signature")
	}
	return err
}

func (q *sequence) fitsPin(signature []byte) bool {
	key, ok := q.key.Public().(ed25519.PublicKey)
	if !ok || q.key.Algorithm != interceptor.Ed25519 {
		return q.key.Algorithm.Verify(q.key.Public(), q.payload, signature)
	}
	message, err := q.key.Algorithm.Input(q.payload)
	return err == nil && q.signer.ed25519.Verify(key, message, signature)
}

func proofFits(proof interceptor.Proof) bool {
	const worstEscape = 6
	size := 2
	for name, value := range proof {
		if !utf8.ValidString(name) || !utf8.ValidString(value) {
			return false
		}
		size += len(name) + len(value) + 1
	}
	if size*worstEscape <= interceptor.MaxProof {
		return true
	}
	encoded, err := json.Marshal(proof)
	return err == nil && len(encoded) <= interceptor.MaxProof
}

// diagnose looks for the causes of a failure that can be acted on: a rotation
// under way, another key than the pinned one, and a message too long for the key.
func (q *sequence) diagnose(ctx context.Context, cause error) error {
	kind, failsPin := interceptor.KindOf(cause), errors.Is(cause, errFailsPin)
	if q.key.Opaque() ||
		(!failsPin && kind != interceptor.Invalid && kind != interceptor.Unsupported && kind != interceptor.NotFound) {
		return cause
	}
	// A back end has the new key, or none for a moment, before that is pinned.
	if q.signer.Keys.Replaced(ctx, q.req.Identity, q.key) {
		return api.Rotated(q.req.Identity)
	}
	if q.route == nil || kind == interceptor.NotFound {
		return cause
	}
	has, err := q.comparePin(ctx)
	switch {
	case has != nil && err != nil:
		return q.route.Wrap(err)
	case has != nil && has.MaxMessage > 0 && len(q.payload.Message) > has.MaxMessage && q.key.Algorithm.Hash() == 0:
		return q.route.Wrap(q.tooLong(has.MaxMessage))
	case failsPin:
		q.signer.mismatches.Store(q.req.Identity, q.key.ID)
		return interceptor.Errorf(interceptor.Unavailable, "%w", cause).
			WithHint("the signature was withheld; run: sealhost plugin check %s --identity %s",
				q.route.Name, q.req.Identity)
	}
	return cause
}

// comparePin asks the interceptor for its key. If that is not the pinned one,
// it returns both the key and an error.
func (q *sequence) comparePin(ctx context.Context) (*interceptor.PublicKey, error) {
	has, err := q.route.PublicKey(ctx, q.req.Identity)
	if err != nil {
		return nil, err
	}
	if id := interceptor.KeyID(has.SPKI); id != q.key.ID {
		q.signer.mismatches.Store(q.req.Identity, q.key.ID)
		return has, keys.Differs(q.req.Identity, id, q.key.ID)
	}
	return has, nil
}

func (q *sequence) tooLong(limit int) error {
	err := interceptor.Errorf(interceptor.Invalid, "the message has %d bytes, and the key of %q signs at most %d",
		len(q.payload.Message), q.req.Identity, limit)
	if q.req.Purpose == interceptor.Certificate {
		return interceptor.Errorf(interceptor.Invalid, "%w without --prehash", err).WithHint("certify with --prehash")
	}
	return err.WithHint("use an ECDSA or RSA key, which signs a digest")
}

// mismatches has, by identity, the ID of a pin that its back end last failed.
type mismatches = sync.Map

// FailsPin reports whether the identity's last signature failed this pin.
func (s *Signer) FailsPin(identity, keyID string) bool {
	failed, _ := s.mismatches.Load(identity)
	return failed == keyID
}
