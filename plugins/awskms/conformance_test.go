package awskms

import (
	"context"
	"testing"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/conformance"
	"github.com/sealhost/sealhost/plugins/internal/cloudtest"
	"github.com/sealhost/sealhost/testdata/peers"
)

func TestConformance(t *testing.T) {
	for _, algorithm := range interceptor.Algorithms() {
		t.Run(string(algorithm), func(t *testing.T) {
			fake, p := start(t, `{"verify": true}`)
			// The fake can sign an external mu only for a message that it knows.
			expect := func(_ context.Context, req *interceptor.SignRequest, sign func() (*interceptor.Signature, error)) error {
				fake.Expect(req.Message)
				_, _ = sign() // the suite judges it
				return nil
			}
			conformance.Test(t, p, conformance.Options{Identity: "k", Generate: algorithm, Record: expect, SkipLargest: algorithm != interceptor.Ed25519})
		})
	}
}

// The emulator answers a signature that is not DER with InvalidKeyUsageException,
// which says nothing of the signature, so verifying is left to the fake.
func TestConformanceOnEmulator(t *testing.T) {
	peers.StartLocalKMS(t).Setenv(t)
	conformance.Test(t, cloudtest.Configure(t, New(), ""), conformance.Options{Identity: "k", Generate: interceptor.ECDSAP256})
}
