package registry

import (
	"crypto/ed25519"
	"testing"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func FuzzParseKeyring(f *testing.F) {
	public, _, _ := ed25519.GenerateKey(nil)
	key := testkit.Must(NewKey(testkit.Must(interceptor.NewPublicKey(public)).SPKI, "", nil))
	f.Add(testkit.Must(Encode([]*Key{key})))
	f.Fuzz(func(t *testing.T, data []byte) {
		keys, _ := Parse(data)
		for _, k := range keys {
			if k.Opaque() == k.Algorithm.Known() || (!k.Opaque() && k.ID != interceptor.KeyID(k.SPKI)) {
				t.Fatalf("accepted %+v", k)
			}
		}
	})
}
