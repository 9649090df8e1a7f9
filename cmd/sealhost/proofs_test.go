package main

import (
	"crypto/elliptic"
	"crypto/rand"
	"encoding/asn1"
	"fmt"
	"math/big"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	cosignature "github.com/transparency-dev/formats/note"
	"golang.org/x/mod/sumdb/note"

	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// withNotary returns a workspace whose checkpoints "notary" signs.
func withNotary(t *testing.T) *workspace {
	w := newWorkspace(t)
	w.run("key", "generate", "notary", "--usage", "checkpoint")
	w.configure("[audit]\nidentity = \"notary\"")
	return w
}

// customerOf returns a workspace with the public keys and the named files of w,
// and with no chain and no configuration.
func customerOf(w *workspace, files ...string) *workspace {
	far := newWorkspace(w.t)
	for _, pattern := range append(files, ".aes/keys/*/keyring.json", ".aes/keys/*/public_key.pem") {
		for _, path := range testkit.Must(filepath.Glob(w.path(pattern))) {
			name := testkit.Must(filepath.Rel(w.dir, path))
			far.write(name, w.read(name))
		}
	}
	return far
}

// behindProxy returns the URL of a proxy that, like nginx, takes 8 KiB of URL.
func behindProxy(t *testing.T, server string) string {
	forward := httputil.NewSingleHostReverseProxy(testkit.Must(url.Parse(server)))
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if len(r.RequestURI) > 8<<10 {
			w.WriteHeader(http.StatusRequestURITooLong)
			return
		}
		forward.ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	return proxy.URL
}

func TestProofsTravelForEachAlgorithm(t *testing.T) {
	t.Parallel()
	for _, algorithm := range []string{"ED25519", "ECDSA-P256-SHA256", "ECDSA-P384-SHA384", "RSA-PSS-SHA256", "ML-DSA-87"} {
		t.Run(algorithm, func(t *testing.T) {
			t.Parallel()
			w := withNotary(t)
			w.run("key", "generate", "k", "--algorithm", algorithm)
			w.run("key", "generate", "runs", "--algorithm", algorithm)
			w.allowCaller()
			testkit.OK(t, writeRun(w.path("runs/r")))
			w.write("small", "a release")
			w.write("large", strings.Repeat("a release", 10_000)) // ECDSA and RSA get its digest
			w.run("certify", "--run-id", "r", "-i", "runs")
			w.run("sign-blob", "small", "-i", "k")
			w.run("sign-blob", "large", "-i", "k")
			far := customerOf(w, "runs/r/*", "small*", "large*")
			far.write("token", w.read("ci.token"))

			// The server comes first, so that it must sign the checkpoint.
			fromServer := []string{"--server", behindProxy(t, w.serve().url), "--token-source", "file:" + far.path("token")}
			for _, source := range []struct {
				in    *workspace
				flags []string
			}{{far, fromServer}, {w, nil}} {
				prove := func(args ...string) {
					far.write("proof", source.in.run(append(append([]string{"audit", "prove"}, args...), source.flags...)...))
				}
				prove("--run-id", "r")
				far.says(0, "1 signature on record", "gate", "--run-id", "r", "--audit", "--proof", "proof", "--notary", "notary")
				for _, blob := range []string{"small", "large"} {
					prove("--signature", blob+".sig")
					far.says(0, "on record as entry", "verify-blob", blob, "-i", "k", "--proof", "proof", "--notary", "notary")
				}
			}
			far.says(exitFailed, "not_audited", "verify-blob", "small", "-i", "k", "--proof", "proof", "--notary", "notary")
			if _, err := os.Stat(far.path(".aes/audit")); err == nil {
				t.Error("verifying made a folder for a chain")
			}
		})
	}
}

func TestProofsOfWhatARunnerSignedThroughAServer(t *testing.T) {
	t.Parallel()
	central, runner := withNotary(t), newWorkspace(t)
	central.run("key", "generate", "k", "--algorithm", "ECDSA-P384-SHA384")
	central.run("key", "generate", "runs", "--algorithm", "ECDSA-P384-SHA384")
	old := central.run("audit", "checkpoint")
	runner.env = append(runner.env, "SEALHOST_TOKEN="+central.allowCaller())
	server := central.serve().url
	runner.configure(fmt.Sprintf("[[interceptor]]\nname = \"central\"\nplugin = \"remote\"\n"+
		"identities = [\"k\", \"runs\", \"notary\"]\nconfig = { url = %q }", server))
	runner.run("key", "pin", "k")
	runner.run("key", "pin", "runs")
	runner.run("key", "pin", "notary")
	prove := func(args ...string) {
		t.Helper()
		runner.write("proof", runner.run(append([]string{"audit", "prove", "--server", server}, args...)...))
	}

	// The server saw only digests, however small the message.
	runner.write("f", "a release")
	runner.run("sign-blob", "f", "-i", "k")
	prove("--signature", "f.sig")
	runner.run("verify-blob", "f", "-i", "k", "--proof", "proof", "--notary", "notary")
	testkit.OK(t, writeRun(runner.path("runs/r")))
	runner.run("certify", "--run-id", "r", "-i", "runs")
	prove("--run-id", "r")
	runner.run("gate", "--run-id", "r", "--audit", "--proof", "proof", "--notary", "notary")

	// A certificate that only the server has is fetched.
	testkit.OK(t, writeRun(central.path("runs/theirs")))
	central.run("certify", "--run-id", "theirs", "-i", "runs")
	prove("--run-id", "theirs")
	runner.says(0, `"subject":"theirs"`, "audit", "check", "proof")
	runner.says(exitUsage, "and the server has none", "audit", "prove", "--server", server, "--run-id", "absent")

	prove("0")
	runner.says(0, "covers entry 0", "audit", "check", "proof")
	runner.says(exitUsage, "there is no entry 999", "audit", "prove", "--server", server, "999")
	runner.write("old.note", old)
	prove("--from", "old.note")
	runner.says(0, "extends the one at", "audit", "check", "proof", "--from", "old.note")

	// A checkpoint of the same size, of another chain.
	other := withNotary(t)
	other.run("key", "generate", "k")
	other.run("key", "generate", "runs")
	runner.write("old.note", other.run("audit", "checkpoint"))
	runner.says(exitFailed, "does not match the checkpoint", "audit", "prove", "--server", server, "--from", "old.note")

	runner.write("stray.sig", "\x00\x01")
	runner.says(exitFailed, "has no proof", "audit", "prove", "--server", server, "--signature", "stray.sig")
	runner.write("token", "wrong")
	runner.says(exitUsage, "401", "audit", "prove", "--server", server, "--signature", "f.sig", "--token-source", "file:"+runner.path("token"))
}

func TestAServersWrongProofIsNotPrinted(t *testing.T) {
	t.Parallel()
	w := withNotary(t)
	w.env = append(w.env, "SEALHOST_TOKEN=token")
	w.run("audit", "checkpoint")
	w.write("f.sig", "\x00\x01")
	proof := w.run("audit", "prove", "1")
	answering := func(body string) string {
		s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) }))
		t.Cleanup(s.Close)
		return s.URL
	}
	w.says(exitFailed, "it is not of entry 0", "audit", "prove", "0", "--server", answering(proof))
	w.says(exitFailed, "it is of another entry", "audit", "prove", "--signature", "f.sig", "--server", answering(proof))
	w.says(exitFailed, "is not at seq 1", "audit", "prove", "1", "--server", answering(strings.Replace(proof, "generate", "import", 1)))
}

func TestTheSecondFormOfAnECDSASignatureIsNotOnRecord(t *testing.T) {
	t.Parallel()
	w := withNotary(t)
	w.run("key", "generate", "k", "--algorithm", "ECDSA-P256-SHA256")
	w.write("f", "a release")
	w.run("sign-blob", "f", "-i", "k")
	w.run("audit", "checkpoint")
	w.write("proof", w.run("audit", "prove", "--signature", "f.sig"))

	var sig struct{ R, S *big.Int }
	testkit.Must(asn1.Unmarshal([]byte(w.read("f.sig")), &sig))
	sig.S.Sub(elliptic.P256().Params().N, sig.S)
	w.write("f.sig", string(testkit.Must(asn1.Marshal(sig))))
	w.run("verify-blob", "f", "-i", "k")
	w.says(exitFailed, "it records another signature", "verify-blob", "f", "-i", "k", "--proof", "proof")
	w.says(exitFailed, "has no proof", "audit", "prove", "--signature", "f.sig")
}

func TestAProofCarriesItsCosignatures(t *testing.T) {
	t.Parallel()
	w := withNotary(t)
	w.run("key", "generate", "k")
	w.run("key", "generate", "runs")
	w.write("f", "a release")
	testkit.OK(t, writeRun(w.path("runs/r")))
	w.run("sign-blob", "f", "-i", "k")
	w.run("certify", "--run-id", "r", "-i", "runs")
	plain := w.run("audit", "checkpoint")

	secret, public, err := note.GenerateKey(rand.Reader, "witness.example/w")
	testkit.OK(t, err)
	witness := testkit.Must(cosignature.VKeyToCosignatureV1(public))
	text, own, _ := strings.Cut(plain, "\n\n")
	cosigned := testkit.Must(note.Sign(&note.Note{Text: text + "\n"}, testkit.Must(cosignature.NewSignerForCosignatureV1(secret))))
	w.write("cosigned.note", strings.Replace(string(cosigned), "\n\n", "\n\n"+own, 1))

	for _, c := range []struct{ prove, verify []string }{
		{[]string{"audit", "prove", "--signature", "f.sig"}, []string{"verify-blob", "f", "-i", "k"}},
		{[]string{"audit", "prove", "--run-id", "r"}, []string{"gate", "--run-id", "r", "--audit"}},
	} {
		c.verify = append(c.verify, "--proof", "proof", "--witness", witness)
		w.write("proof", w.run(c.prove...))
		w.says(exitFailed, "not_audited", c.verify...)
		w.says(exitFailed, "witness.example/w", append(c.prove, "--witness", witness)...)
		w.write("proof", w.run(append(c.prove, "--witness", witness, "--checkpoint", "cosigned.note")...))
		w.run(c.verify...)
	}
}

func TestProofsTravelFromADatabase(t *testing.T) {
	f := newFleet(t, nil)
	f.run("key", "generate", "vendor")
	f.run("key", "generate", "runs")
	f.moveTo(pgtest.Start(t))
	testkit.OK(t, writeRun(f.path("runs/r")))
	f.write("release", "a release")
	f.run("certify", "--run-id", "r", "-i", "runs")
	f.run("sign-blob", "release", "-i", "vendor")
	f.run("audit", "checkpoint")

	far := customerOf(f.workspace, "runs/r/*", "release*")
	far.write("proof", f.run("audit", "prove", "--run-id", "r")+f.run("audit", "prove", "--signature", "release.sig"))
	far.says(0, "1 signature on record", "gate", "--run-id", "r", "--audit", "--proof", "proof", "--notary", "notary")
	far.says(0, "on record as entry", "verify-blob", "release", "-i", "vendor", "--proof", "proof", "--notary", "notary")
}
