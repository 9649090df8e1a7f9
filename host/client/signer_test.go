package client_test

import (
	"crypto"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/sealhost/sealhost/host/client"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestSignerTakesNoAnswerOnTrust(t *testing.T) {
	t.Parallel()
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	spki := testkit.Must(x509.MarshalPKIXPublicKey(key.Public()))
	shown := func(algorithm string) string {
		return fmt.Sprintf(`{"public_key": %q, "algorithm": %q, "max_message": 9}`, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: spki}), algorithm)
	}
	ofAnother := fmt.Sprintf(`{"key_id": %q, "signature": "%x"}`, interceptor.KeyID(spki), ed25519.Sign(key, []byte("another")))
	for _, c := range []struct{ key, signature, message, want string }{
		{"<html>", "", "", "bad answer"},
		{"{}", "", "", "has no public key"},
		{shown("RSA-PSS-SHA256"), "", "", "the key is for ED25519"},
		{shown("ML-DSA-65"), "", "", "the key is for ED25519"},
		{shown("ED25519"), "{}", "", "has no signature"},
		{shown("ED25519"), ofAnother, "hello", "does not verify"},
		{shown("ED25519"), "", "a long message", "at most 9"},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, map[string]string{http.MethodGet: c.key, http.MethodPost: c.signature}[r.Method])
		}))
		t.Cleanup(server.Close)
		signer, err := testkit.Must(client.New(server.URL, client.Options{})).Signer(t.Context(), "k", "")
		if err == nil {
			_, err = signer.Sign(nil, []byte(c.message), crypto.Hash(0))
		}
		testkit.ErrorHas(t, err, c.want)
	}
}
