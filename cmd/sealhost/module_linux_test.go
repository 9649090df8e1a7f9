package main

import (
	"bytes"
	"crypto"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/ecsig"
	"github.com/sealhost/sealhost/testdata/testkit"
)

var sanitizers = []string{"-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"}

var driverBuilt = sync.OnceValue(func() error { return buildDriver(testkit.Program("drive"), sanitizers...) })

// drive returns a scenario of the driver. It and the module have ASan and UBSan.
func (w *workspace) drive(args ...string) *exec.Cmd {
	module := testkit.Module(w.t, sanitizers...)
	testkit.OK(w.t, driverBuilt())
	cmd := exec.CommandContext(w.t.Context(), testkit.Program("drive"), append([]string{module}, args...)...)
	cmd.Dir, cmd.Env = w.dir, w.env
	return cmd
}

// driven returns a scenario's standard output, or with an error all that it said.
func (w *workspace) driven(input []byte, args ...string) ([]byte, error) {
	var said bytes.Buffer
	cmd := w.drive(args...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &said
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%v: %w\n%s", args, err, &said)
	}
	return out, nil
}

func (w *workspace) mustDrive(input []byte, args ...string) []byte {
	w.t.Helper()
	out, err := w.driven(input, args...)
	testkit.OK(w.t, err)
	return out
}

func (w *workspace) publicKey(identity string) crypto.PublicKey {
	return testkit.Must(interceptor.ParsePublicKey(testkit.Must(registry.ParsePEM([]byte(w.run("key", "show", identity))))))
}

const (
	ckrFunctionFailed   = 0x6
	ckrKeyHandleInvalid = 0x60
	ckrFunctionRejected = 0x200
)

func TestModuleSignsWithEachMechanism(t *testing.T) {
	t.Parallel()
	d := newRunnerDesk(t)
	d.keeper.run("key", "generate", "rsa", "--rsa-bits", "2048", "--algorithm", "RSA-PKCS1-SHA256,RSA-PKCS1-SHA512,RSA-PSS-SHA384")
	d.keeper.run("key", "generate", "p256", "--algorithm", "ECDSA-P256-SHA256")
	d.keeper.run("key", "generate", "p521", "--algorithm", "ECDSA-P521-SHA512")
	d.keeper.run("key", "generate", "ed")
	message, large := []byte("a release"), bytes.Repeat([]byte("large"), 700_000)
	sum256, sum384, sum512 := sha256.Sum256(message), sha512.Sum384(message), sha512.Sum512(message)
	info := append(testkit.Must(hex.DecodeString("3031300d060960864801650304020105000420")), sum256[:]...)
	signed := map[string]int{}
	for _, c := range []struct {
		identity, args string
		input          []byte
		algorithm      interceptor.Algorithm
		means          interceptor.Payload
	}{
		{"rsa", "0x1 0", info, interceptor.RSAPKCS1, interceptor.Payload{Message: message}},
		{"rsa", "0x1 7", info, interceptor.RSAPKCS1, interceptor.Payload{Message: message}},
		{"rsa", "0x40 0", nil, interceptor.RSAPKCS1, interceptor.Payload{}},
		{"rsa", "0x42 0", large, interceptor.RSAPKCS1SHA512, interceptor.Payload{Message: large}},
		{"rsa", "0xd 0 0x260 3 48", sum384[:], interceptor.RSAPSSSHA384, interceptor.Payload{Message: message}},
		{"rsa", "0x44 4099 0x260 3 48", large, interceptor.RSAPSSSHA384, interceptor.Payload{Message: large}},
		{"p256", "0x1041 0", sum256[:], interceptor.ECDSAP256, interceptor.Payload{Message: message}},
		{"p256", "0x1045 2", message, interceptor.ECDSAP256, interceptor.Payload{Digest: sum384[:32]}},
		{"p521", "0x1041 0", sum512[:], interceptor.ECDSAP521, interceptor.Payload{Message: message}},
		{"ed", "0x1057 0", nil, interceptor.Ed25519, interceptor.Payload{}},
		{"ed", "0x1057 2 0 0 0", message, interceptor.Ed25519, interceptor.Payload{Message: message}},
	} {
		signature := d.with("SEALHOST_IDENTITY="+c.identity).mustDrive(c.input, append([]string{"sign"}, strings.Fields(c.args)...)...)
		if c.identity[0] == 'p' {
			signature = ecsig.ToDER(signature)
		}
		if !c.algorithm.Verify(d.publicKey(c.identity), c.means, signature) {
			t.Errorf("%s %s: the signature does not verify", c.identity, c.args)
		}
		d.wantRecorded(signature)
		signed[c.identity]++
	}
	for _, c := range []struct {
		identity, args string
		input          []byte
		want           []string
	}{
		{"rsa", "0x1 0", sum256[:], []string{"only the DigestInfo", "rv 0x20"}},
		{"rsa", "0x1 0", append(slices.Clone(info), 0), []string{"only the DigestInfo"}},
		{"rsa", "0x3 0", info, []string{"mechanism 0x3", "rv 0x70"}},
		{"rsa", "0x41 0", message, []string{"hint: allow it where the key is: sealhost key pin rsa --algorithm RSA-PKCS1-SHA256,", "rv 0x200"}},
		{"rsa", "0x44 0 0x260 3 20", message, []string{"a salt as long", "rv 0x71"}},
		{"rsa", "0x44 0 0x250 2 32", message, []string{"rv 0x71"}},
		{"rsa", "0xd 0 0x260 3 48", sum256[:], []string{"digest of 48 bytes"}},
		{"p256", "0x1041 0", sum256[:20], []string{"digest of 32 bytes", "use SHA-256"}},
		{"p256", "0x1041 0", nil, []string{"digest of 32 bytes"}},
		{"ed", "0x1057 0 1 0 0", message, []string{"neither a prehash", "rv 0x71"}},
		{"ed", "0x1057 0", large, []string{"at most"}},
		{"ed", "0x1057 0", make([]byte, interceptor.MaxMessage+1), []string{"limit of 64 MiB", "rv 0x21"}},
		{"notary", "0x1057 0", message, []string{"signs no blobs"}},
		{"absent", "0x1057 0", message, []string{`no active key for "absent"`}},
	} {
		_, err := d.with("SEALHOST_IDENTITY="+c.identity).driven(c.input, append([]string{"sign"}, strings.Fields(c.args)...)...)
		wantPhrases(t, fmt.Sprint(err), c.want...)
	}
	// Each run asked twice for the size, too.
	for identity, count := range signed {
		d.wantSigned(identity, slices.Repeat([]string{"drive"}, count)...)
	}
	d.says(0, "refused rsa blob", "audit", "log")
}

func TestModuleShowsTheIdentitiesThatSignBlobs(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	out, err := w.drive("list").CombinedOutput()
	testkit.OK(t, err)
	wantPhrases(t, string(out), "no token", "SEALHOST_SERVER")
	w.wantNoRecord()

	long := strings.Repeat("a", 40)
	for _, identity := range []string{long + "1", long + "2", "k", "gone"} {
		w.run("key", "generate", identity)
	}
	w.run("key", "generate", "runs", "--usage", "certificate")
	w.run("key", "generate", "k@pqc")
	w.run("key", "revoke", "gone")
	w.run("key", "import", "theirs", "--public-key", filepath.Join(testkit.Root(), "testdata/cosign/cosign.pub"))
	w.run("key", "x509", "k", "--self-sign", "CN=k", "--days", "1")
	lines := strings.Split(strings.TrimSpace(string(w.mustDrive(nil, "list"))), "\n")
	id := firstGroup(`active +(\w{4})`, w.run("key", "show", "k"))
	if len(lines) != 3 || lines[0][:32] == lines[1][:32] || !matchesWhole(`a{19}~\w{12}\|3 a{40}1 .*`, lines[0]) ||
		lines[2] != fmt.Sprintf("%-32s|3 k %[2]s|2 k %[2]s|1 k %[2]s|", "k", id) {
		t.Errorf("the tokens are:\n%s", strings.Join(lines, "\n"))
	}
}

func TestModuleIsAGoodGuest(t *testing.T) {
	t.Parallel()
	for scenario, signatures := range map[string]int{"misuse": 1, "threads": 80, "forks": 4, "kills": 1, "daemon": 1, "closes": 2} {
		t.Run(scenario, func(t *testing.T) {
			t.Parallel()
			d := newLocalDesk(t)
			d.newKey(interceptor.ECDSAP256)
			out := d.with("SEALHOST_SUBJECT=a build", "PROJECT_ROOT=").mustDrive(nil, scenario, "--password=SECRET")
			d.wantSigned(string(interceptor.ECDSAP256), slices.Repeat([]string{"a build"}, signatures)...)
			if scenario == "kills" && !interceptor.ECDSAP256.Verify(d.publicKey(string(interceptor.ECDSAP256)), interceptor.Payload{Message: make([]byte, 6<<20)}, ecsig.ToDER(out)) {
				t.Error("the signature does not verify")
			}
			if strings.Contains(d.read(chainFile), "SECRET") {
				t.Error("the chain has the PIN or an argument")
			}
		})
	}
}

func TestModuleOutlivesTheReaderOfItsErrors(t *testing.T) {
	t.Parallel()
	d := newLocalDesk(t)
	d.newNamedKey("k", interceptor.ECDSAP256)
	d.write("allowed.txt", "")
	d.configure(fmt.Sprintf("[[interceptor]]\nname = \"policy\"\ncommand = [%q]\nconfig = { allowed = %q }", testkit.Program("digests"), d.path("allowed.txt")))
	reader, writer, err := os.Pipe()
	testkit.OK(t, err)
	defer writer.Close()
	reader.Close()
	cmd := d.drive("refused")
	cmd.Stderr = writer
	testkit.OK(t, cmd.Run())
	if refusals := countMatches("refused k", d.run("audit", "log")); refusals != 1 {
		t.Errorf("one refusal has %d entries", refusals)
	}
}

func TestModuleNeverLooksOnThePath(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	cmd := w.drive("list")
	w.write("libsealhost.so", readDoc(cmd.Args[1]))
	cmd.Args[1] = "./libsealhost.so"
	out, _ := cmd.CombinedOutput()
	wantPhrases(t, string(out), "cannot start or reach "+w.path("sealhost"), "hint: ")
	w.says(exitUsage, "only libsealhost.so runs", "pkcs11-helper", "1", "sh", ".")
}

func TestModuleOutlastsItsServerButNotItsKey(t *testing.T) {
	g := startGuarded(t, nil)
	g.run("key", "generate", "free", "--algorithm", "ECDSA-P256-SHA256")
	w := newWorkspace(t).with("SEALHOST_SERVER="+g.url, "SEALHOST_TOKEN="+g.client.token, "SEALHOST_IDENTITY=free")
	program := w.obeying(w.drive("obey"))
	program.signs(0)
	g.kill()
	program.signs(ckrFunctionFailed)
	g.up()
	program.signs(0)
	g.run("key", "rotate", "free", "--generate")
	program.signs(ckrKeyHandleInvalid)
	program.signs(ckrKeyHandleInvalid)
	fmt.Fprint(program, "r")
	program.signs(0)
	g.run("key", "revoke", "free")
	program.signs(ckrFunctionRejected)
	program.Close()
	program.ends(0, "cannot reach the server")
	g.wantSignatures("free", 3)
}

func TestModuleWaitsForApproval(t *testing.T) {
	g := startGuarded(t, nil)
	w := newWorkspace(t).with("SEALHOST_SERVER="+g.url, "SEALHOST_TOKEN="+g.client.token, "SEALHOST_IDENTITY=k")
	_, err := w.driven(nil, "sign", "0x1044", "0")
	wantPhrases(t, fmt.Sprint(err), "approvers run", "rv 0x200")

	w = w.with("SEALHOST_WAIT_FOR_APPROVAL=1m")
	impatient := w.obeying(w.drive("waits"))
	id := impatient.waitsFor()
	fmt.Fprintln(impatient)
	impatient.ends(0, "")

	patient := w.obeying(w.drive("obey"))
	fmt.Fprintln(patient)
	if patient.waitsFor() != id {
		t.Error("the same bytes got another request")
	}
	g.approve(id)
	patient.wants(0)
	g.wantSignatures("k", 1)
}
