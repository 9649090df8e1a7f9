package pgp

import (
	"bufio"
	"bytes"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/x509"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/cryptotest"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/clearsign"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// A keeper does a host's part, with a key in memory.
type keeper struct {
	api.Signing
	private crypto.Signer
	key     *registry.Key
}

func newKeeper(t testing.TB, algorithm interceptor.Algorithm, private crypto.Signer) *keeper {
	k := &keeper{private: private}
	k.key = testkit.Must(registry.NewKey(testkit.Must(x509.MarshalPKIXPublicKey(private.Public())), algorithm, nil))
	plan := testkit.Must(Plan("k", k.key, api.PGPChange{UserIDs: []string{"Åse <a@example.com>"}}))
	testkit.OK(t, Certify(t.Context(), k, "k", k.key, plan))
	k.key.PGP = plan
	return k
}

func newEdKeeper(t testing.TB) *keeper {
	return newKeeper(t, interceptor.Ed25519, ed25519.NewKeyFromSeed(make([]byte, 32)))
}

func (k *keeper) SigningKey(context.Context, string, interceptor.Purpose, string) (*registry.Key, error) {
	return k.key, nil
}

func (k *keeper) Sign(_ context.Context, req *api.SignRequest) (sig *api.Signature, err error) {
	c := &Completion{Payload: req.Payload}
	if req.OpenPGP != nil {
		if c, err = Complete("k", k.key, req.OpenPGP, time.Now()); err != nil {
			return nil, err
		}
	}
	return &api.Signature{Bytes: testkit.Must(req.Algorithm.Sign(k.private, c.Payload)), OpenPGPSuffix: c.Suffix}, nil
}

func (k *keeper) signed(form Form, file string) []byte {
	var out bytes.Buffer
	testkit.Must(Sign(context.Background(), k, api.SignRequest{}, form, strings.NewReader(file), &out))
	return out.Bytes()
}

// accepts reports whether our reader takes a signature. A cleartext one needs no file.
func (k *keeper) accepts(signature []byte, file string) bool {
	s, d, err := ReadClear(bytes.NewReader(signature))
	if !IsClear(bufio.NewReader(bytes.NewReader(signature))) {
		if s, err = ReadDetached(signature); s != nil && err == nil {
			d, err = s.Hash(strings.NewReader(file))
		}
	}
	if s == nil || err != nil {
		return false
	}
	payload, err := s.Payload(d)
	return err == nil && slices.ContainsFunc(s.Readings(), func(raw []byte) bool { return s.Algorithm().Verify(k.key.Public(), payload, raw) })
}

// Numbers lose their leading zeros, which one signature in some hundred has.
func TestAnotherLibraryAndOurReaderTakeEachSignature(t *testing.T) {
	cryptotest.SetGlobalRandom(t, 1)
	curve := func(c elliptic.Curve) crypto.Signer { return testkit.Must(ecdsa.GenerateKey(c, nil)) }
	for _, k := range []*keeper{
		newEdKeeper(t), newKeeper(t, interceptor.ECDSAP256, curve(elliptic.P256())), newKeeper(t, interceptor.ECDSAP384, curve(elliptic.P384())),
		newKeeper(t, interceptor.ECDSAP521, curve(elliptic.P521())), newKeeper(t, interceptor.RSAPKCS1SHA512, testkit.Must(rsa.GenerateKey(nil, 2048))),
	} {
		ring := testkit.Must(openpgp.ReadArmoredKeyRing(bytes.NewReader(testkit.Must(Certificate("k", k.key)))))
		if !bytes.Equal(ring[0].PrimaryKey.Fingerprint, k.key.PGP.Fingerprint[:]) {
			t.Errorf("%s: the fingerprints differ", k.key.Algorithm)
		}
		for i, longest, short := 0, 0, false; !short; i++ {
			file := fmt.Sprint("file ", i)
			signature := k.signed(Binary, file)
			short, longest = len(signature) < longest, max(longest, len(signature))
			if i > 0 && !short {
				continue
			}
			testkit.Must(openpgp.CheckDetachedSignature(ring, strings.NewReader(file), bytes.NewReader(signature), nil))
			if !k.accepts(signature, file) || k.accepts(signature, file+" ") {
				t.Errorf("%s: our reader is wrong on %x", k.key.Algorithm, signature)
			}
		}
		block, _ := clearsign.Decode(k.signed(Clear, "- a \r\n\n-b"))
		testkit.Must(block.VerifySignature(ring, nil))
	}
}

func TestNoByteOfASignatureCanChange(t *testing.T) {
	k := newEdKeeper(t)
	signature := k.signed(Binary, "file")
	for bit := range 8 * len(signature) {
		changed := bytes.Clone(signature)
		if changed[bit/8] ^= 1 << (bit % 8); k.accepts(changed, "file") {
			t.Errorf("bit %d can change", bit)
		}
	}
}

func TestSignaturesAsPeopleSaveThem(t *testing.T) {
	k := newEdKeeper(t)
	detached, cleartext := string(k.signed(Armoured, "file")), string(k.signed(Clear, "one\n-two\n"))
	for _, text := range []string{detached, cleartext} {
		for _, saved := range []string{
			text, "\uFEFF" + text, "\n\n" + text + "\n\n", strings.TrimSpace(text), strings.ReplaceAll(text, "\n", " \r\n"),
			strings.Replace(text, beginSignature, beginSignature+"\nComment: ours", 1),
		} {
			if !k.accepts([]byte(saved), "file") {
				t.Errorf("refused:\n%s", saved)
			}
		}
	}
	for _, forged := range []string{
		"unsigned\n" + cleartext, cleartext + "unsigned\n", cleartext + cleartext, cleartext + detached, detached + detached,
		strings.Replace(cleartext, "\n\n", "\nComment: unsigned\n\n", 1), strings.Replace(cleartext, "one", "one\n", 1),
		strings.Replace(cleartext, "- -two", "-two", 1), strings.Replace(cleartext, "SHA256", "SHA512", 1),
		strings.Split(cleartext, beginSignature)[0] + string(k.signed(Armoured, "one\r\n-two")),
	} {
		if k.accepts([]byte(forged), "file") {
			t.Errorf("accepted:\n%s", forged)
		}
	}
}

func TestAPlanHasItsLimits(t *testing.T) {
	key := newEdKeeper(t).key
	past, far := time.Now().Add(-time.Minute), time.Date(2107, 1, 1, 0, 0, 0, 0, time.UTC)
	for cause, wish := range map[string]api.PGPChange{
		"is no user ID":   {UserIDs: []string{"a\nb"}},
		"limit of 8":      {UserIDs: strings.Fields("1 2 3 4 5 6 7 8")},
		"needs a user ID": {Replace: true},
		"would change it": {Created: past},
		"1970 to now":     {Created: far, Replace: true, UserIDs: []string{"a"}},
		"is not from now": {Expires: &past},
		"to 2106":         {Expires: &far},
	} {
		if _, err := Plan("k", key, wish); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}

func TestAHostChecksWhatItCompletes(t *testing.T) {
	key, now := newEdKeeper(t).key, time.Now()
	req := testkit.Must(request(strings.NewReader("file"), crypto.SHA256, false, io.Discard))
	key.PGP.Expires = now.Add(time.Second)
	testkit.Must(Complete("k", key, req, now))
	if _, err := Complete("k", key, req, key.PGP.Expires); err == nil || !strings.Contains(err.Error(), "expired") {
		t.Errorf("at the expiry: %v", err)
	}
	req.SHA256[0]++
	if _, err := Complete("k", key, req, now); err == nil || !strings.Contains(err.Error(), "sha256 is not") {
		t.Errorf("with another file's SHA-256: %v", err)
	}
}

func FuzzRead(f *testing.F) {
	k := newEdKeeper(f)
	for _, form := range []Form{Binary, Armoured, Clear} {
		f.Add(k.signed(form, "-file"))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if !bytes.Contains(data, []byte(beginMessage)) && k.accepts(data, "another file") {
			t.Error("it is taken for another file")
		}
		if _, d, err := ReadClear(bytes.NewReader(data)); err == nil && k.accepts(data, "") && CheckName(strings.NewReader("-file"), d.Name()) != nil {
			t.Error("it is taken with another text")
		}
	})
}
