package signer

import (
	"bytes"
	"cmp"
	"context"
	"crypto"
	"hash"
	"io"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// largeMessage is the size above which ECDSA and RSA get only a digest.
const largeMessage = 64 << 10

func errTooLarge(algorithm interceptor.Algorithm) error {
	return interceptor.Errorf(interceptor.Invalid,
		"the message is larger than the limit of 64 MiB for %s, which signs it whole", algorithm).
		WithHint("use an ECDSA or RSA key, which has no limit, or sign a file of checksums")
}

// Fit returns p as an interceptor gets it under the algorithm.
func Fit(algorithm interceptor.Algorithm, p interceptor.Payload) (interceptor.Payload, error) {
	switch {
	case len(p.Digest) > 0:
		_, err := algorithm.Input(p)
		return p, err
	case len(p.Message) > largeMessage && algorithm.Hash() != 0:
		h := algorithm.Hash().New()
		h.Write(p.Message)
		return interceptor.Payload{Digest: h.Sum(nil)}, nil
	case len(p.Message) > interceptor.MaxMessage:
		return p, errTooLarge(algorithm)
	}
	return p, nil
}

// A Blob is a stream, read once, in the forms that some keys need.
type Blob struct {
	message []byte
	whole   bool
	hashes  map[crypto.Hash]hash.Hash
}

// ReadBlob reads r for any of the keys.
func ReadBlob(r io.Reader, keys ...*registry.Key) (*Blob, error) {
	b := &Blob{hashes: map[crypto.Hash]hash.Hash{}}
	limit, sinks := int64(largeMessage), []io.Writer{}
	for _, key := range keys {
		if h := key.Algorithm.Hash(); h == 0 {
			limit = interceptor.MaxMessage
		} else if b.hashes[h] == nil {
			b.hashes[h] = h.New()
			sinks = append(sinks, b.hashes[h])
		}
	}
	var head bytes.Buffer
	r = io.TeeReader(r, io.MultiWriter(sinks...))
	n, err := head.ReadFrom(io.LimitReader(r, limit+1))
	b.message, b.whole = head.Bytes(), n <= limit
	switch {
	case err == nil && !b.whole && len(sinks) == 0:
		return nil, errTooLarge(keys[0].Algorithm)
	case err == nil && !b.whole:
		_, err = io.Copy(io.Discard, r)
	}
	if err != nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "%w", err)
	}
	return b, nil
}

// Payload returns the blob for an algorithm. It is too large
// to verify if the algorithm needs more than was kept.
func (b *Blob) Payload(algorithm interceptor.Algorithm) interceptor.Payload {
	if h := b.hashes[algorithm.Hash()]; h != nil && !b.whole {
		return interceptor.Payload{Digest: h.Sum(nil)}
	}
	return interceptor.Payload{Message: b.message}
}

// SignStream signs the blob that r holds. Under ECDSA and RSA it is streamed.
func (s *Signer) SignStream(ctx context.Context, req *api.SignRequest, r io.Reader) (*api.Signature, error) {
	s.Router.Warm(req.Identity) // while the chain and the blob are read
	q, err := s.beginAsked(ctx, req, interceptor.Blob)
	if err != nil {
		return nil, err
	}
	if err := q.findKeyForStream(ctx); err != nil {
		return nil, q.fail(ctx, err)
	}
	// Under any other hash the payload is the artefact, or its SHA-256.
	var artefact hash.Hash
	if h := q.key.Algorithm.Hash(); h != 0 && h != crypto.SHA256 {
		artefact = crypto.SHA256.New()
		r = io.TeeReader(r, artefact)
	}
	b, err := ReadBlob(r, q.key)
	if err != nil {
		return nil, q.fail(ctx, err)
	}
	var facts known
	if artefact != nil {
		facts.artefact = artefact.Sum(nil)
	}
	// The stream cannot be read again, so a key that follows must take the same form.
	first := q.key
	return api.AcrossRotations(func() (*api.Signature, error) {
		key, err := s.Keys.ForSigning(ctx, req.Identity, interceptor.Blob)
		if err != nil || key.Under(first.Algorithm) == nil {
			key = first // the attempt then fails, and is recorded
		}
		read := *req
		read.Purpose, read.KeyID = interceptor.Blob, cmp.Or(req.KeyID, key.ID)
		read.Algorithm, read.Payload = first.Algorithm, b.Payload(first.Algorithm)
		return s.attempt(ctx, &read, facts)
	})
}

// findKeyForStream finds the key that decides how a stream is read. A PEM key on
// its first use is only looked at. The attempt pins it, once interceptors have
// seen the artefact's digest and none has vetoed.
func (q *sequence) findKeyForStream(ctx context.Context) error {
	s, identity := q.signer, q.req.Identity
	if _, err := s.Keys.ForSigning(ctx, identity, interceptor.Blob); interceptor.KindOf(err) != interceptor.NotFound ||
		s.NoFirstUse {
		return q.findKey(ctx, "")
	}
	whoHoldsIt := *q.req
	whoHoldsIt.Purpose = ""
	route, err := s.Router.Signer(ctx, &whoHoldsIt)
	if err != nil || !route.IsPEM() {
		return q.findKey(ctx, "") // which has the most useful error
	}
	q.entry.Interceptor = route.Name
	public, err := route.PublicKey(ctx, identity)
	if err != nil {
		return err
	}
	if q.key, err = registry.NewKey(public.SPKI, public.Algorithm, nil); err != nil {
		return err
	}
	return q.takeAlgorithm()
}
