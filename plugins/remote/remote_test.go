package remote

import (
	"bufio"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sealhost/sealhost/host"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/conformance"
	"github.com/sealhost/sealhost/plugins/internal/cloudtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

const token = "SECRET-token"

// program serves the server's PEM keys.
var program = testkit.Program("sealhost")

func TestMain(m *testing.M) {
	os.Setenv("SEALHOST_TOKEN", token)
	testkit.Main(m, "./cmd/sealhost")
}

// A central is a real server. The token may sign with "key" and "key-*".
type central struct {
	http.Handler // a proxy for it
	address      string
	keys         *host.Host
	pin          *interceptor.PublicKey // of "key"
}

func newCentral(t *testing.T, settings string) *central {
	text := fmt.Sprintf("[server]\nlisten = \"127.0.0.1:0\"\n%s\n[[server.caller]]\nname = \"ci\"\ntoken_sha256 = \"%x\"\n"+
		"identities = [\"key\", \"key-*\"]\nactions = [\"sign\"]\n", settings, sha256.Sum256([]byte(token)))
	opts := host.Options{Config: testkit.Must(config.Parse("test.toml", []byte(text))), Root: t.TempDir(), Program: program}
	c := &central{keys: testkit.Must(host.New(opts))}
	testkit.WriteFile(t, filepath.Join(opts.Root, "config.toml"), text)
	cmd := exec.Command(program, "serve", "--config", "config.toml")
	cmd.Dir, cmd.Env = opts.Root, []string{}
	log := bufio.NewScanner(testkit.Must(cmd.StderrPipe()))
	testkit.OK(t, cmd.Start())
	t.Cleanup(func() {
		c.keys.Close()
		testkit.OK(t, cmd.Process.Signal(os.Interrupt))
		for log.Scan() {
		}
		testkit.OK(t, cmd.Wait())
	})
	for c.address == "" && log.Scan() {
		_, rest, _ := strings.Cut(log.Text(), `"address":"`)
		c.address, _, _ = strings.Cut(rest, `"`)
	}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: c.address})
	c.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Or a long answer closes the request's body under the proxy's last read of it.
		_ = http.NewResponseController(w).EnableFullDuplex()
		proxy.ServeHTTP(w, r)
	})
	c.pin = c.generate(t, "key", host.KeyOptions{})
	return c
}

func (c *central) generate(t *testing.T, identity string, opts host.KeyOptions) *interceptor.PublicKey {
	key := testkit.Must(c.keys.GenerateKey(t.Context(), identity, opts))
	return &interceptor.PublicKey{SPKI: key.SPKI, Algorithm: key.Algorithm}
}

func serve(t *testing.T, handler http.Handler) string {
	s := httptest.NewServer(handler)
	t.Cleanup(s.Close)
	return s.URL
}

func connect(t *testing.T, url, more string) *Interceptor {
	return cloudtest.Configure(t, New(), fmt.Sprintf(`{"url": %q%s}`, url, more))
}

func (c *central) sign(ctx context.Context, p *Interceptor) error {
	_, err := p.Sign(ctx, cloudtest.Request("key", c.pin, []byte("hi")))
	return err
}

// behind puts a proxy before the server, which may answer requests to sign itself.
func (c *central) behind(t *testing.T, answer func(w http.ResponseWriter, try int64) bool) (*Interceptor, *atomic.Int64) {
	tries := new(atomic.Int64)
	return connect(t, serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet && r.Header.Get("Authorization") != "" {
			t.Error("the token went to a public route")
		}
		if r.Method == http.MethodGet || !answer(w, tries.Add(1)) {
			c.ServeHTTP(w, r)
		}
	})), ""), tries
}

func TestConformance(t *testing.T) {
	t.Parallel()
	c := newCentral(t, "")
	p := connect(t, serve(t, c), `, "verify": true`)
	for _, algorithm := range []interceptor.Algorithm{interceptor.Ed25519, interceptor.ECDSAP256, interceptor.MLDSA65} {
		identity := "key-" + strings.ToLower(string(algorithm))
		c.generate(t, identity, host.KeyOptions{Algorithm: algorithm})
		conformance.Test(t, p, conformance.Options{Identity: identity, SkipLargest: algorithm != interceptor.Ed25519})
	}
}

func TestBadSettings(t *testing.T) {
	t.Parallel()
	for settings, want := range map[string]string{
		`{}`:                             `"url" is missing`,
		`{"url": "http://sign.invalid"}`: "must be https",
		`{"url": "https://me:SECRET@sign.invalid"}`:                 "without a user",
		`{"url": "https://sign.invalid", "client_cert": "a"}`:       "go together",
		`{"url": "https://sign.invalid", "token_source": "SECRET"}`: "env:",
	} {
		cloudtest.Fails(t, New().Configure(t.Context(), &interceptor.ConfigureRequest{Config: []byte(settings)}), interceptor.Invalid, want)
	}
}

func TestTheServersRefusals(t *testing.T) {
	t.Parallel()
	c := newCentral(t, "")
	url, file := serve(t, c), filepath.Join(t.TempDir(), "token")
	p := connect(t, url, fmt.Sprintf(`, "token_source": %q`, "file:"+file))
	for text, want := range map[string]string{"SECRET-other": "does not know this caller", token + "\n# for CI": "has a space"} {
		testkit.WriteFile(t, file, text)
		cloudtest.Fails(t, c.sign(t.Context(), p), interceptor.Invalid, want)
	}
	testkit.WriteFile(t, file, "\ufeff"+token+" \r\n")
	testkit.OK(t, c.sign(t.Context(), p))

	_, err := p.Sign(t.Context(), cloudtest.Request("other", c.generate(t, "other", host.KeyOptions{}), []byte("hi")))
	cloudtest.Fails(t, err, interceptor.Denied, "may not use the identity")
	if yes, err := p.CanSign(t.Context(), &interceptor.Request{Identity: "absent"}); yes || err != nil {
		t.Errorf("CanSign = %v, %v", yes, err)
	}
	// A no would send the request on to another signer.
	_, err = connect(t, url+"/v1", "").CanSign(t.Context(), &interceptor.Request{Identity: "key"})
	cloudtest.Fails(t, err, interceptor.Unsupported, "no such route")

	c.generate(t, "key", host.KeyOptions{Rotate: true})
	cloudtest.Fails(t, c.sign(t.Context(), connect(t, url, "")), interceptor.Invalid, "another key", "key rotate")
}

func TestAnswersFromElsewhere(t *testing.T) {
	t.Parallel()
	c := newCentral(t, "")
	for _, a := range []struct {
		status int
		body   string
		kind   interceptor.Kind
		want   string
	}{
		{200, "<html>", interceptor.Unavailable, "bad answer"},
		{200, "{}", interceptor.Unavailable, "no signature"},
		{307, "", interceptor.Invalid, "redirects are not followed"},
		{403, "<html>", interceptor.Unavailable, "not as a sealhost server"},
		{404, `{"kind": "Status"}`, interceptor.Unavailable, "not as a sealhost server"},
		{401, `{"kind": "invalid", "error": "who is\n` + token + `?"}`, interceptor.Invalid, "who is [token]?"},
	} {
		p, tries := c.behind(t, func(w http.ResponseWriter, _ int64) bool {
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(a.status)
			_, _ = io.WriteString(w, a.body)
			return true
		})
		cloudtest.Fails(t, c.sign(t.Context(), p), a.kind, a.want)
		if tries.Load() != 1 {
			t.Errorf("%d: %d tries", a.status, tries.Load())
		}
	}
}

func TestRetryAfter(t *testing.T) {
	t.Parallel()
	c := newCentral(t, "")
	for _, a := range []struct {
		wait        string
		busy, tries int64
	}{{"1", 1, 2}, {"1", 99, maxTries}, {"3600", 99, 1}, {"", 99, 1}} {
		p, tries := c.behind(t, func(w http.ResponseWriter, try int64) bool {
			if try <= a.busy {
				w.Header().Set("Retry-After", a.wait)
				http.Error(w, `{"kind": "throttled", "error": "slow down"}`, http.StatusTooManyRequests)
			}
			return try <= a.busy
		})
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		if err := c.sign(ctx, p); a.tries > a.busy {
			testkit.OK(t, err)
		} else {
			cloudtest.Fails(t, err, interceptor.Throttled, "slow down")
		}
		cancel()
		if tries.Load() != a.tries {
			t.Errorf("%+v: %d tries", a, tries.Load())
		}
	}
}
