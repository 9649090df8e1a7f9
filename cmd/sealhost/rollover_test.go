package main

import (
	"net/http"
	"path/filepath"
	"testing"

	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/slow"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestRolloversFailNoRequest(t *testing.T) {
	slow.Test(t)
	t.Parallel()
	for name, settings := range map[string]func(*workspace){"alone": nil, "mirrored": withMirror} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, settings)
			f.env = append(f.env, "SEALHOST_TOKEN="+f.client.token)
			testkit.OK(t, writeRun(f.path("runs/r")))
			f.run("key", "generate", "runs")
			f.run("certify", "--run-id", "r", "-i", "runs")
			f.write("old.note", f.run("audit", "checkpoint"))
			f.write("old.proof", f.run("audit", "prove", "1"))
			second := *f.site
			f.start()
			second.start()

			onA, onB := f.loadOn(f.site), f.loadOn(&second)
			for range 3 {
				f.flows(onA, onB)
				f.says(0, "the record goes on as", "audit", "rollover")
			}
			f.flows(onA, onB)
			f.finish(onA, onB)
			f.lostNothing()
			if copies := f.rescued(recordLogs[0]); len(copies) > 0 {
				t.Errorf("a server took a rollover for a loss, and saved %v", copies)
			}
			f.answers("/readyz", http.StatusOK, `"ready":true`)
			f.run("doctor")
			f.run("gate", "--run-id", "r", "--audit")
			f.run("gate", "--run-id", "r", "--audit", "--server", second.server.url)
			f.run("audit", "check", "old.proof")
			f.run("audit", "verify", "--certificates", "--checkpoint", "old.note")
			f.says(0, "that chain is closed", "audit", "prove", "--from", "old.note")
			if f.run("audit", "log", "--json", "-i", "k") != f.run("audit", "log", "--json", "-i", "k", "--server", f.server.url) {
				t.Error("the server lists other entries than the files have")
			}
			if settings == nil {
				return
			}
			f.says(0, "lags by 0", "audit", "verify", "--mirror")
			f.server.drain()
			second.server.drain()
			f.remove(".aes/audit")
			f.says(0, "restored", "audit", "restore")
			f.run("gate", "--run-id", "r", "--audit")
			f.lostNothing()
		})
	}
}

func TestARolledOverRecordIsExportedAndImported(t *testing.T) {
	f := newFleet(t, nil)
	testkit.OK(t, writeRun(f.path("runs/r")))
	f.run("key", "generate", "runs")
	f.run("certify", "--run-id", "r", "-i", "runs")
	f.run("audit", "checkpoint")
	f.run("audit", "export", "export")
	for range 2 {
		f.run("audit", "rollover")
		f.run("sign-blob", "blob", "-i", "k")
	}
	f.run("audit", "export", "export")
	f.says(0, "OK: no fault found", "audit", "verify", "export")
	log := f.run("audit", "log", "--json")
	if f.run("audit", "log", "export", "--json") != log {
		t.Error("the export lists other entries")
	}

	f.moveTo(pgtest.Start(t))
	f.says(0, "needs no rollover", "audit", "rollover")
	if f.run("audit", "log", "--json") != log {
		t.Error("the database lists other entries")
	}
	f.run("gate", "--run-id", "r", "--audit")
	f.run("audit", "verify", "--certificates")
	if archives := testkit.Must(filepath.Glob(f.path(".aes/audit/archive/*"))); len(archives) != 2 {
		t.Errorf("the archives are %v", archives)
	}
}
