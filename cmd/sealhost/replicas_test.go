package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/slow"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// These share one PostgreSQL server, with a database each.
func TestReplicas(t *testing.T) {
	slow.Test(t)
	t.Parallel()
	server := pgtest.Start(t)
	for name, test := range map[string]func(*testing.T, *pgtest.Server){
		"revocation":     testRevocationReachesEveryReplica,
		"rotation":       testRotationsFailNoRequest,
		"proofs":         testAnyReplicaServesAnyProof,
		"mirror":         testReplicasShareAMirror,
		"witness":        testAWitnessStopsEveryReplica,
		"frozen":         testAFrozenReplicaStopsNoOther,
		"dump":           testARestoredDumpStopsEveryReplica,
		"dump, mirrored": testTheMirrorMendsARestoredDump,
		"dump, revoked":  testAcceptingALossCarriesRevocationsOver,
		"dump, resumed":  testADumpFromBeforeALossStopsEveryReplica,
		"stopped":        testARevocationOnAStoppedDatabase,
		"silent":         testARevocationWaitsForEachRunningReplica,
		"deleted row":    testADeletedRowStopsEveryReplica,
		"lost answer":    testALostAnswerToACommitIsLookedUp,
		"absent machine": testAMachineThatOnlyReadsTellsWhatItRemembers,
		"secrets":        testNothingShowsTheURL,
		"roles":          testWhatEachRoleMayDo,
		"import":         testTheOldFolderSignsNoMore,
		"moving back":    testMovingBackToFilesAndInAgain,
		"export":         testAnAuditorChecksAnExport,
	} {
		t.Run(name, func(t *testing.T) { test(t, server) })
	}
}

// answers demands a text in a route's first answer.
func (s *site) answers(path string, status int, text string) {
	s.t.Helper()
	got, answer := s.ask(path, "")
	if got != status {
		s.t.Errorf("%s: got the status %d, want %d: %s", path, got, status, answer)
	}
	if !strings.Contains(answer, text) {
		s.t.Errorf("%s: the answer lacks %q: %s", path, text, answer)
	}
}

func testRevocationReachesEveryReplica(t *testing.T, server *pgtest.Server) {
	f, a, b := startFleet(t, server, func(w *workspace) { w.env = append(w.env, "RUN_LOG_DIR="+w.path("runs")) })
	testkit.OK(t, writeRun(f.path("runs/r")))
	// Each route is the first that a replica is asked after a revocation, and has
	// just had the key in its hands.
	for _, route := range []struct {
		name          string
		before, after func(*site)
	}{
		{"sign", func(r *site) { r.sign(http.StatusOK) }, func(r *site) { r.sign(http.StatusForbidden) }},
		{
			"public key",
			func(r *site) { r.answers("/v1/identity/k/public_key", http.StatusOK, "PUBLIC KEY") },
			func(r *site) { r.answers("/v1/identity/k/public_key", http.StatusNotFound, "no active public key") },
		},
		{
			"verify",
			func(r *site) { r.answers("/v1/verify/r", http.StatusOK, `"verified":true`) },
			func(r *site) { r.answers("/v1/verify/r", http.StatusOK, "revoked_key") },
		},
	} {
		t.Log(route.name)
		if route.name == "verify" {
			f.run("key", "rotate", "k", "--generate", "--usage", "certificate")
			f.run("certify", "--run-id", "r", "-i", "k")
		}
		route.before(a)
		route.before(b)
		f.run("key", "revoke", "k")
		route.after(a)
		route.after(b)
		f.run("key", "rotate", "k", "--generate", "--usage", "blob")
	}
	a.sign(http.StatusOK)
	b.sign(http.StatusOK)
	f.lostNothing()
}

func testRotationsFailNoRequest(t *testing.T, server *pgtest.Server) {
	f, a, b := startFleet(t, server, nil)
	onA, onB := f.loadOn(a), f.loadOn(b)
	for _, identity := range []string{"k", "issuer", "k", "notary", "k"} {
		f.flows(onA, onB)
		f.run("key", "rotate", identity, "--generate")
	}
	f.flows(onA, onB)
	f.finish(onA, onB)

	onA, onB = f.loadOn(a), f.loadOn(b)
	f.flows(onA, onB)
	f.run("key", "revoke", "k")
	f.grows(&onA.failed)
	f.grows(&onB.failed)
	onA.stop()
	onB.stop()
	f.afterRevocation()
	f.audited()
}

// balance starts a load balancer that takes the replicas in turns.
func balance(t *testing.T, replicas ...*site) string {
	var turn atomic.Int64
	balancer := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(testkit.Must(url.Parse(replicas[int(turn.Add(1))%len(replicas)].server.url)))
	}})
	t.Cleanup(balancer.Close)
	return balancer.URL
}

func testAnyReplicaServesAnyProof(t *testing.T, server *pgtest.Server) {
	f := newFleet(t, nil)
	f.run("key", "generate", "release")
	f.run("psi", "seal", "actions.jsonl", "--output", "before.jsonl")
	f.moveTo(server)
	a, b := f.startReplica(), f.startReplica()
	balancer := balance(t, a, b)

	runner := newWorkspace(t)
	runner.env = append(runner.env, "SEALHOST_TOKEN="+f.client.token)
	runner.configure(fmt.Sprintf("[[interceptor]]\nname = \"central\"\nplugin = \"remote\"\nconfig = { url = %q }", balancer))
	runner.run("key", "pin", "release")
	runner.run("key", "pin", "notary")
	testkit.OK(t, writeRun(runner.path("runs/r")))
	runner.run("certify", "--run-id", "r", "-i", "release")
	late := f.startReplica()
	for _, address := range []string{a.server.url, b.server.url, late.server.url, balancer} {
		runner.run("gate", "--run-id", "r", "--audit", "--notary", "notary", "--server", address)
	}

	for _, sealed := range []string{f.read("before.jsonl"), a.seal(http.StatusOK), b.seal(http.StatusOK)} {
		path := "/v1/psi/proof?receipt_id=" + url.QueryEscape(firstGroup(`"receipt_id":"(.*?)"`, sealed))
		for _, r := range []*site{a, b, late} {
			r.answers(path, http.StatusOK, firstGroup(`"merkle_root":"(.*?)"`, sealed))
		}
	}
	runner.write("actions.jsonl", strings.Repeat(f.read("actions.jsonl")+"\n", 6))
	runner.run("psi", "seal", "actions.jsonl", "--server", balancer, "--output", "receipts.jsonl")
	runner.write("anchor.json", runner.run("psi", "anchor", "--server", balancer))
	runner.says(0, "OK: 6 record", "psi", "verify", "actions.jsonl", "--receipts", "receipts.jsonl", "--trust-anchor", "anchor.json")
}

func testReplicasShareAMirror(t *testing.T, server *pgtest.Server) {
	f, a, b := startFleet(t, server, func(w *workspace) {
		withMirror(w)
		w.configure("[server]\ncheckpoint_every = \"1s\"")
	})
	onA, onB := f.loadOn(a), f.loadOn(b)
	f.eventually("three checkpoints in the mirror", func() bool {
		notes := 0
		for _, object := range testkit.Must(os.ReadDir(f.path("bucket"))) {
			if strings.HasSuffix(object.Name(), ".note") {
				notes++
			}
		}
		return notes >= 3
	})
	f.flows(onA, onB)
	f.finish(onA, onB)
	for _, r := range []*site{a, b} {
		if complaint := firstGroup(`(.*"@level":"(?:warn|error)".*)`, readDoc(r.server.log)); complaint != "" {
			t.Errorf("a replica logged: %s", complaint)
		}
		r.server.drain()
	}
	report := f.run("audit", "verify", "--mirror")
	if !strings.Contains(report, "lags by 0") {
		t.Errorf("the mirror lags:\n%s", report)
	}
	if strings.Contains(report, "warning") {
		t.Errorf("the audit warns:\n%s", report)
	}
	f.audited()
}

func testNothingShowsTheURL(t *testing.T, server *pgtest.Server) {
	f := newFleet(t, func(w *workspace) { w.env = append(w.env, "SEALHOST_LOG_LEVEL=debug") })
	f.moveTo(server)
	good := f.db.URL(pgtest.Signer)
	f.hidesURL("the output", f.run("doctor")+f.run("doctor", "--json")+f.run("sign-blob", "blob", "-i", "k"))
	for _, bad := range []struct {
		url, says string
		code      int
	}{
		{strings.Replace(good, "@", "x@", 1), "refuses the role", exitUnfinished},
		{strings.Replace(good, "?", "x?", 1), "no database of that name", exitUnfinished},
		{strings.Replace(good, "disable", "verify-full", 1), "TLS", exitUnfinished},
		{strings.Replace(good, "disable", "maybe", 1), "not valid", exitUsage},
		{strings.Replace(good, "@", "%zz@", 1), "not valid", exitUsage},
	} {
		out := f.withURL(bad.url).exits(bad.code, "sign-blob", "blob", "-i", "k")
		if !strings.Contains(out, bad.says) {
			t.Errorf("the error does not say %q:\n%s", bad.says, out)
		}
		f.hidesURL("the error", out)
		for _, args := range [][]string{{"doctor"}, {"store", "import"}, {"audit", "verify", "--json"}} {
			out, err := f.withURL(bad.url).command(args...).CombinedOutput()
			if err == nil {
				t.Errorf("%s passed without a database:\n%s", args, out)
			}
			f.hidesURL("the error", string(out))
		}
	}
	f.hidesURL("the chain", f.run("audit", "log", "--json"))

	f.write("hsm/config.toml", f.onFiles+fmt.Sprintf("[store]\npostgres = %q\n", good))
	f.hidesURL("the error for a URL in the configuration", f.exits(exitUsage, "sign-blob", "blob", "-i", "k"))
	f.write("url", good+"\n")
	f.write("hsm/config.toml", f.onFiles+fmt.Sprintf("[store]\npostgres = %q\n", "file:"+f.path("url")))
	f.withURL("").run("sign-blob", "blob", "-i", "k")
}

func testWhatEachRoleMayDo(t *testing.T, server *pgtest.Server) {
	f := newFleet(t, nil)
	f.says(exitUsage, "no database is configured", "store", "import")
	f.moveTo(server)
	const warning = "can change or delete"
	if report := f.run("doctor"); strings.Contains(report, warning) {
		t.Errorf("doctor warns of the signing role:\n%s", report)
	}
	f.owner().says(0, warning, "doctor")
	f.db.Exec(pgtest.Owner, "GRANT DELETE ON sealhost.lines TO "+pgtest.Signer)
	f.says(0, warning, "doctor")

	f.says(exitUsage, "the database's owner", "store", "init", "--role", pgtest.Signer)
	f.owner().says(exitUsage, "has no role", "store", "init", "--role", "nobody")
	f.owner().says(0, "already", "store", "init", "--role", pgtest.Signer)
	if report := f.run("doctor"); strings.Contains(report, warning) {
		t.Errorf("store init left the role a right too many:\n%s", report)
	}
}
