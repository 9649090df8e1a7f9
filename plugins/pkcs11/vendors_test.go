package pkcs11_test

import (
	"bytes"
	"crypto/rsa"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func (r *rig) tryGenerate(identity string) error {
	_, err := r.GenerateKey(r.t.Context(), &interceptor.GenerateRequest{Identity: identity, Algorithm: interceptor.Ed25519})
	return err
}

// signs checks that the identity's public key is pin, and that it signs.
func (r *rig) signs(identity string, pin *interceptor.PublicKey) *interceptor.Signature {
	r.t.Helper()
	public, err := r.PublicKey(r.t.Context(), &interceptor.KeyRequest{Identity: identity})
	testkit.OK(r.t, err)
	if !bytes.Equal(public.SPKI, pin.SPKI) {
		r.t.Errorf("%s has another public key", identity)
	}
	signature, err := r.signAs(r.t.Context(), identity, pin)
	testkit.OK(r.t, err)
	return signature
}

// signAtOnce makes n signatures at the same time, and returns their errors.
func (r *rig) signAtOnce(n int, identity string, pin *interceptor.PublicKey) []error {
	var wg sync.WaitGroup
	errs := make([]error, n)
	for i := range errs {
		wg.Go(func() { _, errs[i] = r.signAs(r.t.Context(), identity, pin) })
	}
	wg.Wait()
	return errs
}

func wantHint(t *testing.T, err error, part string) {
	t.Helper()
	if hint := interceptor.HintOf(err); !strings.Contains(hint, part) {
		t.Errorf("the hint %q lacks %q", hint, part)
	}
}

func TestPublicHalfIsAsPrivateAsTheTokenWants(t *testing.T) {
	for token, tries := range map[string]int{"nshield": 1, "cloudhsm": 2} {
		t.Run(token, func(t *testing.T) {
			r := newRig(t)
			r.set(token)
			r.signs("new", r.generate("new"))
			r.wantCalls("generate", tries)
			r.wantCalls("login", 1)
		})
	}
}

func TestTokenWithoutLogin(t *testing.T) {
	r := newRig(t)
	r.set("not-private")
	wantError(t, r.tryGenerate("open"), interceptor.Unsupported, "CKA_PRIVATE is false")
	r.set("not-private")
	r.set("no-login")
	r.restart()
	key := r.generate("open")

	// Google's library takes any PIN.
	r.set("google")
	r.restart()
	r.signs("open", key)

	// Its tokens all have one serial number, which p11tool prints with the label.
	r.settings["pin_source"], r.settings["serial"] = "none", "0000000000000000"
	r.clear("calls")
	r.restart()
	r.signs("open", key)
	if testkit.Must(r.CanSign(t.Context(), &interceptor.Request{Identity: "absent"})) {
		t.Error("claimed a missing key")
	}
	wantHint(t, r.tryGenerate("new"), "gcpkms")
	r.wantCalls("login", 0)
}

func TestNoPINForATokenThatNeedsOne(t *testing.T) {
	r := newRig(t)
	r.settings["pin_source"] = "none"
	r.restart()
	wantError(t, r.sign(), interceptor.Invalid, "needs a PIN")
	r.wantCalls("login", 0)
}

func TestYubiHSM(t *testing.T) {
	r := newRig(t)
	r.set("yubihsm")
	key := r.generate("new")
	_, err := r.Sign(t.Context(), &interceptor.SignRequest{
		Request: interceptor.Request{Identity: "new"}, Payload: interceptor.Payload{Message: make([]byte, 3099)}, Algorithm: key.Algorithm,
	})
	wantError(t, err, interceptor.Unsupported, "3099 bytes")
	wantHint(t, err, "--prehash")
	r.wantCalls("sign", 2) // with its trial
	if id := r.signs("new", key).Proof["object_id"]; len(id) != 4 {
		t.Errorf("the ID %s is not of two bytes", id)
	}
	r.wantCalls("login", 1)
}

func TestLunasNameForEd25519(t *testing.T) {
	r := newRig(t)
	r.set("luna")
	r.signs("k", r.key)
	for _, err := range r.signAtOnce(16, "k", r.key) {
		testkit.OK(t, err)
	}
	r.wantCalls("pin", 0)
	r.set("failover")
	testkit.OK(t, r.sign())
}

func TestYubiKeyMakesNoKeyForItsUser(t *testing.T) {
	r := newRig(t)
	r.set("yubikey")
	err := r.tryGenerate("new")
	wantError(t, err, interceptor.Unsupported, "security officer")
	wantHint(t, err, "URI")
	r.wantCalls("generate", 1)
}

// newCard returns a rig whose identity "card" needs the PIN for every signature.
func newCard(t *testing.T) (*rig, *interceptor.PublicKey) {
	r := newRig(t)
	r.set("always-authenticate")
	key := r.generate("card")
	testkit.WriteFile(t, filepath.Join(r.faults, "calls"), "login\n") // less its trial signature
	return r, key
}

func TestAlwaysAuthenticateInEveryAlgorithm(t *testing.T) {
	r, key := newCard(t)
	r.signs("card", key)
	generate := func(algorithm interceptor.Algorithm) *interceptor.PublicKey {
		return testkit.Must(r.GenerateKey(t.Context(), &interceptor.GenerateRequest{Identity: string(algorithm), Algorithm: algorithm, RSABits: 2048}))
	}
	for _, algorithm := range []interceptor.Algorithm{interceptor.ECDSAP256, interceptor.ECDSAP384, interceptor.ECDSAP521} {
		r.signs(string(algorithm), generate(algorithm))
	}
	key = generate(interceptor.RSAPSS)
	if bits := testkit.Must(interceptor.ParsePublicKey(key.SPKI)).(*rsa.PublicKey).N.BitLen(); bits != 2048 {
		t.Errorf("the RSA key has %d bits", bits)
	}
	for _, algorithm := range interceptor.Algorithms() {
		if algorithm.IsRSA() {
			key.Algorithm = algorithm
			r.signs(string(interceptor.RSAPSS), key)
		}
	}
	r.wantCalls("pin", r.calls("sign"))
}

func TestAlwaysAuthenticateBesideOtherKeys(t *testing.T) {
	r, key := newCard(t)
	var others []error
	var wg sync.WaitGroup
	wg.Go(func() { others = r.signAtOnce(16, "k", r.key) })
	errs := r.signAtOnce(16, "card", key)
	wg.Wait()
	for _, err := range append(errs, others...) {
		testkit.OK(t, err)
	}
	r.wantCalls("pin", 16)
	r.wantCalls("login", 1)
	for _, fault := range []string{"logout", "failover"} {
		r.set(fault)
		r.signs("card", key)
	}
	if left, _ := os.ReadDir(r.stateDir); len(left) > 0 {
		t.Errorf("good signatures left %v", left)
	}
}

func TestWrongPINForASignatureIsTriedOnce(t *testing.T) {
	for name, spoil := range map[string]func(*rig){
		"the file changed":       func(r *rig) { r.writePIN("not-the-pin") },
		"the key has its own":    func(r *rig) { r.set("other-signature-pin") },
		"the card is asked late": func(r *rig) { r.set("late-pin-check") },
	} {
		t.Run(name, func(t *testing.T) {
			r, key := newCard(t)
			spoil(r)
			for range 2 {
				for _, err := range r.signAtOnce(8, "card", key) {
					wantError(t, err, interceptor.Invalid, "wrong PIN")
				}
				r.restart()
			}
			r.wantCalls("pin", 1)
			r.wantCalls("login", 1)
		})
	}
}

func TestSignatureAfterTheRightPINIsBack(t *testing.T) {
	r, key := newCard(t)
	r.set("final-try")
	_, err := r.signAs(t.Context(), "card", key)
	wantError(t, err, interceptor.Invalid, "final PIN try")
	r.wantCalls("pin", 0)
	r.clear("final-try")

	right := r.writePIN("not-the-pin")
	_, err = r.signAs(t.Context(), "card", key)
	wantError(t, err, interceptor.Invalid, "wrong PIN")
	r.writePIN(right)
	r.signs("card", key)
	r.wantCalls("login", 1)
}

func TestGoodLoginsDoNotRenewTheTriesOfASignaturePIN(t *testing.T) {
	r, key := newCard(t)
	r.set("vendor-code-for-signature")
	for range 4 {
		_, err := r.signAs(t.Context(), "card", key)
		wantError(t, err, interceptor.Unavailable, "")
		r.restart()
	}
	r.wantCalls("pin", 2)
}

func TestTokensThatShareASerialNumber(t *testing.T) {
	r := newRig(t)
	// SoftHSM shows an empty token beside its others, and here with the same serial.
	r.set("google")
	r.settings["serial"] = "0000000000000000"
	r.restart()
	testkit.OK(t, r.sign())
	r.wantCalls("login", 1)
}

func TestLabelPaddedWithNULs(t *testing.T) {
	r := newRig(t)
	r.set("nul-padded")
	r.settings["keys"] = map[string]string{"k": "pkcs11:token=" + r.token.Label + strings.Repeat("%00", 32-len(r.token.Label)) + ";object=k"}
	r.restart()
	testkit.OK(t, r.sign())
}
