package main

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/testdata/pgtest"
)

func TestAnAuditorWorksFromAfar(t *testing.T) {
	onBothStores(t, map[string]func(*testing.T, *pgtest.Server){"": func(t *testing.T, database *pgtest.Server) {
		g := startGuarded(t, database)
		w := g.machineOf("ci")
		g.run("key", "generate", "free")
		image := "sha256:" + strings.Repeat("ab", 32)
		w.write("payload", `{"critical": {"identity": {"docker-reference": "r.example/app"}, "image": {"docker-manifest-digest": "`+image+`"}}}`)
		w.with("SEALHOST_SUBJECT==nightly").sh(`sigstore-kms-sealhost v1 '{"initOptions": {"keyResourceID": "free"}, "methodName": "signMessage", "signMessage": {"signOptions": {}}}' < payload`)
		g.run("audit", "rollover")
		g.seal(http.StatusOK)

		w.write("one", "1")
		w.write("two", "2")
		id := firstGroup(`"approval_id": "(\w+)"`, w.run("approval", "request", "-i", "k", "--file", "one", "--file", "two", "--subject", "4.2", "--json"))
		g.says(exitFailed, "also for 1 more", g.as("lead", "approve", id, "--file", w.path("one"))...)
		g.says(exitFailed, "is not for", g.as("lead", "approve", id, "--file", w.path("payload"))...)
		g.approve(id, "--file", w.path("one"), "--file", w.path("two"))
		w.run("sign-blob", "one", "-i", "k")
		w.says(0, "withdrawn, with 1 of 2", "approval", "withdraw", id, "--comment", "enough")
		w.says(0, `"one" at`, "approval", "show", id)
		w.says(exitFailed, "needs approval", "sign-blob", "two", "-i", "k")
		w.says(exitFailed, "allows no window", "approval", "request", "-i", "k", "--count", "2", "--for", "1m")

		for _, digest := range []string{image, "r.example/app@" + strings.ToUpper(image), fmt.Sprintf("%x", sha256.Sum256([]byte(w.read("payload"))))} {
			if log := w.run("audit", "log", "--digest", digest); countMatches("\n", log) != 1 || !strings.Contains(log, "=nightly") {
				t.Errorf("%s finds:\n%s", digest, log)
			}
		}
		w.says(exitUsage, "is no digest", "audit", "log", "--digest", "md5:ab")
		w.says(0, ",'=nightly (sha256:", "audit", "log", "--csv")
		summary := w.run("audit", "summary", "--since", "2020-01-01")
		for _, row := range []string{`k +ci +1 +1 +0 +1`, id + ` +k +ci +1 +approve by lead, approve by security, withdraw by ci +"4.2" +a window for 2`, `generate free`, `lead may approve`} {
			if countMatches(row, summary) == 0 {
				t.Errorf("no %s in:\n%s", row, summary)
			}
		}
		w.says(0, "Approvals: none", "audit", "summary", "--until", "2020-01-01")

		w.run("audit", "export", "far", "--ledger")
		g.run("audit", "checkpoint")
		g.server.drain()
		g.up()
		w.run("audit", "export", "far", "--ledger")
		w.says(0, "0 bytes are new", "audit", "export", "far", "--ledger")
		g.run("audit", "export", w.path("near"), "--ledger")
		w.sh("diff -r near far")
		w.says(0, "OK", "audit", "verify", "far")
		g.machineOf("lead").says(exitFailed, "action audit", "audit", "export", "out")
		w.wantNoRecord()
	}})
}
