package signer_test

import (
	"context"
	"crypto/sha256"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// A faulty back end spoils each signature that it makes.
type faulty struct {
	*hosttest.Backend
	spoil func(*interceptor.Signature)
}

func (f faulty) Sign(ctx context.Context, req *interceptor.SignRequest) (*interceptor.Signature, error) {
	signature := testkit.Must(f.Backend.Sign(ctx, req))
	f.spoil(signature)
	return signature, nil
}

func TestAFaultyAnswerIsRecordedAndNotReleased(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(*interceptor.Signature){
		"does not verify":    func(s *interceptor.Signature) { s.Bytes[0] ^= 1 },
		"is empty":           func(s *interceptor.Signature) { s.Bytes = nil },
		"larger than 16 KiB": func(s *interceptor.Signature) { s.Bytes = make([]byte, 17<<10) },
		"is pinned with":     func(s *interceptor.Signature) { s.Algorithm = interceptor.RSAPSS },
		"is not text":        func(s *interceptor.Signature) { s.Proof = interceptor.Proof{"a": "\xff"} },
		"limit of 4 KiB":     func(s *interceptor.Signature) { s.Proof = interceptor.Proof{"a": strings.Repeat("\x00", 1000)} },
	} {
		route := &plugin.Route{Name: "hsm", Patterns: []string{"k"}, Impl: faulty{hosttest.NewBackend(), spoil}}
		r := hosttest.StartOn(t, hosttest.Site{Router: plugin.New([]*plugin.Route{route}, nil)})
		r.Generate(t, "k")
		_, err := r.SignAs(t, "k")
		hosttest.WantError(t, err, interceptor.Unavailable, want)
		hosttest.Equal(t, "outcome", r.Last(t).Outcome, audit.Failed)
		hosttest.Equal(t, "signature", r.Last(t).SignatureSHA256, "")
	}
}

func TestAVetoAndABadRequestAreEntries(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	r.Generate(t, "k")
	r.Backend.Asks.Fail(interceptor.Errorf(interceptor.Denied, "not on a Friday"))
	_, err := r.SignAs(t, "k")
	hosttest.WantError(t, err, interceptor.Denied, "not on a Friday")
	hosttest.Equal(t, "a veto's outcome", r.Last(t).Outcome, audit.Refused)
	huge := strings.Repeat("\x00", 100<<10)
	for want, req := range map[string]*api.SignRequest{
		"not a valid identity": {Identity: huge},
		"unknown purpose":      {Identity: "k", Purpose: interceptor.Purpose(huge)},
		"subject is longer":    {Identity: "k", Subject: huge},
	} {
		_, err := r.Signer.Sign(t.Context(), req)
		hosttest.WantError(t, err, interceptor.Invalid, want)
		hosttest.Equal(t, want+" is recorded", strings.Contains(r.Last(t).Error, want), true)
	}
}

func TestALargeBlobIsSignedAsADigest(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	key := testkit.Must(r.Keys.Generate(t.Context(), "k", keys.Options{Algorithm: interceptor.ECDSAP256}))
	for size, kind := range map[int]string{0: "message", 64 << 10: "message", 64<<10 + 1: "digest", 1 << 20: "digest"} {
		blob := strings.Repeat("x", size)
		signature := testkit.Must(r.Signer.SignStream(t.Context(), &api.SignRequest{Identity: "k", Subject: ""}, strings.NewReader(blob)))
		sum := sha256.Sum256([]byte(blob))
		hosttest.Equal(t, "it verifies", key.Algorithm.Verify(key.Public(), interceptor.Payload{Digest: sum[:]}, signature.Bytes), true)
		hosttest.Equal(t, "what was sent", r.Last(t).PayloadKind, kind)
	}
}

func TestABusyKeysSignaturesAreStillChecked(t *testing.T) {
	t.Parallel()
	var spoiling atomic.Bool
	route := &plugin.Route{Name: "hsm", Patterns: []string{"k"}, Impl: faulty{hosttest.NewBackend(), func(s *interceptor.Signature) {
		if spoiling.Load() {
			s.Bytes[40] ^= 1
		}
	}}}
	r := hosttest.StartOn(t, hosttest.Site{Router: plugin.New([]*plugin.Route{route}, nil)})
	r.Generate(t, "k")
	var wg sync.WaitGroup
	for range 32 {
		wg.Go(func() {
			for range 10 { // enough for the key to get its table
				if _, err := r.SignAs(t, "k"); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	spoiling.Store(true)
	_, err := r.SignAs(t, "k")
	hosttest.WantError(t, err, interceptor.Unavailable, "does not verify")
}
