package pkcs11_test

import (
	"crypto"
	"crypto/rand"
	"sync"
	"testing"

	"github.com/eclipse-keypont/crypto11/v2"
	"github.com/eclipse-keypont/pkcs11-go/cryptoki"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/pkcs11"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestManyCallersAcrossALogout(t *testing.T) {
	f := newFixture(t)
	u := f.key("k")
	pin := f.generate(u, interceptor.ECDSAP256)
	public, req := testkit.Must(interceptor.ParsePublicKey(pin.SPKI)), request(pin, hello)
	f.signs(u, pin, hello)
	f.raw(func(lib *cryptoki.Ctx, s cryptoki.SessionHandle) { testkit.OK(t, lib.Logout(s)) })
	var wg sync.WaitGroup
	for range 32 {
		wg.Go(func() {
			for range 20 {
				signature, err := f.Sign(t.Context(), u, req)
				if err != nil || !pin.Algorithm.Verify(public, req.Payload, signature.Bytes) {
					t.Errorf("no valid signature: %v", err)
					return
				}
			}
		})
	}
	wg.Wait()
}

func TestClosedModuleStaysClosed(t *testing.T) {
	f := newFixture(t)
	m := testkit.Must(pkcs11.NewModule(pkcs11.Config{Path: f.home.Module}))
	testkit.Must(m.Has(t.Context(), f.key("k")))
	testkit.OK(t, m.Close())
	if _, err := m.Has(t.Context(), f.key("k")); interceptor.KindOf(err) != interceptor.Unavailable {
		t.Errorf("got %v", err)
	}
}

// BenchmarkSign sets a look-up and a signature beside crypto11's own key pair.
func BenchmarkSign(b *testing.B) {
	f := newFixture(b)
	u := f.key("k")
	req := request(f.generate(u, interceptor.ECDSAP256), hello)
	direct := testkit.Must(crypto11.Configure(&crypto11.Config{
		Path: u.Module, TokenLabel: u.Token.Label, Pin: testkit.Must(interceptor.ReadSecret(u.PINSource)),
	}))
	defer direct.Close()
	pair := testkit.Must(direct.FindKeyPair(nil, []byte(u.Label)))
	for name, sign := range map[string]func(){
		"Module": func() {
			testkit.Must(f.Has(b.Context(), u))
			testkit.Must(f.Sign(b.Context(), u, req))
		},
		"crypto11": func() { testkit.Must(pair.Sign(rand.Reader, make([]byte, 32), crypto.SHA256)) },
	} {
		b.Run(name, func(b *testing.B) {
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					sign()
				}
			})
		})
	}
}
