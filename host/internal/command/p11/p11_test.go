package p11

import (
	"bytes"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"slices"
	"testing"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// keeper has one key of each kind, and fails the test if it is asked to sign what the host would refuse for its form.
type keeper struct {
	t    testing.TB
	keys map[string]crypto.Signer
}

func (k *keeper) ListKeys(context.Context) ([]api.Key, error) { return nil, nil }

func (k *keeper) Keyring(_ context.Context, identity string) (*registry.Keyring, error) {
	if k.keys[identity] == nil {
		return nil, invalid("no such key")
	}
	key, err := registry.NewKey(testkit.Must(interceptor.NewPublicKey(k.keys[identity].Public())).SPKI, "", nil)
	return &registry.Keyring{Identity: identity, Keys: []*registry.Key{key}}, err
}

func (k *keeper) Sign(_ context.Context, req *api.SignRequest) (*api.Signature, error) {
	signature, err := req.Algorithm.Sign(k.keys[req.Identity], req.Payload)
	if err != nil || (req.Algorithm.Hash() != 0 && len(req.Digest) == 0) {
		k.t.Errorf("asked for %+v: %v", req, err)
	}
	return &api.Signature{Bytes: signature}, err
}

func (r request) encode() []byte {
	parts := [][]byte{[]byte(r.identity), r.parameter, r.state, r.data}
	head := []uint64{r.operation, r.object, r.kind}
	for _, part := range parts {
		head = append(head, uint64(len(part)))
	}
	return append(testkit.Must(binary.Append(nil, binary.NativeEndian, head)), slices.Concat(parts...)...)
}

func FuzzHelper(f *testing.F) {
	keys := map[string]crypto.Signer{
		"r": testkit.Must(rsa.GenerateKey(rand.Reader, 2048)), "d": ed25519.NewKeyFromSeed(make([]byte, 32)),
		"e": testkit.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)),
	}
	state, _ := sha256.New().(resumable).MarshalBinary()
	for identity := range keys {
		for operation := range uint64(sign + 2) {
			for _, kind := range []uint64{0x1, 0xd, 0x40, 0x1041, 0x1057} {
				r := request{operation, 1, kind, identity, nil, state, ulongs(ckaClass, ulongSize, ckoPrivateKey, 0)}
				if kind == 0xd {
					r.parameter = ulongs(0x250, 2, 32)
				}
				f.Add(r.encode())
			}
		}
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		service := &keeper{t, keys}
		h := &Helper{Open: func() (Service, error) { return service, nil }, Report: func(error) {}}
		// The keys differ in each run, so the handle 1 stands for the private one.
		for identity := range keys {
			testkit.Must(h.token(t.Context(), service, identity, false)).objects()[0].handle = 1
		}
		requests, answers := 0, new(bytes.Buffer)
		for in := bytes.NewReader(stream); ; requests++ {
			if _, err := readRequest(in); err != nil {
				break
			}
		}
		h.serveLine(t.Context(), struct {
			io.Reader
			io.Writer
		}{bytes.NewReader(stream), answers})
		for range requests {
			var head [3]uint64
			testkit.OK(t, binary.Read(answers, binary.NativeEndian, head[:]))
			if got := answers.Next(int(head[2])); uint64(len(got)) != head[2] || (code(head[0]) != ckrOK && len(got) > 0) {
				t.Fatalf("the answer %v has %d bytes", head, len(got))
			}
		}
		if answers.Len() > 0 {
			t.Errorf("%d bytes answer no request", answers.Len())
		}
	})
}
