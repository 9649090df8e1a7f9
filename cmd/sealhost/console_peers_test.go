//go:build peers && linux

package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sealhost/sealhost/testdata/testkit"
)

const consoleSettings = `
[server]
url = %q
[server.console]
issuer = %[2]q
client_id = "console"
client_secret_source = "file:%[3]s"
[[server.caller]]
name = "approvers"
identities = ["release-*"]
actions = ["approve", "audit"]
oidc = { issuer = %[2]q, claims = { groups = "approvers" } }
[[approval]]
identities = ["release-*"]
approvers = ["approvers"]
quorum = 2
passkey = true
max_count = 5
max_window = "1h"
`

// Set SCREENSHOTS to a folder for pictures of each page.
func TestPeerConsoleInABrowser(t *testing.T) {
	node, chromium, modules := testkit.Tool(t, "node"), testkit.Tool(t, "chromium"), nodeModules(t, "browser", "playwright-core")
	in := newInbox(t)
	g := startGuarded(t, nil, withAdmin, func(w *workspace) { in.subscribe(w, "") })
	for _, identity := range []string{"release-app", "release-runs", "nightly"} {
		g.run("key", "generate", identity, "--algorithm", "ECDSA-P256-SHA256")
	}
	g.write("app.tar", "a release")
	g.write("client.secret", "the secret\n")
	testkit.OK(t, os.Chmod(g.path("client.secret"), 0o600))
	testkit.OK(t, writeRun(g.path("runs/r")))
	site := strings.Replace(g.url, "127.0.0.1", "localhost", 1) // a passkey needs a host name

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	visit := exec.CommandContext(ctx, node, filepath.Join(testkit.Root(), "cmd/sealhost/testdata/console/visit.mjs"))
	var said strings.Builder
	visit.Dir, visit.Stderr = g.dir, &said
	visit.Env = g.with("SITE="+site, "MODULES="+modules, "CHROMIUM="+chromium, "HOME="+t.TempDir(), "SCREENSHOTS="+os.Getenv("SCREENSHOTS")).env
	to, from := testkit.Must(visit.StdinPipe()), bufio.NewScanner(testkit.Must(visit.StdoutPipe()))
	testkit.OK(t, visit.Start())
	if from.Scan() {
		g.configure(fmt.Sprintf(consoleSettings, site, from.Text(), g.path("client.secret")))
		g.reload()
		fmt.Fprintln(to, strings.Replace(g.serve().url, "127.0.0.1", "localhost", 1))
	}
	testkit.OK(t, to.Close())
	if err := visit.Wait(); err != nil {
		t.Fatalf("%v\n%s", err, &said)
	}
	in.awaits(g.workspace, `"url":"`+site+`/console/approvals/\w+"`)

	v := g.verifierOf("release-app", "release-runs")
	for _, file := range []string{"app.tar", "blob"} {
		v.write("proof", g.machineOf("ci").run("audit", "prove", "--signature", g.path(file+".sig")))
		wantPhrases(t, v.run(verifyApproved(g.path(file), "release-app")...), "approved by approvers (release-lead)", "approved by approvers (security-lead)")
	}
	v.write("proof", g.run("audit", "prove", "--run-id", "r"))
	v.sh(fmt.Sprintf("cp -r %s %s .", g.path("runs"), g.path("reports")))
	gate := []string{"gate", "--run-id", "r", "--audit", "--proof", "proof", "--notary", "notary", "--signer", "release-runs", "--approvers", "approvers.json"}
	v.says(0, "PASSED", gate...)
	v.write("proof", "c2sp.org"+strings.Split(v.read("proof"), "c2sp.org")[1])
	v.says(exitFailed, "not_approved", gate...)
	g.run("audit", "verify")
}
