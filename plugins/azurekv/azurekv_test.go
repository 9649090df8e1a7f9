package azurekv

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/conformance"
	"github.com/sealhost/sealhost/interceptor/ecsig"
	"github.com/sealhost/sealhost/plugins/internal/cloudtest"
	"github.com/sealhost/sealhost/testdata/clouds"
	"github.com/sealhost/sealhost/testdata/testkit"
)

var (
	message = []byte("hello")
	signing = []string{"sign", "verify"}
	p256    = clouds.AzureKey{Type: "EC", Curve: "P-256", Operations: signing}
)

// start returns a fake, and a plugin with the given further settings.
func start(t *testing.T, more string) (*clouds.Azure, *Interceptor) {
	fake := clouds.StartAzure(t)
	fake.Setenv(t)
	return fake, restart(t, fake, more)
}

func restart(t *testing.T, fake *clouds.Azure, more string) *Interceptor {
	return cloudtest.Configure(t, New(), fmt.Sprintf(`{%s "url": "%s/", "ca_cert": %q}`, more, fake.Endpoint, fake.CACert))
}

func current(t *testing.T, p *Interceptor) (*interceptor.PublicKey, error) {
	return p.PublicKey(t.Context(), &interceptor.KeyRequest{Identity: "k"})
}

func generate(t *testing.T, p *Interceptor, req interceptor.GenerateRequest) (*interceptor.PublicKey, error) {
	req.Identity = "k"
	return p.GenerateKey(t.Context(), &req)
}

func sign(t *testing.T, p *Interceptor, pin *interceptor.PublicKey) interceptor.Proof {
	t.Helper()
	return cloudtest.Sign(t, p, pin, cloudtest.Request("k", pin, message)).Proof
}

func wantVersions(t *testing.T, fake *clouds.Azure, name string, want ...string) {
	t.Helper()
	if got := fake.Versions(name); !slices.Equal(got, want) {
		t.Errorf("%s has the versions %q, want %q", name, got, want)
	}
}

func TestConformance(t *testing.T) {
	for _, algorithm := range interceptor.Algorithms() {
		t.Run(string(algorithm), func(t *testing.T) {
			_, p := start(t, `"verify": true,`)
			if algorithm.Hash() == 0 {
				_, err := generate(t, p, interceptor.GenerateRequest{Algorithm: algorithm})
				cloudtest.Fails(t, err, interceptor.Unsupported, string(algorithm), "--algorithm ECDSA-P256-SHA256")
				return
			}
			conformance.Test(t, p, conformance.Options{Identity: "k", Generate: algorithm})
		})
	}
}

func TestProof(t *testing.T) {
	fake, p := start(t, `"verify": true,`)
	id := fake.AddVersion("k", clouds.AzureKey{Type: "EC-HSM", Curve: "P-521", Operations: signing})
	pin := testkit.Must(current(t, p))
	want := interceptor.Proof{"key_version": id, "key_type": "EC-HSM", "exportable": "false", "request_id": "Sign-1"}
	if got := sign(t, p, pin); fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("the proof is %v, want %v", got, want)
	}
	cloudtest.RoundTrip(t, p, "k", pin, message)
	if n := fake.Calls("Challenge"); n != 1 {
		t.Errorf("the vault had to ask for a token %d times", n)
	}
}

func TestSignaturesSurviveTheChangeOfForm(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		key := &ecdsa.PublicKey{Curve: rapid.SampledFrom([]elliptic.Curve{elliptic.P256(), elliptic.P521()}).Draw(t, "curve")}
		size := ecsig.Size(key.Curve)
		// Leading zeros and high bits change a number's length in DER.
		joined := rapid.SliceOfN(rapid.SampledFrom([]byte{0, 1, 0x7f, 0x80, 0xff}), size, size).Draw(t, "r‖s")
		der, _ := fromService(key, joined)
		if back, ok := toService(key, der); !ok || !bytes.Equal(back, joined) {
			t.Fatalf("%x came back as %x", joined, back)
		}
	})
}

func TestADisabledKeyCanBeRotated(t *testing.T) {
	fake, p := start(t, "")
	fake.AddVersion("k", p256)
	fake.Disable("k", 0)
	if yes, err := p.CanSign(t.Context(), &interceptor.Request{Identity: "k"}); !yes || err != nil {
		t.Fatalf("it claims the identity: %v, %v", yes, err)
	}
	sign(t, p, testkit.Must(p.GenerateKey(t.Context(), &interceptor.GenerateRequest{Identity: "k", Algorithm: interceptor.ECDSAP256, Rotate: true})))
	if got := fake.Versions("k")[1]; got != "EC-HSM P-256" {
		t.Errorf("the new version is %s", got)
	}
}

func TestThePinChoosesTheVersion(t *testing.T) {
	fake, p := start(t, "")
	firstID := fake.AddVersion("k", p256)
	first := testkit.Must(current(t, p))
	var lastID string
	for range 5 {
		lastID = fake.AddVersion("k", p256)
	}
	last := testkit.Must(current(t, p))
	if got := sign(t, p, last)["key_version"]; got != lastID {
		t.Errorf("signed by %s, want the latest", got)
	}
	if fake.Calls("GetKeyVersions") > 0 {
		t.Error("the latest version was looked for in a list")
	}

	fake.Disable("k", 5)
	_, err := p.Sign(t.Context(), cloudtest.Request("k", last, message))
	cloudtest.Fails(t, err, interceptor.Invalid, "KeyDisabled", "enable")
	p = restart(t, fake, "")
	_, err = p.Sign(t.Context(), cloudtest.Request("k", last, message))
	cloudtest.Fails(t, err, interceptor.Invalid, "disabled key")
	if got := sign(t, p, first)["key_version"]; got != firstID {
		t.Errorf("signed by %s, want the first", got)
	}

	tied := restart(t, fake, fmt.Sprintf(`"keys": {"k": %q},`, firstID))
	sign(t, tied, first)
	_, err = tied.Sign(t.Context(), cloudtest.Request("k", last, message))
	cloudtest.Fails(t, err, interceptor.Invalid, "no usable version", "sealhost key rotate k")
	_, err = generate(t, tied, interceptor.GenerateRequest{Algorithm: interceptor.ECDSAP256, Rotate: true})
	cloudtest.Fails(t, err, interceptor.Unsupported, "remove the version")
}

func TestRotation(t *testing.T) {
	fake, p := start(t, "")
	_, err := generate(t, p, interceptor.GenerateRequest{Algorithm: interceptor.ECDSAP256, Rotate: true})
	cloudtest.Fails(t, err, interceptor.NotFound, "sealhost key generate k")
	pins := []*interceptor.PublicKey{cloudtest.Generate(t, p, "k", interceptor.ECDSAP256)}
	rotate := func(p *Interceptor, algorithm interceptor.Algorithm, bits int) {
		pins = append(pins, testkit.Must(generate(t, p, interceptor.GenerateRequest{Algorithm: algorithm, RSABits: bits, Rotate: true})))
	}
	rotate(restart(t, fake, `"hsm": true,`), interceptor.RSAPKCS1SHA384, 2048)
	rotate(p, interceptor.RSAPSS, 0)
	_, err = generate(t, p, interceptor.GenerateRequest{Algorithm: interceptor.RSAPSS, RSABits: 8192, Rotate: true})
	cloudtest.Fails(t, err, interceptor.Unsupported, "8192", "4096")
	wantVersions(t, fake, "k", "EC P-256", "RSA-HSM 2048", "RSA-HSM 2048")
	for _, pin := range pins {
		sign(t, restart(t, fake, ""), pin)
	}
}

func TestUnsuitableKeysAreClaimedAndNeverReplaced(t *testing.T) {
	for phrase, c := range map[string]struct {
		key  clouds.AzureKey
		kind interceptor.Kind
	}{
		"curve P-256K":    {clouds.AzureKey{Type: "EC-HSM", Curve: "P-256K", Operations: signing}, interceptor.Unsupported},
		"type oct-HSM":    {clouds.AzureKey{Type: "oct-HSM", Operations: signing}, interceptor.Unsupported},
		"not for signing": {clouds.AzureKey{Type: "EC-HSM", Curve: "P-256", Operations: []string{"verify"}}, interceptor.Unsupported},
		"demand an HSM":   {p256, interceptor.Invalid},
	} {
		fake, p := start(t, `"hsm": true,`)
		fake.AddVersion("k", c.key)
		if !testkit.Must(p.CanSign(t.Context(), &interceptor.Request{Identity: "k"})) {
			t.Errorf("%s: the key is left to the next interceptor", phrase)
		}
		_, err := current(t, p)
		cloudtest.Fails(t, err, c.kind, phrase)
		_, err = generate(t, p, interceptor.GenerateRequest{Algorithm: interceptor.ECDSAP256})
		cloudtest.Fails(t, err, interceptor.Invalid, "already has")
	}
}

func TestSoftDeletedName(t *testing.T) {
	fake, p := start(t, "")
	pin := cloudtest.Generate(t, p, "k", interceptor.ECDSAP256)
	fake.Delete("k")
	for range 2 { // with the version remembered, and forgotten
		_, err := p.Sign(t.Context(), cloudtest.Request("k", pin, message))
		cloudtest.Fails(t, err, interceptor.NotFound, "recover")
	}
	_, err := generate(t, p, interceptor.GenerateRequest{Algorithm: interceptor.ECDSAP256})
	cloudtest.Fails(t, err, interceptor.Invalid, "deleted key", "key recover", "key purge")
}

func TestIdentitiesThatDifferInCaseHaveTheirOwnKeys(t *testing.T) {
	fake, p := start(t, "")
	for identity, name := range map[string]string{"az-prod": "az-prod", "az-Prod": "az--2d--50rod", "az_prod.1": "az--5fprod--2e1"} {
		cloudtest.Generate(t, p, identity, interceptor.ECDSAP256)
		wantVersions(t, fake, name, "EC P-256")
	}
}

func TestSettings(t *testing.T) {
	t.Parallel()
	for config, setting := range map[string]string{
		`{}`:                                    "url",
		`{"url": "http://v.invalid"}`:           "url",
		`{"url": "https://v.invalid/keys/k"}`:   "url",
		`{"url": "https://a:SECRET@v.invalid"}`: "url",
		`{"url": "https://v.invalid", "keys": {"k": "a_b"}}`:                         "keys.k",
		`{"url": "https://v.invalid", "keys": {"k": "k/versions"}}`:                  "keys.k",
		`{"url": "https://v.invalid", "keys": {"k": "https://w.invalid/keys/k"}}`:    "keys.k",
		`{"url": "https://v.invalid", "keys": {"k": "https://v.invalid/secrets/k"}}`: "keys.k",
	} {
		err := New().Configure(t.Context(), &interceptor.ConfigureRequest{Config: []byte(config)})
		cloudtest.Fails(t, err, interceptor.Invalid)
		if got := interceptor.SettingOf(err); got != setting {
			t.Errorf("%s: the setting at fault is %q, want %q", config, got, setting)
		}
	}
	if !testkit.Must(newVault(settings{URL: "https://Pool.ManagedHSM.invalid:443/"})).hsm {
		t.Error("a Managed HSM would be asked for software keys")
	}
}
