package main

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// signedBytes returns what the first signature of a run's certificate is over.
func (w *workspace) signedBytes(run string) (message, signature []byte) {
	c := testkit.Must(certificate.Parse([]byte(w.read("runs/" + run + "/run_manifest.json"))))
	return c.Message(c.Signatures[0]), c.Signatures[0].Bytes
}

// The forger makes a certificate where nobody watches, and has its bytes signed as a blob.
func TestABlobPassesForNoCertificate(t *testing.T) {
	t.Parallel()
	w, forger := newWorkspace(t), newWorkspace(t)
	w.run("key", "generate", "k")
	forger.write(".aes/keys/k/private_key.pem", w.read(".aes/keys/k/private_key.pem"))
	testkit.OK(t, writeRun(forger.path("runs/r")))
	forger.run("certify", "--run-id", "r", "-i", "k")
	message, signature := forger.signedBytes("r")
	testkit.CopyTree(t, w.path("runs"), forger.path("runs"))
	restoreKeys := w.backUp(".aes/keys")

	w.write("forged", string(message))
	w.run("sign-blob", "forged", "-i", "k")
	if w.read("forged.sig") != string(signature) {
		t.Fatal("the blob's signature is not the certificate's")
	}
	const refusal = "not trusted to sign a certificate"
	w.says(exitFailed, refusal, "gate", "--run-id", "r")
	forger.says(exitFailed, refusal, "gate", "--run-id", "r", "--trust-root", w.path(".aes/keys"))
	restoreKeys()
	w.says(exitFailed, refusal, "gate", "--run-id", "r")
}

func TestTheServerSignsOnlyCertificatesAsCertificates(t *testing.T) {
	s := newSite(t, nil)
	s.run("key", "generate", "evaluator")
	testkit.OK(t, writeRun(s.path("runs/r")))
	s.run("certify", "--run-id", "r", "-i", "evaluator")
	message, _ := s.signedBytes("r")
	s.start()
	for data, want := range map[string]string{
		"any bytes":                               `refused evaluator certificate "other"`,
		string(message) + "\n":                    `refused evaluator certificate "other"`,
		s.read("runs/r/run_manifest.json"):        `refused evaluator certificate "other"`,
		"sealhost-vc-v1\x00 and a few more":       `refused evaluator certificate "other"`,
		strings.Repeat("x", 32):                   `refused evaluator certificate "other"`,
		string(message):                           `ok evaluator certificate "r" via pem by ci \(token from [\d.]+\)\n`,
		fmt.Sprintf("sealhost-vc-v1\x00%64s", ""): `ok evaluator certificate "other".*the subject is the caller's word`,
	} {
		status, _ := s.ask("/v1/sign", fmt.Sprintf(`{"identity": "evaluator", "purpose": "certificate", "subject": "other", "data": %q}`,
			base64.StdEncoding.EncodeToString([]byte(data))))
		lines := strings.SplitAfter(s.run("audit", "log", "--identity", "evaluator"), "\n")
		if last := lines[len(lines)-2]; countMatches(want, last) != 1 || (status == http.StatusOK) != strings.HasPrefix(want, "ok") {
			t.Errorf("%.30q got the status %d and the entry %s", data, status, last)
		}
	}
}

func TestAnApprovalGoesByTheKey(t *testing.T) {
	onBothStores(t, map[string]func(*testing.T, *pgtest.Server){
		"another name": func(t *testing.T, database *pgtest.Server) {
			g := startGuarded(t, database)
			g.write(".aes/keys/test/private_key.pem", g.read(".aes/keys/k/private_key.pem"))
			g.run("key", "pin", "test")
			g.says(exitFailed, "needs approval", "sign-blob", "blob", "-i", "test")
			_, answer := g.ask("/v1/sign", `{"identity": "test", "data": "dGV4dA=="}`)
			g.approve(firstGroup(`"approval_id":"(\w+)"`, answer))
			if status, answer := g.ask("/v1/sign", `{"identity": "test", "data": "dGV4dA=="}`); status != http.StatusOK {
				t.Errorf("after approval: %s", answer)
			}
			g.wantSignatures("test", 1)
		},
		"another subject": func(t *testing.T, database *pgtest.Server) {
			g := startGuarded(t, database)
			_, answer := g.ask("/v1/sign", `{"identity": "k", "data": "dGV4dA==", "subject": "approved"}`)
			g.approve(firstGroup(`"approval_id":"(\w+)"`, answer))
			g.ask("/v1/sign", `{"identity": "k", "data": "dGV4dA==", "subject": "another"}`)
			if left := g.signatures("k"); len(left) != 1 || left[0].Subject != "approved" {
				t.Errorf("the signatures are %+v", left)
			}
		},
	})
}

func TestRulesAndRequestsOutlastTheArchiveAndTheCache(t *testing.T) {
	g := startGuarded(t, nil)
	id := g.request()
	g.says(0, "pending", g.as("lead", "approve", id)...)
	g.server.drain()
	g.run("audit", "rollover")
	g.remove(".aes/audit/archive")
	g.remove(chainFile + ".state")

	g.write("weaker.toml", "")
	g.says(exitFailed, "needs approval", "--config", "weaker.toml", "sign-blob", "blob", "-i", "k")
	g.up()
	g.says(0, "approved", g.as("security", "approve", id)...)
	g.sign(http.StatusOK)
}

func TestAcceptingALossKeepsTheConfiguredRules(t *testing.T) {
	f := newFleet(t, withApprovers)
	restore := f.backUp(".aes/audit")
	f.start()
	f.server.drain()
	restore()
	f.run("audit", "accept-loss", "--reason", "an old backup")
	f.write("weaker.toml", "")
	f.says(exitFailed, "needs approval", "--config", "weaker.toml", "sign-blob", "blob", "-i", "k")
}

func TestAWithheldSignatureIsNeitherReadNorProved(t *testing.T) {
	f := newFleet(t, withMirror)
	f.run("key", "generate", "ed")
	f.start()
	const request = `{"identity": "ed", "data": "dGV4dA=="}`
	f.move("bucket", "away")
	f.write("bucket", "no folder")
	_, answer := f.ask("/v1/sign", request)
	seq := firstGroup(`entry (\d+) is withheld`, answer)
	f.remove("bucket")
	f.move("away", "bucket")
	f.eventually("the mirror", func() bool { status, _ := f.ask("/readyz", ""); return status == http.StatusOK })
	f.run("audit", "checkpoint")
	f.answers("/v1/audit/proof?seq="+seq, http.StatusNotFound, "never left the host")

	// Ed25519 gives the same signature elsewhere.
	other := newWorkspace(t)
	other.write(".aes/keys/ed/private_key.pem", f.read(".aes/keys/ed/private_key.pem"))
	signature := firstGroup(`"signature": "(\w+)"`, other.run("sign-blob", f.path("blob"), "-i", "ed", "--json"))
	if !f.recorded().has(signature) || strings.Contains(f.read(chainFile), signature) {
		t.Errorf("the chain should have the hash of %s, and no more", signature)
	}
	f.answers("/v1/audit/proof?signature="+signature, http.StatusNotFound, "no entry")
	f.run("sign-blob", "blob", "-i", "ed")
	f.run("audit", "checkpoint")
	f.answers("/v1/audit/proof?signature="+signature, http.StatusOK, "")
}

func TestWhoCannotReadTheChainGetsNoVerdict(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.write("blob", "text")
	w.run("key", "generate", "k")
	w.run("sign-blob", "blob", "-i", "k")
	for _, name := range []string{"..", ".", ".aes", "blob", "blob.sig"} {
		testkit.OK(t, os.Chmod(filepath.Join(w.dir, name), 0o755))
	}
	testkit.OK(t, os.Chmod(w.path(chainFile), 0))
	for want, flags := range map[int][]string{exitUnfinished: nil, 0: {"--trust-root", ".aes/keys"}} {
		cmd := w.command(append([]string{"verify-blob", "blob", "-i", "k"}, flags...)...)
		if os.Geteuid() == 0 {
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		}
		if out, err := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != want {
			t.Errorf("with %q: %v, want exit code %d:\n%s", flags, err, want, out)
		}
	}
}

func TestACheckThroughAServerLeavesThePurposeOpen(t *testing.T) {
	t.Parallel()
	central, runner := newWorkspace(t), newWorkspace(t)
	central.run("key", "generate", "org-release")
	runner.env = append(runner.env, "SEALHOST_TOKEN="+central.allowCaller())
	runner.configure("[[interceptor]]\nname = \"central\"\nplugin = \"remote\"\nidentities = [\"org-*\"]\n" +
		"config = { url = \"" + central.serve().url + "\" }")
	runner.run("key", "pin", "org-release")
	runner.says(0, "has no purpose yet", "plugin", "check", "central", "--identity", "org-release")
	testkit.OK(t, writeRun(runner.path("runs/r")))
	runner.run("certify", "--run-id", "r", "-i", "org-release")
}
