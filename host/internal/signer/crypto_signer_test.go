package signer_test

import (
	"crypto"
	"crypto/sha256"
	"errors"
	"fmt"
	"testing"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

var (
	message = []byte("hello")
	digest  = sha256.Sum256(message)
)

func newSigner(t *testing.T, algorithm interceptor.Algorithm) (*hosttest.Process, *api.Signer) {
	t.Parallel()
	r := hosttest.Start(t)
	testkit.Must(r.Keys.Generate(t.Context(), "k", keys.Options{Algorithm: algorithm}))
	return r, testkit.Must(api.NewSigner(t.Context(), r.Signer, "k", "first"))
}

func TestADigestAndAMessageAreRecordedAsSuch(t *testing.T) {
	r, s := newSigner(t, interceptor.ECDSAP256)
	for want, sign := range map[string]func() ([]byte, error){
		"blob digest first":   func() ([]byte, error) { return s.Sign(nil, digest[:], crypto.SHA256) },
		"blob message second": func() ([]byte, error) { return s.With(t.Context(), "second").SignMessage(nil, message, crypto.SHA256) },
	} {
		if !s.Algorithm().Verify(s.Public(), interceptor.Payload{Message: message}, testkit.Must(sign())) {
			t.Errorf("%s does not verify", want)
		}
		e := r.Last(t)
		if got := fmt.Sprintf("%s %s %s", e.Purpose, e.PayloadKind, e.Subject); got != want {
			t.Errorf("the entry has %q, want %q", got, want)
		}
	}
}

func TestWhatThePinDoesNotDoIsRefusedOnRecord(t *testing.T) {
	r, s := newSigner(t, interceptor.ECDSAP256)
	for want, sign := range map[string]func() ([]byte, error){
		"SHA-384 was asked for":   func() ([]byte, error) { return s.SignMessage(nil, message, crypto.SHA384) },
		"SHA3-256 was asked for":  func() ([]byte, error) { return s.Sign(nil, digest[:], crypto.SHA3_256) },
		"digest of 32 bytes, got": func() ([]byte, error) { return s.Sign(nil, nil, crypto.SHA256) },
	} {
		_, err := sign()
		testkit.ErrorHas(t, err, want)
		if e := r.Last(t); e.Outcome != audit.Refused {
			t.Errorf("%s: the outcome is %s", want, e.Outcome)
		}
	}
}

func TestASignerKeepsToTheKeyThatItShowed(t *testing.T) {
	r, s := newSigner(t, interceptor.Ed25519)
	testkit.Must(s.Sign(nil, message, crypto.Hash(0)))
	next := r.Rotate(t, "k")
	if _, err := s.Sign(nil, message, crypto.Hash(0)); !errors.Is(err, api.ErrRotated) {
		t.Errorf("after a rotation: %v", err)
	}
	if got := testkit.Must(api.NewSigner(t.Context(), r.Signer, "k", "")).KeyID(); got != next.ID {
		t.Errorf("a new signer has the key %s", got)
	}
}

func TestAVetoComesThrough(t *testing.T) {
	r, s := newSigner(t, interceptor.Ed25519)
	veto := interceptor.Errorf(interceptor.Denied, "not on Fridays")
	r.Backend.Asks.Fail(veto)
	if _, err := s.Sign(nil, message, nil); !errors.Is(err, veto) {
		t.Errorf("got %v", err)
	}
}
