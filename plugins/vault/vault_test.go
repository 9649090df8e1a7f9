package vault

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"pgregory.net/rapid"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/cloudtest"
	"github.com/sealhost/sealhost/testdata/peers"
	"github.com/sealhost/sealhost/testdata/testkit"
)

var keyReply = `{"data": {"type": "ed25519", "latest_version": 1, "keys": {"1": {"public_key": "` +
	base64.StdEncoding.EncodeToString(ed25519.NewKeyFromSeed(make([]byte, 32))[32:]) + `"}}}}`

func use(t *testing.T, server *httptest.Server) {
	t.Cleanup(server.Close)
	(&peers.Peer{Env: []string{"VAULT_ADDR=" + server.URL, "VAULT_TOKEN=SECRET"}}).Setenv(t)
}

func serve(t *testing.T, handler http.HandlerFunc) *Interceptor {
	use(t, httptest.NewServer(handler))
	return cloudtest.Configure(t, New(), "")
}

func serveKey(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, keyReply) }

func publicKey(t *testing.T, p *Interceptor, identity string) (*interceptor.PublicKey, error) {
	return p.PublicKey(t.Context(), &interceptor.KeyRequest{Identity: identity})
}

// A failure is never a no, a signature or a verdict.
func TestFailuresStayFailures(t *testing.T) {
	for name, test := range map[string]struct {
		status int
		body   string
		kind   interceptor.Kind
		phrase string
	}{
		"dead token, no reason given": {403, `{"errors": ["permission denied"]}`, interceptor.Invalid, "expired"},
		"token echoed":                {400, `{"errors": ["bad\nSECRET"]}`, interceptor.Invalid, "bad [token]"},
		"proxy's 404":                 {404, "<html>SECRET</html>", interceptor.Invalid, "Transit is enabled"},
		"proxy's 502":                 {502, "<html>down</html>", interceptor.Unavailable, "Bad Gateway"},
		"login page":                  {200, "<html>log in</html>", interceptor.Unavailable, "holds no"},
		"empty success":               {200, "{}", interceptor.Unavailable, "holds no"},
	} {
		t.Run(name, func(t *testing.T) {
			p := serve(t, func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/v1/transit/keys/k" {
					serveKey(w, r)
					return
				}
				w.WriteHeader(test.status)
				fmt.Fprint(w, test.body)
			})
			req := cloudtest.Request("k", testkit.Must(publicKey(t, p, "k")), nil)
			_, err := p.CanSign(t.Context(), &interceptor.Request{Identity: "other"})
			cloudtest.Fails(t, err, test.kind, test.phrase)
			_, err = p.Sign(t.Context(), req)
			cloudtest.Fails(t, err, test.kind, test.phrase)
			_, err = cloudtest.Verify(t, p, req, nil)
			cloudtest.Fails(t, err, test.kind, test.phrase)
		})
	}
}

func TestThrottlingAndFailover(t *testing.T) {
	statuses := []int{429, 429, 429, 429, 503, 412}
	var n atomic.Int32
	p := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if i := int(n.Add(1)) - 1; i < len(statuses) {
			w.WriteHeader(statuses[i])
		} else {
			serveKey(w, r)
		}
	})
	for range 3 {
		if yes, err := p.CanSign(t.Context(), &interceptor.Request{Identity: "k"}); !yes || err != nil {
			t.Fatal(yes, err)
		}
	}
	if int(n.Load()) != len(statuses)+1 {
		t.Errorf("%d requests", n.Load())
	}
}

func TestRotationIsNotRepeated(t *testing.T) {
	var rotations atomic.Int32
	p := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/rotate") {
			rotations.Add(1)
			w.WriteHeader(http.StatusGatewayTimeout)
		}
		serveKey(w, r)
	})
	_, err := p.GenerateKey(t.Context(), &interceptor.GenerateRequest{Identity: "k", Algorithm: interceptor.Ed25519, Rotate: true})
	cloudtest.Fails(t, err, interceptor.Unavailable, "504")
	if rotations.Load() != 1 {
		t.Errorf("%d rotations", rotations.Load())
	}
}

func TestHang(t *testing.T) {
	p := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	})
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, err := p.CanSign(ctx, &interceptor.Request{Identity: "k"})
	cloudtest.Fails(t, err, interceptor.Unavailable, "timeout")
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestCACertificate(t *testing.T) {
	t.Setenv("VAULT_SKIP_VERIFY", "true")
	server := httptest.NewTLSServer(http.HandlerFunc(serveKey))
	use(t, server)
	_, err := publicKey(t, cloudtest.Configure(t, New(), ""), "k")
	cloudtest.Fails(t, err, interceptor.Invalid, "ca_cert")

	file := filepath.Join(t.TempDir(), "ca.pem")
	p := cloudtest.Configure(t, New(), fmt.Sprintf(`{"ca_cert": %q}`, file))
	for _, text := range []string{"", "not PEM"} {
		testkit.WriteFile(t, file, text)
		_, err = publicKey(t, p, "k")
		cloudtest.Fails(t, err, interceptor.Invalid, file)
	}
	text := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	testkit.WriteFile(t, file, "\ufeff"+strings.ReplaceAll(text, "\n", "\r\n"))
	_, err = publicKey(t, p, "k")
	testkit.OK(t, err)
}

func TestSettingsOutrankVariables(t *testing.T) {
	seen := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		seen <- r.URL.Path + " " + r.Header.Get("X-Vault-Token") + " " + r.Header.Get("X-Vault-Namespace")
		serveKey(w, r)
	}))
	use(t, server)
	check := func(config, want string) {
		t.Helper()
		testkit.Must(publicKey(t, cloudtest.Configure(t, New(), config), "k"))
		if got := <-seen; got != want {
			t.Errorf("the server saw %q, want %q", got, want)
		}
	}
	t.Setenv("VAULT_NAMESPACE", "v")
	check("", "/v1/transit/keys/k SECRET v")
	t.Setenv("BAO_ADDR", server.URL+"/bao")
	t.Setenv("BAO_TOKEN", "bao")
	t.Setenv("BAO_NAMESPACE", "b")
	check("", "/bao/v1/transit/keys/k bao b")
	t.Setenv("VAULT_AGENT_ADDR", server.URL+"/agent")
	t.Setenv("MINE", "mine")
	check(`{"address": "`+server.URL+`/", "token_source": "env:MINE", "namespace": "/org/team/", "mount": "a/b/", "keys": {"k": "n:1"}}`,
		"/v1/a/b/keys/n mine org/team")
}

func TestConfigureNeedsNoServerOrSecret(t *testing.T) {
	serve(t, func(http.ResponseWriter, *http.Request) { t.Error("the server was asked") })
	t.Setenv("VAULT_TOKEN", "")
	p := cloudtest.Configure(t, New(), `{"token_source": "env:VAULT_TOKEN", "keys": {"k": "name"}}`)
	signs, _ := p.CanSign(t.Context(), &interceptor.Request{Identity: "k"})
	if verifies, err := p.CanVerify(t.Context(), &interceptor.Request{Identity: "k"}); !signs || verifies || err != nil {
		t.Error(signs, verifies, err)
	}
	_, err := p.CanSign(t.Context(), &interceptor.Request{Identity: "other"})
	cloudtest.Fails(t, err, interceptor.Invalid, "VAULT_TOKEN")
	t.Setenv("VAULT_TOKEN", "token: SECRET\nttl: 1h")
	_, err = publicKey(t, p, "k")
	cloudtest.Fails(t, err, interceptor.Invalid, "one token")
	t.Setenv("VAULT_ADDR", "")
	_, err = publicKey(t, cloudtest.Configure(t, New(), ""), "k")
	cloudtest.Fails(t, err, interceptor.Invalid, "no address")
}

func TestBadSettings(t *testing.T) {
	serve(t, serveKey)
	for config, phrase := range map[string]string{
		`{"token": "SECRET"}`:                    "unknown setting",
		`{"token_source": "SECRET"}`:             "env:NAME",
		`{"address": "http://u:SECRET@[::1]:1"}`: "address",
		`{"mount": "a/../sys"}`:                  "mount",
		`{"namespace": "a\nb"}`:                  "namespace",
		`{"keys": {"k": "transit/k"}}`:           "without the mount",
		`{"keys": {"k": "k:0"}}`:                 "NAME:3",
	} {
		err := New().Configure(t.Context(), &interceptor.ConfigureRequest{Config: []byte(config)})
		cloudtest.Fails(t, err, interceptor.Invalid, phrase)
	}
}

func TestKeyNamesCannotCollide(t *testing.T) {
	for identity, want := range map[string]string{"a.b-c_d": "a.b-c_d", "x@pqc": "x__40pqc", "a__b": "a__5f_b", "a-": "a__2d"} {
		if got := testkit.Must(nameRule.Name(identity)); got != want {
			t.Errorf("%q has the name %q, want %q", identity, got, want)
		}
	}
	identities := rapid.SliceOfN(rapid.SampledFrom([]string{"a", ".", "@", "-", "_", "__40", "5f"}), 1, 8)
	for seed := range 2000 {
		identity := strings.Join(identities.Example(seed), "")
		name := testkit.Must(nameRule.Name(identity))
		if back, _ := url.PathUnescape(strings.ReplaceAll(name, "__", "%")); back != identity || !selectorPattern.MatchString(name) {
			t.Fatalf("%q has the name %q", identity, name)
		}
	}
}

func FuzzKeyReply(f *testing.F) {
	f.Add(keyReply)
	f.Add(`{"data": {"type": "rsa-2048", "latest_version": 1, "keys": {"1": 5}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		var reply struct {
			Data keyData `json:"data"`
		}
		if json.Unmarshal([]byte(text), &reply) != nil {
			return
		}
		if k, err := reply.Data.key("k", selector{name: "k"}); err == nil && k.versions[k.current.KeyID] == nil {
			t.Error("the current version is not among the versions")
		}
	})
}

func TestNoTokenIsSentToAProxyThatAddsItsOwn(t *testing.T) {
	var loggedIn atomic.Bool
	loggedIn.Store(true)
	use(t, httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Vault-Token") != "" || !loggedIn.Load() || strings.HasSuffix(r.URL.Path, "/forbidden") {
			http.Error(w, `{"errors": ["permission denied"]}`, http.StatusForbidden)
			return
		}
		serveKey(w, r)
	})))
	testkit.Must(publicKey(t, cloudtest.Configure(t, New(), `{"token_source": "none"}`), "k"))

	t.Setenv("VAULT_TOKEN", "")
	p := cloudtest.Configure(t, New(), "")
	testkit.Must(publicKey(t, p, "k"))
	_, err := publicKey(t, p, "forbidden")
	cloudtest.Fails(t, err, interceptor.Denied, "permission denied", "policy")
	loggedIn.Store(false)
	_, err = publicKey(t, p, "k")
	cloudtest.Fails(t, err, interceptor.Invalid, "no token was sent", "VAULT_TOKEN", "use_auto_auth_token")
}
