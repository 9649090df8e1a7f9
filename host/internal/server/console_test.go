package server

import (
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/access"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// browse is like ask, with a cookie, and follows no redirect.
func (r *rig) browse(cookie, request, site string) answer {
	parts := append(strings.SplitN(request, " ", 3), "")
	req := testkit.Must(http.NewRequest(parts[0], r.url+parts[1], strings.NewReader(parts[2])))
	req.Header = http.Header{"Cookie": {cookie}, "Sec-Fetch-Site": {site}, "Content-Type": {"application/x-www-form-urlencoded"}}
	resp, err := r.client.Transport.RoundTrip(req)
	testkit.OK(r.t, err)
	defer resp.Body.Close()
	return answer{resp.StatusCode, resp.Header, string(testkit.Must(io.ReadAll(resp.Body)))}
}

func (r *rig) signIn(token string) (cookie string) {
	cookie, _, _ = strings.Cut(r.browse("", "POST /console/sign-in token="+token, "same-origin").header.Get("Set-Cookie"), ";")
	return cookie
}

func TestEachPageKeepsOutWhoLacksItsAction(t *testing.T) {
	t.Parallel()
	var settings []string
	for _, action := range api.Actions() {
		settings = append(settings, tokenCaller("may-"+string(action), `"*"`, strconv.Quote(string(action))))
	}
	r := newRig(t, strings.Join(settings, ""))
	cookies := map[api.Action]string{}
	for _, rt := range r.pages() {
		request := strings.NewReplacer("{$}", "", "{name}", "console.js").Replace(requestOf(rt, ""))
		stranger := r.browse("sealhost=guess", request, "same-origin")
		if sentAway := strings.HasPrefix(stranger.header.Get("Location"), "/console/sign-in"); sentAway == (rt.needs[0] == access.Public) {
			t.Errorf("%s with no session: %d", request, stranger.status)
		}
		for _, action := range api.Actions() {
			if cookies[action] == "" {
				cookies[action] = r.signIn("may-" + string(action))
			}
			before := len(r.chain())
			if a := r.browse(cookies[action], request, "same-site"); rt.Method == http.MethodPost && (a.status != 403 || len(r.chain()) != before) {
				t.Errorf("%s from another site: %d", request, a.status)
			}
			a := r.browse(cookies[action], request, "same-origin")
			may := rt.needs[0] == access.Public || rt.needs[0] == access.Known || slices.Contains(rt.needs, action)
			if (a.status == 403) == may || a.status >= 500 || !strings.Contains(a.header.Get("Content-Security-Policy"), "frame-ancestors 'none'") {
				t.Errorf("%s with only %s: %d %v %s", request, action, a.status, a.header, a.body)
			}
			if strings.HasSuffix(rt.Path, "sign-out") {
				if after := r.browse(cookies[action], "GET /console/", ""); after.status != http.StatusSeeOther {
					t.Errorf("a cookie works after its sign-out: %d", after.status)
				}
				delete(cookies, action)
			}
		}
	}
	if a := r.browse(cookies[api.ActionAudit], "GET /v1/caller", ""); a.status != 401 {
		t.Errorf("the API takes a cookie: %d", a.status)
	}
}

func TestTheConsoleShowsATeamOnlyItsOwnEntries(t *testing.T) {
	t.Parallel()
	r := newRig(t, tokenCaller("team", `"org-key"`, `"audit_own"`))
	r.want(200, "admin", signBlob)
	entry := "GET /console/record/entry?origin=" + r.chain()[0].Origin + "&seq=" + strconv.FormatInt(r.lastEntry().Seq, 10)
	for token, sees := range map[string]bool{"admin": true, "team": false} {
		cookie := r.signIn(token)
		for request, text := range map[string]string{
			entry: "org-blobs", "GET /console/record": "org-blobs", "GET /console/record/csv": "org-blobs", "GET /console/keys": "org-blobs",
			strings.Replace(entry, "entry", "proof", 1): "tlog-proof", "GET /console/": "<b>2</b> signed",
		} {
			if a := r.browse(cookie, request, ""); strings.Contains(a.body, text) != sees {
				t.Errorf("%s as %s: %d %s", request, token, a.status, a.body)
			}
		}
	}
}

func TestSigningInLeadsOnlyToTheConsole(t *testing.T) {
	t.Parallel()
	for next, want := range map[string]string{
		"/console/record?caller=a": "/console/record?caller=a", "https://evil.example/console/keys": "/console/keys",
		"//evil.example": "/console/", "/console/../v1/keys": "/console/", `/console/\evil`: "/console/", "": "/console/",
	} {
		if got := pageAfter(next); got != want {
			t.Errorf("%q leads to %q", next, got)
		}
	}
}
