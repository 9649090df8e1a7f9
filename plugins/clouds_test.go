//go:build unix

package plugins_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/testdata/clouds"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// addClouds configures the interceptors "gcp" and "az", each with a fake.
func (w *workspace) addClouds() (*clouds.Google, *clouds.Azure) {
	testkit.OK(w.t, testkit.Build("./cmd/sealhost-gcpkms", "./cmd/sealhost-azurekv"))
	google, azure := clouds.StartGoogle(w.t), clouds.StartAzure(w.t)
	w.env = slices.Concat(w.env, google.Env, azure.Env)
	w.add("gcp", "plugin = 'gcpkms'\nconfig = { key_ring = %q, endpoint = %q }", clouds.KeyRing, google.Endpoint)
	w.add("az", "plugin = 'azurekv'\nconfig = { url = %q, ca_cert = %q, hsm = true }", azure.Endpoint, azure.CACert)
	return google, azure
}

func TestSoftHSMGoogleAndAzureSignOneCertificate(t *testing.T) {
	w := newWorkspace(t)
	w.addHSM("")
	google, azure := w.addClouds()
	w.env = append(w.env, "GOOGLE_SDK_GO_LOGGING_LEVEL=debug", "AZURE_SDK_GO_LOGGING=all")
	google.GenerateSlowly(1)
	w.run("key generate hsm-k", 0)
	w.run("key generate gcp-k", 0)
	w.run("key generate az-k", 2, "--algorithm ECDSA-P256-SHA256")
	w.run("key generate az-k --algorithm ECDSA-P256-SHA256", 0)
	log := w.run("certify --run-id r1 -i hsm-k -i gcp-k -i az-k --log-level debug", 0)
	if strings.Contains(log+w.read(".aes/audit/audit_chain.jsonl"), "SECRET") {
		t.Errorf("a secret is in the chain, or in the log:\n%s", log)
	}
	versions := map[string]string{}
	for _, e := range w.entries() {
		if e.SignatureSHA256 != "" {
			versions[e.Interceptor] = e.Proof["key_version"]
		}
	}
	for name, want := range map[string]string{"hsm": "", "gcp": clouds.KeyRing + "/cryptoKeys/gcp-k/cryptoKeyVersions/1", "az": azure.Endpoint + "/keys/az-k/"} {
		if got, signed := versions[name]; !signed || !strings.HasPrefix(got, want) {
			t.Errorf("the chain lacks a signature by %s with the version %q: %q", name, want, versions)
		}
	}
	w.run("plugin check gcp", 0, "PASS  concurrency")
	w.run("plugin check az", 0, "PASS  concurrency")
	w.write("runs/r2/run.jsonl", "{}\n")
	w.run("certify --run-id r2 -i hsm-k -i gcp-k", 0)

	// The gate's machine has the runs and the pins, and no back end.
	gate := &workspace{t: t, dir: t.TempDir()}
	gate.write("config.toml", "")
	for _, dir := range []string{"runs", ".aes/keys"} {
		testkit.OK(t, os.CopyFS(gate.path(dir), os.DirFS(w.path(dir))))
	}
	const allThree = " --offline --quorum 3 --signer hsm-k --signer gcp-k --signer az-k"
	gate.run("gate --run-id r1"+allThree, 0)
	gate.run("gate --run-id r2"+allThree, 1)
	gate.run("key revoke az-k", 0)
	gate.run("gate --run-id r1"+allThree, 1, "revoked_key")
}

func TestCloudKeysArePinnedAndRotated(t *testing.T) {
	w := newWorkspace(t)
	google, azure := w.addClouds()
	for identity, addVersion := range map[string]func(){
		"gcp-k": func() { google.AddVersion("gcp-k", "EC_SIGN_P384_SHA384", "HSM") },
		"az-k": func() {
			azure.AddVersion("az-k", clouds.AzureKey{Type: "EC-HSM", Curve: "P-384", Operations: []string{"sign"}})
		},
	} {
		var signers []string
		sign := func() {
			w.run("sign-blob blob -i "+identity+" -o "+identity+".sig", 0)
			signers = append(signers, w.lastEntry().Proof["key_version"])
			testkit.OK(t, os.Remove(w.path(identity+".sig")))
		}
		addVersion()
		w.run("key pin "+identity, 0)
		sign()
		addVersion()
		sign()
		if signers[0] != signers[1] {
			t.Errorf("a version signed before it was adopted: %q", signers)
		}
		w.run("key rotate "+identity, 0)
		sign()
		w.run("key rotate "+identity+" --generate", 0)
		sign()
		if len(slices.Compact(slices.Clone(signers))) != 3 {
			t.Errorf("two rotations led to the signers %q", signers)
		}
	}
}
