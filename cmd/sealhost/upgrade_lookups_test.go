//go:build upgrade

package main

import (
	"strings"
	"testing"

	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestUpgradeFindsWhatTheReleaseSigned(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.bin = testkit.ReleasedBin(t)
	w.run("key", "generate", "issuer")
	w.write("actions.jsonl", strings.Repeat(twoActions, 150)) // more than a tile of the index
	var files []string
	for _, algorithm := range []string{
		"ED25519", "ECDSA-P256-SHA256", "ECDSA-P384-SHA384", "ECDSA-P521-SHA512", "RSA-PSS-SHA256", "RSA-PKCS1-SHA256", "ML-DSA-65", "ML-DSA-87",
	} {
		identity := strings.ToLower(algorithm)
		w.run("key", "generate", identity, "--algorithm", algorithm)
		files = append(files, w.signsFiles(identity)...)
	}
	w.run("psi", "seal", "actions.jsonl", "-i", "issuer", "--output", "receipts")
	before := w.listing(".aes/audit")
	w.bin = binDir
	w.findsFiles(files)
	if w.listing(".aes/audit") == before {
		t.Error("the index did not catch up")
	}
}
