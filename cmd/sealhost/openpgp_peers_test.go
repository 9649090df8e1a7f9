//go:build peers && linux

package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/x509"
	"encoding/base64"
	"math/rand/v2"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/ProtonMail/go-crypto/openpgp"
	pgpecdsa "github.com/ProtonMail/go-crypto/openpgp/ecdsa"

	"github.com/sealhost/sealhost/testdata/testkit"
)

// withGnuPG gives gpg a folder in which it starts no agent.
func (w *workspace) withGnuPG() {
	testkit.Tool(w.t, "gpg")
	w.env = append(w.env, "GNUPGHOME="+w.path("gnupg"))
	w.sh("mkdir -m 700 gnupg; echo no-autostart > gnupg/gpg.conf")
}

const makePackages = `
	echo 'a release' > app.tar
	mkdir -p deb/DEBIAN repo state/lists/partial && chmod 755 deb/DEBIAN
	printf 'Package: acme-app\nVersion: 1\nArchitecture: all\nMaintainer: Acme\nDescription: an app\n' > deb/DEBIAN/control
	dpkg-deb -b deb repo/app.deb
	printf 'Name: app\nVersion: 1\nRelease: 1\nSummary: an app\nLicense: none\nBuildArch: noarch\n%%description\nan app\n%%files\n' > app.spec
	rpmbuild -bb --dbpath "$PWD/rpmdb" --define "_topdir $PWD/top" --define "_tmppath $PWD" app.spec && mv top/RPMS/*/*.rpm app.rpm
	printf 'Format: 1.0\nSource: app\nVersion: 1.0\nMaintainer: Acme\n' > app_1.0.dsc
	git init -q app && git -C app config user.name CI && git -C app config user.email ci@example.com
	git -C app commit -q --allow-empty -m first
	echo "deb [signed-by=$PWD/acme.asc] copy:$PWD/repo ./" > sources.list
	cat > apt.conf <<-EOF
	Dir::Etc "$PWD"; Dir::State "$PWD/state"; Dir::Cache "$PWD/state"; APT::Sandbox::User "$(id -un)";
	Dir::Etc::Main "none";
	EOF
`

func TestPeerOpenPGPRecipes(t *testing.T) {
	t.Parallel()
	for _, tool := range []string{"sqv", "rpmsign", "rpmbuild", "apt-ftparchive", "debsign", "git"} {
		testkit.Tool(t, tool)
	}
	page := recipes("openpgp.md")
	for _, algorithm := range []string{"RSA-PKCS1-SHA256", "ECDSA-P256-SHA256", "ED25519"} {
		t.Run(algorithm, func(t *testing.T) {
			t.Parallel()
			d := newRunnerDesk(t)
			d.withGnuPG()
			d.env = append(d.env, "APT_CONFIG="+d.path("apt.conf"))
			d.keeper.sh(substitute(t, page["Make the certificate"][0], "RSA-PKCS1-SHA256", algorithm))
			d.sh(makePackages + page["Make the certificate"][1])
			subjects := []string{"openpgp user ID.*", "openpgp revocation.*", "app.tar", "Release", "Release", `git tag "v1.0" of \w+`, "app_1.0.dsc"}

			wantPhrases(t, d.sh(page["Files"][0]), `Good signature from "Acme Releases`, `blob "app.tar"`)
			d.write("changed.tar", "a releasE\n")
			d.shFails("gpg --verify app.tar.asc changed.tar", "BAD signature")
			d.shFails("sqv --keyring acme.asc app.tar.asc changed.tar")

			d.sh(page["apt repositories"][0])
			const update = "; rm -f state/lists/*Release*; apt-get update --error-on=any; apt-cache show acme-app"
			d.sh("mv repo/Release.gpg ." + update)
			d.shFails("sed -i s/^Date/date/ repo/InRelease repo/Release"+update, "BADSIG")
			d.shFails("rm repo/InRelease; mv Release.gpg repo"+update, "BADSIG")
			d.sh("sed -i s/^date/Date/ repo/Release" + update)

			wantPhrases(t, d.sh(page["git"][0]), "Good signature")
			d.shFails(`cd app; git verify-tag $(git cat-file tag v1.0 | sed 's/Release 1/Release 2/' | git mktag)`, "BAD signature")
			wantPhrases(t, d.sh(page["Debian uploads and Maven"][0]+"gpg --verify app_1.0.dsc"), "Good signature")

			if algorithm != "ECDSA-P256-SHA256" {
				subjects = append(subjects, "app.rpm")
				wantPhrases(t, d.sh(page["RPMs"][0]), "signatures OK")
				d.write("app.rpm", substitute(t, d.read("app.rpm"), "none\x00", "nonE\x00"))
				d.shFails(`rpmkeys --dbpath "$PWD/rpmdb" -Kv app.rpm`, "Signature, key ID", "BAD")
			}
			d.wantSigned("packages", subjects...)

			// A verifier takes a changed certificate over the one that it has, and then the revocation.
			d.keeper.run("key", "pgp", "packages", "--expires", "2099-01-31", "--user-id", "Acme <all@acme.example>")
			wantPhrases(t, d.sh(`sealhost key show packages --format pgp > acme.asc; sqv --keyring acme.asc app.tar.asc app.tar
				gpg --import acme.asc; gpg --list-keys; gpg --verify app.tar.asc app.tar`), "expires: 2099-01-31", `from "Acme Releases`, `aka "Acme <all`)
			wantPhrases(t, d.sh("gpg --import acme.revocation; gpg --list-keys; gpg --export > revoked.pgp"), "revoked")
			d.shFails("sqv --keyring revoked.pgp app.tar.asc app.tar", "revoked")
		})
	}
}

func TestPeerCleartextHoldsAgainstGPG(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.withGnuPG()
	w.run("key", "generate", "k")
	w.run("key", "pgp", "k", "--user-id", "K")
	w.sh("sealhost key show k --format pgp | gpg --import")
	pieces := []string{"-", "- ", "-----BEGIN PGP SIGNATURE-----", "From ", "a", "é", "\uFEFF", " ", "\t", "\n", "\n", "\r\n", "\r\n", "\r"}
	texts, random := []string{"", "\n", "a", strings.Repeat("-", 19_000)}, rand.New(rand.NewPCG(1, 2))
	for range 60 {
		var text strings.Builder
		for range random.IntN(16) {
			text.WriteString(pieces[random.IntN(len(pieces))])
		}
		texts = append(texts, text.String())
	}
	plain := func(text string) string {
		return regexp.MustCompile(`[ \t\r]*\n`).ReplaceAllString(strings.TrimSuffix(text, "\n")+"\n", "\n")
	}
	for _, text := range texts {
		w.write("text", text)
		w.sh("sealhost sign-blob text -i k --format pgp-clear; sealhost verify-blob text -i k; gpg --yes --output back --decrypt text.asc")
		if back := w.read("back"); plain(back) != plain(text) {
			t.Errorf("gpg reads %q as %q", text, back)
		}
	}
}

// Our key takes the fingerprint of gpg's, and then each verifies the other's signatures.
func TestPeerAKeyFromGPGKeepsItsFingerprint(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.withGnuPG()
	w.sh("rm gnupg/gpg.conf")
	t.Cleanup(func() { testkit.OK(t, exec.Command("gpgconf", "--homedir", w.path("gnupg"), "--kill", "all").Run()) })
	w.write("text", "- one \r\ntwo")
	listing := w.sh(`gpg --batch --passphrase '' --faked-system-time 1700000000 --quick-generate-key K nistp256 sign never
		gpg --export-secret-keys > secret.pgp; gpg --faked-system-time 1710000000 -b text; gpg --clearsign -o clear text; gpg --list-keys --with-colons`)
	secret := testkit.Must(openpgp.ReadKeyRing(strings.NewReader(w.read("secret.pgp"))))[0].PrivateKey.PrivateKey.(*pgpecdsa.PrivateKey)
	der := testkit.Must(x509.MarshalPKCS8PrivateKey(testkit.Must(ecdsa.ParseRawPrivateKey(elliptic.P256(), secret.D.FillBytes(make([]byte, 32))))))
	w.env = append(w.env, "AES_PRIVATE_KEY_K="+base64.StdEncoding.EncodeToString(der))
	w.run("key", "pin", "k")
	w.says(0, firstGroup(`fpr:+(\w+)`, listing), "key", "pgp", "k", "--user-id", "K", "--created", firstGroup(`pub(?::[^:]*){4}:(\d+)`, listing))
	w.run("verify-blob", "text", "-i", "k")
	w.run("verify-blob", "text", "-i", "k", "--signature", "clear")
	w.sh("sealhost key show k --format pgp > new.asc; sqv --keyring new.asc text.sig text")
	w.sh(`mkdir first; ln -s "$(command -v gpg-sealhost)" first/gpg; PATH=$PWD/first:$PATH; gpg -ba text; gpg --verify text.asc text`)
}
