package main

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func testTheOldFolderSignsNoMore(t *testing.T, server *pgtest.Server) {
	f := newFleet(t, nil)
	f.start()
	f.work()
	f.write("files.toml", f.onFiles)
	f.db = f.useDatabase(server)
	f.says(exitUnfinished, "sealhost store import", "psi", "seal", "actions.jsonl")

	// A chain that does not verify stays where it is.
	chain := f.read(chainFile)
	f.write(chainFile, strings.Replace(chain, `"caller":"ci"`, `"caller":"cd"`, 1))
	f.says(exitFailed, "nothing was imported", "store", "import")
	f.write(chainFile, chain)

	load := f.loadOn(f.site)
	f.flows(load)
	f.run("store", "import")
	f.grows(&load.failed)
	load.stop()
	chain = f.read(chainFile)
	f.refusesAll()
	f.says(exitUnfinished, "has moved to a database", "--config", "files.toml", "sign-blob", "blob", "-i", "k")
	f.says(exitUnfinished, "has moved to a database", "--config", "files.toml", "psi", "seal", "actions.jsonl")
	f.says(exitUnfinished, "has moved to a database", "--config", "files.toml", "key", "generate", "other")
	f.says(0, "imported before", "store", "import")
	if f.run("audit", "log", "--json") != chain {
		t.Error("the database has other bytes than the file")
	}

	// The server that ran on the folder follows at its restart.
	upsets["kill"](f.site)
	f.work()
	if f.read(chainFile) != chain {
		t.Error("the old folder took a line")
	}
	f.audited()

	f.write("hsm/config.toml", f.onFiles)
	f.useDatabase(server)
	f.says(exitUsage, "has moved to another database", "store", "import")
}

func testMovingBackToFilesAndInAgain(t *testing.T, server *pgtest.Server) {
	f := newFleet(t, withToken)
	f.write("before.note", f.run("audit", "checkpoint"))
	f.moveTo(server)
	replica := f.startReplica()
	replica.work()
	f.run("key", "rotate", "k", "--generate")
	replica.server.drain()

	f.run("audit", "export", "record", "--ledger")
	f.write("hsm/config.toml", strings.NewReplacer(
		"[audit]\n", "[audit]\ndir = \"record\"\n", "[psi]\n", "[psi]\ndir = \"record/ledger\"\n", f.registry, f.path("record/keys"),
	).Replace(f.onFiles))
	f.start()
	f.work()
	f.run("doctor")
	f.server.drain()
	f.audited("--checkpoint", f.path("before.note"))

	f.moveTo(server)
	f.startReplica().work()
	f.audited("--checkpoint", f.path("before.note"))
}

// listing names all that is under a folder, with its size and time of change.
func (w *workspace) listing(dir string) string {
	var text strings.Builder
	testkit.OK(w.t, filepath.Walk(w.path(dir), func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			fmt.Fprintln(&text, path, info.Size(), info.ModTime())
		}
		return err
	}))
	return text.String()
}

// protect takes the write permission from all under a folder, until the test ends.
func (w *workspace) protect(dir string) {
	chmod := func(mode fs.FileMode) {
		testkit.OK(w.t, filepath.WalkDir(w.path(dir), func(path string, _ fs.DirEntry, _ error) error { return os.Chmod(path, mode) }))
	}
	chmod(0o500)
	w.t.Cleanup(func() { chmod(0o700) })
}

func testAnAuditorChecksAnExport(t *testing.T, server *pgtest.Server) {
	f, auditor := newFleet(t, nil), newWorkspace(t)
	const exported = "export/audit_chain.jsonl"
	key := firstGroup(`(notary\+[0-9a-f]{8}\+\S+)`, f.run("key", "show", "notary"))
	f.run("audit", "export", auditor.path("export"))
	f.says(exitUsage, "the registry", "audit", "export", ".aes")
	f.moveTo(server)
	f.startReplica().sign(http.StatusOK)
	auditor.write("kept.note", f.run("audit", "checkpoint"))
	before := auditor.read(exported)
	out := f.run("audit", "export", auditor.path("export"))
	chain := auditor.read(exported)
	if want := fmt.Sprintf("; %d bytes are new", len(chain)-len(before)); !strings.Contains(out, want) {
		t.Errorf("the second export did not say %q:\n%s", want, out)
	}
	f.says(0, "; 0 bytes are new", "audit", "export", auditor.path("export"))
	if all := auditor.listing("export"); strings.Contains(all, "private") {
		t.Errorf("the export has a private key:\n%s", all)
	}

	testkit.OK(t, os.CopyFS(auditor.path("readonly"), os.DirFS(auditor.path("export"))))
	auditor.protect("readonly")
	all := auditor.listing(".")
	auditor.says(0, "from the folder itself", "audit", "verify", "export")
	auditor.says(0, "you gave this key", "audit", "verify", "readonly", "--key", key, "--checkpoint", "kept.note")
	auditor.says(0, "from your registry", "audit", "verify", "export", "--trust-root", f.registry)
	id := firstGroup(`([0-9a-f]{64})`, f.run("key", "show", "notary"))
	auditor.says(0, "you gave this key", "audit", "verify", "export", "--notary", "notary="+id)
	if after := auditor.listing("."); after != all {
		t.Errorf("verifying wrote something; before:\n%s\nafter:\n%s", all, after)
	}

	auditor.write(exported, strings.Replace(chain, `"caller":"ci"`, `"caller":"cd"`, 1))
	auditor.says(exitFailed, "FAIL", "audit", "verify", "export")
	auditor.write(exported, before)
	auditor.says(exitFailed, "FAIL", "audit", "verify", "export")
	auditor.remove("export/checkpoint")
	auditor.remove("export/checkpoints")
	auditor.says(0, "nothing vouches", "audit", "verify", "export")
	auditor.says(exitFailed, "FAIL", "audit", "verify", "export", "--checkpoint", "kept.note")
	auditor.says(exitFailed, "FAIL", "audit", "verify", "export", "--key", key)

	// A folder that was made anew, under another key of the same name.
	other := newWorkspace(t)
	other.run("key", "generate", "notary")
	other.run("audit", "checkpoint", "-i", "notary")
	other.run("audit", "export", auditor.path("remade"))
	auditor.says(0, "on the word of whoever wrote that", "audit", "verify", "remade")
	for _, flag := range [][]string{{"--key", key}, {"--notary", "notary=" + id}, {"--checkpoint", "kept.note"}, {"--trust-root", f.registry}} {
		auditor.says(exitFailed, "FAIL", append([]string{"audit", "verify", "remade"}, flag...)...)
	}
	f.says(exitFailed, "has lines that", "audit", "export", auditor.path("remade"))
}

func TestASampleOfSchema1OpensAndGoesOn(t *testing.T) {
	db, w := pgtest.Shared(t).NewDatabase(), newWorkspace(t)
	samples := filepath.Join(testkit.Root(), "testdata", "formats")
	db.Exec(pgtest.Owner, readDoc(filepath.Join(samples, "database.sql")))
	testkit.CopyTree(t, w.dir, filepath.Join(samples, "rolled-over"))
	w.remove(".aes")
	w.configure(storeSettings)
	w.env = append(w.env, "SEALHOST_DB="+db.URL(pgtest.Owner))

	w.run("audit", "verify", "--certificates", "--checkpoint", "old.note")
	w.run("gate", "--run-id", "first", "--at", "2027-01-01", "--audit", "--notary", "notary")
	w.run("audit", "prove", "--signature", "app.tar.sig")
	w.write("anchor.json", w.run("psi", "anchor", "-i", "issuer"))
	w.run("psi", "verify", "actions.jsonl", "--receipts", "receipts.jsonl", "--trust-anchor", "anchor.json")
	w.says(exitFailed, "is revoked", "sign-blob", "app.tar", "-i", "lost")
	w.run("key", "rotate", "issuer", "--generate")
	w.says(0, `"sequence_number":2,`, "psi", "seal", "actions.jsonl", "-i", "issuer")
}
