package conformance

import (
	"cmp"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/interceptor"
)

const (
	// largeMessage is past the 4 MiB that gRPC accepts by default.
	largeMessage = 5 << 20
	// maxSignature is what the host takes into an audit entry.
	maxSignature = 16 << 10
	parallel     = 16
)

// limit returns the size of the largest message that the key should sign.
func (s *suite) limit() int {
	if key := cmp.Or(s.reported, s.Key); key != nil && key.MaxMessage > 0 {
		return min(key.MaxMessage, interceptor.MaxMessage)
	}
	return interceptor.MaxMessage
}

func (s *suite) shortSize() int { return max(min(shortMessage, s.limit()), len(prefix)) }

func (s *suite) signShort() Check {
	if s.whyNoSample != "" {
		return skip(s.whyNoSample)
	}
	if s.NoSign != "" {
		s.whyNoSample = "nothing may be signed"
		return warn("nothing was signed: %s", s.NoSign)
	}
	s.message, s.whyNoSample = newMessage(s.shortSize()), "the check sign failed"
	sig, err := s.roundTrip(s.message)
	if err != nil {
		return failed(err)
	} else if len(sig.Bytes) > maxSignature {
		return fail("the signature has %d bytes, past the limit of 16 KiB", len(sig.Bytes))
	}
	s.sample = sig
	return pass("its signature of a binary message verifies")
}

func (s *suite) label() Check {
	label := string(s.sample.Algorithm)
	if strings.EqualFold(label, string(s.algorithm)) || (s.Opaque != "" && strings.EqualFold(label, string(s.Opaque))) {
		return pass("the signature is labelled %s", label)
	}
	return fail("the signature is labelled %.80q, not %s", label, s.algorithm).hint("return the request's algorithm")
}

func (s *suite) proofSize() Check {
	encoded, err := json.Marshal(s.sample.Proof, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return failed(err)
	} else if len(encoded) > interceptor.MaxProof {
		return fail("the proof has %d bytes as JSON, past the limit of 4 KiB", len(encoded))
	}
	return pass("the proof has %d bytes as JSON", len(encoded))
}

// signSize lets a back end refuse a size, if it says so with the right kind.
func (s *suite) signSize(size int) Check {
	_, err := s.roundTrip(newMessage(size))
	switch {
	case err == nil:
		return pass("its signature of %s verifies", sizeText(size))
	case isRefusal(err):
		return warn("it refuses a message of %s: %v", sizeText(size), err)
	}
	return failed(err)
}

func (s *suite) emptyMessage() Check { return s.signSize(0) }

func (s *suite) largeMessage() Check {
	if s.limit() < largeMessage {
		return skip("the key signs at most " + sizeText(s.limit()))
	}
	return s.signSize(largeMessage)
}

func (s *suite) largestMessage() Check {
	if s.algorithm.Hash() != 0 {
		return skip("the host sends a digest in place of a large message")
	} else if s.SkipLargest {
		return skip("this run leaves it out")
	}
	return s.signSize(s.limit())
}

func (s *suite) pastLimit() Check {
	if s.algorithm.Hash() != 0 || s.limit() == interceptor.MaxMessage {
		return skip("the key has no limit that the host could pass")
	}
	_, err := s.roundTrip(newMessage(s.limit() + 1))
	switch {
	case err == nil:
		return warn("it signs more than the %s that it states", sizeText(s.limit()))
	case isRefusal(err):
		return pass("it refuses more than %s", sizeText(s.limit()))
	}
	return fail("one byte past its limit: %v", err).
		hint("refuse it with kind invalid or unsupported, and name the limit")
}

func (s *suite) digestOf(p interceptor.Payload) interceptor.Payload {
	h := s.algorithm.Hash().New()
	h.Write(p.Message)
	return interceptor.Payload{Digest: h.Sum(nil)}
}

func (s *suite) digest() Check {
	if s.algorithm.Hash() == 0 {
		return skip(string(s.algorithm) + " signs whole messages")
	}
	if _, err := s.roundTrip(s.digestOf(newMessage(shortMessage))); err != nil {
		return failed(err)
	}
	return pass("its signature of a digest verifies")
}

func (s *suite) wrongAlgorithm() Check {
	if s.Opaque != "" {
		return skip("an opaque interceptor chooses its algorithm")
	}
	req := s.signRequest(newMessage(s.shortSize()))
	req.Algorithm = interceptor.Ed25519
	if s.algorithm == interceptor.Ed25519 {
		req.Algorithm = interceptor.ECDSAP256
	}
	const hint = "refuse an algorithm that does not suit the key, with kind invalid or unsupported"
	if _, err := s.sign(req); err == nil {
		return fail("it signs when asked for %s, with a key for %s", req.Algorithm, s.algorithm).hint(hint)
	} else if !isRefusal(err) {
		return fail("asked for %s, it fails with kind %s: %v", req.Algorithm, interceptor.KindOf(err), err).hint(hint)
	}
	return pass("it refuses %s for this key", req.Algorithm)
}

// concurrency gives each call a message of its own, so that answers which are
// mixed up do not verify.
func (s *suite) concurrency() Check {
	_, before := call(s, s.impl.CanSign, new(s.request(s.Identity)))
	if before != nil && interceptor.KindOf(before) != interceptor.Denied {
		return skip("CanSign fails even alone")
	}
	errs := make([]error, parallel)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() { errs[i] = s.oneOfMany(before != nil) })
	}
	wg.Wait()
	result := pass("%d calls at once each get their own answer", parallel)
	for _, err := range errs {
		if interceptor.KindOf(err) == interceptor.Throttled {
			result = warn("it throttles %d calls at once: %v", parallel, err)
		} else if err != nil {
			return fail("among %d calls at once: %v", parallel, err).hint("every method is called concurrently")
		}
	}
	return result
}

func (s *suite) oneOfMany(vetoed bool) error {
	yes, err := call(s, s.impl.CanSign, new(s.request(s.Identity)))
	switch {
	case vetoed && interceptor.KindOf(err) == interceptor.Denied:
		return nil
	case err != nil:
		return err
	case vetoed || yes != s.report.Claimed:
		return interceptor.Errorf(interceptor.Unavailable, "CanSign changed its answer")
	case s.sample != nil:
		_, err = s.roundTrip(newMessage(s.shortSize()))
	}
	return err
}
