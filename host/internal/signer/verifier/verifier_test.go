package verifier_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/host/internal/signer/verifier"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// signedByK returns the request for a fresh signature.
func signedByK(t *testing.T, r *hosttest.Process) verifier.Request {
	return verifier.Request{
		Identity: "k", Payload: interceptor.Payload{Message: []byte(hosttest.Message)}, Signature: testkit.Must(r.SignAs(t, "k")).Bytes,
	}
}

// wantVerdict takes the empty reason for a signature that is accepted.
func wantVerdict(t *testing.T, r *hosttest.Process, what string, req verifier.Request, want certificate.Reason) {
	t.Helper()
	_, err := r.Verifier.Verify(t.Context(), &req)
	var got certificate.Reason
	if failure, ok := errors.AsType[*certificate.Failure](err); ok {
		got = failure.Reason
	} else if err != nil {
		t.Fatalf("%s: no verdict: %v", what, err)
	}
	hosttest.Equal(t, what, got, want)
}

func TestVerdicts(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	testkit.Must(r.Keys.Generate(t.Context(), "k", keys.Options{Usage: []interceptor.Purpose{interceptor.Blob}}))
	r.Generate(t, "other")
	good := signedByK(t, r)
	entries := len(r.Verified(t))
	for what, c := range map[string]struct {
		change func(*verifier.Request)
		want   certificate.Reason
	}{
		"as signed":           {func(*verifier.Request) {}, ""},
		"its algorithm":       {func(q *verifier.Request) { q.Algorithm = "ed25519" }, ""},
		"another algorithm":   {func(q *verifier.Request) { q.Algorithm = interceptor.RSAPSS }, certificate.BadSignature},
		"another message":     {func(q *verifier.Request) { q.Message = nil }, certificate.BadSignature},
		"no signature":        {func(q *verifier.Request) { q.Signature = nil }, certificate.BadSignature},
		"another purpose":     {func(q *verifier.Request) { q.Purpose = interceptor.Receipt }, certificate.BadSignature},
		"another identity":    {func(q *verifier.Request) { q.Identity = "other" }, certificate.BadSignature},
		"an unknown identity": {func(q *verifier.Request) { q.Identity = "nobody" }, certificate.UnknownIdentity},
		"a path":              {func(q *verifier.Request) { q.Identity = "../keys/k" }, certificate.PathEscape},
	} {
		req := good
		c.change(&req)
		wantVerdict(t, r, what, req, c.want)
	}
	hosttest.Equal(t, "entries after verifying", len(r.Verified(t)), entries)
}

func TestARetiredKeyVouchesForItsOwnTime(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	r.Generate(t, "k")
	req := signedByK(t, r)
	retired := r.Rotate(t, "k").ValidFrom
	wantVerdict(t, r, "with no date", req, "")
	req.SignedAt = retired.Add(time.Millisecond)
	wantVerdict(t, r, "dated after its retirement", req, certificate.RevokedKey)
	req.SignedAt, req.At = retired, retired.AddDate(0, 0, 91)
	wantVerdict(t, r, "an old blob", req, "")

	r.Generate(t, "certifier")
	signed := testkit.Must(r.Signer.Sign(t.Context(), &api.SignRequest{
		Identity: "certifier", Purpose: interceptor.Certificate, Payload: req.Payload,
	}))
	retired = r.Rotate(t, "certifier").ValidFrom
	req.Identity, req.Purpose, req.Signature = "certifier", interceptor.Certificate, signed.Bytes
	req.SignedAt, req.At = retired, retired.AddDate(0, 0, 91)
	wantVerdict(t, r, "a certificate after the grace", req, certificate.RevokedKey)
	req.At = retired.AddDate(0, 0, 90)
	wantVerdict(t, r, "a certificate within the grace", req, "")
}

func TestARevokedKeyVouchesForNothing(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	r.Generate(t, "k")
	req := signedByK(t, r)
	restore := r.Site.Backup("keys")
	testkit.Must(r.Keys.Revoke(t.Context(), "k", "", ""))
	wantVerdict(t, r, "revoked", req, certificate.RevokedKey)
	restore()
	wantVerdict(t, r.Another(t), "with a restored registry", req, certificate.RevokedKey)
}

func TestAnInterceptorHasASayUnlessOffline(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	r.Generate(t, "k")
	req := signedByK(t, r)
	r.Backend.Put("k", hosttest.NewKey())
	wantVerdict(t, r, "not accepted", req, certificate.BadSignature)
	r.Backend.Verifies.Fail(interceptor.Errorf(interceptor.Denied, "no"))
	wantVerdict(t, r, "vetoed", req, certificate.BadSignature)
	r.Backend.Verifies.Fail(interceptor.Errorf(interceptor.Unavailable, "the HSM is away"))
	_, err := r.Verifier.Verify(t.Context(), &req)
	hosttest.WantError(t, err, interceptor.Unavailable, "--offline")
	hosttest.Equal(t, "an outage is a verdict", keys.IsRejection(err), false)
	r.Verifier.Offline = true
	wantVerdict(t, r, "offline", req, "")
}

// A censor vetoes every signature.
type censor struct{ interceptor.Interceptor }

func (censor) CanSign(context.Context, *interceptor.Request) (bool, error) { return false, nil }

func (censor) CanVerify(context.Context, *interceptor.Request) (bool, error) {
	return false, interceptor.Errorf(interceptor.Denied, "recalled")
}

func TestAVetoCountsAfterAnAcceptanceAndForEveryKindOfKey(t *testing.T) {
	t.Parallel()
	opaque := &plugin.Route{Name: "echo", Patterns: []string{"k"}, Opaque: "ECHO", Impl: echo{}}
	for _, kind := range []string{"active", "retired", "opaque"} {
		backend := hosttest.NewBackend()
		backend.Put("k", hosttest.NewKey())
		routes := plugin.New([]*plugin.Route{backend.Route("hsm", "k")}, nil)
		if kind == "opaque" {
			routes = plugin.New([]*plugin.Route{opaque}, nil)
		}
		r := hosttest.StartOn(t, hosttest.Site{Backend: backend, Router: routes})
		testkit.Must(r.Keys.Pin(t.Context(), "k", keys.Options{}))
		req := signedByK(t, r)
		if kind == "retired" {
			r.Rotate(t, "k")
		}
		wantVerdict(t, r, kind, req, "")
		testkit.OK(t, routes.Register("censor", censor{}, nil))
		wantVerdict(t, r, kind+", vetoed", req, certificate.BadSignature)
	}
}

// An echo has an opaque algorithm, whose signature is the message.
type echo struct{}

func (echo) CanSign(context.Context, *interceptor.Request) (bool, error)   { return true, nil }
func (echo) CanVerify(context.Context, *interceptor.Request) (bool, error) { return true, nil }

func (echo) Sign(_ context.Context, req *interceptor.SignRequest) (*interceptor.Signature, error) {
	return &interceptor.Signature{Bytes: req.Message, Algorithm: "ECHO"}, nil
}

func (echo) Verify(_ context.Context, req *interceptor.VerifyRequest) (bool, error) {
	return string(req.Signature) == string(req.Message), nil
}

func TestAnOpaqueAlgorithmNeedsItsInterceptor(t *testing.T) {
	t.Parallel()
	route := &plugin.Route{Name: "echo", Patterns: []string{"k"}, Opaque: "ECHO", Impl: echo{}}
	r := hosttest.StartOn(t, hosttest.Site{Router: plugin.New([]*plugin.Route{route}, nil)})
	testkit.Must(r.Keys.Pin(t.Context(), "k", keys.Options{}))
	req := signedByK(t, r)
	wantVerdict(t, r, "as signed", req, "")
	changed := req
	changed.Message = []byte("another")
	wantVerdict(t, r, "another message", changed, certificate.BadSignature)
	_, err := r.Another(t).Verifier.Verify(t.Context(), &req)
	hosttest.WantError(t, err, interceptor.Unavailable, "only its interceptor can verify")
	testkit.Must(r.Keys.Revoke(t.Context(), "k", "", ""))
	wantVerdict(t, r, "revoked", req, certificate.RevokedKey)
}

func TestALargeBlobVerifiesUnderKeysOfTwoAlgorithms(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	blob := strings.Repeat("x", 200<<10)
	signatures := map[string][]byte{}
	for i, algorithm := range []interceptor.Algorithm{interceptor.Ed25519, interceptor.ECDSAP256} {
		key := testkit.Must(r.Keys.Generate(t.Context(), "k", keys.Options{Algorithm: algorithm, Rotate: i > 0}))
		signatures[key.ID] = testkit.Must(r.Signer.SignStream(t.Context(), &api.SignRequest{Identity: "k", Subject: ""}, strings.NewReader(blob))).Bytes
	}
	for id, signature := range signatures {
		hosttest.Equal(t, "the key", testkit.Must(r.Verifier.VerifyBlob(t.Context(), "k", "", strings.NewReader(blob), signature)).ID, id)
		_, err := r.Verifier.VerifyBlob(t.Context(), "k", "", strings.NewReader(blob+"x"), signature)
		hosttest.Equal(t, "a longer blob is rejected", keys.IsRejection(err), true)
	}
}
