//go:build unix

package main

import (
	"strings"
	"testing"

	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestAHybridCertificateIsSignedWhollyOnAToken(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	module := w.withSoftHSM("hsm-release")
	w.says(exitUsage, "has no ML-DSA", "key", "generate", "hsm-release@pqc")

	w = w.with("FAULTY_MODULE="+module, "MLDSA_PROGRAM="+testkit.Program("mldsa"))
	w.write("hsm/config.toml", strings.NewReplacer(
		module, testkit.Library(t, "mldsa"), "env = [", `env = ["FAULTY_MODULE", "MLDSA_PROGRAM", `,
	).Replace(w.read("hsm/config.toml")))
	w.run("key", "generate", "hsm-release@pqc")
	for _, algorithm := range []string{"ML-DSA-65", "ML-DSA-87"} {
		w.says(0, algorithm, "key", "pin", "hsm-release@pqc", "--trust-root", t.TempDir(), "--root", t.TempDir())
		testkit.OK(t, writeRun(w.path("runs/"+algorithm)))
		w.run("certify", "--run-id", algorithm, "-i", "hsm-release", "--pqc")
		w.says(0, algorithm, "gate", "--run-id", algorithm, "--pqc")
		w.run("key", "rotate", "hsm-release@pqc", "--generate", "--algorithm", "ML-DSA-87")
	}
	if log := w.run("audit", "log", "--json", "--event", "sign", "--outcome", "ok"); countMatches(`"never_extractable":"true"`, log) != 4 {
		t.Errorf("want four signatures on the token:\n%s", log)
	}
	w.run("key", "generate", "hsm-blobs", "--algorithm", "ML-DSA-65")
	w.run("plugin", "check", "softhsm", "-i", "hsm-blobs")
}

func TestAKeyThatCannotSignIsNotPinned(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	module := w.withSoftHSM()
	w = w.with("FAULTY_MODULE="+module, "FAULTY_DIR="+w.dir)
	w.write("hsm/config.toml", strings.NewReplacer(
		module, testkit.FaultyModule(t), "env = [", `env = ["FAULTY_MODULE", "FAULTY_DIR", `,
	).Replace(w.read("hsm/config.toml")))
	generate := []string{"key", "generate", "hsm-k", "--algorithm", "RSA-PSS-SHA256", "--rsa-bits", "2048"}
	w.write("no-mechanism", "")
	w.says(exitUsage, "C_SignInit gave", generate...)
	w.remove("no-mechanism")
	w.run(generate...)
	w.write("no-mechanism", "")
	w.says(exitUsage, "trial signature", "key", "pin", "hsm-k", "--trust-root", t.TempDir(), "--root", t.TempDir())
	w.exits(exitUsage, "key", "rotate", "hsm-k", "--generate")
	w.remove("no-mechanism")
	testkit.OK(t, writeRun(w.path("runs/r")))
	w.run("certify", "--run-id", "r", "-i", "hsm-k") // the old key is still there, and has no purpose yet
}
