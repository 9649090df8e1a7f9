package pkcs11_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/pkcs11"
	"github.com/sealhost/sealhost/softhsm"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func configure(t *testing.T, settings string) (*pkcs11.Interceptor, error) {
	p := pkcs11.New()
	t.Cleanup(func() { testkit.OK(t, p.Close()) })
	return p, p.Configure(t.Context(), &interceptor.ConfigureRequest{Config: []byte("{" + settings + "}")})
}

const absent = `"module":"/absent.so","token":"ci","pin_source":"file:/absent"`

func TestBadSettings(t *testing.T) {
	for settings, want := range map[string]string{
		``:                              "absolute path",
		`"module":"lib.so"`:             "absolute path",
		`"module":"/m.so"`:              "no token",
		`"module":"/m.so","token":"ci"`: "pin_source",
		`"module":"/m.so","token":"ci","pin_source":"s3cret"`: "pin_source",
		`"module":"/m.so","keys":{"a":"pkcs11:id=%01"}`:       "name a token",
		absent + `,"pin":"s3cret"`:                            `unknown setting "pin"`,
		absent + `,"max_sessions":2`:                          "3 or more",
		absent + `,"max_sessions":-1`:                         "3 or more",
		absent + `,"keys":{"a":"pkcs11:?pin-value=s3cret"}`:   `key "a": the URI holds a PIN`,
		absent + `,"keys":{"a":"pkcs11:token=other"}`:         `token "other" has no PIN source`,
		absent + `,"keys":{"a":"pkcs11:?module-path=/b.so"}`:  "module-path",
	} {
		_, err := configure(t, settings)
		wantError(t, err, interceptor.Invalid, want)
		if hint := interceptor.HintOf(err); hint == "" || strings.Contains(err.Error()+hint, "s3cret") {
			t.Errorf("%s: %v, hint %q", settings, err, hint)
		}
	}
}

func TestNoDeviceIsNeededUntilAKeyIs(t *testing.T) {
	p, err := configure(t, absent+`,"keys":{"listed":"pkcs11:token=ci;serial=1;id=%01"}`)
	testkit.OK(t, err)
	listed := &interceptor.Request{Identity: "listed"}
	if !testkit.Must(p.CanSign(t.Context(), listed)) || testkit.Must(p.CanVerify(t.Context(), listed)) {
		t.Error("want yes to signing and no to verifying")
	}
	_, err = p.CanSign(t.Context(), &interceptor.Request{Identity: "other"})
	wantError(t, err, interceptor.Invalid, "/absent.so")

	p, err = configure(t, `"module":"/absent.so","pin_source":"env:PIN","keys":{"listed":"pkcs11:token=ci"}`)
	testkit.OK(t, err)
	if testkit.Must(p.CanSign(t.Context(), &interceptor.Request{Identity: "other"})) {
		t.Error("claimed an identity that no token can hold")
	}
}

func TestMissingKeyIsNoButMissingTokenIsAnError(t *testing.T) {
	r := newRig(t)
	if testkit.Must(r.CanSign(t.Context(), &interceptor.Request{Identity: "hsm-prod"})) {
		t.Error("claimed a missing key")
	}
	_, err := r.PublicKey(t.Context(), &interceptor.KeyRequest{Identity: "hsm-prod"})
	wantError(t, err, interceptor.NotFound, `no key labelled "hsm-prod" on token "sealhost"`)
	if hint := interceptor.HintOf(err); !strings.Contains(hint, "sealhost key generate hsm-prod") {
		t.Errorf("hint: %q", hint)
	}
	r.settings["token"] = "typo"
	r.restart()
	wantError(t, r.sign(), interceptor.NotFound, `no token "typo"; the module shows "sealhost"`)
}

func TestModuleThatDoesNotStart(t *testing.T) {
	r := newRig(t)
	testkit.WriteFile(t, r.token.ConfigFile, "directories.tokendir = /absent\n")
	wantError(t, r.sign(), interceptor.Unavailable, "module did not start")
	testkit.OK(t, os.Remove(r.token.ConfigFile))
	wantError(t, r.sign(), interceptor.Invalid, "SOFTHSM2_CONF")
}

func TestOnlyPublicKeyMakesATrialSignature(t *testing.T) {
	r := newRig(t)
	r.settings["verify"] = true
	r.restart()
	signature := testkit.Must(r.signAs(t.Context(), "k", r.key))
	req := &interceptor.VerifyRequest{
		Request: interceptor.Request{Identity: "k"}, Payload: interceptor.Payload{Message: []byte("hello")},
		Algorithm: r.key.Algorithm, KeyID: interceptor.KeyID(r.key.SPKI), Signature: signature.Bytes,
	}
	if !testkit.Must(r.CanVerify(t.Context(), &req.Request)) || !testkit.Must(r.Verify(t.Context(), req)) {
		t.Error("a good signature did not verify")
	}
	if req.Signature = req.Signature[1:]; testkit.Must(r.Verify(t.Context(), req)) {
		t.Error("a cut signature verified")
	}
	r.wantCalls("sign", 1)
	testkit.Must(r.PublicKey(t.Context(), &interceptor.KeyRequest{Identity: "k"}))
	r.wantCalls("sign", 2)
}

func TestSeveralTokens(t *testing.T) {
	r := newRig(t)
	first := testkit.Must(r.signAs(t.Context(), "k", r.key)).Proof["token_serial"]

	// A second token, with the same label and another PIN, joins the first.
	other := softhsm.New(t)
	objects := func(token *softhsm.Token) string { return filepath.Join(filepath.Dir(token.ConfigFile), "objects") }
	folder := testkit.Must(os.ReadDir(objects(other)))[0].Name()
	testkit.OK(t, os.Rename(filepath.Join(objects(other), folder), filepath.Join(objects(r.token), folder)))
	second := strings.ReplaceAll(folder, "-", "")[16:] // how SoftHSM derives a serial number

	r.restart()
	wantError(t, r.sign(), interceptor.Invalid, "2 tokens match")

	r.settings["serial"] = first
	r.settings["keys"] = map[string]string{
		"there": "pkcs11:serial=" + second + ";object=k?pin-source=" + other.PINFile,
		"here":  "pkcs11:manufacturer=SoftHSM%20project;object=k",
		"model": "pkcs11:model=other;object=k",
	}
	r.restart()
	key := r.generate("there")
	for range 2 {
		if got := testkit.Must(r.signAs(t.Context(), "there", key)).Proof["token_serial"]; got != second {
			t.Errorf("signed on %s", got)
		}
		testkit.Must(r.signAs(t.Context(), "here", r.key))
		testkit.OK(t, r.sign())
		r.set("failover")
	}
	r.clear("failover")
	_, err := r.signAs(t.Context(), "model", r.key)
	wantError(t, err, interceptor.NotFound, `model "other"`)
}

func TestProcessesShareAToken(t *testing.T) {
	first := newRig(t)
	var wg, resident sync.WaitGroup
	busy, stop := context.WithCancel(t.Context())
	for range 4 {
		resident.Go(func() {
			for busy.Err() == nil {
				if err := first.sign(); err != nil {
					t.Errorf("in the process that stays: %v", err)
					return
				}
			}
		})
	}
	defer resident.Wait()
	defer stop()
	for range 8 {
		r := *first
		r.Client, r.stateDir = nil, t.TempDir()
		wg.Go(func() {
			for range 8 {
				r.restart()
				if err := r.sign(); err != nil {
					t.Error(err)
				}
				testkit.OK(t, r.Close())
			}
		})
	}
	wg.Wait()
}

func TestLargestMessage(t *testing.T) {
	r := newRig(t)
	payload := interceptor.Payload{Message: make([]byte, interceptor.MaxMessage)}
	signature, err := r.Sign(t.Context(), &interceptor.SignRequest{
		Request: interceptor.Request{Identity: "k"}, Payload: payload, Algorithm: r.key.Algorithm,
	})
	testkit.OK(t, err)
	if !r.key.Algorithm.Verify(testkit.Must(interceptor.ParsePublicKey(r.key.SPKI)), payload, signature.Bytes) {
		t.Error("the signature does not verify")
	}
}
