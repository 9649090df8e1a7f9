package conformance

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"strings"

	"github.com/sealhost/sealhost/interceptor"
)

func (s *suite) generate() Check {
	if s.Generate == "" {
		return skip("this run makes no keys")
	}
	impl, ok := s.impl.(interceptor.KeyGenerator)
	if !ok {
		return fail("it has no GenerateKey")
	}
	ctx, cancel := context.WithTimeout(s.ctx, max(s.Timeout, minGenerateTimeout))
	defer cancel()
	req := &interceptor.GenerateRequest{Identity: s.Identity, Algorithm: s.Generate}
	key, err := impl.GenerateKey(ctx, req)
	if err != nil {
		return failed(err)
	} else if key == nil || key.Algorithm != s.Generate {
		return fail("it did not return a key for %s", s.Generate)
	}
	s.Key = key
	const hint = "if the identity has a key, answer with kind invalid and change nothing"
	if _, err := impl.GenerateKey(ctx, req); err == nil {
		return fail("it made a key for an identity that had one").hint(hint)
	} else if kind := interceptor.KindOf(err); kind != interceptor.Invalid {
		return fail("a second key was refused with kind %s: %v", kind, err).hint(hint)
	}
	if now, err := s.askKey(s.Identity); err == nil && !bytes.Equal(now.SPKI, key.SPKI) {
		return fail("it refused a second key, but replaced the first").hint(hint)
	}
	return pass("it makes a key, and does not overwrite it")
}

func (s *suite) canSign() Check {
	yes, err := call(s, s.impl.CanSign, new(s.request(s.Identity)))
	if yes && err == nil {
		s.report.Claimed = true
		return pass("it claims %q", s.Identity)
	}
	s.whyNoSample = "it does not claim the identity"
	if err != nil && interceptor.KindOf(err) != interceptor.Denied {
		return failed(err)
	}
	_, keyErr := s.askKey(s.Identity)
	if s.MayOnlyVeto && s.Opaque == "" && errors.Is(keyErr, interceptor.ErrNotImplemented) {
		s.whyNoSample = "it only approves or vetoes"
		if err != nil {
			return pass("it vetoes a blob of %q: %v", s.Identity, err)
		}
		return pass("it leaves %q to the next interceptor", s.Identity)
	}
	switch {
	case err != nil:
		return fail("it vetoes the test messages: %v", err).hint("check with an identity that may sign blobs")
	case interceptor.KindOf(keyErr) == interceptor.NotFound:
		return failed(keyErr)
	}
	return fail("it says no to %q", s.Identity).hint("check with an identity that it has a key for")
}

// publicKey settles which key and algorithm the later checks use.
func (s *suite) publicKey() Check {
	if !s.report.Claimed {
		return skip(s.whyNoSample)
	}
	if s.Key == nil && s.Opaque != "" {
		s.algorithm = s.Opaque
		return skip("the algorithm is opaque")
	}
	reported, err := s.askKey(s.Identity)
	lacking := errors.Is(err, interceptor.ErrNotImplemented)
	s.whyNoSample = "there is no public key to check signatures with"
	if err == nil {
		err = s.useKey(reported)
	}
	switch {
	case lacking && s.Key == nil:
		return fail("it has no PublicKey, and no key was given").hint("set Options.Key, or implement PublicKey")
	case err != nil && !lacking:
		return failed(err)
	case !lacking && s.Key != nil && !bytes.Equal(reported.SPKI, s.Key.SPKI):
		return fail("it has the key %s, not the expected %s",
			interceptor.KeyID(reported.SPKI), interceptor.KeyID(s.Key.SPKI)).
			hint("if it was replaced on purpose: sealhost key rotate " + s.Identity)
	}
	if err := s.useKey(cmp.Or(s.Key, reported)); err != nil {
		return failed(err)
	}
	s.whyNoSample = ""
	if lacking {
		return skip("it has no PublicKey, so the given key is used")
	}
	s.reported = reported
	return pass("%s, key %.16s", s.algorithm, s.keyID)
}

func (s *suite) useKey(key *interceptor.PublicKey) error {
	public, err := interceptor.ParsePublicKey(key.SPKI)
	if err != nil {
		return interceptor.Errorf(interceptor.Invalid, "%w", err).
			WithHint("a key is the DER of a SubjectPublicKeyInfo, not PEM or raw bytes")
	}
	own, _ := interceptor.DefaultAlgorithm(public) // ParsePublicKey checked it
	algorithm := cmp.Or(key.Algorithm, own)
	if err := algorithm.Check(public); err != nil {
		return err
	}
	s.public, s.algorithm, s.keyID = public, algorithm, interceptor.KeyID(key.SPKI)
	return nil
}

func (s *suite) stableKey() Check {
	if s.reported == nil {
		return skip("it told no public key")
	}
	now, err := s.askKey(s.Identity)
	if err != nil {
		return failed(err)
	}
	if !bytes.Equal(now.SPKI, s.reported.SPKI) || now.Algorithm != s.reported.Algorithm ||
		now.MaxMessage != s.reported.MaxMessage {
		return fail("PublicKey gives another answer than at first")
	}
	return pass("PublicKey gives the same answer as at first")
}

// unknownIdentity accepts a veto as a no: a back end with narrow permissions
// may not even be allowed to look for other keys.
func (s *suite) unknownIdentity() Check {
	req := s.signRequest(newMessage(s.shortSize()))
	req.Identity = "sealhost-conformance-" + strings.ToLower(rand.Text())
	yes, err := call(s, s.impl.CanSign, &req.Request)
	if err != nil && interceptor.KindOf(err) != interceptor.Denied {
		return fail("CanSign fails for an identity that has no key: %v", err).hint("answer no: an error ends routing")
	}
	if yes && err == nil {
		if s.sample == nil {
			return warn("it claims an identity that has no key")
		}
		if _, err := s.sign(req); err == nil {
			return fail("it signs for an identity that has no key").
				hint("say no in CanSign, or answer Sign with kind not_found")
		} else if interceptor.KindOf(err) == interceptor.Unavailable {
			return fail("Sign takes a missing key for an outage: %v", err).hint("answer with kind not_found")
		}
	}
	if s.reported != nil {
		if _, err := s.askKey(req.Identity); err == nil {
			return fail("it tells a public key for an identity that has none").hint("answer with kind not_found")
		} else if kind := interceptor.KindOf(err); kind != interceptor.NotFound && kind != interceptor.Denied {
			return fail("PublicKey reports a missing key with kind %s: %v", kind, err).
				hint("answer with kind not_found")
		}
	}
	return pass("it does not sign for an identity that has no key")
}
