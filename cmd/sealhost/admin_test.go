package main

import (
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// withAdmin adds the caller "ops", and lets the rule of withApprovers have windows.
func withAdmin(w *workspace) {
	w.configure("max_count = 10\nmax_window = \"1h\"")
	w.configure("[[server.caller]]\nname = \"ops\"\nidentities = [\"prod-*\", \"team-*\", \"notary\"]\nactions = [\"admin\"]\n" + w.run("token", "ops.token"))
}

// machineOf returns an empty workspace with the server's address and a caller's token.
func (g *guarded) machineOf(name string) *workspace {
	return newWorkspace(g.t).with("SEALHOST_SERVER="+g.url, "SEALHOST_TOKEN="+strings.TrimSpace(g.read(name+".token")))
}

// approved runs a command that needs approval before and after the quorum, and returns the request as approvers saw it.
func (g *guarded) approved(w *workspace, args ...string) string {
	g.t.Helper()
	id := firstGroup(`approve (\w+)`, w.exits(exitFailed, args...))
	shown := g.run(g.as("lead", "approve", id)...)
	w.says(exitFailed, id, args...)
	g.run(g.as("security", "approve", id)...)
	w.run(args...)
	g.says(0, "used, for the change", g.as("lead", "show", id)...)
	return shown
}

func TestAnAdminChangesKeysFromAfar(t *testing.T) {
	onBothStores(t, map[string]func(*testing.T, *pgtest.Server){"": func(t *testing.T, database *pgtest.Server) {
		g := startGuarded(t, database, withAdmin)
		ops := g.machineOf("ops")
		ops.says(0, "at "+g.url, "key", "generate", "team-a", "--rsa-bits", "2048", "--algorithm", "RSA-PKCS1-SHA256")
		ops.run("key", "pin", "team-a", "--algorithm", "RSA-PKCS1-SHA256,RSA-PSS-SHA256")
		ops.run("key", "x509", "team-a", "--self-sign", "CN=a", "--days", "9")
		ops.write("chain.pem", ops.run("key", "show", "team-a", "--format", "x509"))
		ops.says(0, "for CN=a", "key", "x509", "team-a", "chain.pem")
		g.says(0, "RSA-PKCS1-SHA256,RSA-PSS-SHA256", "key", "list")
		ops.run("key", "revoke", "team-a", "--reason", "it leaked")
		ops.says(0, "it leaked", "key", "show", "team-a")
		g.says(0, "(it leaked)", "audit", "log", "--caller", "ops")

		ops.write("blob", "text")
		ops.says(exitFailed, "action sign", "sign-blob", "blob", "-i", "k")
		ops.says(exitFailed, "may not use", "key", "rotate", "k", "--generate")
		ops.says(exitFailed, "notary's key", "key", "revoke", "notary")
		for alias, of := range map[string]string{"team-n": "notary", "team-k": "k"} {
			g.write(filepath.Join(".aes/keys", alias, "private_key.pem"), g.read(".aes/keys/"+of+"/private_key.pem"))
			testkit.OK(t, os.Chmod(g.path(".aes/keys/"+alias+"/private_key.pem"), 0o600))
			ops.says(exitFailed, "another identity's", "key", "pin", alias)
		}
		g.run("key", "pin", "team-k")
		ops.says(exitFailed, `identity "k"`, "key", "revoke", "team-k")

		wantPhrases(t, g.approved(ops, "key", "generate", "prod-a", "--usage", "blob"), "pin a new key as prod-a, for blob")
		wantPhrases(t, g.approved(ops, "key", "pgp", "prod-a", "--user-id", "A", "--user-id", "B"), `["A" "B"]`)
		wantPhrases(t, g.approved(ops, "key", "x509", "prod-a", "--self-sign", "CN=p", "--days", "9"), `"CN=p", of 9 days`)
		first, rotate := g.keyID("prod-a"), []string{"key", "rotate", "prod-a", "--generate"}
		wantPhrases(t, g.approved(ops, rotate...), "rotate prod-a to a new key", first)
		g.approve(firstGroup(`approve (\w+)`, ops.exits(exitFailed, rotate...)))
		g.shows("/metrics", "sealhost_open_approvals 0")
		ops.says(exitFailed, "needs approval", append(rotate, "--algorithm", "ECDSA-P256-SHA256")...)
		g.shows("/metrics", "sealhost_open_approvals 1")
		g.run(rotate...)
		ops.says(exitFailed, "needs approval", rotate...)
		wantPhrases(t, g.approved(ops, "key", "revoke", "prod-a", "--key-id", first, "--reason", "why"), "revoke the key "+first, `"why"`)
		ops.wantNoRecord()
		g.run("audit", "verify")
	}})
}

func TestOneApprovalRotatesOnceOnTwoReplicas(t *testing.T) {
	onBothStores(t, map[string]func(*testing.T, *pgtest.Server){"": func(t *testing.T, database *pgtest.Server) {
		g := startGuarded(t, database, withAdmin)
		g.run("key", "generate", "prod-a")
		ops, rotate := g.machineOf("ops"), []string{"key", "rotate", "prod-a", "--generate"}
		g.approve(firstGroup(`approve (\w+)`, ops.exits(exitFailed, rotate...)))
		var all sync.WaitGroup
		for _, url := range slices.Repeat([]string{g.url, g.serve().url}, 2) {
			all.Go(func() { _ = ops.command(append(rotate[:4:4], "--server", url)...).Run() })
		}
		all.Wait()
		if rotations := countMatches("rotate prod-a ED25519", g.run("audit", "log")); rotations != 1 {
			t.Errorf("%d rotations", rotations)
		}
		g.says(0, "key prod-a: ED25519 in pem matches its pin", "doctor")
	}})
}

func TestACallersTokensAndExpiry(t *testing.T) {
	soon := time.Now().UTC().AddDate(0, 0, 3).Truncate(24 * time.Hour)
	g := startGuarded(t, nil, func(w *workspace) {
		hash := func(name string) string { return firstGroup(`("\w+")`, w.run("token", name+".token")) }
		w.configure(fmt.Sprintf("[[server.caller]]\nname = \"two\"\nactions = [\"sign\"]\nidentities = [\"t-*\"]\ntoken_sha256 = [%s, %s]\nexpires = %s",
			hash("old"), hash("new"), soon.Format(time.DateOnly)))
		w.configure("[[server.caller]]\nname = \"gone\"\nexpires = \"2020-01-01 12:00\"\ntoken_sha256 = " + hash("gone"))
	})
	g.machineOf("old").run("key", "list")
	g.machineOf("new").says(0, "warn  caller two: its access ends", "doctor")
	g.machineOf("gone").says(exitUsage, "expired at 2020-01-01T12:00:00Z", "key", "list")
	g.shows("/metrics", fmt.Sprintf(`sealhost_caller_expiry_timestamp_seconds{caller="two"} %g`, float64(soon.Unix())))
	g.server.await(`(access expires.*"two")`)
	g.says(0, "two may sign as t-* until "+soon.Format(time.RFC3339), "audit", "log")
}

func TestAKeyThatWasMadeIsPinnedDespiteALateDenial(t *testing.T) {
	g := startGuarded(t, nil, withAdmin)
	g.run("key", "generate", "prod-a")
	ops, rotate := g.machineOf("ops"), []string{"key", "rotate", "prod-a", "--generate", "--algorithm", "RSA-PSS-SHA256"}
	id := firstGroup(`approve (\w+)`, ops.exits(exitFailed, rotate...))
	g.approve(id)
	rotation := ops.command(rotate...)
	testkit.OK(t, rotation.Start())
	time.Sleep(50 * time.Millisecond)
	_ = g.command(g.as("release", "deny", id)...).Run() // it may come before, during or after
	_ = rotation.Wait()
	g.says(0, "matches its pin", "doctor")
}

func TestAWindowWithLongerDigestsNeedsItsFiles(t *testing.T) {
	g := startGuarded(t, nil)
	good, other := sha256.Sum256([]byte("text")), sha512.Sum384([]byte("other"))
	_, answer := g.ask("/v1/approvals", fmt.Sprintf(`{"identity": "k", "files": [{"sha256": "%x", "sha384": "%x"}]}`, good, other))
	id := firstGroup(`"approval_id":"(\w+)"`, answer)
	g.says(exitUsage, "give --file", g.as("lead", "approve", id)...)
	g.says(exitFailed, "of other bytes", g.as("lead", "approve", id, "--file", "blob")...)
}
