//go:build upgrade

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/softhsm"
	"github.com/sealhost/sealhost/testdata/peers"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// withReleasedPlugins runs this tree's sealhost with the plugins of the release.
func withReleasedPlugins(t *testing.T) *workspace {
	t.Parallel()
	w := newWorkspace(t)
	w.bin = t.TempDir()
	// sealhost follows a link to itself before it looks for plugins, so it is copied.
	// Another process does that: a child forked here while the copy was open for
	// writing would keep it from being run.
	testkit.OK(t, exec.Command("cp", filepath.Join(binDir, "sealhost"), w.bin).Run())
	for _, plugin := range testkit.Must(filepath.Glob(filepath.Join(testkit.ReleasedBin(t), "sealhost-*"))) {
		testkit.OK(t, os.Symlink(plugin, filepath.Join(w.bin, filepath.Base(plugin))))
	}
	return w
}

// usePlugin takes the identity NAME-key through a key's life on the interceptor NAME.
func (w *workspace) usePlugin(name string) {
	identity := name + "-key"
	w.says(exitUsage, identity, "key", "pin", identity)
	w.run("key", "generate", identity, "--algorithm", "ECDSA-P256-SHA256")
	w.says(0, " 0 failed", "plugin", "check", name, "--identity", identity)
	testkit.OK(w.t, writeRun(w.path("runs/r")))
	w.run("certify", "--run-id", "r", "-i", identity)
	w.run("key", "rotate", identity, "--generate")
	w.run("gate", "--run-id", "r", "--signer", identity)
	w.run("certify", "--run-id", "r", "-i", identity)
	w.run("gate", "--run-id", "r", "--signer", identity)
	w.says(0, fmt.Sprintf(`"interceptor":%q`, name), "audit", "log", "--json", "--subject", "r")
	w.run("audit", "verify", "--certificates")
}

func (w *workspace) addInterceptor(name, settings string) {
	w.configure(fmt.Sprintf("[[interceptor]]\nname = %[1]q\nidentities = [\"%[1]s-*\"]\n%s", name, settings))
}

func TestUpgradePEMPlugin(t *testing.T) {
	w := withReleasedPlugins(t)
	w.addInterceptor("files", fmt.Sprintf("command = [%q, \"plugin\", \"serve-pem\"]\nconfig = { dir = %q }",
		filepath.Join(testkit.ReleasedBin(t), "sealhost"), w.path(".aes/keys")))
	w.usePlugin("files")
}

func TestUpgradePKCS11Plugin(t *testing.T) {
	w, token := withReleasedPlugins(t), softhsm.New(t)
	w.env = append(w.env, token.Env()...)
	w.addInterceptor("hsm", fmt.Sprintf("plugin = \"pkcs11\"\nconfig = { module = %q, token = %q, pin_source = %q, verify = true }",
		token.Module, token.Label, "file:"+token.PINFile))
	w.usePlugin("hsm")
}

func TestUpgradeVaultPlugin(t *testing.T) {
	w := withReleasedPlugins(t)
	w.env = append(w.env, peers.StartVault(t).Env...)
	w.addInterceptor("vault", `plugin = "vault"`)
	w.usePlugin("vault")
}

func TestUpgradeAWSKMSPlugin(t *testing.T) {
	w := withReleasedPlugins(t)
	w.env = append(w.env, peers.StartFakeKMS(t).Env...)
	w.addInterceptor("kms", `plugin = "awskms"`)
	w.usePlugin("kms")
}

// The release fills a mirror, and this tree restores from it through the release's plugin.
func TestUpgradeMirror(t *testing.T) {
	w, minio := withReleasedPlugins(t), peers.StartMinIO(t)
	mixed := w.bin
	w.bin = testkit.ReleasedBin(t)
	w.env = append(w.env, minio.Env...)
	w.configure(mirrorSettings(minio, minio.LockedBucket(t), true))
	for _, identity := range []string{"system_id", "notary", "k"} {
		w.run("key", "generate", identity)
	}
	testkit.OK(t, writeRun(w.path("runs/r")))
	w.run("certify", "--run-id", "r")
	w.write("kept.note", w.run("audit", "checkpoint"))
	w.says(0, "lags by 0", "audit", "verify", "--mirror")

	w.remove(".aes/audit")
	w.bin = mixed
	w.says(0, "restored", "audit", "restore")
	w.run("sign-blob", "kept.note", "-i", "k")
	w.run("gate", "--run-id", "r", "--audit")
	w.run("audit", "verify", "--mirror", "--certificates", "--checkpoint", "kept.note")
}

// A runner that has not been upgraded goes on signing at this tree's server.
func TestUpgradeClients(t *testing.T) {
	t.Parallel()
	central, runner := newWorkspace(t), newWorkspace(t)
	runner.bin = testkit.ReleasedBin(t)
	central.configure("[audit]\nidentity = \"org-audit\"\n[psi]\nidentity = \"org-issuer\"")
	for _, identity := range []string{"org-release", "org-audit", "org-issuer"} {
		central.run("key", "generate", identity)
	}
	central.run("key", "generate", "org-ec", "--algorithm", "ECDSA-P256-SHA256")
	runner.env = append(runner.env, "SEALHOST_TOKEN="+central.allowCaller())
	s := central.serve()

	runner.addInterceptor("org", fmt.Sprintf("plugin = \"remote\"\nconfig = { url = %q }", s.url))
	for _, identity := range []string{"org-release", "org-ec", "org-audit"} {
		runner.run("key", "pin", identity)
	}
	runner.says(0, " 0 failed", "plugin", "check", "org", "--identity", "org-ec")
	runner.write("large", strings.Repeat("x", 2<<20)) // only its digest travels
	runner.run("sign-blob", "large", "-i", "org-ec")
	runner.run("verify-blob", "large", "-i", "org-ec")

	testkit.OK(t, writeRun(runner.path("runs/r")))
	signature := firstGroup(`"signature": "(\w+)"`, runner.run("certify", "--run-id", "r", "-i", "org-release", "--json"))
	if !central.recorded().has(signature) {
		t.Errorf("the server has no record of the signature %q", signature)
	}
	// Verifiers are upgraded first: the release cannot read an entry that has no signature.
	verifier := *runner
	verifier.bin = binDir
	verifier.run("gate", "--run-id", "r", "--audit", "--notary", "org-audit", "--server", s.url)
	verifier.run("key", "sync", "--notary", "org-audit", "--server", s.url)
	testkit.OK(t, os.CopyFS(central.path("runs"), os.DirFS(runner.path("runs"))))
	runner.run("gate", "--run-id", "r", "--certificate", s.url+"/v1/certificates/r")

	runner.write("actions.jsonl", twoActions)
	runner.run("psi", "seal", "actions.jsonl", "--server", s.url, "--output", "receipts.jsonl")
	runner.write("anchor.json", runner.run("psi", "anchor", "--server", s.url))
	runner.says(0, "OK: 2 record", "psi", "verify", "actions.jsonl", "--receipts", "receipts.jsonl", "--trust-anchor", "anchor.json")

	// Each refusal keeps its meaning, and so its exit code.
	runner.configure(allowPEM)
	runner.run("key", "generate", "local")
	runner.run("countersign", "--run-id", "r", "-i", "local")
	verifier.says(exitFailed, "not_audited", "gate", "--run-id", "r", "--audit", "--notary", "org-audit", "--server", s.url)
	central.run("key", "revoke", "org-ec")
	runner.says(exitUsage, "has no active key", "sign-blob", "large", "-i", "org-ec")
	runner.env = append(runner.env, "SEALHOST_TOKEN=unknown")
	runner.says(exitUsage, "does not know this caller", "certify", "--run-id", "r", "-i", "org-release")

	s.drain()
	central.run("audit", "verify", "--certificates")
}
