package server

import (
	"context"
	"encoding/hex"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestAnEntrySaysWhereItsCallerWas(t *testing.T) {
	t.Parallel()
	for settings, want := range map[string]string{"": "", "behind_proxy = true": "192.0.2.7"} {
		r := newRig(t, settings)
		if auth := r.lastEntry().Auth; auth != nil {
			t.Errorf("a local caller has %+v", auth)
		}
		r.ask("admin", signBlob, "X-Forwarded-For", "192.0.2.7")
		got := r.lastEntry().Auth
		if got.Method != audit.AuthToken || !strings.HasPrefix(got.Peer, "127.0.0.1:") {
			t.Errorf("got %+v", got)
		}
		if got.ProxyForwardedFor != want {
			t.Errorf("under %q, the proxy's word is %q", settings, got.ProxyForwardedFor)
		}
	}
}

// A watcher keeps the last request that it was asked about, and signs nothing.
type watcher struct {
	interceptor.Interceptor
	seen interceptor.Request
}

func (w *watcher) CanSign(_ context.Context, req *interceptor.Request) (bool, error) {
	w.seen = *req
	return false, nil
}

func TestClaimsReachTheEntryAndInterceptors(t *testing.T) {
	provider := newOIDCRig(t)
	r := newRig(t, fmt.Sprintf(`[[server.caller]]
name = "pod"
identities = ["org-blobs"]
actions = ["sign"]
[server.caller.oidc]
issuer = %q
audience = "sealhost"
claims = { "kubernetes.io.serviceaccount.name" = "build*", groups = "rel*" }
record = ["run", "absent"]`, provider.issuer))
	w := new(watcher)
	testkit.OK(t, r.current.host.Router.Register("watcher", w, nil))
	const claims = `{"kubernetes.io": {"serviceaccount": {"name": "builder"}}, "groups": ["all", "release"], "run": 7, "email": "a@example.com", `
	r.want(401, provider.token("old", "{", strings.Replace(claims, "builder", "intern", 1)), signBlob)
	r.want(200, provider.token("old", "{", claims), signBlob)

	e := r.lastEntry()
	if e.Auth.Method != audit.AuthOIDC || e.Auth.Issuer != provider.issuer || e.Auth.Subject != "main" {
		t.Errorf("the entry has %+v", e.Auth)
	}
	want := map[string]string{"kubernetes.io.serviceaccount.name": "builder", "groups": "release", "run": "7"}
	if !maps.Equal(e.Auth.Claims, want) {
		t.Errorf("the entry has the claims %v", e.Auth.Claims)
	}
	want["iss"], want["sub"] = provider.issuer, "main"
	if got := w.seen.Claims.Map(); !maps.Equal(got, want) {
		t.Errorf("the interceptor saw the claims %v", got)
	}
	if w.seen.ArtefactSHA256 == "" || w.seen.ArtefactSHA256 != e.ArtefactSHA256 {
		t.Errorf("the interceptor saw the digest %q", w.seen.ArtefactSHA256)
	}
}

func TestAuditOwnShowsNoOtherTeamsEntry(t *testing.T) {
	t.Parallel()
	r := newRig(t, tokenCaller("runner", `"team-*"`, `"sign", "audit_own"`))
	testkit.Must(r.cli.Keys.Generate(t.Context(), "team-key", keys.Options{}))
	theirs := r.want(200, "admin", signBlob)
	ours := r.want(200, "runner", strings.Replace(signBlob, "org-blobs", "team-key", 1))
	r.want(200, "admin", signBlob)

	for path, want := range map[string]int{
		"entries": 2, "entries?limit=1": 1, "log": 2, "log?subject=hi&limit=1": 1, "log?identity=org-blobs": 0,
	} {
		body := r.want(200, "runner", "GET /v1/audit/"+path).body
		if strings.Count(body, "team-key") != want || strings.Contains(body, "org-") || strings.Contains(body, "genesis") {
			t.Errorf("%s gives %s", path, body)
		}
	}
	for _, query := range []string{"seq=" + ours.member("audit_seq"), "signature=" + ours.member("signature")} {
		if got := r.want(200, "runner", "GET /v1/audit/proof?"+query).member("seq"); got != ours.member("audit_seq") {
			t.Errorf("%s proves entry %s", query, got)
		}
	}

	// What is another team's reads like what does not exist.
	seq, unmade := theirs.member("audit_seq"), hex.EncodeToString(make([]byte, 64))
	for _, c := range []struct {
		status         int
		query, is, not string
	}{
		{404, "proof?seq=", seq, "9999"},
		{404, "proof?signature=", theirs.member("signature"), unmade},
		{403, "proof?identity=org-blobs&signature=", theirs.member("signature"), unmade},
	} {
		is, not := r.want(c.status, "runner", "GET /v1/audit/"+c.query+c.is), r.want(c.status, "runner", "GET /v1/audit/"+c.query+c.not)
		if strings.Replace(not.body, c.not, c.is, 1) != is.body {
			t.Errorf("%s tells them apart:\n%s\n%s", c.query, is.body, not.body)
		}
	}
	const search = "GET /v1/audit/log?limit=1&subject="
	if is, not := r.want(200, "runner", search+"r"), r.want(200, "runner", search+"none"); is.body != not.body {
		t.Errorf("a search tells them apart:\n%s\n%s", is.body, not.body)
	}
}

func TestAKeyStatementIsOnRecord(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.want(200, "admin", "GET /v1/audit/proof?seq=1") // which leaves a checkpoint of all else
	const ask = `POST /v1/keys/statement {"nonce": "0123456789abcdef", "identities": `
	r.want(200, "admin", "GET /v1/audit/proof?seq="+r.want(200, "admin", ask+`["org-key", "unknown"]}`).member("audit_seq"))
	for _, request := range []string{`POST /v1/keys/statement {"nonce": "short"}`, ask + `["b", "a"]}`, ask + `["a", "a"]}`, ask + `["../a"]}`} {
		r.want(400, "admin", request)
	}
}
