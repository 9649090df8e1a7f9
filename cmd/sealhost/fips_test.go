//go:build fips

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// fipsModule is the version that docs/fips.md builds on.
const fipsModule = "v1.0.0"

func TestFIPS(t *testing.T) {
	bin := buildForFIPS(t)
	t.Run("doctor", func(t *testing.T) { testDoctorNoticesAnotherMode(t, bin) })
	for _, mode := range []string{"on", "only"} {
		for name, test := range map[string]func(*fipsDesk){
			"mode":           testEveryProcessRunsInTheMode,
			"algorithms":     testEachAlgorithmAgreesWithTheOrdinaryBuild,
			"token":          testATokenSigns,
			"certificates":   testCertificatesAgreeWithTheOrdinaryBuild,
			"tools":          testOtherToolsSign,
			"plugin's TLS":   testGoPluginsOwnTLS,
			"server's TLS":   testTheServerOverTLS,
			"OIDC":           testAnIssuerThatListsCertificates,
			"key files":      testEachKeyFileIsReadOrRefused,
			"weak RSA":       testAnRSAKeyThatIsNotApproved,
			"near miss":      testANearMissIsNamed,
			"vouchers":       testWitnessesAndTimeStamps,
			"database login": testEachDatabaseLogin,
		} {
			t.Run(mode+"/"+name, func(t *testing.T) {
				t.Parallel()
				test(newFIPSDesk(t, bin, mode))
			})
		}
	}
}

// buildForFIPS makes the packages, and returns the folder of the archive's
// programs. It leaves out the plugins whose SDKs take minutes to compile again.
func buildForFIPS(t *testing.T) (bin string) {
	w := &workspace{t: t, dir: t.TempDir(), env: append(os.Environ(), "MAKEFLAGS=", "CHECKOUT="+testkit.Root(),
		"MODULE="+fipsModule, "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH)}
	w.sh(`make -C "$CHECKOUT" dist GOFIPS140=$MODULE BIN="$PWD/built" DIST="$PWD/dist" \
			PROGRAMS='sealhost sealhost-pkcs11 sealhost-remote sigstore-kms-sealhost'
		tar --strip-components 1 -xzf dist/sealhost-fips_*.tar.gz
		GOFIPS140=$MODULE CGO_ENABLED=0 go -C "$CHECKOUT" build -trimpath -ldflags=-w -o "$PWD/bin/" ./cmd/sealhost/testdata/automtls`)
	if _, err := exec.LookPath("dpkg-deb"); err == nil && runtime.GOOS == "linux" {
		wantPhrases(t, w.sh(`dpkg-deb -f dist/*.deb`), "Package: sealhost-fips\n", "Conflicts: sealhost\n")
	}
	return w.path("bin")
}

// A fipsDesk runs the FIPS build in one mode.
type fipsDesk struct {
	*desk
	mode string
}

func newFIPSDesk(t testing.TB, bin, mode string) *fipsDesk {
	d := newLocalDesk(t)
	d.bin = bin
	d.env = append(d.env, "PATH="+bin+string(os.PathListSeparator)+os.Getenv("PATH"))
	if mode != "on" { // which the build must choose by itself
		d.env = append(d.env, "GODEBUG=fips140="+mode)
	}
	return &fipsDesk{d, mode}
}

// ordinary returns the same workspace under the ordinary build.
func (d *fipsDesk) ordinary() *workspace {
	env := append(slices.Clone(d.env), "GODEBUG=", "PATH="+binDir+string(os.PathListSeparator)+os.Getenv("PATH"))
	return &workspace{t: d.t, dir: d.dir, bin: binDir, env: env}
}

// refusedUnderOnly runs a command that passes under "on". Under "only" it must
// end with the code and say the text.
func (d *fipsDesk) refusedUnderOnly(code int, text string, args ...string) {
	d.t.Helper()
	if d.mode == "on" {
		d.run(args...)
		return
	}
	out := d.exits(code, args...)
	wantPhrases(d.t, out, text)
	if strings.Contains(out, "panic") {
		d.t.Errorf("something panicked:\n%s", out)
	}
}

// findings returns what doctor --json says, each as "level subject: message".
func (w *workspace) findings(code int) string {
	w.t.Helper()
	var report struct {
		Findings []struct{ Level, Subject, Message, Hint string }
	}
	cmd := w.command("doctor", "--json")
	out, err := cmd.Output()
	if cmd.ProcessState.ExitCode() != code {
		w.t.Fatalf("doctor: %v, want exit code %d\n%s", err, code, out)
	}
	testkit.OK(w.t, json.Unmarshal(out, &report, json.MatchCaseInsensitiveNames(true)))
	var text strings.Builder
	for _, f := range report.Findings {
		fmt.Fprintf(&text, "%s %s: %s\n", f.Level, f.Subject, f.Message)
	}
	return text.String()
}

func testEveryProcessRunsInTheMode(d *fipsDesk) {
	d.withSoftHSM("hsm-key")
	d.run("key", "generate", "file-key")
	for _, said := range []string{d.run("doctor"), d.findings(0)} {
		wantPhrases(d.t, said, "FIPS mode: "+d.mode+"\n", "FIPS module: "+fipsModule,
			"fast path for Ed25519: off\n", "fast path for SHA3-256: off\n")
		if strings.Contains(said, "its FIPS") {
			d.t.Errorf("a plugin differs:\n%s", said)
		}
	}
	token := d.allowCaller()
	server := d.serve()
	for _, identity := range []string{"hsm-key", "file-key"} {
		newSigningClient(identity, token).sign(server.url)
	}
	plugins := server.plugins()
	if len(plugins) != 2 {
		d.t.Fatalf("the server has %d plugins, want 2", len(plugins))
	}
	for _, pid := range plugins {
		wantPhrases(d.t, readDoc(fmt.Sprintf("/proc/%d/environ", pid)), "GODEBUG=fips140="+d.mode+"\x00")
	}
}

func testDoctorNoticesAnotherMode(t *testing.T, bin string) {
	off := newFIPSDesk(t, bin, "off")
	wantPhrases(t, off.findings(0), "warn FIPS mode: off\n")
	wantPhrases(t, off.ordinary().findings(0), "ok FIPS mode: off\n", "ok FIPS module: latest\n")

	d := newFIPSDesk(t, bin, "on")
	d.write("wrapper", "#!/bin/sh\nexec '"+filepath.Join(bin, "sealhost")+"' plugin serve-pem\n")
	testkit.OK(t, os.Chmod(d.path("wrapper"), 0o700))
	d.configure(fmt.Sprintf("[[interceptor]]\nname = \"script\"\ncommand = [%q]\nconfig = { dir = %q }", d.path("wrapper"), d.dir))
	wantPhrases(t, d.findings(0), "ok FIPS mode: on\n", "warn plugin script: its FIPS mode is unknown")
	d.configure("[[interceptor]]\nname = \"lax\"\nplugin = \"pem\"\nenv = [\"GODEBUG=fips140=off\"]")
	wantPhrases(t, d.findings(exitFailed), "fail plugin lax: its FIPS mode is off, but sealhost's is on\n")

	// The ordinary build has left plugins behind, a mirror among them.
	mixed := newFIPSDesk(t, t.TempDir(), "on")
	mixed.sh(fmt.Sprintf("cp '%s/sealhost' '%s' '%s' '%s'", bin, testkit.Program("sealhost-pkcs11"), testkit.Program("standin"), mixed.bin))
	testkit.OK(t, os.Rename(filepath.Join(mixed.bin, "standin"), filepath.Join(mixed.bin, "sealhost-standin")))
	mixed.withSoftHSM()
	mixed.configure(fmt.Sprintf("[audit.mirror]\nplugin = \"standin\"\nconfig = { dir = %q }", mixed.dir))
	wantPhrases(t, mixed.findings(exitFailed),
		"fail plugin softhsm: its FIPS module is latest, but sealhost's is "+fipsModule, "fail plugin mirror: its FIPS module is latest")
}

func testEachAlgorithmAgreesWithTheOrdinaryBuild(d *fipsDesk) {
	ordinary := d.ordinary()
	d.write("blob", "a release")
	d.write("other", "another release")
	for _, algorithm := range interceptor.Algorithms() {
		identity := d.newKey(algorithm)
		d.run("sign-blob", "blob", "-i", identity, "--output", "fips.sig")
		ordinary.run("sign-blob", "blob", "-i", identity, "--output", "ordinary.sig")
		ordinary.run("verify-blob", "blob", "-i", identity, "--signature", "fips.sig")
		d.run("verify-blob", "blob", "-i", identity, "--signature", "ordinary.sig")
		d.says(exitFailed, "bad_signature", "verify-blob", "other", "-i", identity, "--signature", "ordinary.sig", "--json")
		deterministic := algorithm == interceptor.Ed25519 || strings.HasPrefix(identity, "RSA-PKCS1")
		if deterministic && d.read("fips.sig") != d.read("ordinary.sig") {
			d.t.Errorf("the two builds sign differently with %s", algorithm)
		}
	}
	d.wantSameOutput(0, "audit", "verify", "--json")
	wantPhrases(d.t, d.findings(0), "warn key ML-DSA-65: ML-DSA-65 is computed outside the FIPS module\n")
}

func (d *fipsDesk) wantSameOutput(code int, args ...string) {
	d.t.Helper()
	if got, want := d.exits(code, args...), d.ordinary().exits(code, args...); got != want {
		d.t.Errorf("sealhost %s says:\n%s\nbut the ordinary build says:\n%s", strings.Join(args, " "), got, want)
	}
}

func testATokenSigns(d *fipsDesk) {
	withToken(d.workspace)
	d.write("blob", "a release")
	for _, algorithm := range everyKind {
		identity := d.newKey(algorithm)
		d.run("sign-blob", "blob", "-i", identity)
		d.ordinary().run("verify-blob", "blob", "-i", identity)
	}
	d.run("plugin", "check", "softhsm")
	d.wantSameOutput(0, "audit", "verify", "--json")
}

// The ordinary build hashes these files four at once, where the processor can.
func testCertificatesAgreeWithTheOrdinaryBuild(d *fipsDesk) {
	d.withSoftHSM("hsm-release", "hsm-audit", "hsm-issuer")
	for run, certifier := range map[string]*workspace{"fips": d.workspace, "ordinary": d.ordinary()} {
		for i := range 16 {
			d.write(fmt.Sprintf("runs/%s/evidence/%d", run, i), strings.Repeat("x", i*20_011))
		}
		testkit.OK(d.t, writeRun(d.path("runs/"+run)))
		certifier.run("certify", "--run-id", run, "--score", "0.9", "-i", "hsm-release")
		certifier.run("audit", "checkpoint", "-i", "hsm-audit")
		gate := []string{"gate", "--run-id", run, "--signer", "hsm-release", "--audit", "--notary", "hsm-audit"}
		d.wantSameOutput(0, gate...)
		d.write("runs/"+run+"/evidence/7", strings.Repeat("y", 7*20_011))
		d.wantSameOutput(exitFailed, gate...)
	}
	d.sh(`echo '{"event": "tool_end", "name": "refund", "result": 1}' | sealhost psi record > actions.jsonl
		sealhost psi seal actions.jsonl -i hsm-issuer --output receipts.jsonl
		sealhost psi anchor -i hsm-issuer > anchor.json`)
	d.wantSameOutput(0, "psi", "verify", "actions.jsonl", "--receipts", "receipts.jsonl", "--trust-anchor", "anchor.json")
	d.wantSameOutput(0, "audit", "verify", "--json")
}

func testOtherToolsSign(d *fipsDesk) {
	testkit.Tool(d.t, "ssh-keygen")
	testkit.Tool(d.t, "openssl")
	for _, algorithm := range []interceptor.Algorithm{interceptor.Ed25519, interceptor.ECDSAP256, interceptor.RSAPKCS1SHA512} {
		identity := d.newKey(algorithm)
		d.sh(`echo '{"sub": "ci"}' > file; rm -f file.sig
			sealhost key show $ID --format ssh > key.pub
			echo "ci $(cat key.pub)" > signers
			sealhost ssh-agent -i $ID -- ssh-keygen -Y sign -n file -f key.pub file
			ssh-keygen -Y verify -n file -f signers -I ci -s file.sig < file
			sealhost csr -i $ID --subject CN=ci | openssl req -verify -noout 2>&1 | grep 'verify OK'
			sealhost jwt -i $ID file
			sealhost key show $ID --format jwk`)
		d.wantSigned(identity, "ssh.*", "csr.*", "jwt.*")
	}
	d.sh(`sigstore-kms-sealhost v1 '{"initOptions": {"keyResourceID": "ED25519"}, "methodName": "signMessage", "signMessage": {"signOptions": {}}}' < file`)
	d.wantSigned("ED25519", "ssh.*", "csr.*", "jwt.*", "cosign blob.*")
}

func testGoPluginsOwnTLS(d *fipsDesk) {
	for _, plugin := range []string{"sealhost plugin serve-pem", "sealhost-pkcs11"} {
		wantPhrases(d.t, d.sh("automtls "+plugin), "answered; FIPS mode: true")
	}
}
