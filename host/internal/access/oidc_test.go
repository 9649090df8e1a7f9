package access

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestMatchGlob(t *testing.T) {
	for c, want := range map[[2]string]bool{
		{"a", "a"}: true, {"a", "ab"}: false, {"a*", "a/b/c"}: true, {"a*a", "a"}: false, {"*b*d", "abcd"}: true, {"a*b*c", "acb"}: false,
	} {
		if matchGlob(c[0], c[1]) != want {
			t.Errorf("%q: want %v", c, want)
		}
	}
}

func TestFindingAClaim(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		`{"a.b.c": 1, "a": {"b": {"c": 2}}}`:     "1",
		`{"a": {"b": {"c": 2}}}`:                 "2",
		`{"a.b": {"c": 3}, "a": 0}`:              "3",
		`{"a": {"b.c": 4}}`:                      "4",
		`{"a.b": {"c": 5}, "a": {"b.c": 6}}`:     "",
		`{"a": [{"b": {"c": 7}}], "a.b": null}`:  "",
		`{"a": "{\"b\": {\"c\": 8}}", "b.c": 8}`: "",
	} {
		var claims claimSet
		testkit.OK(t, json.Unmarshal([]byte(text), &claims))
		if got := string(claims.find("a.b.c")); got != want {
			t.Errorf("in %s: got %q, want %q", text, got, want)
		}
	}
}

func TestTheLargestAuthLeavesRoomInAnEntry(t *testing.T) {
	t.Parallel()
	for _, filler := range []string{`"`, "\x01", "\xff"} {
		for _, count := range []int{1, 8, 400} {
			long, claims := strings.Repeat(filler, 1000), map[string]string{}
			for i := range count {
				claims[fmt.Sprint(i)] = long
			}
			req := httptest.NewRequest(http.MethodGet, "/", nil)
			req.Header["X-Forwarded-For"] = []string{long, "192.0.2.7"}
			auth := oidcAuth(long, long, claims)
			if auth.ProxyForwardedFor = forwardedFor(req); !strings.HasSuffix(auth.ProxyForwardedFor, "192.0.2.7") {
				t.Error("the proxy's own part was cut")
			}
			if line := testkit.Must((&audit.Entry{Event: audit.EventSign, Auth: auth}).Line()); len(line) > 16<<10 {
				t.Errorf("%d claims of %q take %d bytes", count, filler, len(line))
			}
		}
	}
}
