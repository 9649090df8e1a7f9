package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/client"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// echo refuses, with what it was sent in lower case.
func echo(w http.ResponseWriter, r *http.Request) {
	seen := fmt.Sprintf("%s %s [%s] %s", r.Method, r.RequestURI, r.Header.Get("Authorization"), testkit.Must(io.ReadAll(r.Body)))
	http.Error(w, fmt.Sprintf(`{"kind": "denied", "error": %q}`, strings.ToLower(seen)), http.StatusForbidden)
}

func errorOf[T any](_ T, err error) error { return err }

func wantError(t *testing.T, err error, kind interceptor.Kind, text string) {
	t.Helper()
	if got := interceptor.KindOf(err); got != kind {
		t.Fatalf("got the kind %q, want %q: %v", got, kind, err)
	}
	said := err.Error() + "; " + interceptor.HintOf(err)
	if !strings.Contains(said, text) {
		t.Errorf("%q lacks %q", said, text)
	}
	if strings.Contains(said, "SECRET") {
		t.Errorf("%q has a secret", said)
	}
}

func TestOnlyPrivateRoutesGetTheToken(t *testing.T) {
	c := testkit.Must(client.New(serve(t, echo)+"/base/", client.Options{Token: "SECRET"}))
	ctx := t.Context()
	for want, err := range map[string]error{
		"get /base/v1/psi/proof?receipt_id=1+2 []":                     errorOf(c.ReceiptProof(ctx, "1 2")),
		"get /base/v1/approvals/a%2fb [bearer secret]":                 errorOf(c.Approval(ctx, "a/b")),
		`post /base/v1/approvals/a [bearer secret] {"decision":"deny"`: errorOf(c.Decide(ctx, "a", &api.Decision{Decision: "deny"})),
	} {
		wantError(t, err, interceptor.Denied, want)
	}
}

func TestATokenSourceIsReadForEachRequest(t *testing.T) {
	file := filepath.Join(t.TempDir(), "token")
	c := testkit.Must(client.New(serve(t, echo), client.Options{TokenSource: "file:" + file}))
	wantError(t, errorOf(c.TrustAnchor(t.Context())), interceptor.Denied, "[]") // a public route needs no file
	for _, token := range []string{"FIRST", "SECOND"} {
		testkit.WriteFile(t, file, token+" \n")
		wantError(t, errorOf(c.Caller(t.Context())), interceptor.Denied, "[bearer "+strings.ToLower(token)+"]")
	}
	testkit.WriteFile(t, file, "SECRET\n# for CI")
	_, err := c.Caller(t.Context())
	wantError(t, err, interceptor.Invalid, "has a space")
}

func TestAnErrorSaysWhetherTheServerGaveItsKind(t *testing.T) {
	for _, a := range []struct {
		status      int
		body, text  string
		kind, given interceptor.Kind
	}{
		{404, `{"kind": "not_found", "error": "no key", "hint": "make one"}`, "404: no key; make one", interceptor.NotFound, interceptor.NotFound},
		{404, `<html>`, "404: Not Found", interceptor.Unavailable, ""},
		{502, `{"kind": "invalid", "error": "\u0053ECRET\n\u001b"}`, `[token] \x1b`, interceptor.Invalid, interceptor.Invalid},
		{500, `{"kind": "new", "error": "` + strings.Repeat("x", 9999) + `"}`, "x…", interceptor.Unavailable, ""},
		{307, ``, "redirects are not followed", interceptor.Invalid, ""},
	} {
		c := testkit.Must(client.New(serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "/elsewhere")
			http.Error(w, a.body, a.status)
		}), client.Options{Token: "SECRET"}))
		_, err := c.Caller(t.Context())
		wantError(t, err, a.kind, a.text)
		status, ok := errors.AsType[*client.StatusError](err)
		if !ok {
			t.Fatalf("%v is no StatusError", err)
		}
		if status.Kind != a.given {
			t.Errorf("%v: the server's kind is %q, want %q", err, status.Kind, a.given)
		}
	}
}

func TestWhatIsTriedAgain(t *testing.T) {
	for _, a := range []struct {
		status     int
		retryAfter string
		post       bool
		tries      int64
	}{
		{503, "0", true, 3},
		{429, "Mon, 02 Jan 2006 15:04:05 GMT", true, 3},
		{504, "0", false, 3},
		{504, "0", true, 1},
		{403, "0", false, 1},
		{503, "", false, 1},
		{503, "7200", false, 1}, // past MaxWait
		{503, "600", false, 1},  // past the deadline
	} {
		var tries atomic.Int64
		c := testkit.Must(client.New(serve(t, func(w http.ResponseWriter, _ *http.Request) {
			tries.Add(1)
			w.Header().Set("Retry-After", a.retryAfter)
			w.WriteHeader(a.status)
		}), client.Options{Tries: 3, MaxWait: time.Hour}))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		ask := func() error { return errorOf(c.Caller(ctx)) }
		if a.post {
			ask = func() error { return errorOf(c.Decide(ctx, "a", &api.Decision{})) }
		}
		if ask() == nil {
			t.Errorf("%+v: no error", a)
		}
		cancel()
		if tries.Load() != a.tries {
			t.Errorf("%+v: %d tries", a, tries.Load())
		}
	}
}

func TestDownloadFollowsRedirectsAndKeepsSecrets(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/moved":
			http.Redirect(w, r, "/file", http.StatusFound)
		case "/file":
			fmt.Fprint(w, "12345")
		case "/broken":
			panic(http.ErrAbortHandler)
		default:
			http.NotFound(w, r)
		}
	})
	download := func(path string, limit int64) ([]byte, error) {
		return client.Download(t.Context(), strings.Replace(server, "//", "//me:SECRET@", 1)+path+"?sig=SECRET", limit)
	}
	if got := string(testkit.Must(download("/moved", 5))); got != "12345" {
		t.Errorf("got %q", got)
	}
	_, err := download("/file", 4)
	wantError(t, err, interceptor.Invalid, "limit of 4 bytes")
	_, err = download("/absent", 99)
	wantError(t, err, interceptor.Invalid, "/absent answered 404")
	_, err = download("/broken", 99)
	wantError(t, err, interceptor.Unavailable, "cannot reach")
}
