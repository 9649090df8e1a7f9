package main

import (
	"net/http"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestOneRSAKeyWithSeveralAlgorithms(t *testing.T) {
	testkit.Tool(t, "ssh-keygen")
	testkit.Tool(t, "openssl")
	atEachDesk(t, func(t *testing.T, d *desk) {
		d.keeper.run("key", "generate", "k", "--rsa-bits", "2048", "--algorithm", "RSA-PSS-SHA256", "--algorithm", "rsa-pkcs1-sha512")
		if d.url != "" {
			d.says(0, "RSA-PSS-SHA256,RSA-PKCS1-SHA512", "key", "pin", "k")
		}
		d.write("blob", strings.Repeat("large", 20_000))
		d.says(0, "(RSA-PSS-SHA256)", "sign-blob", "blob", "-i", "k")
		d.says(0, "RSA-PSS-SHA256", "verify-blob", "blob", "-i", "k")
		d.says(0, "(RSA-PKCS1-SHA512)", "sign-blob", "blob", "-i", "k", "--algorithm", "RSA-PKCS1-SHA512")
		d.says(0, "RSA-PKCS1-SHA512", "verify-blob", "blob", "-i", "k")
		d.sh(`sealhost key show k --format pem > k.pem; openssl dgst -sha512 -verify k.pem -signature blob.sig blob
			sealhost key show k --format ssh > k.pub; cp blob file
			sealhost ssh-agent -i k -- ssh-keygen -Y sign -n file -f k.pub file; ssh-keygen -Y check-novalidate -n file -s file.sig < file`)

		const cosign = `sigstore-kms-sealhost v1 '{"initOptions": {"keyResourceID": "k"}, "methodName": "signMessage", "signMessage": {"signOptions": {}}}' < blob`
		const more = "RSA-PSS-SHA256,RSA-PKCS1-SHA512,RSA-PKCS1-SHA256"
		d.shFails(cosign, "sealhost key pin k --algorithm "+more)
		d.says(exitFailed, more, "sign-blob", "blob", "-i", "k", "--algorithm", "RSA-PKCS1-SHA256")
		d.says(exitFailed, "make another key", "sign-blob", "blob", "-i", "k", "--algorithm", "ED25519")
		if signed := len(d.keeper.blobEntries("k")); signed != 3 {
			t.Errorf("%d signatures, want 3", signed)
		}
		d.keeper.run("key", "pin", "k", "--algorithm", more)
		d.run("key", "pin", "k")
		d.sh(cosign)
	})
}

func TestAPinGainsAlgorithmsAndLosesNone(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.configure("[audit]\nidentity = \"notary\"")
	w.run("key", "generate", "notary")
	w.says(exitUsage, "only an RSA key", "key", "generate", "k", "--algorithm", "RSA-PSS-SHA256", "--algorithm", "ED25519")
	w.run("key", "generate", "k", "--rsa-bits", "2048", "--algorithm", "RSA-PSS-SHA256,RSA-PKCS1-SHA384,RSA-PSS-SHA256")
	w.says(0, "k: RSA-PSS-SHA256,RSA-PKCS1-SHA384 ", "key", "pin", "k")
	for _, fewer := range []string{"RSA-PSS-SHA256", "RSA-PKCS1-SHA384,RSA-PSS-SHA256", "RSA-PSS-SHA256,RSA-PKCS1-SHA256"} {
		w.says(exitUsage, "its signatures depend on that", "key", "pin", "k", "--algorithm", fewer)
	}
	w.write("blob", strings.Repeat("large", 20_000))
	w.run("sign-blob", "blob", "-i", "k", "--algorithm", "RSA-PKCS1-SHA384")
	w.run("audit", "checkpoint")
	w.write("proof", w.run("audit", "prove", "--signature", "blob.sig"))
	w.says(0, "on record", "verify-blob", "blob", "-i", "k", "--proof", "proof")

	// Whoever pinned only one algorithm takes no other.
	w.write("k.pem", w.run("key", "show", "k"))
	w.run("key", "import", "one", "--public-key", "k.pem")
	w.says(exitFailed, "pinned with RSA-PSS-SHA256", "verify-blob", "blob", "-i", "one")
	w.run("key", "import", "two", "--public-key", "k.pem", "--algorithm", "RSA-PSS-SHA256", "--algorithm", "RSA-PKCS1-SHA384")
	w.run("verify-blob", "blob", "-i", "two")

	w.says(0, "k: RSA-PSS-SHA256,RSA-PKCS1-SHA384 ", "key", "rotate", "k", "--generate")
	w.says(0, "k: RSA-PSS-SHA512 ", "key", "rotate", "k", "--generate", "--algorithm", "RSA-PSS-SHA512")
	w.run("verify-blob", "blob", "-i", "k")
}

func TestABackEndThatFixesItsAlgorithmSaysSo(t *testing.T) {
	t.Parallel()
	d := newRemoteDesk(t)
	d.keeper.run("key", "generate", "k", "--rsa-bits", "2048", "--algorithm", "RSA-PKCS1-SHA256")
	d.says(exitUsage, "only with RSA-PKCS1-SHA256, and not with RSA-PSS-SHA256", "key", "pin", "k", "--algorithm", "RSA-PKCS1-SHA256,RSA-PSS-SHA256")

	s := &site{workspace: d.keeper, server: &serving{url: d.url}, client: newSigningClient("k", strings.TrimSpace(d.keeper.read("ci.token")))}
	for algorithm, want := range map[string]int{"rsa-pkcs1-sha256": http.StatusOK, "RSA-PSS-SHA256": http.StatusForbidden, "RSA": http.StatusBadRequest} {
		if status, answer := s.ask("/v1/sign", `{"identity": "k", "data": "", "algorithm": "`+algorithm+`"}`); status != want {
			t.Errorf("%s: %d %s", algorithm, status, answer)
		}
	}
}
