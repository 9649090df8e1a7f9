// Package cloudtest holds the checks that the tests of the plugins for network
// services share.
package cloudtest

import (
	"bytes"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/interceptor"
)

// Configure gives a plugin its settings, which must be accepted.
func Configure[P interceptor.Configurer](t testing.TB, plugin P, config string) P {
	t.Helper()
	if err := plugin.Configure(t.Context(), &interceptor.ConfigureRequest{Config: []byte(config)}); err != nil {
		t.Fatal(err)
	}
	return plugin
}

// Fails checks that err is one line of the given kind, and that it and its hint
// contain the phrases. The phrase SECRET must not be there.
func Fails(t testing.TB, err error, kind interceptor.Kind, phrases ...string) {
	t.Helper()
	if interceptor.KindOf(err) != kind {
		t.Fatalf("got an error of kind %q, want %q: %v", interceptor.KindOf(err), kind, err)
	}
	text := err.Error() + "; hint: " + interceptor.HintOf(err)
	if strings.Contains(text, "\n") || strings.Contains(text, "SECRET") {
		t.Errorf("the error has a line break or a secret: %q", text)
	}
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q lacks %q", text, phrase)
		}
	}
}

// Generate makes a key, which must succeed.
func Generate(
	t testing.TB, p interceptor.KeyGenerator, identity string, algorithm interceptor.Algorithm,
) *interceptor.PublicKey {
	t.Helper()
	key, err := p.GenerateKey(t.Context(), &interceptor.GenerateRequest{Identity: identity, Algorithm: algorithm})
	if err != nil {
		t.Fatal(err)
	}
	if key.Algorithm != algorithm {
		t.Fatalf("made a key for %s, want %s", key.Algorithm, algorithm)
	}
	return key
}

// Request returns what a host that has pinned the key asks for a message.
func Request(identity string, pin *interceptor.PublicKey, message []byte) *interceptor.SignRequest {
	return &interceptor.SignRequest{
		Request: interceptor.Request{Identity: identity}, Payload: interceptor.Payload{Message: message},
		Algorithm: pin.Algorithm, KeyID: interceptor.KeyID(pin.SPKI),
	}
}

// Sign signs as a host does, and checks the signature against the pin.
func Sign(
	t testing.TB, p interceptor.Interceptor, pin *interceptor.PublicKey, req *interceptor.SignRequest,
) *interceptor.Signature {
	t.Helper()
	if yes, err := p.CanSign(t.Context(), &req.Request); !yes || err != nil {
		t.Fatalf("CanSign = %v, %v", yes, err)
	}
	signature, err := p.Sign(t.Context(), req)
	if err != nil {
		t.Fatal(err)
	}
	public, err := interceptor.ParsePublicKey(pin.SPKI)
	if err != nil || signature.Algorithm != pin.Algorithm ||
		!pin.Algorithm.Verify(public, req.Payload, signature.Bytes) {
		t.Fatalf("the %s signature fails the pin (%v)", signature.Algorithm, err)
	}
	return signature
}

// Verify asks for the verdict on a signature for req.
func Verify(t testing.TB, p interceptor.Interceptor, req *interceptor.SignRequest, signature []byte) (bool, error) {
	return p.Verify(t.Context(), &interceptor.VerifyRequest{
		Request: req.Request, Payload: req.Payload, Algorithm: req.Algorithm, KeyID: req.KeyID, Signature: signature,
	})
}

// RoundTrip signs the message and, where the algorithm allows, its digest. The
// back end must accept each signature, and call damaged ones invalid.
func RoundTrip(t testing.TB, p interceptor.Interceptor, identity string, pin *interceptor.PublicKey, message []byte) {
	t.Helper()
	requests := []*interceptor.SignRequest{Request(identity, pin, message)}
	if hash := pin.Algorithm.Hash(); hash != 0 {
		h := hash.New()
		h.Write(message)
		requests = append(requests, Request(identity, pin, nil))
		requests[1].Digest = h.Sum(nil)
	}
	for _, req := range requests {
		good := Sign(t, p, pin, req).Bytes
		flipped := bytes.Clone(good)
		flipped[len(flipped)/4] ^= 1
		longer := append(bytes.Clone(good), 0)
		for i, signature := range [][]byte{good, flipped, nil, good[1:], longer, make([]byte, 1<<20)} {
			if valid, err := Verify(t, p, req, signature); valid != (i == 0) || err != nil {
				t.Errorf("Verify of variant %d = %v, %v", i, valid, err)
			}
		}
	}
}
