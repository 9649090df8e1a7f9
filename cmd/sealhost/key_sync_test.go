package main

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// newRunner starts central's server, and returns a runner that has pinned its
// keys and may take the actions.
func newRunner(central *workspace, actions string) (runner *workspace, url string) {
	central.configure("[audit]\nidentity = \"org-audit\"")
	central.run("key", "generate", "org-audit")
	central.run("key", "generate", "org-release", "--usage", "certificate")
	central.configure("[[server.caller]]\nname = \"ci\"\nidentities = [\"org-release\"]\nactions = [" + actions + "]\n" + central.run("token", "ci.token"))
	url = central.serve().url
	runner = newWorkspace(central.t)
	runner.env = append(runner.env, "SEALHOST_TOKEN="+strings.TrimSpace(central.read("ci.token")))
	runner.configure(fmt.Sprintf("[audit]\nidentity = \"org-audit\"\n[[interceptor]]\nname = \"central\"\nplugin = \"remote\"\nidentities = [\"org-*\"]\nconfig = { url = %q }", url))
	runner.run("key", "pin", "org-audit")
	runner.run("key", "pin", "org-release")
	return runner, url
}

func TestARevocationReachesTheRunner(t *testing.T) {
	t.Parallel()
	for _, store := range []string{"files", "postgres"} {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			central := newWorkspace(t)
			if store == "postgres" {
				central.useDatabase(pgtest.Start(t))
			}
			runner, url := newRunner(central, `"certify", "audit_own"`)
			runner.says(0, "active  certificate ", "key", "list")
			for _, run := range []string{"old", "new"} {
				testkit.OK(t, writeRun(runner.path("runs/"+run)))
			}
			runner.run("certify", "--run-id", "old", "-i", "org-release")
			runner.run("gate", "--run-id", "old", "--audit", "--server", url)
			runner.run("audit", "prove", "--run-id", "old", "--server", url)
			runner.says(0, "by ci (token from 127.0.0.1)", "audit", "log", "--server", url)

			first := firstGroup(`active +(\w+)`, central.run("key", "show", "org-release"))
			central.run("key", "rotate", "org-release", "--generate")
			if store == "files" { // what is in an archive counts too
				central.run("audit", "rollover")
			}
			runner.says(0, "rotated org-release", "key", "sync", "--server", url)
			runner.run("certify", "--run-id", "new", "-i", "org-release")

			central.run("key", "revoke", "org-release", "--key-id", first)
			runner.run("gate", "--run-id", "old")
			runner.says(0, "revoked org-release: "+first, "key", "sync", "--server", url)
			runner.says(exitFailed, "revoked_key", "gate", "--run-id", "old")
			runner.run("gate", "--run-id", "new", "--audit", "--server", url)
			runner.says(0, "on the word of org-audit", "audit", "log")

			runner.says(exitFailed, "acted only locally", "key", "revoke", "org-release")
			runner.says(0, "revoked", "key", "revoke", "org-release", "--local")
			runner.run("key", "sync", "--server", url)
			runner.says(exitFailed, "revoked_key", "gate", "--run-id", "new")
			runner.run("audit", "verify")

			central.run("key", "rotate", "org-audit", "--generate")
			runner.says(exitFailed, "not pinned here", "key", "sync", "--server", url)
			runner.write("notary.pem", central.run("key", "show", "org-audit"))
			runner.run("key", "rotate", "org-audit", "--public-key", "notary.pem")
			runner.run("key", "sync", "--server", url)
			central.run("audit", "verify")
		})
	}
}

func TestOnlyListedDigestsAreSigned(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.configure(fmt.Sprintf("[[interceptor]]\nname = \"digests\"\ncommand = [%q]\nconfig = { allowed = %q }", testkit.Program("digests"), w.path("allowed")))
	large := strings.Repeat("x", 1<<20) // it is streamed
	w.write("small", "x")
	w.write("large", large)
	w.write("unlisted", large+"x")
	w.write("allowed", fmt.Sprintf("%x  small\n%X *large\r\n", sha256.Sum256([]byte("x")), sha256.Sum256([]byte(large))))
	for _, algorithm := range []string{"ed25519", "ecdsa-p256-sha256", "ecdsa-p384-sha384"} {
		w.run("key", "generate", algorithm, "--algorithm", algorithm)

		// The same key again, under a name that is not pinned yet.
		unpinned := "new-" + algorithm
		w.write(".aes/keys/"+unpinned+"/private_key.pem", w.read(".aes/keys/"+algorithm+"/private_key.pem"))
		w.says(exitFailed, "is not allowed", "sign-blob", "unlisted", "-i", unpinned)
		if strings.Contains(w.run("key", "list"), unpinned) {
			t.Errorf("a veto left %s pinned", unpinned)
		}
		for _, identity := range []string{unpinned, algorithm} {
			w.run("sign-blob", "large", "-i", identity)
			w.run("sign-blob", "small", "-i", identity)
			w.says(exitFailed, "is not allowed", "sign-blob", "unlisted", "-i", identity)
		}
	}
}
