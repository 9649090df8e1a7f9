package format

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"math/big"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// chainOf returns a leaf and its issuers, and the leaf's key.
func chainOf(length int, padding string) (chain [][]byte, key *registry.Key) {
	var parent *x509.Certificate
	var parentKey ed25519.PrivateKey
	for i := range length {
		own := ed25519.NewKeyFromSeed(bytes.Repeat([]byte{byte(i)}, 32))
		c := &x509.Certificate{SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: fmt.Sprint(i, padding)}}
		if parent == nil {
			parent, parentKey = c, own
		}
		chain = slices.Insert(chain, 0, testkit.Must(x509.CreateCertificate(nil, c, parent, own.Public(), parentKey)))
		parent, parentKey = c, own
	}
	return chain, testkit.Must(registry.NewKey(testkit.Must(x509.MarshalPKIXPublicKey(parentKey.Public())), "", nil))
}

func TestAnX509ChainIsFoundInAnyOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for length := 1; length < 7; length++ {
		want, key := chainOf(length, "")
		for range 10 {
			sent := &registry.Additions{X509: slices.Concat(want, want[:random.IntN(length)])}
			random.Shuffle(len(sent.X509), reflect.Swapper(sent.X509))
			if got := testkit.Must(ReadX509Chain(sent.X509PEM(), key)); !reflect.DeepEqual(got.DER(), want) || got.Unused != 0 {
				t.Fatalf("of %d it found %d, or another order", length, len(got.DER()))
			}
		}
	}
}

func TestAnX509ChainHasLimits(t *testing.T) {
	chain, key := chainOf(maxOffered+1, "")
	_, err := ReadX509Chain(slices.Concat(chain...), key)
	testkit.ErrorHas(t, err, "more than 64")
	chain, key = chainOf(3, strings.Repeat("x", 5000))
	_, err = ReadX509Chain(slices.Concat(chain...), key)
	testkit.ErrorHas(t, err, "24 KiB")
}

func FuzzX509Chain(f *testing.F) {
	chain, key := chainOf(3, "")
	f.Add((&registry.Additions{X509: chain}).X509PEM())
	f.Add(chain[0])
	wrap := func(tag byte, parts ...[]byte) []byte {
		return testkit.Must(asn1.Marshal(asn1.RawValue{Class: int(tag >> 6), Tag: int(tag & 31), IsCompound: true, Bytes: slices.Concat(parts...)}))
	}
	f.Add(wrap(0x30, []byte{6, 1, 42}, wrap(0xa0, wrap(0x30, []byte{2, 1, 1}, wrap(0x31), wrap(0x30), wrap(0xa0, chain...)))))
	f.Fuzz(func(t *testing.T, file []byte) {
		if got, err := ReadX509Chain(file, key); err == nil && !bytes.Equal(got.members[0].RawSubjectPublicKeyInfo, key.SPKI) {
			t.Error("the leaf is another key's")
		}
	})
}
