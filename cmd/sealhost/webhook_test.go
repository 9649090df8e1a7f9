package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sealhost/sealhost/testdata/testkit"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

const webhookSecret = "whsec_MDEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIzNDU2Nzg5MDE="

// An inbox takes a webhook's deliveries, or turns them away with a status.
type inbox struct {
	*httptest.Server
	status, tries atomic.Int64

	mu       sync.Mutex
	ids, got []string
}

func newInbox(t *testing.T) *inbox {
	in, verifier := &inbox{}, testkit.Must(standardwebhooks.NewWebhook(webhookSecret))
	in.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if in.tries.Add(1); err != nil {
			return
		}
		if err := verifier.Verify(body, r.Header); err != nil || r.URL.Path != "/SECRET" {
			t.Errorf("%s: %v", r.URL, err)
		}
		if status := int(in.status.Load()); status != 0 {
			http.Redirect(w, r, "/elsewhere", status)
			return
		}
		in.mu.Lock()
		defer in.mu.Unlock()
		if id := r.Header.Get("Webhook-Id"); !slices.Contains(in.ids, id) {
			in.ids, in.got = append(in.ids, id), append(in.got, string(body))
		}
	}))
	t.Cleanup(in.Close)
	return in
}

func (in *inbox) subscribe(w *workspace, more string) {
	w.env = append(w.env, "HOOK_SECRET="+webhookSecret)
	w.configure(fmt.Sprintf("[[server.webhook]]\nurl = \"%s/SECRET\"\nsecret_source = \"env:HOOK_SECRET\"\n%s", in.URL, more))
}

func (in *inbox) all() string {
	in.mu.Lock()
	defer in.mu.Unlock()
	return strings.Join(in.got, "\n")
}

func (in *inbox) awaits(w *workspace, pattern string) {
	w.t.Helper()
	w.eventually("the webhook "+pattern, func() bool { return countMatches(pattern, in.all()) > 0 })
}

func TestWebhooksComeInOrderThroughAnOutage(t *testing.T) {
	in, chat := newInbox(t), newInbox(t)
	g := startGuarded(t, nil, func(w *workspace) {
		in.subscribe(w, "")
		chat.subscribe(w, "format = \"slack\"\nevents = [\"sign\"]")
	})
	in.status.Store(http.StatusTemporaryRedirect)
	g.run("key", "generate", "free")
	g.run("sign-blob", "blob", "-i", "free", "--subject", "<!channel> ```@all")
	g.approve(g.request())
	chat.awaits(g.workspace, `&lt;!channel&gt; '''@all`)
	g.eventually("a second try", func() bool { return in.tries.Load() > 1 })
	g.shows("/metrics", `sealhost_webhook_failures{webhook="2"} 0`)
	if log := readDoc(g.server.log); strings.Contains(log, "SECRET") || !strings.Contains(log, "answered 307") {
		t.Errorf("the log is:\n%s", log)
	}

	g.server.drain()
	g.run("audit", "rollover")
	g.run("key", "revoke", "free")
	g.exits(exitFailed, "sign-blob", "blob", "-i", "free")
	in.status.Store(0)
	g.up()
	in.awaits(g.workspace, "refused.sign")
	const want = "key.generate approval.request approval.approve approval.approve key.revoke refused.sign"
	if got := regexp.MustCompile(`{"type":"(.*?)".*\n?`).ReplaceAllString(in.all(), "$1 "); got != want+" " {
		t.Errorf("got %s", got)
	}

	// A reload repeats nothing.
	tries := in.tries.Load()
	g.reload()
	g.run("key", "generate", "last")
	if in.awaits(g.workspace, `"identity":"last"`); in.tries.Load() > tries+2 {
		t.Errorf("%d more deliveries", in.tries.Load()-tries)
	}
}

func TestAWebhookTellsOfALoss(t *testing.T) {
	in := newInbox(t)
	s := newSite(t, func(w *workspace) { in.subscribe(w, `events = ["resume", "key", "sign"]`) })
	s.start()
	s.sign(200)
	restore := s.backUp(".aes/audit")
	s.sign(200)
	s.server.drain()
	restore()
	s.run("key", "revoke", "k")
	s.run("audit", "accept-loss", "--reason", "a backup")
	s.run("key", "revoke", "k", "--reason", "it leaked")
	s.says(0, "it leaked", "key", "show", "k")
	s.start()
	in.awaits(s.workspace, `(?s)resume.*key\.revoke.*it leaked`)
}
