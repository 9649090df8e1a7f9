//go:build unix && peers

package plugins_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sealhost/sealhost/testdata/peers"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestPeerPythonExample(t *testing.T) {
	python := testkit.Python(t, "grpc", "grpc_tools", "google.protobuf", "cryptography")
	w := newWorkspace(t)
	follow(w, "In another language", filepath.Dir(python))
	w.write("runs/r1/run.jsonl", "{}\n")
	w.run("certify --run-id r1 -i py-key --log-level info", 0, "[INFO]  sealhost.python: keys are in")
	w.run("gate --run-id r1", 0)
	w.run("key pin py-other", 2, "there is no key at")
	w.run("key generate py-other", 2, "can make keys")
}

func TestPeerThreeBackEndsSignOneCertificate(t *testing.T) {
	w := newWorkspace(t)
	testkit.OK(t, testkit.Build("./cmd/sealhost-awskms", "./cmd/sealhost-vault"))
	w.env = slices.Concat(peers.StartLocalKMS(t).Env, peers.StartVault(t).Env)
	w.addHSM("")
	w.add("kms", "plugin = 'awskms'")
	w.add("vault", "plugin = 'vault'")
	w.run("key generate hsm-k", 0)
	w.run("key generate kms-k --algorithm ECDSA-P256-SHA256", 0)
	w.run("key generate vault-k", 0)
	w.run("certify --run-id r1 -i hsm-k -i kms-k -i vault-k", 0)
	var signers []string
	for _, e := range w.entries() {
		if e.SignatureSHA256 != "" {
			signers = append(signers, e.Interceptor)
		}
	}
	slices.Sort(signers)
	if !slices.Equal(signers, []string{"hsm", "kms", "vault"}) {
		t.Errorf("the chain has signatures by %v", signers)
	}
	for _, name := range signers {
		w.run("plugin check "+name, 0, "PASS  concurrency")
	}

	// The gate's machine has the run and the pins, and no credential.
	gate := &workspace{t: t, dir: t.TempDir()}
	gate.write("config.toml", w.read("config.toml"))
	for _, dir := range []string{"runs", ".aes/keys"} {
		testkit.OK(t, os.CopyFS(gate.path(dir), os.DirFS(w.path(dir))))
	}
	gate.run("gate --run-id r1 --offline --quorum 3", 0)
	gate.run("gate --run-id r1 --offline --quorum 3 --signer hsm-k --signer kms-k --signer vault-k", 0)
	gate.run("gate --run-id r1 --offline --quorum 4", 1, "quorum")
	gate.run("key revoke kms-k", 0)
	gate.run("gate --run-id r1 --offline --quorum 3", 1, "revoked_key")
}
