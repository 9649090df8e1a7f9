package remote

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

const (
	maxAnswer = 1 << 20
	maxTries  = 4
)

var kinds = []interceptor.Kind{
	interceptor.NotFound, interceptor.Denied, interceptor.Unavailable, interceptor.Throttled, interceptor.Invalid, interceptor.Unsupported,
}

type client struct {
	base        string
	tokenSource string // empty if a client certificate is the proof
	settings    settings

	mu     sync.Mutex
	loaded *http.Client
}

func newClient(s settings) (*client, error) {
	if s.URL == "" {
		return nil, interceptor.Errorf(interceptor.Invalid, `setting "url" is missing`)
	}
	if err := cloud.CheckURL("url", s.URL); err != nil {
		return nil, err
	}
	address, _ := url.Parse(s.URL) // just checked
	if host := address.Hostname(); address.Scheme != "https" && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return nil, interceptor.Errorf(interceptor.Invalid, `setting "url" must be https, or else on loopback`).
			WithHint("over plain HTTP, anyone on the way could take the token")
	}
	if (s.ClientCert == "") != (s.ClientKey == "") {
		return nil, interceptor.Errorf(interceptor.Invalid, `the settings "client_cert" and "client_key" go together`)
	}
	c := &client{base: strings.TrimRight(s.URL, "/"), tokenSource: s.TokenSource, settings: s}
	if s.ClientCert != "" && s.TokenSource == "" {
		return c, nil
	}
	c.tokenSource = cmp.Or(s.TokenSource, "env:SEALHOST_TOKEN")
	return c, interceptor.CheckSecretSource(c.tokenSource)
}

// http reads the TLS files on first use, and again for as long as that fails.
func (c *client) http() (_ *http.Client, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.loaded == nil {
		c.loaded, err = newHTTPClient(c.settings)
	}
	return c.loaded, err
}

func newHTTPClient(s settings) (*http.Client, error) {
	secure := &tls.Config{MinVersion: tls.VersionTLS12}
	if s.CACert != "" {
		text, err := os.ReadFile(s.CACert)
		if secure.RootCAs = x509.NewCertPool(); err != nil || !secure.RootCAs.AppendCertsFromPEM(text) {
			return nil, interceptor.Errorf(interceptor.Invalid, "ca_cert: %s cannot be read as PEM certificates", s.CACert)
		}
	}
	if s.ClientCert != "" {
		pair, err := tls.LoadX509KeyPair(s.ClientCert, s.ClientKey)
		if err != nil {
			return nil, interceptor.Errorf(interceptor.Invalid, "client_cert and client_key: %w", err)
		}
		secure.Certificates = []tls.Certificate{pair}
	}
	return &http.Client{
		Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: secure, MaxIdleConnsPerHost: 64, IdleConnTimeout: 30 * time.Second},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}, nil
}

// get is for the public routes, and so needs no token.
func get[Answer any](ctx context.Context, c *client, path string) (*Answer, error) {
	return exchange[Answer](ctx, c, http.MethodGet, path, "", nil)
}

func post[Answer any](ctx context.Context, c *client, path string, body signRequest) (*Answer, error) {
	data, err := json.Marshal(body, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return nil, err
	}
	var token string
	if c.tokenSource != "" { // read each time, since an OIDC token is short-lived
		if token, err = interceptor.ReadSecret(c.tokenSource); err != nil {
			return nil, err
		}
		if token = strings.TrimSpace(token); token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return nil, interceptor.Errorf(interceptor.Invalid, "the token in %s has a space, or a character that no token has", c.tokenSource).
				WithHint("put the token there alone")
		}
	}
	return exchange[Answer](ctx, c, http.MethodPost, path, token, data)
}

// exchange tries again when the server says when, if the deadline allows.
func exchange[Answer any](ctx context.Context, c *client, method, path, token string, body []byte) (*Answer, error) {
	for try := 1; ; try++ {
		data, wait, err := c.send(ctx, method, path, token, body)
		if err == nil {
			var answer Answer
			if json.Unmarshal(data, &answer) != nil {
				return nil, interceptor.Errorf(interceptor.Unavailable, "%s did not answer as a sealhost server does", c.base)
			}
			return &answer, nil
		}
		if wait == 0 || try == maxTries {
			return nil, err
		}
		wait += rand.N(wait / 4)
		if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < wait {
			return nil, err
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return nil, err
		}
	}
}

func (c *client) send(ctx context.Context, method, path, token string, body []byte) (data []byte, retryAfter time.Duration, err error) {
	client, err := c.http()
	if err != nil {
		return nil, 0, err
	}
	req, err := http.NewRequestWithContext(ctx, method, c.base+path, bytes.NewReader(body))
	if err != nil {
		return nil, 0, err
	}
	req.Header.Set("Content-Type", "application/json")
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := client.Do(req)
	if err == nil {
		defer resp.Body.Close()
		data, err = io.ReadAll(io.LimitReader(resp.Body, maxAnswer))
	}
	if err != nil {
		return nil, 0, cloud.NoAnswer("asking "+c.base, err, `name its authority in the setting "ca_cert"`)
	}
	if resp.StatusCode == http.StatusOK {
		return data, 0, nil
	}
	if seconds, err := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16); err == nil {
		retryAfter = time.Duration(seconds) * time.Second
	}
	if token != "" { // the error goes into the audit chain
		data = bytes.ReplaceAll(data, []byte(token), []byte("[token]"))
	}
	return nil, retryAfter, c.refusal(resp.StatusCode, data)
}

// refusal keeps the kind that the server gave. A page from a proxy, or from
// something else at that address, says nothing of keys and counts as an outage.
func (c *client) refusal(status int, body []byte) error {
	var answer struct {
		Error string           `json:"error"`
		Kind  interceptor.Kind `json:"kind"`
		Hint  string           `json:"hint"`
	}
	if status/100 == 3 {
		return interceptor.Errorf(interceptor.Invalid, "%s answered %d, and redirects are not followed", c.base, status).
			WithHint(`put the server's own address in the setting "url"`)
	}
	if json.Unmarshal(body, &answer) != nil || !slices.Contains(kinds, answer.Kind) {
		return interceptor.Errorf(interceptor.Unavailable, "%s answered %d, and not as a sealhost server does", c.base, status).
			WithHint(`check the setting "url"`)
	}
	return interceptor.Errorf(answer.Kind, "%s answered %d: %s", c.base, status, cloud.Line(answer.Error)).
		WithHint("%s", cloud.Line(answer.Hint)).WithProof(interceptor.Proof{"server": c.base, "status": strconv.Itoa(status)})
}
