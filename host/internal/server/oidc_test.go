package server

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc/oidctest"
	"github.com/hashicorp/go-hclog"

	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// An oidcRig is a server with one caller, and the issuer of its tokens.
type oidcRig struct {
	*Server
	t      *testing.T
	issuer string
	logged strings.Builder
	keys   map[string]*ecdsa.PrivateKey

	mu     sync.Mutex
	listed string           // the ID of the one key that the issuer lists
	fault  http.HandlerFunc // answers in place of the list, unless nil
}

func newOIDCRig(t *testing.T) *oidcRig {
	t.Parallel()
	r := &oidcRig{t: t, listed: "old", keys: map[string]*ecdsa.PrivateKey{}}
	for _, id := range []string{"old", "new"} {
		r.keys[id] = testkit.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	}
	issuer := httptest.NewServer(http.HandlerFunc(r.serveIssuer))
	t.Cleanup(issuer.Close)
	r.issuer = issuer.URL
	cfg := parse(fmt.Sprintf(`[[server.caller]]
name = "ci"
oidc = { issuer = %q, audience = "sealhost", claims = { sub = "main" } }
actions = ["audit"]`, r.issuer))
	log := hclog.New(&hclog.LoggerOptions{Output: &r.logged})
	r.Server = testkit.Must(New(Options{Host: node.Options{Config: cfg, Root: t.TempDir(), Logger: log}}))
	t.Cleanup(func() { r.Close() })
	return r
}

func (r *oidcRig) serveIssuer(w http.ResponseWriter, req *http.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.fault != nil && req.URL.Path == "/keys" {
		r.fault(w, req)
		return
	}
	issuer := &oidctest.Server{
		PublicKeys: []oidctest.PublicKey{{PublicKey: r.keys[r.listed].Public(), KeyID: r.listed, Algorithm: "ES256"}},
		Algorithms: []string{"ES256", "HS256", "none"},
	}
	issuer.SetIssuer("http://" + req.Host)
	issuer.ServeHTTP(w, req)
}

func (r *oidcRig) setIssuer(listed string, fault http.HandlerFunc) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.listed, r.fault = listed, fault
}

// token signs good claims, changed by pairs of old and new text.
func (r *oidcRig) token(keyID string, changes ...string) string {
	claims := fmt.Sprintf(`{"iss": %q, "aud": "sealhost", "sub": "main", "exp": 9000000000}`, r.issuer)
	return oidctest.SignIDToken(r.keys[keyID], keyID, "ES256", strings.NewReplacer(changes...).Replace(claims))
}

// acceptedStatus is what a known caller gets for asking for no proof at all.
const acceptedStatus = http.StatusBadRequest

func (r *oidcRig) want(status int, token string) (body string) {
	r.t.Helper()
	req := httptest.NewRequest(http.MethodGet, "/v1/audit/proof", nil)
	req.Header.Set("Authorization", "Bearer "+token)
	got := httptest.NewRecorder()
	r.ServeHTTP(got, req)
	if got.Code != status {
		r.t.Errorf("got %d %s, want %d", got.Code, got.Body, status)
	}
	return got.Body.String()
}

func (r *oidcRig) wantLogged(text string) {
	r.t.Helper()
	if !strings.Contains(r.logged.String(), text) {
		r.t.Errorf("the log lacks %q:\n%s", text, &r.logged)
	}
}

func (r *oidcRig) setClockAhead(d time.Duration) {
	r.current.callers.Now = func() time.Time { return time.Now().Add(d) }
}

func answerTooManyRequests(w http.ResponseWriter, _ *http.Request) {
	w.WriteHeader(http.StatusTooManyRequests)
}

func TestAWithdrawnKeyIsDroppedWithinMinutes(t *testing.T) {
	r := newOIDCRig(t)
	r.want(acceptedStatus, r.token("old"))
	r.setIssuer("new", nil)
	r.setClockAhead(5 * time.Minute)
	r.want(401, r.token("old"))
	r.want(acceptedStatus, r.token("new"))
}

func TestAWithdrawnKeyIsDroppedAtAReload(t *testing.T) {
	r := newOIDCRig(t)
	r.want(acceptedStatus, r.token("old"))
	r.setIssuer("new", nil)
	testkit.OK(t, r.Reload(t.Context(), r.current.cfg))
	r.want(401, r.token("old"))
	r.want(acceptedStatus, r.token("new"))
}

func TestKeysOutlastAnOutageOnlyForTheirLife(t *testing.T) {
	r := newOIDCRig(t)
	r.want(acceptedStatus, r.token("old"))
	r.setIssuer("old", answerTooManyRequests)
	r.want(503, r.token("new"))
	r.want(acceptedStatus, r.token("old"))
	r.want(401, r.token("old", "9000000000", "1"))
	r.setClockAhead(5 * time.Minute)
	r.want(503, r.token("old"))
	r.setIssuer("old", nil)
	r.want(acceptedStatus, r.token("old"))
}

func TestStrangersCannotUseUpTheFetchOfNewKeys(t *testing.T) {
	r := newOIDCRig(t)
	for range 10 {
		r.want(401, r.token("new"))
	}
	r.setClockAhead(5 * time.Minute)
	r.want(acceptedStatus, r.token("old"))
}

func TestKeysThatCannotBeFetchedAreAnOutage(t *testing.T) {
	for cause, fault := range map[string]http.HandlerFunc{
		"answered 429":   answerTooManyRequests,
		"answered 404":   http.NotFound,
		"are no JWK Set": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") },
	} {
		t.Run(cause, func(t *testing.T) {
			r := newOIDCRig(t)
			r.setIssuer("old", fault)
			for range 10 { // more than the ration of fetches
				r.want(503, r.token("old"))
			}
			r.wantLogged(cause)
		})
	}
}

func TestOnlyTheLogSaysWhyATokenWasRefused(t *testing.T) {
	r := newOIDCRig(t)
	toStrangers := r.want(401, "wrong")
	for cause, token := range map[string]string{
		"token is expired":           r.token("old", "9000000000", "1"),
		"no caller has the audience": r.token("old", "sealhost", "other"),
		"match no caller":            r.token("old", "main", "fork"),
		"no caller has this issuer":  r.token("old", r.issuer, r.issuer+"/"),
		"failed to verify signature": r.token("new"),
		"HS256":                      "eyJhbGciOiJIUzI1NiJ9." + strings.Split(r.token("old"), ".")[1] + ".c2lnbmF0dXJl",
	} {
		if body := r.want(401, token); body != toStrangers {
			t.Errorf("%s: the sender was told %s", cause, body)
		}
		r.wantLogged(cause)
		if strings.Contains(r.logged.String(), strings.Split(token, ".")[2]) {
			t.Errorf("%s: the token is in the log", cause)
		}
	}
}
