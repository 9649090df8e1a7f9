//go:build upgrade

package main

import (
	"strings"
	"testing"

	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestUpgradeOfADatabase(t *testing.T) {
	t.Parallel()
	h := &history{workspace: newWorkspace(t)}
	h.bin = testkit.ReleasedBin(t)
	h.useDatabase(pgtest.Start(t))
	h.setUp()
	h.work("released", "release")
	h.bin = binDir
	h.verify()
	h.work("upgraded", "evaluator")
	h.verify()
	h.run("doctor")
}

// All that the release has stored verifies from the database, and goes on there.
func TestUpgradeImportOfAReleasedWorkspace(t *testing.T) {
	t.Parallel()
	h := &history{workspace: newWorkspace(t)}
	h.bin = testkit.ReleasedBin(t)
	h.setUp()
	h.work("first", "release")
	h.tear()
	chain := h.read(chainFile)
	h.bin = binDir
	h.useDatabase(pgtest.Start(t))
	h.run("store", "import")
	h.remove(".aes/audit")
	h.remove(".aes/psi")
	h.verify()
	h.work("imported", "evaluator")
	h.verify()
	h.run("audit", "export", "export")
	if !strings.HasPrefix(h.read("export/audit_chain.jsonl"), chain) {
		t.Error("the database has other bytes than the release wrote")
	}
	h.run("audit", "verify", "export", "--checkpoint", "first.note")
}
