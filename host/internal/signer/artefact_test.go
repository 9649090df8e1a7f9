package signer_test

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"fmt"
	"testing"

	"github.com/cloudflare/circl/sign/mldsa/mldsa65"
	"github.com/cloudflare/circl/sign/mldsa/mldsa87"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func keyOfEachAlgorithm() map[interceptor.Algorithm]crypto.Signer {
	on := func(curve elliptic.Curve) crypto.Signer { return testkit.Must(ecdsa.GenerateKey(curve, rand.Reader)) }
	rsaKey := testkit.Must(rsa.GenerateKey(rand.Reader, 2048))
	_, key65 := mldsa65.NewKeyFromSeed(&[mldsa65.SeedSize]byte{})
	_, key87 := mldsa87.NewKeyFromSeed(&[mldsa87.SeedSize]byte{})
	return map[interceptor.Algorithm]crypto.Signer{
		interceptor.Ed25519: hosttest.NewKey(), interceptor.RSAPSS: rsaKey, interceptor.RSAPKCS1: rsaKey,
		interceptor.RSAPSSSHA384: rsaKey, interceptor.RSAPSSSHA512: rsaKey, interceptor.RSAPKCS1SHA384: rsaKey, interceptor.RSAPKCS1SHA512: rsaKey,
		interceptor.ECDSAP256: on(elliptic.P256()), interceptor.ECDSAP384: on(elliptic.P384()), interceptor.ECDSAP521: on(elliptic.P521()),
		interceptor.MLDSA65: key65, interceptor.MLDSA87: key87,
	}
}

func TestAnEntryNamesItsArtefactWhateverWasSent(t *testing.T) {
	t.Parallel()
	keyOf := keyOfEachAlgorithm()
	for _, algorithm := range interceptor.Algorithms() {
		t.Run(string(algorithm), func(t *testing.T) {
			ctx, r := t.Context(), hosttest.Start(t)
			r.Backend.Put("k", keyOf[algorithm])
			testkit.Must(r.Keys.Pin(ctx, "k", keys.Options{Algorithm: algorithm}))
			for _, size := range []int{0, 32, 64 << 10, 64<<10 + 1} {
				artefact := bytes.Repeat([]byte{'a'}, size)
				digests := testkit.Must(audit.DigestFile(bytes.NewReader(artefact)))
				matches := testkit.Must(audit.Query{File: digests}.Matcher())
				check := func(how, want string) {
					t.Helper()
					e, what := r.Last(t), fmt.Sprintf("%d bytes, %s: ", size, how)
					hosttest.Equal(t, what+"artefact_sha256", e.ArtefactSHA256, want)
					hosttest.Equal(t, what+"found", matches(e), true)
					e.ArtefactSHA256 = ""
					hosttest.Equal(t, what+"found as the first release wrote it", matches(e), true)
				}
				testkit.Must(r.Signer.SignStream(ctx, &api.SignRequest{Identity: "k", Subject: "f"}, bytes.NewReader(artefact)))
				check("streamed", digests.SHA256)
				testkit.Must(r.Signer.Sign(ctx, &api.SignRequest{Identity: "k", Payload: interceptor.Payload{Message: artefact}}))
				check("whole", digests.SHA256)
				if algorithm.Hash() == 0 {
					continue
				}
				h, want := algorithm.Hash().New(), ""
				h.Write(artefact)
				if algorithm.Hash() == crypto.SHA256 {
					want = digests.SHA256
				}
				testkit.Must(r.Signer.Sign(ctx, &api.SignRequest{Identity: "k", Payload: interceptor.Payload{Digest: h.Sum(nil)}}))
				check("by digest", want)
			}
		})
	}
}
