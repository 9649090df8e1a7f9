package api

import (
	"cmp"
	"context"
	"crypto"
	"crypto/rsa"
	"errors"
	"io"

	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// A Signer is a [crypto.Signer] and a [crypto.MessageSigner] for one key of an
// identity. Each signature is recorded as a blob's. After a rotation it fails, and
// never signs with another key than its Public. It is safe for concurrent use.
type Signer struct {
	ctx               context.Context // crypto.Signer's methods take none
	service           Signing
	identity, subject string
	key               *registry.Key
}

var _ crypto.MessageSigner = (*Signer)(nil)

// NewSigner returns a signer for the identity's active Ed25519, ECDSA or RSA key.
// Its signatures are made under ctx, and their entries have the subject.
func NewSigner(ctx context.Context, service Signing, identity, subject string) (*Signer, error) {
	key, err := service.SigningKey(ctx, identity, interceptor.Blob, subject)
	if err != nil {
		return nil, err
	}
	s := &Signer{ctx: ctx, service: service, identity: identity, subject: subject, key: key}
	if err := key.Algorithm.CheckClassical(); err != nil {
		return nil, s.refuse(interceptor.Payload{}, err)
	}
	return s, nil
}

// With returns a signer for the same key, with another context and subject.
func (s *Signer) With(ctx context.Context, subject string) *Signer {
	other := *s
	other.ctx, other.subject = ctx, subject
	return &other
}

// Public returns the key that verifies every signature of s.
func (s *Signer) Public() crypto.PublicKey { return s.key.Public() }

// KeyID returns the ID of that key.
func (s *Signer) KeyID() string { return s.key.ID }

// Algorithm returns the default of those that the key is pinned with.
func (s *Signer) Algorithm() interceptor.Algorithm { return s.key.Algorithm }

// Sign signs a digest or, under Ed25519, a message. The options must ask for the
// hash and padding of a pinned algorithm. An ECDSA signature is DER.
func (s *Signer) Sign(_ io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	var payload interceptor.Payload
	algorithm, err := s.choose(opts)
	if err == nil {
		payload, err = algorithm.SignerPayload(digest, opts)
	}
	if err != nil {
		return nil, s.refuse(payload, err)
	}
	return s.sign(algorithm, payload)
}

// SignMessage is like Sign for a whole message, which the entry then describes.
func (s *Signer) SignMessage(_ io.Reader, message []byte, opts crypto.SignerOpts) ([]byte, error) {
	payload := interceptor.Payload{Message: message}
	algorithm, err := s.choose(opts)
	if err != nil {
		return nil, s.refuse(payload, err)
	}
	return s.sign(algorithm, payload)
}

// choose returns the key's algorithm that the options ask for.
func (s *Signer) choose(opts crypto.SignerOpts) (interceptor.Algorithm, error) {
	algorithm := s.key.Algorithm
	if opts == nil || !algorithm.IsRSA() {
		return algorithm, algorithm.CheckSignerOpts(opts)
	}
	_, pss := opts.(*rsa.PSSOptions)
	wanted := cmp.Or(algorithm.Like(opts.HashFunc(), pss), algorithm)
	if s.key.Under(wanted) == nil {
		return "", interceptor.Errorf(interceptor.Invalid, "%w", algorithm.CheckSignerOpts(opts)).
			WithHint("%s", howToGet(s.identity, s.key, wanted))
	}
	return wanted, wanted.CheckSignerOpts(opts)
}

func (s *Signer) sign(algorithm interceptor.Algorithm, payload interceptor.Payload) ([]byte, error) {
	req := s.request(payload)
	req.Algorithm = algorithm
	sig, err := s.service.Sign(s.ctx, req)
	if errors.Is(err, ErrRotated) {
		return nil, interceptor.Errorf(interceptor.Unavailable, "the key %.16s signs no more: %w", s.key.ID, err).
			WithHint("run the command again, or get a new signer, to use the new key")
	}
	if err != nil {
		return nil, err
	}
	return sig.Bytes, nil
}

// request names the key, since the caller may have put it into what is signed.
func (s *Signer) request(payload interceptor.Payload) *SignRequest {
	return &SignRequest{
		Identity: s.identity, Purpose: interceptor.Blob, Subject: s.subject, Payload: payload, KeyID: s.key.ID,
	}
}

// refuse records the reason, and returns it.
func (s *Signer) refuse(payload interceptor.Payload, reason error) error {
	if err := s.service.RecordRefusal(s.ctx, ActionSign, s.request(payload), reason); err != nil {
		return interceptor.Errorf(interceptor.Unavailable, "%s; and that went unrecorded: %w", reason.Error(), err)
	}
	return reason
}
