package server

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/access"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// TestEachRowKeepsOutWhoLacksItsAction needs no change for a new route.
func TestEachRowKeepsOutWhoLacksItsAction(t *testing.T) {
	t.Parallel()
	settings := []string{"public_runs = []\n", tokenCaller("may-idle", `"*"`, "")}
	for _, action := range api.Actions() {
		settings = append(settings, tokenCaller("may-"+string(action), `"*"`, strconv.Quote(string(action))))
	}
	r := newRig(t, strings.Join(settings, ""))
	for _, rt := range r.routes() {
		request := requestOf(rt, "")
		if stranger := r.ask("", request); (stranger.status == 401) == (rt.needs[0] == access.Public) {
			t.Errorf("%s with no token: %d", request, stranger.status)
		}
		open := slices.Contains([]api.Action{access.Public, access.PublicRuns, access.Known}, rt.needs[0])
		for _, action := range append(api.Actions(), "idle") {
			before := len(r.chain())
			a := r.ask("may-"+string(action), request)
			if open || slices.Contains(rt.needs, action) {
				// The body of /v1/sign then chooses between its two actions.
				if a.status == 401 || (a.status == 403 && rt.Route != api.Sign) {
					t.Errorf("%s with %s: %d %s", request, action, a.status, a.body)
				}
				if added := len(r.chain()) - before; added > 0 && !rt.writes {
					t.Errorf("%s wrote %d entries, and its row says that it writes none", request, added)
				}
			} else if e := r.lastEntry(); a.status != 403 || e.Outcome != audit.Refused || e.Caller != "may-"+string(action) {
				t.Errorf("%s with only %s: %d, and the entry %+v", request, action, a.status, e)
			}
		}
	}
}

func requestOf(rt route, query string) string {
	request := rt.Method + " " + strings.NewReplacer("{id}", "org-key", "{run_id}", "r").Replace(rt.Path) + query
	if rt.Method == http.MethodPost {
		request += " {}"
	}
	return request
}

func TestAnUnknownParameterIsRefusedOnEveryRoute(t *testing.T) {
	t.Parallel()
	r := newRig(t, tokenCaller("all", `"*"`, allActions+`, "approve", "admin"`))
	for _, rt := range r.routes() {
		if a := r.want(400, "all", requestOf(rt, "?colour=red")); !strings.Contains(a.body, "colour") {
			t.Errorf("%s: %s", rt.Path, a.body)
		}
	}
	for _, query := range []string{"identity=x", "start=1&start=2", "start=%zz"} {
		r.want(400, "all", "GET /v1/audit/entries?"+query)
	}
}

func TestARowWithoutAnActionDoesNotStart(t *testing.T) {
	_, err := new(Server).newMux([]route{{Route: api.GetHealth, handle: getHealth}})
	testkit.ErrorHas(t, err, "names no action")
}

func TestAKeyIDAndMetadataGoWithASignature(t *testing.T) {
	t.Parallel()
	r := newRig(t, tokenCaller("team", `"org-blobs"`, `"sign"`))
	sign := func(more string) string {
		return `POST /v1/sign {"identity": "org-blobs", "data": "aGk=", ` + more + `}`
	}
	var list api.KeyList
	testkit.OK(t, json.Unmarshal([]byte(r.want(200, "team", "GET /v1/keys").body), &list))
	if len(list.Keys) != 1 || list.Keys[0].Identity != "org-blobs" || interceptor.KeyID(list.Keys[0].SPKI) != list.Keys[0].ID {
		t.Fatalf("the caller's keys are %+v", list.Keys)
	}
	expected := `"key_id": "` + strings.ToUpper(list.Keys[0].ID) + `"`
	if r.want(200, "team", sign(expected+`, "metadata": {"build": "17"}`)); r.lastEntry().Metadata["build"] != "17" {
		t.Errorf("the entry has %v", r.lastEntry().Metadata)
	}
	testkit.Must(r.cli.Keys.Generate(t.Context(), "org-blobs", keys.Options{Rotate: true}))
	if r.want(409, "team", sign(expected)); r.lastEntry().Outcome == audit.OK {
		t.Error("the new key signed")
	}
	for _, bad := range []string{
		`"key_id": "abc"`, `"metadata": {"a b": "c"}`, `"metadata": {"a": 1}`, `"metadata": {"a": "` + strings.Repeat("x", 2048) + `"}`,
	} {
		r.want(400, "team", sign(bad))
	}
}
