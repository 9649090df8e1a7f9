package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/slow"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// A guarded site signs as "k" and "prod-*" only once two of three have approved.
type guarded struct {
	*fleet
	// url stays the same when the server is started again.
	url    string
	target atomic.Pointer[url.URL]
}

func withApprovers(w *workspace) {
	for _, name := range []string{"lead", "security", "release"} {
		w.configure(fmt.Sprintf("[[server.caller]]\nname = %q\nactions = [\"approve\"]\n%s", name, w.run("token", name+".token")))
	}
	w.configure("[[approval]]\nidentities = [\"k\", \"prod-*\"]\napprovers = [\"lead\", \"security\", \"release\"]\nquorum = 2")
}

// startGuarded keeps the record in files if there is no database server.
func startGuarded(t *testing.T, database *pgtest.Server, settings ...func(*workspace)) *guarded {
	g := &guarded{fleet: newFleet(t, func(w *workspace) {
		withApprovers(w)
		for _, set := range settings {
			set(w)
		}
	})}
	if database != nil {
		g.moveTo(database)
	}
	front := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(g.target.Load()) },
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
			if r.URL.Host == "" { // another test may have the dead server's port by now
				return nil, http.ErrServerClosed
			}
			return http.DefaultTransport.RoundTrip(r)
		}),
	})
	t.Cleanup(front.Close)
	g.url = front.URL
	g.up()
	return g
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (g *guarded) up() {
	g.start()
	g.target.Store(testkit.Must(url.Parse(g.server.url)))
}

func (g *guarded) kill() {
	g.target.Store(&url.URL{})
	g.server.kill()
}

// onBothStores runs each test with the record in files, and in a database.
func onBothStores(t *testing.T, tests map[string]func(*testing.T, *pgtest.Server)) {
	t.Parallel()
	each := func(t *testing.T, database *pgtest.Server) {
		for name, test := range tests {
			t.Run(name, func(t *testing.T) { test(t, database) })
		}
	}
	t.Run("files", func(t *testing.T) {
		t.Parallel()
		each(t, nil)
	})
	t.Run("postgres", func(t *testing.T) {
		slow.Test(t)
		each(t, pgtest.Shared(t))
	})
}

// as returns the arguments of an approver's command.
func (g *guarded) as(approver string, args ...string) []string {
	return append(append([]string{"approval"}, args...), "--server", g.url, "--token-source", "file:"+g.path(approver+".token"))
}

func (g *guarded) approve(id string, flags ...string) {
	g.t.Helper()
	g.says(0, "pending", append(g.as("lead", "approve", id), flags...)...)
	g.says(0, "approved", append(g.as("security", "approve", id), flags...)...)
}

// request asks the server for a signature that must wait, and returns the ID.
func (g *guarded) request() string {
	g.t.Helper()
	return firstGroup(`"approval_id":"(\w+)"`, g.sign(http.StatusForbidden))
}

// signatures returns the entries of those that left, of an identity.
func (g *guarded) signatures(identity string) (left []*audit.Entry) {
	for line := range strings.Lines(g.run("audit", "log", "--json", "--identity", identity)) {
		switch e := testkit.Must(audit.ParseEntry([]byte(line))); {
		case e.SignatureSHA256 != "":
			left = append(left, e)
		case e.Withheld != 0:
			left = left[:len(left)-1]
		}
	}
	return left
}

func (g *guarded) wantSignatures(identity string, want int) {
	g.t.Helper()
	if got := len(g.signatures(identity)); got != want {
		g.t.Errorf("%d signatures of %s are on record, want %d", got, identity, want)
	}
}

// runner returns a workspace that signs through the server, and waits so long.
func (g *guarded) runner(wait string, identities ...string) *workspace {
	w := newWorkspace(g.t)
	w.env = append(w.env, "SEALHOST_TOKEN="+g.client.token)
	w.configure(fmt.Sprintf("[[interceptor]]\nname = \"org\"\nplugin = \"remote\"\nconfig = { url = %q, wait_for_approval = %q }", g.url, wait))
	for _, identity := range identities {
		w.run("key", "pin", identity)
	}
	w.write("blob", "text")
	return w
}

const approveCommand = `approvers run: sealhost approval approve (\w+) --server `

// A job is a command that runs while the test goes on.
type job struct {
	*serving
	asked int
}

func (w *workspace) startJob(cmd *exec.Cmd) *job {
	log := testkit.Must(os.CreateTemp(w.dir, "job-*.log"))
	defer log.Close()
	j := &job{serving: &serving{Cmd: cmd, t: w.t, log: log.Name()}}
	j.Stdout, j.Stderr = log, log
	testkit.OK(w.t, j.Start())
	w.t.Cleanup(j.kill)
	return j
}

// waitsFor returns the next request that the job asks approvers to approve.
func (j *job) waitsFor() string {
	j.asked++
	id := j.await(fmt.Sprintf(`(?s)(?:.*?%s){%d}`, approveCommand, j.asked))
	if id == "" {
		j.t.FailNow()
	}
	return id
}

func (j *job) ends(code int, text string) {
	j.t.Helper()
	_ = j.Wait()
	out := readDoc(j.log)
	if got := j.ProcessState.ExitCode(); got != code {
		j.t.Fatalf("exit code %d, want %d:\n%s", got, code, out)
	}
	if !strings.Contains(out, text) {
		j.t.Fatalf("the job did not say %q:\n%s", text, out)
	}
}

// approveAcrossAKill has two approve what the job waits for, with a kill of the
// server between them, and demands one signature of the file with all on record.
func (g *guarded) approveAcrossAKill(j *job, file string) {
	id := j.waitsFor()
	g.says(0, id, g.as("release", "list")...)
	g.says(0, "needs 1 more", g.as("lead", "approve", id, "--file", file)...)
	g.kill()
	g.wantSignatures("k", 0)
	g.up()
	g.says(0, "approved", g.as("security", "approve", id, "--file", file, "--comment", "release 4.2")...)
	j.ends(0, "")
	g.wantSignatures("k", 1)
	log := g.run("audit", "log", "--file", file)
	for _, line := range []string{
		"request " + id + " by ci: k blob .*SHA-256 [0-9a-f]{64}", "approve " + id + " by lead", "approve " + id + ` by security.*"release 4.2"`,
		"ok k blob .* by ci .*approved by lead and security in " + id,
	} {
		if countMatches(line, log) != 1 {
			g.t.Errorf("the log does not have %q once:\n%s", line, log)
		}
	}
	g.run("audit", "verify")
}
