package main

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"unicode"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestApprovals(t *testing.T) {
	onBothStores(t, map[string]func(*testing.T, *pgtest.Server){
		"a kill":             testAJobWaitsAcrossAKill,
		"eight at once":      testEightRequestsGetOneSignature,
		"certify waits":      testCertifyWaitsForEachSigner,
		"certify runs again": testCertifyRunsAgain,
		"no approval":        testADenialOrATimeoutEndsTheWait,
		"show":               testShowKeepsASubjectText,
		"upsets":             testAnApprovalOutlastsUpsets,
		"mirror":             testAFailingMirrorUsesNoApprovalUp,
		"backup":             testABackupBringsNoApprovalBack,
	})
}

func testAJobWaitsAcrossAKill(t *testing.T, database *pgtest.Server) {
	g := startGuarded(t, database)
	runner := g.runner("1m", "k")
	g.approveAcrossAKill(runner.startJob(runner.command("sign-blob", "blob", "-i", "k")), "blob")
	runner.run("verify-blob", "blob", "-i", "k")
}

func testEightRequestsGetOneSignature(t *testing.T, database *pgtest.Server) {
	g := startGuarded(t, database)
	second := &site{workspace: g.workspace, client: g.client}
	if database == nil {
		second.start()
	} else {
		second = g.startReplica()
	}
	for round := range 3 {
		g.approve(g.request())
		var wg sync.WaitGroup
		statuses := make([]int, 8)
		for i := range statuses {
			wg.Go(func() {
				statuses[i], _ = []*site{g.site, second}[i%2].ask("/v1/sign", `{"identity": "k", "data": "dGV4dA=="}`)
			})
		}
		wg.Wait()
		if text := fmt.Sprint(statuses); strings.Count(text, "200") != 1 || strings.Count(text, "403") != 7 {
			t.Errorf("eight requests at once got %s", text)
		}
		g.wantSignatures("k", round+1)
	}
}

func testCertifyWaitsForEachSigner(t *testing.T, database *pgtest.Server) {
	g := startGuarded(t, database)
	g.run("key", "generate", "k@pqc")
	runner := g.runner("1m", "k", "k@pqc")
	testkit.OK(t, writeRun(runner.path("runs/r")))
	certify := func() *job { return runner.startJob(runner.command("certify", "--run-id", "r", "-i", "k", "--pqc")) }
	pending := runner.path("reports/pending/r.json")

	first := certify()
	g.approve(first.waitsFor(), "--file", pending)
	id, approved := first.waitsFor(), readDoc(pending)
	// A cancelled job loses neither the bytes nor the signature that it has.
	first.kill()
	second := certify()
	if again := second.waitsFor(); again != id {
		t.Fatalf("the second job waits for %s, and the first did for %s", again, id)
	}
	g.approve(id, "--file", pending)
	second.ends(0, "")

	runner.run("gate", "--run-id", "r")
	g.wantSignatures("k@pqc", 1)
	signed := g.signatures("k")
	if want := fmt.Sprintf("%x", sha256.Sum256([]byte(approved))); len(signed) != 1 || signed[0].ArtefactSHA256 != want {
		t.Errorf("the signatures are %+v, want one of %s", signed, want)
	}
	if runner.exists("reports/pending/r.json") {
		t.Error("the certificate is still pending")
	}
}

func testCertifyRunsAgain(t *testing.T, database *pgtest.Server) {
	g := startGuarded(t, database)
	runner := g.runner("0s", "k")
	testkit.OK(t, writeRun(runner.path("runs/r")))
	certify := []string{"certify", "--run-id", "r", "-i", "k"}
	id := firstGroup(approveCommand, runner.exits(exitFailed, certify...))
	g.approve(id, "--file", runner.path("reports/pending/r.json"))
	runner.run(certify...)
	runner.run("gate", "--run-id", "r")

	// An approval is not for evidence that has changed since.
	id = firstGroup(approveCommand, runner.exits(exitFailed, certify...))
	g.approve(id)
	runner.write("runs/r/report.html", "<p>13 of 12 passed</p>\n")
	runner.says(exitFailed, "needs approval", certify...)
	g.wantSignatures("k", 1)
}

func testADenialOrATimeoutEndsTheWait(t *testing.T, database *pgtest.Server) {
	g := startGuarded(t, database)
	hasty, patient := g.runner("100ms", "k"), g.runner("1m", "k")
	out := hasty.exits(exitFailed, "sign-blob", "blob", "-i", "k")
	if !strings.Contains(out, "no approval within 100ms") {
		t.Errorf("the wait ended with:\n%s", out)
	}
	j := patient.startJob(patient.command("sign-blob", "blob", "-i", "k"))
	id := j.waitsFor()
	if first := firstGroup(approveCommand, out); first != id {
		t.Errorf("the request %s did not stay open", first)
	}
	g.says(0, "denied", g.as("release", "deny", id, "--comment", "not from main")...)
	j.ends(exitFailed, `denied by release: "not from main"`)
	g.says(exitUsage, "takes no more decisions", g.as("lead", "approve", id)...)
	g.wantSignatures("k", 0)
}

func testShowKeepsASubjectText(t *testing.T, database *pgtest.Server) {
	g := startGuarded(t, database)
	const escapes = "app\x1b[2K\r\nstate     approved\u009b1A\u202e\x07\t"
	body := testkit.Must(json.Marshal(map[string]string{"identity": "k", "data": "dGV4dA==", "subject": escapes}))
	_, answer := g.ask("/v1/sign", string(body))
	id := firstGroup(`"approval_id":"(\w+)"`, answer)
	g.write("other", "text\n")
	g.says(exitFailed, "is not for other", g.as("lead", "show", id, "--file", "other")...)
	g.says(exitFailed, "is not for other", g.as("lead", "approve", id, "--file", "other")...)
	g.says(0, "needs 2 more", g.as("lead", "show", id, "--file", "blob")...)
	g.says(exitFailed, "does not have the action approve", g.as("ci", "approve", id)...)
	g.says(exitUsage, "needs --server", "approval", "approve", id)

	for _, args := range [][]string{
		g.as("lead", "approve", id, "--comment", escapes), g.as("lead", "show", id), g.as("lead", "list"),
		{"approval", "show", id, "--file", "blob"}, {"approval", "list"}, {"audit", "log", "--file", "blob"},
	} {
		out := g.run(args...)
		if !strings.Contains(out, `"app\x1b[2K\r\nstate     approved\u009b1A\u202e\a\t"`) {
			t.Errorf("%v does not quote the subject:\n%q", args[:2], out)
		}
		if strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("%v prints a control character:\n%q", args[:2], out)
		}
	}
}

// Each step of a request is followed by all that could make a server forget it.
func testAnApprovalOutlastsUpsets(t *testing.T, database *pgtest.Server) {
	g := startGuarded(t, database)
	upset := func() {
		g.reload()
		g.kill()
		if database == nil {
			g.run("audit", "rollover")
			g.remove(chainFile + ".state")
		}
		g.up()
	}
	id := g.request()
	g.run(g.as("lead", "approve", id)...)
	upset()
	g.says(0, "approved", g.as("security", "approve", id)...)
	g.sign(http.StatusOK)
	upset()
	g.says(0, "used", g.as("lead", "show", id)...)
	if g.request() == id {
		t.Error("a used request was given again")
	}
	// A command whose configuration lacks the rule is bound by the server's.
	g.write("bare.toml", strings.Replace(g.read("hsm/config.toml"), `["k", "prod-*"]`, `["other"]`, 1))
	g.says(exitFailed, "lacks 2 of", "sign-blob", "blob", "-i", "k", "--config", "bare.toml")
	g.wantSignatures("k", 1)
}

func testAFailingMirrorUsesNoApprovalUp(t *testing.T, database *pgtest.Server) {
	g := startGuarded(t, database, withMirror)
	id := g.request()
	g.approve(id)
	g.move("bucket", "away")
	g.sign(http.StatusServiceUnavailable)
	g.kill()
	g.move("away", "bucket")
	g.up()
	g.sign(http.StatusOK)
	g.sign(http.StatusForbidden)
	g.wantSignatures("k", 1)
}

func testABackupBringsNoApprovalBack(t *testing.T, database *pgtest.Server) {
	g := startGuarded(t, database, withMirror)
	id := g.request()
	g.approve(id)
	g.kill()
	operator := g.workspace
	var restore func()
	if database == nil {
		restore = g.backUp(".aes")
	} else {
		operator, restore = g.owner(), g.db.Dump()
	}
	g.up()
	g.sign(http.StatusOK)
	g.kill()
	restore()
	g.up()
	g.sign(http.StatusServiceUnavailable)
	operator.says(0, "restored", "audit", "restore")
	if g.request() == id {
		t.Error("the spent request is back")
	}
	g.says(exitUsage, "there is no request", g.as("release", "approve", id)...)
	g.says(0, "used, for the signature", g.as("lead", "show", id)...)
}

func TestAWaitingJobAsksAgainAfterALoss(t *testing.T) {
	g := startGuarded(t, nil)
	runner := g.runner("1m", "k")
	j := runner.startJob(runner.command("sign-blob", "blob", "-i", "k"))
	j.waitsFor()
	g.kill()
	g.remove(chainFile)
	g.up()
	g.run("audit", "accept-loss", "--reason", "deleted by mistake")
	g.approve(j.waitsFor())
	j.ends(0, "signed by k")
	// The rule was lost with the chain, and the server has put it on record again.
	g.write("bare.toml", "")
	g.says(exitFailed, "needs approval", "sign-blob", "blob", "-i", "k", "--config", "bare.toml")
}
