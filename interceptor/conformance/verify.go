package conformance

import (
	"bytes"
	"slices"

	"github.com/sealhost/sealhost/interceptor"
)

func (s *suite) canVerify() Check {
	yes, err := call(s, s.impl.CanVerify, new(s.request(s.Identity)))
	switch {
	case interceptor.KindOf(err) == interceptor.Denied:
		return warn("it vetoes verifying: %v", err)
	case err != nil:
		return failed(err)
	case yes:
		s.verifies = true
		return pass("it verifies for %q", s.Identity)
	case s.Opaque != "" && s.Key == nil:
		return fail("it says no, and nothing else can verify an opaque algorithm")
	}
	return pass("it leaves verifying to the pinned key")
}

func (s *suite) verifyGood() Check {
	payloads := []interceptor.Payload{s.message}
	if s.algorithm.Hash() != 0 {
		payloads = append(payloads, s.digestOf(s.message))
	}
	for _, p := range payloads {
		if valid, err := s.verify(p, s.sample.Bytes); err != nil {
			return failed(err)
		} else if !valid && p.Digest != nil {
			return fail("it rejects a good signature when given the digest")
		} else if !valid {
			return fail("it rejects a good signature")
		}
	}
	return pass("it accepts a good signature")
}

// A forgery is something that Verify must call invalid.
type forgery struct {
	what      string
	payload   interceptor.Payload
	signature []byte
}

func (s *suite) rejects(detail string, forgeries ...forgery) Check {
	for _, f := range forgeries {
		if valid, err := s.verify(f.payload, f.signature); err != nil {
			return fail("%s gives an error: %v", f.what, err).
				hint("a bad signature is a verdict: answer false, with no error")
		} else if valid {
			return fail("it accepts %s", f.what)
		}
	}
	return pass("%s", detail)
}

func (s *suite) verifyBad() Check {
	flipped := bytes.Clone(s.sample.Bytes)
	flipped[len(flipped)/4] ^= 1
	other := bytes.Clone(s.message.Message)
	other[len(other)-1] ^= 1
	return s.rejects("it rejects a changed signature and a changed message",
		forgery{"a signature with one bit changed", s.message, flipped},
		forgery{"the signature of another message", interceptor.Payload{Message: other}, s.sample.Bytes},
	)
}

func (s *suite) verifyMalformed() Check {
	good := s.sample.Bytes
	return s.rejects("it rejects empty, cut, padded and oversized signatures",
		forgery{"an empty signature", s.message, nil},
		forgery{"half a signature", s.message, good[:len(good)/2]},
		forgery{"a signature with a byte appended", s.message, slices.Concat(good, []byte{0})},
		forgery{"16 KiB of noise", s.message, bytes.Repeat([]byte{0xff}, maxSignature)},
	)
}
