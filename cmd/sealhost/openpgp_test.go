package main

import (
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/pgtest"
)

func TestOpenPGPSignaturesVerifyAndAreOnRecord(t *testing.T) {
	atEachDesk(t, func(t *testing.T, d *desk) {
		host := d.workspace
		if d.runner {
			host = d.keeper
		}
		d.write("blob", strings.Repeat("more than a request holds\n", 50_000))
		for _, algorithm := range []interceptor.Algorithm{interceptor.Ed25519, interceptor.ECDSAP384, interceptor.RSAPKCS1} {
			id := d.newKey(algorithm)
			d.says(exitUsage, "sealhost key pgp "+id, "sign-blob", "blob", "-i", id, "--format", "pgp")
			host.run("key", "pgp", id, "--user-id", id+" <k@example.com>")
			d.says(0, "wrote blob.asc", "sign-blob", "blob", "-i", id, "--format", "pgp")
			d.run("sign-blob", "blob", "-i", id, "--format", "pgp-clear", "-o", "clear")
			d.sh(`gpg-sealhost -u $ID -b < blob > binary; echo x | cat blob - > changed; sed s/holds/held/ clear > edited`)
			d.run("verify-blob", "blob", "-i", id)
			d.run("verify-blob", "clear", "-i", id)
			d.says(exitFailed, "bad_signature", "verify-blob", "edited", "-i", id)
			d.says(exitFailed, "bad_signature", "verify-blob", "blob", "-i", id, "--signature", "edited")
			for _, signature := range []string{"blob.asc", "clear", "binary"} {
				d.run("verify-blob", "blob", "-i", id, "--signature", signature)
				d.says(exitFailed, "bad_signature", "verify-blob", "changed", "-i", id, "--signature", signature)
			}
			if found := countMatches("ok "+id+" blob", d.run("audit", "log", "--file", "blob")); found != 3 {
				t.Errorf("the file has %d entries of %s", found, id)
			}
		}
		d.says(exitFailed, "bad_signature", "verify-blob", "blob", "-i", "ED25519")
		d.shFails("gpg-sealhost -u k@example.com -b blob", "more than one key")
		d.shFails("gpg-sealhost -u ED25519 --digest-algo sha512 -b blob", "with SHA-512")
		d.shFails("gpg-sealhost --encrypt blob", "--encrypt")
		d.says(0, "BEGIN PGP PUBLIC KEY BLOCK", "key", "pgp", "ED25519", "--revocation")
	})
}

func TestOpenPGPSignaturesHaveProofs(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.configure("[audit]\nidentity = \"notary\"")
	w.run("key", "generate", "notary")
	w.write("blob", "text")
	for _, id := range []string{"ED25519", "ECDSA-P256-SHA256"} {
		w.run("key", "generate", id, "--algorithm", id)
		w.run("key", "pgp", id, "--user-id", id)
		w.run("sign-blob", "blob", "-i", id, "--format", "pgp")
		w.run("sign-blob", "blob", "-i", id, "--format", "pgp-clear", "-o", "clear")
		w.run("audit", "checkpoint")
		w.write("proof", w.run("audit", "prove", "--signature", "blob.asc"))
		w.says(0, "on record", "verify-blob", "blob", "-i", id, "--proof", "proof")
		w.says(exitFailed, "not_audited", "verify-blob", "clear", "-i", id, "--proof", "proof")
		w.write("proof", w.run("audit", "prove", "--signature", "clear"))
		w.says(0, "on record", "verify-blob", "clear", "-i", id, "--proof", "proof")
	}
}

func TestTheLifeOfAnOpenPGPCertificate(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.write("blob", "text")
	w.run("key", "generate", "k", "--algorithm", "RSA-PSS-SHA256", "--rsa-bits", "2048")
	w.says(exitFailed, "--algorithm RSA-PKCS1-SHA256", "key", "pgp", "k", "--user-id", "A")
	w.says(exitFailed, "--algorithm RSA-PKCS1-SHA256", "sign-blob", "blob", "-i", "k", "--format", "pgp")
	w.says(0, "OpenPGP", "audit", "log", "--file", "blob")
	w.run("key", "pin", "k", "--algorithm", "RSA-PSS-SHA256,RSA-PKCS1-SHA256")
	for _, bad := range []string{"A <a@b", "bad\xff"} {
		w.says(exitUsage, "no user ID", "key", "pgp", "k", "--user-id", bad)
	}
	w.says(exitUsage, "--user-id", "key", "pgp", "k")
	fingerprint := firstGroup(`([0-9A-F]{40})`, w.run("key", "pgp", "k", "--user-id", "A", "--expires", "20d"))
	w.says(0, "OpenPGP certificate expires", "doctor")
	w.says(exitFailed, "no signature with RSA-PSS", "sign-blob", "blob", "-i", "k", "--format", "pgp", "--algorithm", "RSA-PSS-SHA256")

	restore := w.backUp(".aes/keys")
	w.says(0, fingerprint, "key", "pgp", "k", "--user-id", "B")
	w.says(0, "2099-01-31", "key", "pgp", "k", "--expires", "2099-01-31")
	w.run("key", "pgp", "k", "--user-id", "A", "--expires", "2099-01-31")
	if log := w.run("audit", "log"); countMatches(`pgp k .*`+fingerprint, log) != 3 || countMatches("openpgp user ID", log) != 4 {
		t.Errorf("want three changes, and four signatures:\n%s", log)
	}
	certificate := w.run("key", "show", "k", "--format", "pgp")
	restore()
	w.says(0, certificate, "key", "show", "k", "--format", "pgp")
	w.says(exitUsage, "--replace", "key", "pgp", "k", "--created", "1700000000")
	w.run("key", "pgp", "k", "--created", "1700000000", "--replace", "--user-id", "C")
	w.says(0, `"created": "2023-11-14T22:13:20Z"`, "key", "pgp", "k", "--json")

	w.write("utf16", "a\x00")
	w.write("long", strings.Repeat("x", 19_001))
	for _, file := range []string{"utf16", "long"} {
		if out := w.exits(exitUsage, "sign-blob", file, "-i", "k", "--format", "pgp-clear", "-o", "-"); strings.Contains(out, "BEGIN") {
			t.Errorf("half of it was written:\n%s", out)
		}
	}
	w.run("sign-blob", "blob", "-i", "k", "--format", "pgp")
	certificate, keyID := w.run("key", "show", "k", "--format", "pgp"), w.blobEntries("k")[0].KeyID
	w.run("key", "rotate", "k", "--generate")
	w.says(exitUsage, "no OpenPGP certificate", "key", "show", "k", "--format", "pgp")
	w.says(0, certificate, "key", "show", "k", "--format", "pgp", "--key-id", keyID[:16])
	w.says(0, "retired", "verify-blob", "blob", "-i", "k")
	w.run("key", "revoke", "k", "--key-id", keyID)
	w.says(exitFailed, "revoked_key", "verify-blob", "blob", "-i", "k")
	w.says(exitUsage, "revoked", "key", "show", "k", "--format", "pgp", "--key-id", keyID)
}

func TestASecondTryAtAnOpenPGPSignatureUsesItsApproval(t *testing.T) {
	onBothStores(t, map[string]func(*testing.T, *pgtest.Server){"": func(t *testing.T, database *pgtest.Server) {
		g := startGuarded(t, database)
		g.request() // which puts the rules on record
		certify := []string{"key", "pgp", "k", "--user-id", "A", "--user-id", "B"}
		g.exits(exitFailed, certify...)
		for _, asked := range regexp.MustCompile(`(\w+) +local:`).FindAllStringSubmatch(g.run(g.as("lead", "list")...), -1) {
			g.approve(asked[1])
		}
		g.run(certify...)

		w := newWorkspace(t).with("SEALHOST_SERVER="+g.url, "SEALHOST_TOKEN="+g.client.token)
		w.write("file", "a release\n")
		w.write("other", "another\n")
		for _, format := range []string{"pgp", "pgp-clear"} {
			sign := []string{"sign-blob", "file", "-i", "k", "--format", format}
			id, asked := firstGroup(`approve (\w+)`, w.exits(exitFailed, sign...)), time.Now()
			g.says(exitFailed, "is not for", g.as("lead", "show", id, "--file", w.path("other"))...)
			g.approve(id, "--file", w.path("file"))
			w.says(exitFailed, "needs approval", "sign-blob", "other", "-i", "k", "--format", format)
			time.Sleep(time.Until(asked.Add(time.Second)))
			w.run(sign...)
			g.run("verify-blob", w.path("file"), "-i", "k")
		}
		if log := g.run("audit", "log", "--file", w.path("file")); countMatches(`ok k blob.*approved`, log) != 2 || countMatches(`ok k blob.*caller's word`, log) != 1 {
			t.Errorf("want two signatures, and a claim with the cleartext one:\n%s", log)
		}
		for _, body := range []string{`"openpgp": {}`, `"openpgp": {}, "data": ""`} {
			if status, answer := g.ask("/v1/sign", `{"identity": "k", `+body+`}`); status != http.StatusBadRequest {
				t.Errorf("%s: %d %s", body, status, answer)
			}
		}
		g.run("audit", "verify")
	}})
}

func TestARestoredPinSignsWithTheNewestFingerprint(t *testing.T) {
	s := newSite(t, nil)
	s.start()
	restore := s.backUp(".aes/keys")
	s.run("key", "pgp", "k", "--user-id", "A")
	restore()
	s.run("sign-blob", "blob", "-i", "k", "--format", "pgp", "--server", s.server.url, "--token-source", "file:"+s.path("ci.token"))
}
