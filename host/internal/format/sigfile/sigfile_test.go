package sigfile

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func pin(public crypto.PublicKey) []*registry.Key {
	key := testkit.Must(interceptor.NewPublicKey(public))
	return []*registry.Key{testkit.Must(registry.NewKey(key.SPKI, key.Algorithm, nil))}
}

func TestSpellings(t *testing.T) {
	t.Parallel()
	want := bytes.Repeat([]byte{0xff, 0xfe, 0x0a, 0xfb}, 16) // it starts like UTF-16
	std, url := base64.StdEncoding.EncodeToString(want), base64.RawURLEncoding.EncodeToString(want)
	for _, file := range []string{
		string(want), std, url, std[:64] + "\r\n" + std[64:] + "\r\n", "\ufeff" + std, `"` + std + `"`,
		"\xff\xfe" + strings.Join(strings.Split(std, ""), "\x00") + "\x00",
		hex.EncodeToString(want), fmt.Sprintf("% X\n", want), fmt.Sprintf("EC-SHA2-256(a (1).txt)= %x\n", want),
		"vault:v12:" + std, `"vault:v1:` + url + `"`, `{"data": {"key_version": 1, "signature": "vault:v1:` + std + `"}}`,
		fmt.Sprintf(`{"algorithm": "RSA-PSS-SHA256", "signature": "%x"}`, want),
		`{"KeyId": "k", "Signature": "` + std + `"}`, `{"kid": "k", "value": "` + url + `"}`,
		`{"base64Signature": "` + std + `"}`, `{"messageSignature": {"signature": "` + std + `"}}`,
	} {
		if got := Readings([]byte(file), []interceptor.Algorithm{interceptor.Ed25519}); len(got) != 1 || !bytes.Equal(got[0], want) {
			t.Errorf("%q: got %x", file, got)
		}
	}
}

func TestPairsOnEachCurve(t *testing.T) {
	t.Parallel()
	for _, curve := range []elliptic.Curve{elliptic.P256(), elliptic.P384(), elliptic.P521()} {
		private := testkit.Must(ecdsa.GenerateKey(curve, rand.Reader))
		algorithm, message := pin(private.Public())[0].Algorithm, interceptor.Payload{Message: []byte("text")}
		r, s, err := ecdsa.Sign(rand.Reader, private, testkit.Must(algorithm.Input(message)))
		testkit.OK(t, err)
		size := (curve.Params().BitSize + 7) / 8
		pair := append(r.FillBytes(make([]byte, size)), s.FillBytes(make([]byte, size))...)
		if got := Readings(pair, []interceptor.Algorithm{algorithm}); !algorithm.Verify(private.Public(), message, got[len(got)-1]) {
			t.Errorf("%s: got %x", algorithm, got)
		}
	}
}

func TestAnOpaqueSignatureIsFirstTakenAsItIs(t *testing.T) {
	t.Parallel()
	if got := Readings([]byte("cafe"), []interceptor.Algorithm{"vendor"}); string(got[0]) != "cafe" {
		t.Errorf("got %q", got)
	}
}

func TestExplanations(t *testing.T) {
	t.Parallel()
	private, message := ed25519.NewKeyFromSeed(make([]byte, 32)), []byte("one\ntwo\n")
	sign := func(text string) string { return string(ed25519.Sign(private, []byte(text))) }
	digest, good := sha512.Sum512(message), sign(string(message))
	for file, want := range map[string]string{
		good:                                "",
		sign("other"):                       "",
		sign("one\r\ntwo\r\n"):              "other line ends",
		sign("one\ntwo"):                    "final line end",
		sign(string(digest[:])):             "SHA-512 digest as if",
		good + "\n":                         "a line end was added",
		good[:60]:                           "its 60 bytes",
		"":                                  "empty",
		"eyJhbGciOiJFZERTQSJ9..AAAA":        "JWS",
		`{"dsseEnvelope": {}}`:              "DSSE",
		`{"error": "denied"}`:               "text, but not",
		"-----BEGIN PGP MESSAGE-----":       "OpenPGP",
		strings.ToValidUTF8(good, "\uFFFD"): "saved as text",
		string(testkit.Must(private.Sign(nil, digest[:], crypto.SHA512))): "Ed25519ph",
	} {
		got := Explain([]byte(file), pin(private.Public()), bytes.NewReader(message))
		if !strings.Contains(got, want) || (want == "" && got != "") {
			t.Errorf("%q: got %q, want %q", file, got, want)
		}
	}
}

func FuzzReadings(f *testing.F) {
	f.Add([]byte(`{"data": {"signature": "vault:v1:AAAA"}}`))
	f.Add(make([]byte, 64))
	ec := testkit.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	keys := append(pin(ec.Public()), pin(ed25519.NewKeyFromSeed(make([]byte, 32)).Public())...)
	f.Fuzz(func(t *testing.T, file []byte) {
		if n := len(Readings(file, interceptor.Algorithms())); n < 1 || n > 2 {
			t.Errorf("got %d readings", n)
		}
		if got := Explain(file, keys, strings.NewReader("text")); strings.Contains(got, "the key signed") {
			t.Errorf("got %q for what no key signed", got)
		}
	})
}
