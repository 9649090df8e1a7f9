package gcpkms

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/conformance"
	"github.com/sealhost/sealhost/plugins/internal/cloudtest"
	"github.com/sealhost/sealhost/testdata/clouds"
	"github.com/sealhost/sealhost/testdata/testkit"
)

const (
	p256    = "EC_SIGN_P256_SHA256"
	keyName = clouds.KeyRing + "/cryptoKeys/k"
)

var message = []byte("hello")

// start returns a fake, and a plugin with the given further settings.
func start(t *testing.T, more string) (*clouds.Google, *Interceptor) {
	fake := clouds.StartGoogle(t)
	fake.Setenv(t)
	return fake, restart(t, fake, more)
}

func restart(t *testing.T, fake *clouds.Google, more string) *Interceptor {
	return cloudtest.Configure(t, New(), fmt.Sprintf(`{%s "key_ring": %q, "endpoint": %q}`, more, clouds.KeyRing, fake.Endpoint))
}

func current(t *testing.T, p *Interceptor) (*interceptor.PublicKey, error) {
	return p.PublicKey(t.Context(), &interceptor.KeyRequest{Identity: "k"})
}

func wantVersions(t *testing.T, fake *clouds.Google, id string, want ...string) {
	t.Helper()
	if got := fake.Versions(id); !slices.Equal(got, want) {
		t.Errorf("%s has the versions %q, want %q", id, got, want)
	}
}

func wantSigner(t *testing.T, p *Interceptor, pin *interceptor.PublicKey, number int) {
	t.Helper()
	proof := cloudtest.Sign(t, p, pin, cloudtest.Request("k", pin, message)).Proof
	if want := fmt.Sprint(keyName, "/cryptoKeyVersions/", number); proof["key_version"] != want {
		t.Errorf("signed by %s, want %s", proof["key_version"], want)
	}
}

func TestConformance(t *testing.T) {
	lacking := []interceptor.Algorithm{interceptor.ECDSAP521, interceptor.RSAPSSSHA384, interceptor.RSAPKCS1SHA384}
	for _, algorithm := range interceptor.Algorithms() {
		t.Run(string(algorithm), func(t *testing.T) {
			_, p := start(t, "")
			if slices.Contains(lacking, algorithm) {
				_, err := p.GenerateKey(t.Context(), &interceptor.GenerateRequest{Identity: "k", Algorithm: algorithm})
				cloudtest.Fails(t, err, interceptor.Unsupported, string(algorithm), "P-256")
				return
			}
			conformance.Test(t, p, conformance.Options{Identity: "k", Generate: algorithm, SkipLargest: algorithm != interceptor.Ed25519})
		})
	}
}

func TestKeysMadeElsewhere(t *testing.T) {
	for _, c := range []struct {
		name, level string
		algorithm   interceptor.Algorithm
		limit       int
	}{
		{"EC_SIGN_ED25519", "SOFTWARE", interceptor.Ed25519, 64 << 10},
		{"EC_SIGN_ED25519", "HSM", interceptor.Ed25519, 8 << 10},
		{"RSA_SIGN_PKCS1_2048_SHA256", "HSM", interceptor.RSAPKCS1, 0},
		{"PQ_SIGN_ML_DSA_65", "SOFTWARE", interceptor.MLDSA65, 64 << 10},
		{"PQ_SIGN_ML_DSA_87_EXTERNAL_MU", "SOFTWARE", interceptor.MLDSA87, 0},
	} {
		for _, entry := range []string{"k", keyName + "/cryptoKeyVersions/1"} {
			fake, p := start(t, fmt.Sprintf(`"keys": {"k": %q},`, entry))
			fake.AddVersion("k", c.name, c.level)
			pin := testkit.Must(current(t, p))
			if pin.Algorithm != c.algorithm {
				t.Errorf("%s is pinned for %s", c.name, pin.Algorithm)
			}
			if pin.MaxMessage != c.limit {
				t.Errorf("%s in %s has the limit %d", c.name, c.level, pin.MaxMessage)
			}
			proof := cloudtest.Sign(t, p, pin, cloudtest.Request("k", pin, make([]byte, max(c.limit, 1)))).Proof
			if proof["protection_level"] != c.level {
				t.Errorf("%s has the proof %v", c.name, proof)
			}
			if entry != "k" && fake.Calls("ListCryptoKeyVersions") > 0 {
				t.Error("a version that the settings name was looked for in a list")
			}
		}
	}
}

func TestWhatAVersionCannotSign(t *testing.T) {
	fake, p := start(t, "")
	pin := cloudtest.Generate(t, p, "k", interceptor.Ed25519)
	_, err := p.Sign(t.Context(), cloudtest.Request("k", pin, make([]byte, 64<<10+1)))
	cloudtest.Fails(t, err, interceptor.Unsupported, "at most 65536 bytes", "--prehash")

	pin = cloudtest.Generate(t, p, "rsa", interceptor.RSAPSS)
	if only := interceptor.JoinAlgorithms(pin.Only); only != "RSA-PSS-SHA256" {
		t.Errorf("it could be pinned with %q", only)
	}
	pin.Algorithm = interceptor.RSAPKCS1
	_, err = p.Sign(t.Context(), cloudtest.Request("rsa", pin, message))
	cloudtest.Fails(t, err, interceptor.Invalid, "only with RSA-PSS-SHA256")

	fake.AddVersion("k", "EC_SIGN_SECP256K1_SHA256", "HSM")
	_, err = current(t, p)
	cloudtest.Fails(t, err, interceptor.Unsupported, "SECP256K1")
	if n := fake.Calls("AsymmetricSign"); n != 0 {
		t.Errorf("Cloud KMS was asked for %d signatures", n)
	}
}

func TestThePinChoosesTheVersion(t *testing.T) {
	fake, p := start(t, "")
	first := cloudtest.Generate(t, p, "k", interceptor.ECDSAP256)
	for range 10 {
		fake.AddVersion("k", p256, "SOFTWARE")
	}
	fake.SetState("k", 11, "PENDING_GENERATION")
	fake.SetState("k", 5, "DESTROYED")
	p = restart(t, fake, "")
	wantSigner(t, p, first, 1)
	wantSigner(t, p, testkit.Must(current(t, p)), 10)

	before := fake.Calls("")
	wantSigner(t, p, first, 1)
	if n := fake.Calls("") - before; n != 1 {
		t.Errorf("a second signature took %d calls", n)
	}

	fake.SetState("k", 1, "DISABLED")
	_, err := p.Sign(t.Context(), cloudtest.Request("k", first, message))
	cloudtest.Fails(t, err, interceptor.Invalid, "DISABLED", "enable")
	_, err = restart(t, fake, "").Sign(t.Context(), cloudtest.Request("k", first, message))
	cloudtest.Fails(t, err, interceptor.Invalid, "no usable version", "sealhost key rotate k")

	second := testkit.Must(current(t, restart(t, fake, `"keys": {"k": "k/cryptoKeyVersions/2"},`)))
	tied := restart(t, fake, `"keys": {"k": "k/cryptoKeyVersions/3"},`)
	_, err = tied.Sign(t.Context(), cloudtest.Request("k", second, message))
	cloudtest.Fails(t, err, interceptor.Invalid, "no usable version")
	_, err = tied.GenerateKey(t.Context(), &interceptor.GenerateRequest{Identity: "k", Algorithm: interceptor.ECDSAP256, Rotate: true})
	cloudtest.Fails(t, err, interceptor.Unsupported, "remove the version")
}

func TestAKeyWithoutAnEnabledVersionIsStillClaimed(t *testing.T) {
	for _, state := range []string{"DISABLED", "DESTROY_SCHEDULED", "GENERATION_FAILED", "PENDING_IMPORT"} {
		fake, p := start(t, "")
		fake.AddVersion("k", p256, "SOFTWARE")
		fake.SetState("k", 1, state)
		if !testkit.Must(p.CanSign(t.Context(), &interceptor.Request{Identity: "k"})) {
			t.Errorf("a key that is %s is left to the next interceptor", state)
		}
		_, err := current(t, p)
		cloudtest.Fails(t, err, interceptor.Invalid, state)
	}
}

func TestRotation(t *testing.T) {
	fake, p := start(t, `"hsm": true,`)
	first := cloudtest.Generate(t, p, "k", interceptor.ECDSAP256)
	rotate := func(algorithm interceptor.Algorithm, bits int) (*interceptor.PublicKey, error) {
		return p.GenerateKey(t.Context(), &interceptor.GenerateRequest{Identity: "k", Algorithm: algorithm, RSABits: bits, Rotate: true})
	}
	second := testkit.Must(rotate(interceptor.ECDSAP256, 0))
	if fake.Calls("UpdateCryptoKey") > 0 {
		t.Error("the key was updated though its algorithm stays")
	}
	third := testkit.Must(rotate(interceptor.RSAPKCS1, 2048))
	_, err := rotate(interceptor.RSAPSSSHA512, 2048)
	cloudtest.Fails(t, err, interceptor.Unsupported, "2048 bits", "[4096]")
	wantVersions(t, fake, "k", p256+" HSM", p256+" HSM", "RSA_SIGN_PKCS1_2048_SHA256 HSM")
	for i, pin := range []*interceptor.PublicKey{first, second, third} {
		wantSigner(t, restart(t, fake, ""), pin, i+1)
	}
}

func TestDemandForAnHSM(t *testing.T) {
	fake, p := start(t, "")
	pin := cloudtest.Generate(t, p, "k", interceptor.ECDSAP256)
	p = restart(t, fake, `"hsm": true,`)
	_, err := p.Sign(t.Context(), cloudtest.Request("k", pin, message))
	cloudtest.Fails(t, err, interceptor.Invalid, "SOFTWARE", "demand an HSM")
	_, err = p.GenerateKey(t.Context(), &interceptor.GenerateRequest{Identity: "k", Algorithm: interceptor.ECDSAP256, Rotate: true})
	cloudtest.Fails(t, err, interceptor.Invalid, "demand an HSM")
	wantVersions(t, fake, "k", p256+" SOFTWARE")
}

func TestVersionsThatAreStillBeingGenerated(t *testing.T) {
	fake, p := start(t, "")
	fake.GenerateSlowly(2)
	wantSigner(t, p, cloudtest.Generate(t, p, "k", interceptor.ECDSAP256), 1)

	fake.AddVersion("other", p256, "HSM")
	testkit.Must(p.PublicKey(t.Context(), &interceptor.KeyRequest{Identity: "other"}))

	fake.GenerateSlowly(1000)
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err := p.GenerateKey(ctx, &interceptor.GenerateRequest{Identity: "k", Algorithm: interceptor.ECDSAP256, Rotate: true})
	cloudtest.Fails(t, err, interceptor.Unavailable, "was made", "sealhost key rotate k")
	wantVersions(t, fake, "k", p256+" SOFTWARE", p256+" SOFTWARE")
}

func TestNames(t *testing.T) {
	fake, p := start(t, "")
	cloudtest.Generate(t, p, "a.b_c@pqc", interceptor.Ed25519)
	wantVersions(t, fake, "a__2eb_c__40pqc", "EC_SIGN_ED25519 SOFTWARE")
	_, err := p.GenerateKey(t.Context(), &interceptor.GenerateRequest{Identity: strings.Repeat("a", 64), Algorithm: interceptor.Ed25519})
	cloudtest.Fails(t, err, interceptor.NotFound, "over 63 characters", "under keys")

	p = restart(t, fake, `"keys": {"k": "//cloudkms.googleapis.com/projects/demo/locations/global/keyRings/none/cryptoKeys/k"},`)
	_, err = p.GenerateKey(t.Context(), &interceptor.GenerateRequest{Identity: "k", Algorithm: interceptor.Ed25519})
	cloudtest.Fails(t, err, interceptor.NotFound, "no key ring projects/demo/locations/global/keyRings/none")
}

func TestSettings(t *testing.T) {
	ring := `"key_ring": "` + clouds.KeyRing + `"`
	for config, setting := range map[string]string{
		`{}`:                                    "key_ring",
		`{"key_ring": "ci"}`:                    "key_ring",
		`{"keys": {"k": "k"}}`:                  "keys.k",
		`{` + ring + `, "keys": {"k": "../k"}}`: "keys.k",
		`{` + ring + `, "keys": {"k": "k/cryptoKeyVersions/0"}}`: "keys.k",
		`{` + ring + `, "endpoint": "http://kms.invalid"}`:       "endpoint",
		`{` + ring + `, "endpoint": "https://a:SECRET@kms"}`:     "endpoint",
	} {
		err := New().Configure(t.Context(), &interceptor.ConfigureRequest{Config: []byte(config)})
		cloudtest.Fails(t, err, interceptor.Invalid)
		if got := interceptor.SettingOf(err); got != setting {
			t.Errorf("%s: the setting at fault is %q, want %q", config, got, setting)
		}
	}
}
