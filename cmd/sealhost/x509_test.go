package main

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// issueFromATestCA answers code.csr from an authority under root.pem, with the root first.
const issueFromATestCA = `
	ca() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 900 -addext keyUsage=keyCertSign,cRLSign "$@"; }
	ca -keyout root.key -out root.pem -subj '/CN=Test Root'
	ca -keyout issuing.key -out issuing.pem -subj '/CN=Test Issuing' -CA root.pem -CAkey root.key
	printf 'keyUsage=digitalSignature\nextendedKeyUsage=codeSigning,serverAuth,emailProtection\n' > leaf.cnf
	openssl x509 -req -in code.csr -copy_extensions copy -extfile leaf.cnf -CA issuing.pem -CAkey issuing.key -days 400 -out leaf.pem
	openssl crl2pkcs7 -nocrl -certfile root.pem -certfile leaf.pem -certfile issuing.pem -outform DER -out from-the-ca.p7b
`

func TestX509ChainsAsCAsSendThem(t *testing.T) {
	t.Parallel()
	testkit.Tool(t, "openssl")
	w := newWorkspace(t)
	w.run("key", "generate", "code", "--algorithm", "ECDSA-P256-SHA256")
	w.run("key", "generate", "other")
	w.says(exitUsage, "sealhost key x509 code", "key", "show", "code", "--format", "x509")
	w.sh(`sealhost csr -i code --subject CN=Acme > code.csr` + issueFromATestCA + `
		cat issuing.pem root.pem leaf.pem issuing.pem > shuffled.pem
		openssl pkcs7 -inform DER -in from-the-ca.p7b -out bundle.pem
		sed s/PKCS7/CERTIFICATE/ bundle.pem > windows.p7b
		openssl pkcs7 -in bundle.pem -print_certs | sed 's/$/\r/' > printed.pem
		base64 from-the-ca.p7b > bundle.b64
		for c in root issuing leaf; do openssl x509 -in $c.pem -outform DER -out $c.der; done
		cat root.der leaf.der issuing.der > all.der
		echo | cat from-the-ca.p7b - > line-end.p7b
		cat leaf.pem root.pem | openssl cms -sign -stream -in code.csr -signer issuing.pem -inkey issuing.key -certfile /dev/stdin -outform DER -out streamed.p7b
		ca -keyout old.key -out old.pem -subj '/CN=Old Root' -days 5
		openssl req -x509 -key root.key -subj '/CN=Test Root' -days 4000 -CA old.pem -CAkey old.key | cat - old.pem shuffled.pem > crossed.pem
		openssl req -x509 -key root.key -subj '/CN=Test Issuing' | cat - leaf.pem > impostor.pem
		openssl x509 -req -in code.csr -CA issuing.pem -CAkey issuing.key -days 20 -out renewed.pem
		cat leaf.pem renewed.pem > both.pem; cat leaf.pem root.key > secret.pem; head -n -2 shuffled.pem > cut.pem`)
	shows := func(files ...string) {
		t.Helper()
		want := w.sh("cat " + strings.Join(files, " "))
		if got := w.run("key", "show", "code", "--format", "x509"); got != want {
			t.Errorf("got\n%s\nwant %v", got, files)
		}
	}
	for _, file := range []string{"from-the-ca.p7b", "shuffled.pem", "bundle.pem", "windows.p7b", "printed.pem", "bundle.b64", "all.der", "line-end.p7b", "streamed.p7b", "crossed.pem"} {
		w.says(0, "chain of 3 for CN=Acme", "key", "x509", "code", file)
		shows("leaf.pem", "issuing.pem", "root.pem")
	}
	if entries := countMatches(`x509 code .*"CN=Acme"`, w.run("audit", "log")); entries != 1 {
		t.Errorf("the same chain has %d entries", entries)
	}
	for file, cause := range map[string]string{
		"root.pem": "is for the pinned key", "both.pem": "more than one", "secret.pem": "private key", "cut.pem": "cut short", "code.csr": "found no X.509",
	} {
		w.says(exitUsage, cause, "key", "x509", "code", file)
	}
	w.says(exitUsage, "is for the pinned key", "key", "x509", "other", "leaf.pem")
	w.says(exitUsage, "either", "key", "x509", "code")
	w.says(exitUsage, "days", "key", "x509", "code", "--self-sign", "CN=a")
	w.says(exitUsage, "from 1 to", "key", "x509", "code", "--self-sign", "CN=a", "--days", "0")
	shows("leaf.pem", "issuing.pem", "root.pem")
	w.says(0, "left out 1", "key", "x509", "code", "impostor.pem")
	w.run("key", "x509", "code", "leaf.der")
	shows("leaf.pem")

	if strings.Contains(w.run("doctor"), "X.509") {
		t.Error("doctor warns a year ahead")
	}
	day := firstGroup(`expires on (\S+)`, w.run("key", "x509", "code", "renewed.pem"))
	w.says(0, "warn  key code: its X.509 chain expires on "+day, "doctor")
	w.says(0, day, "key", "list")
	w.says(0, "pinned bundled: ECDSA-P256-SHA256", "key", "import", "bundled", "--public-key", "from-the-ca.p7b")
}

func TestX509ChainsLiveWithThePin(t *testing.T) {
	onBothStores(t, map[string]func(*testing.T, *pgtest.Server){"": func(t *testing.T, database *pgtest.Server) {
		g := startGuarded(t, database)
		g.run("key", "generate", "app", "--algorithm", "RSA-PKCS1-SHA256", "--rsa-bits", "2048")
		runner := newWorkspace(t).with("SEALHOST_SERVER="+g.url, "SEALHOST_TOKEN="+g.client.token)
		front := g.runner("0s", "app", "notary")
		leafOn := func(w *workspace) *x509.Certificate {
			block, _ := pem.Decode([]byte(w.run("key", "show", "app", "--format", "x509")))
			return testkit.Must(x509.ParseCertificate(block.Bytes))
		}

		g.run("key", "x509", "app", "--self-sign", "CN=First", "--days", "10000")
		g.run("key", "x509", "app", "--self-sign", "CN=Second,O=Acme", "--days", "10")
		g.run("key", "pin", "app", "--algorithm", "RSA-PKCS1-SHA256", "--algorithm", "RSA-PSS-SHA256")
		g.eventually("the server's look at the pin", func() bool { return strings.Contains(runner.run("key", "list"), "RSA-PSS-SHA256") })
		leaf := leafOn(runner)
		testkit.OK(t, leaf.CheckSignature(leaf.SignatureAlgorithm, leaf.RawTBSCertificate, leaf.Signature))
		if left := time.Until(leaf.NotAfter).Hours() / 24; leaf.Subject.CommonName != "Second" || leaf.IsCA || left < 9.9 || left > 11 {
			t.Errorf("the leaf is for %s, until %s", leaf.Subject, leaf.NotAfter)
		}
		g.wantSignatures("app", 2)
		runner.says(0, "X.509 chain expires", "doctor")
		g.shows("/metrics", fmt.Sprintf(`sealhost_x509_expiry_timestamp_seconds{identity="app"} %g`, float64(leaf.NotAfter.Unix())))

		front.says(0, "amended app", "key", "sync", "--server", g.url, "--notary", "notary")
		front.run("sign-blob", "blob", "-i", "app", "--algorithm", "rsa-pss-sha256")
		if !leafOn(front).Equal(leaf) || strings.Contains(front.run("key", "sync", "--server", g.url, "--notary", "notary"), "amended") {
			t.Error("key sync did not bring the chain over, once")
		}

		g.run("key", "rotate", "app", "--generate")
		g.says(exitUsage, "no X.509 chain", "key", "show", "app", "--format", "x509")
		if shown := g.run("key", "show", "app"); countMatches(`(?s)RSA-PKCS1-SHA256,RSA-PSS-SHA256.*retired.*X.509 expires`, shown) != 1 {
			t.Errorf("after a rotation:\n%s", shown)
		}
		g.run("audit", "verify")
	}})
}

func TestARestoredRegistryGetsItsAdditionsBack(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.configure("[audit]\nidentity = \"notary\"")
	w.run("key", "generate", "notary")
	w.run("key", "generate", "k")
	w.run("key", "x509", "k", "--self-sign", "CN=old", "--days", "5")
	restore := w.backUp(".aes/keys")
	w.run("key", "x509", "k", "--self-sign", "CN=new", "--days", "50")
	renewed, pinned := w.run("key", "show", "k", "--format", "x509"), w.read(".aes/keys/k/keyring.json")
	w.run("audit", "rollover")
	w.remove(".aes/audit/archive")
	w.remove(chainFile + ".state")
	restore()
	w.says(0, renewed, "key", "show", "k", "--format", "x509")
	w.says(0, "the registry now has", "key", "repair")
	if w.read(".aes/keys/k/keyring.json") != pinned {
		t.Error("the repair did not give the keyring its chain")
	}
}

func TestAnOlderOrLostKeyringDropsNoAlgorithm(t *testing.T) {
	t.Parallel()
	const both = "RSA-PKCS1-SHA256,RSA-PSS-SHA256"
	w := newWorkspace(t)
	w.write("blob", "text")
	w.run("key", "generate", "k", "--rsa-bits", "2048", "--algorithm", "RSA-PKCS1-SHA256", "--usage", "blob")
	restore := w.backUp(".aes/keys")
	w.run("key", "pin", "k", "--algorithm", both)
	restore()
	w.run("sign-blob", "blob", "-i", "k", "--algorithm", "RSA-PSS-SHA256")
	w.says(0, both, "key", "rotate", "k", "--generate")

	w.run("key", "x509", "k", "--self-sign", "CN=k", "--days", "5")
	w.remove(".aes/keys/k/keyring.json")
	w.remove(".aes/keys/k/public_key.pem")
	w.says(0, both, "key", "pin", "k")
	w.run("key", "show", "k", "--format", "x509")
}

func TestSelfSigningUsesItsApproval(t *testing.T) {
	g := startGuarded(t, nil)
	g.request() // which puts the rules on record
	selfSign := []string{"key", "x509", "k", "--self-sign", "CN=k", "--days", "9"}
	for day := ""; day != time.Now().UTC().Format(time.DateOnly); {
		day = time.Now().UTC().Format(time.DateOnly)
		g.approve(firstGroup(`approve (\w+)`, g.exits(exitFailed, selfSign...)))
	}
	g.says(0, "attached", selfSign...)
}
