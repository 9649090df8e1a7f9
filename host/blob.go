package host

import (
	"bytes"
	"context"
	"crypto"
	"hash"
	"io"

	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// largeMessage is the size above which ECDSA and RSA get only a digest.
const largeMessage = 64 << 10

func errTooLarge(algorithm interceptor.Algorithm) error {
	return interceptor.Errorf(interceptor.Invalid, "the message is larger than the limit of 64 MiB for %s, which signs it whole", algorithm).
		WithHint("use an ECDSA or RSA key, which has no limit, or sign a file of checksums")
}

// fit returns p as an interceptor gets it under the algorithm.
func fit(algorithm interceptor.Algorithm, p interceptor.Payload) (interceptor.Payload, error) {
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

// A blob is a stream, read once, in the forms that some keys need.
type blob struct {
	message []byte
	whole   bool
	hashes  map[crypto.Hash]hash.Hash
}

func readBlob(r io.Reader, keys ...*registry.Key) (*blob, error) {
	b := &blob{hashes: map[crypto.Hash]hash.Hash{}}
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

// payload is too large to verify if the algorithm needs more than was kept.
func (b *blob) payload(algorithm interceptor.Algorithm) interceptor.Payload {
	if h := b.hashes[algorithm.Hash()]; h != nil && !b.whole {
		return interceptor.Payload{Digest: h.Sum(nil)}
	}
	return interceptor.Payload{Message: b.message}
}

// SignBlob signs what r holds. Under ECDSA and RSA it is streamed, and may be
// of any size.
func (h *Host) SignBlob(ctx context.Context, identity, subject string, r io.Reader) (*Signature, error) {
	// The first plugin to be asked can start while the chain and the blob are read.
	if all, _ := h.signers(identity); all[0].process != nil {
		all[0].process.Warm()
	}
	s, err := h.begin(ctx, newRequest(ctx, identity, interceptor.Blob, subject))
	if err != nil {
		return nil, err
	}
	key, err := s.key(ctx)
	if err != nil {
		return nil, s.fail(ctx, err)
	}
	b, err := readBlob(r, key)
	if err != nil {
		return nil, s.fail(ctx, err)
	}
	return h.Sign(ctx, &SignRequest{Identity: identity, Subject: subject, Payload: b.payload(key.Algorithm), KeyID: key.ID})
}

// VerifyBlob is [Host.Verify] for a stream. A blob has no date, so a retired
// key verifies it: the caller can tell from the key's status.
func (h *Host) VerifyBlob(ctx context.Context, identity, subject string, r io.Reader, signature []byte) (*registry.Key, error) {
	ring, err := h.trusted(identity)
	if err != nil {
		return nil, err
	}
	b, err := readBlob(r, ring.Keys...)
	if err != nil {
		return nil, err
	}
	return h.verify(ctx, ring, &VerifyRequest{Identity: identity, Subject: subject, Signature: signature}, b.payload)
}
