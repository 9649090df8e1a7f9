package main

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// A desk is the workspace in which somebody runs other tools.
type desk struct {
	*workspace
	// keeper has the keys. It is the same workspace, or a server's.
	keeper *workspace
	url    string // the server's
	// runner is true if it asks the server itself, and not through the remote plugin.
	runner bool
}

func newLocalDesk(t testing.TB) *desk {
	w := newWorkspace(t)
	w.env = append(w.env, "HOME="+w.dir, "PROJECT_ROOT="+w.dir, "GIT_CONFIG_NOSYSTEM=1")
	return &desk{workspace: w, keeper: w}
}

// newKeeper returns a workspace with SoftHSM, whose caller may use every identity but
// those that start with "z".
func newKeeper(t testing.TB) *workspace {
	w := newWorkspace(t)
	withToken(w)
	w.configure("[audit]\nidentity = \"notary\"")
	w.configure("[[server.caller]]\nname = \"ci\"\nidentities = [\"[a-y]*\", \"[A-Z]*\"]\nactions = [\"sign\", \"certify\", \"audit_own\"]\n" + w.run("token", "ci.token"))
	w.run("key", "generate", "notary")
	return w
}

// newRemoteDesk returns one that is a host, with the remote plugin for a keeper's server.
func newRemoteDesk(t testing.TB) *desk {
	d := newLocalDesk(t)
	d.keeper = newKeeper(t)
	d.useServer("")
	return d
}

// useServer starts the keeper's server, and has the desk sign there.
func (d *desk) useServer(moreSettings string) {
	d.url = d.keeper.serve().url
	d.configure(fmt.Sprintf("[[interceptor]]\nname = \"central\"\nplugin = \"remote\"\nidentities = [\"*\"]\nconfig = { url = %q%s }", d.url, moreSettings))
	d.env = append(d.env, "SEALHOST_TOKEN="+strings.TrimSpace(d.keeper.read("ci.token")))
}

// atEachDesk runs a test with local keys, and with keys behind a server.
func atEachDesk(t *testing.T, test func(*testing.T, *desk)) {
	t.Parallel()
	for name, newDesk := range map[string]func(testing.TB) *desk{"local": newLocalDesk, "remote": newRemoteDesk, "runner": newRunnerDesk} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newDesk(t)
			if d.runner {
				d.env = append(d.env, "TRUST_ROOT="+d.path("pins"))
			}
			test(t, d)
		})
	}
}

// newKey makes an identity that is named after its algorithm, and sets $ID to it.
func (d *desk) newKey(algorithm interceptor.Algorithm) (identity string) {
	d.newNamedKey(string(algorithm), algorithm)
	return string(algorithm)
}

func (d *desk) newNamedKey(identity string, algorithm interceptor.Algorithm) {
	generate := []string{"key", "generate", identity, "--algorithm", string(algorithm)}
	if algorithm.IsRSA() {
		generate = append(generate, "--rsa-bits", "2048") // the default size takes several times as long
	}
	d.keeper.run(generate...)
	if d.url != "" {
		d.run("key", "pin", identity, "--algorithm", string(algorithm))
	}
	d.env = append(d.env, "ID="+identity)
}

func (w *workspace) script(script string) *exec.Cmd {
	cmd := exec.CommandContext(w.t.Context(), "sh", "-euc", script)
	cmd.Dir, cmd.Env = w.dir, slices.Clone(w.env)
	return cmd
}

// sh runs a script that must pass, and returns all that it printed.
func (w *workspace) sh(script string) string {
	w.t.Helper()
	out, err := w.script(script).CombinedOutput()
	if err != nil {
		w.t.Fatalf("%s\n%v\n%s", script, err, out)
	}
	return string(out)
}

// shFails runs a script that must fail, and must print each phrase.
func (w *workspace) shFails(script string, phrases ...string) {
	w.t.Helper()
	out, err := w.script(script).CombinedOutput()
	if err == nil {
		w.t.Fatalf("%s\npassed:\n%s", script, out)
	}
	wantPhrases(w.t, string(out), phrases...)
}

func wantPhrases(t testing.TB, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q is not in:\n%s", phrase, text)
		}
	}
}

// blobEntries returns the entries of an identity's signatures of blobs.
func (w *workspace) blobEntries(identity string) (entries []*audit.Entry) {
	for line := range strings.Lines(w.read(".aes/audit/audit_chain.jsonl")) {
		e, err := audit.ParseEntry([]byte(line))
		if err == nil && e.Event == audit.EventSign && e.Outcome == audit.OK && e.Identity == identity && e.Purpose == interceptor.Blob {
			entries = append(entries, e)
		}
	}
	return entries
}

// wantSigned demands that the keeper's chain has just these signatures of the
// identity, by patterns for their subjects, and the desk's chain, if it has one, the same.
func (d *desk) wantSigned(identity string, subjects ...string) {
	d.t.Helper()
	kept := d.keeper.blobEntries(identity)
	own := kept
	if !d.runner {
		own = d.blobEntries(identity)
	}
	if len(kept) != len(subjects) || len(own) != len(subjects) {
		d.t.Fatalf("%s has %d signatures at the keeper's and %d here, want %d", identity, len(kept), len(own), len(subjects))
	}
	for i, e := range kept {
		if !matchesWhole(subjects[i], e.Subject) {
			d.t.Errorf("the subject is %s, want %s", e.Subject, subjects[i])
		}
		if e.SignatureSHA256 != own[i].SignatureSHA256 {
			d.t.Errorf("the two chains have different signatures for %s", e.Subject)
		}
	}
}

func (d *desk) wantRecorded(signature []byte) {
	d.t.Helper()
	if !d.keeper.recorded()[audit.HashSignature(signature)] {
		d.t.Errorf("the signature %x is not in the keeper's chain", signature)
	}
}

// everyKind has each kind of key, and each RSA padding.
var everyKind = []interceptor.Algorithm{
	interceptor.Ed25519, interceptor.ECDSAP256, interceptor.ECDSAP384, interceptor.ECDSAP521, interceptor.RSAPKCS1SHA512, interceptor.RSAPSS,
}

func TestCSRVerifiesWithOpenSSL(t *testing.T) {
	testkit.Tool(t, "openssl")
	atEachDesk(t, func(t *testing.T, d *desk) {
		for _, algorithm := range everyKind {
			identity := d.newKey(algorithm)
			out := d.sh(`
				sealhost csr --identity $ID --subject 'CN=bücher,O=Acme\, Inc.,C=DE' --dns a.example --dns '*.b.example' \
					--ip ::1 --email ops@a.example --uri spiffe://a.example/x > request.pem
				openssl req -in request.pem -verify -noout -text -nameopt RFC2253,-esc_msb
				openssl req -in request.pem -noout -pubkey > requested.pem
				sealhost key show $ID --format pem | cmp - requested.pem`)
			wantPhrases(t, out, "verify OK", `Subject: CN=bücher,O=Acme\, Inc.,C=DE`,
				"DNS:a.example, DNS:*.b.example, email:ops@a.example, IP Address:0:0:0:0:0:0:0:1, URI:spiffe://a.example/x")
			d.wantSigned(identity, regexp.QuoteMeta(`csr CN=bücher,O=Acme\, Inc.,C=DE for a.example, *.b.example, ::1, ops@a.example, spiffe://a.example/x`))
			block, _ := pem.Decode([]byte(d.read("request.pem")))
			d.wantRecorded(testkit.Must(x509.ParseCertificateRequest(block.Bytes)).Signature)
		}
	})
}

func TestTheServersRefusalReachesThePerson(t *testing.T) {
	t.Parallel()
	testkit.Tool(t, "ssh-keygen")
	d := newRemoteDesk(t)
	d.newNamedKey("zed", interceptor.ECDSAP256)
	d.sh(`echo {} > file; sealhost key show zed --format ssh > key.pub`)
	for _, script := range []string{
		`sealhost ssh-agent -i zed -- ssh-keygen -Y sign -n file -f key.pub file`,
		`sealhost csr -i zed --subject CN=x`,
		`sealhost jwt -i zed file`,
		`sigstore-kms-sealhost v1 '{"initOptions": {"keyResourceID": "zed"}, "methodName": "signMessage", "signMessage": {"signOptions": {}}}' < file`,
	} {
		d.shFails(script, "answered 403", "ci may not")
	}
	d.wantSigned("zed")
}
