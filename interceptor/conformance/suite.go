package conformance

import (
	"context"
	"crypto"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/rpc"
)

// prefix starts every message. With its zero byte it is neither JSON nor a note.
const prefix = "sealhost conformance test\x00"

// shortMessage differs from the sizes of the hashes that certificates are
// signed through, and gives every value of a byte its turn.
const shortMessage = 320

type check struct {
	name string
	run  func(*suite) Check
}

// checks run in this order, and later ones use what earlier ones found.
var checks = []check{
	{"generate", (*suite).generate},
	{"can-sign", (*suite).canSign},
	{"public-key", (*suite).publicKey},
	{"sign", (*suite).signShort},
	{"algorithm-label", needsSignature((*suite).label)},
	{"proof-size", needsSignature((*suite).proofSize)},
	{"empty-message", needsSignature((*suite).emptyMessage)},
	{"digest", needsSignature((*suite).digest)},
	{"large-message", needsSignature((*suite).largeMessage)},
	{"largest-message", needsSignature((*suite).largestMessage)},
	{"past-limit", needsSignature((*suite).pastLimit)},
	{"wrong-algorithm", needsSignature((*suite).wrongAlgorithm)},
	{"unknown-identity", (*suite).unknownIdentity},
	{"can-verify", (*suite).canVerify},
	{"verify-good", needsVerify((*suite).verifyGood)},
	{"verify-bad", needsVerify((*suite).verifyBad)},
	{"verify-malformed", needsVerify((*suite).verifyMalformed)},
	{"concurrency", (*suite).concurrency},
	{"stable-key", (*suite).stableKey},
}

// A suite is one run.
type suite struct {
	Options
	ctx     context.Context
	abort   context.CancelCauseFunc
	impl    interceptor.Interceptor
	process *rpc.Client // nil for a value
	report  *Report
	current string // the name of the running check
	halted  string // why no further check can run

	algorithm interceptor.Algorithm
	public    crypto.PublicKey       // nil if opaque
	keyID     string                 // empty if opaque
	reported  *interceptor.PublicKey // PublicKey's first answer, if any

	// sample is the first signature, which was of message and is valid.
	// Without one, whyNoSample says why.
	sample      *interceptor.Signature
	message     interceptor.Payload
	whyNoSample string
	verifies    bool
}

func (s *suite) run(checks ...check) {
	for _, c := range checks {
		if s.halted != "" || s.ctx.Err() != nil {
			s.report.add(c.name, skip(s.halted))
			continue
		}
		s.current = c.name
		result := c.run(s)
		s.report.add(c.name, result)
		if result.Status == Fail && s.ended() {
			s.halted = "the plugin ended during " + c.name
		}
	}
}

func (s *suite) ended() bool {
	if s.process == nil {
		return false
	}
	select {
	case <-s.process.Done():
		return true
	case <-time.After(20 * time.Millisecond): // the failed call can come first
		return false
	}
}

// needsSignature makes a check depend on a first good signature.
func needsSignature(run func(*suite) Check) func(*suite) Check {
	return func(s *suite) Check {
		if s.sample == nil {
			return skip(s.whyNoSample)
		}
		return run(s)
	}
}

// needsVerify makes a check depend on that, and on a yes from CanVerify.
func needsVerify(run func(*suite) Check) func(*suite) Check {
	return needsSignature(func(s *suite) Check {
		if !s.verifies {
			return skip("CanVerify did not say yes")
		}
		return run(s)
	})
}

// call bounds one call. A value that ignores its context is waited for, since
// what it signs must be recorded.
func call[Req, Resp any](s *suite, method func(context.Context, Req) (Resp, error), req Req) (Resp, error) {
	ctx, cancel := context.WithTimeout(s.ctx, s.Timeout)
	defer cancel()
	return method(ctx, req)
}

func (s *suite) request(identity string) interceptor.Request {
	return interceptor.Request{
		Identity: identity, Purpose: interceptor.Blob, Subject: "conformance check: " + s.current,
		Caller: s.Caller, RequestID: rand.Text(),
		Claims: interceptor.NewClaims(s.Claims), Metadata: interceptor.NewClaims(s.Metadata),
	}
}

func (s *suite) signRequest(p interceptor.Payload) *interceptor.SignRequest {
	return &interceptor.SignRequest{Request: s.request(s.Identity), Payload: p, Algorithm: s.algorithm, KeyID: s.keyID}
}

// sign is the only way to the interceptor's Sign.
func (s *suite) sign(req *interceptor.SignRequest) (*interceptor.Signature, error) {
	var sig *interceptor.Signature
	err := errors.New("the call was not made")
	send := func() (*interceptor.Signature, error) {
		sig, err = call(s, s.impl.Sign, req)
		if err == nil && (sig == nil || len(sig.Bytes) == 0) {
			err = errors.New("it answered with neither a signature nor an error")
		}
		return sig, err
	}
	if s.ctx.Err() != nil {
		return nil, s.ctx.Err()
	} else if s.Record == nil {
		return send()
	}
	if unrecorded := s.Record(s.ctx, req, send); unrecorded != nil {
		s.abort(unrecorded)
		return nil, unrecorded
	}
	return sig, err
}

func (s *suite) verify(p interceptor.Payload, signature []byte) (bool, error) {
	return call(s, s.impl.Verify, &interceptor.VerifyRequest{
		Request: s.request(s.Identity), Payload: p, Algorithm: s.algorithm, KeyID: s.keyID, Signature: signature,
	})
}

// roundTrip has p signed, and judges the signature as the host would.
func (s *suite) roundTrip(p interceptor.Payload) (*interceptor.Signature, error) {
	sig, err := s.sign(s.signRequest(p))
	switch {
	case err != nil:
		return nil, err
	case s.public != nil && s.algorithm.Verify(s.public, p, sig.Bytes):
		return sig, nil
	case s.public != nil:
		return nil, interceptor.Errorf(interceptor.Unavailable, "the signature does not verify with the public key").
			WithHint("%s", encodingHint(s.algorithm))
	}
	// The kind is dropped: an error of Verify is no honest refusal to sign.
	if valid, err := s.verify(p, sig.Bytes); err != nil {
		return nil, interceptor.Errorf(interceptor.Unavailable, "verifying its own signature: %w", err)
	} else if !valid {
		return nil, errors.New("it does not accept its own signature")
	}
	return sig, nil
}

func encodingHint(algorithm interceptor.Algorithm) string {
	switch {
	case algorithm.IsRSA():
		return fmt.Sprintf("hash a message once with %v, and a digest not at all; a PSS salt has %d bytes",
			algorithm.Hash(), algorithm.Hash().Size())
	case algorithm.Hash() != 0:
		return "ECDSA signatures are DER; hash a message once, and a digest not at all"
	default:
		return "sign exactly the request's bytes, with no prehash and no context"
	}
}

func (s *suite) askKey(identity string) (*interceptor.PublicKey, error) {
	impl, ok := s.impl.(interceptor.PublicKeyer)
	if !ok {
		return nil, interceptor.ErrNotImplemented
	}
	key, err := call(s, impl.PublicKey, &interceptor.KeyRequest{Identity: identity})
	if err == nil && key == nil {
		err = errors.New("it answered with neither a key nor an error")
	}
	return key, err
}

// newMessage returns a test message of the given size that is like no other.
func newMessage(size int) interceptor.Payload {
	message := make([]byte, size)
	for i := copy(message, prefix+rand.Text()); i < size; i++ {
		message[i] = byte(i)
	}
	return interceptor.Payload{Message: message}
}

// isRefusal reports whether err says plainly that a request cannot be served.
func isRefusal(err error) bool {
	kind := interceptor.KindOf(err)
	return kind == interceptor.Invalid || kind == interceptor.Unsupported
}

func sizeText(n int) string {
	if n > 0 && n%(1<<20) == 0 {
		return fmt.Sprintf("%d MiB", n>>20)
	}
	return fmt.Sprintf("%d bytes", n)
}
