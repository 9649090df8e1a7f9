// Package client makes requests of a sealhost server. A [Client] has a method for
// each route, and is an [api.Service].
//
// A token travels only over https or to loopback, and is in no error. Redirects
// are not followed, answers are bounded, a busy server is asked again, and errors
// have a kind and a hint. It links neither gRPC nor any plugin code.
package client

import (
	"cmp"
	"context"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	defaultTries   = 5
	defaultMaxWait = 10 * time.Second
	defaultTimeout = 2 * time.Minute
)

// Options say how to reach a server. The zero value suits its public routes.
type Options struct {
	// Token is the caller's bearer token.
	Token string
	// TokenSource is used if Token is empty: "env:NAME", "file:/path", or
	// "github:AUDIENCE" for the OIDC token of a job in GitHub Actions. It is read
	// for each request, so a token may be short-lived.
	TokenSource string
	// CACert, ClientCert and ClientKey are PEM files. They are read on first use.
	CACert, ClientCert, ClientKey string
	// Transport takes the place of those three.
	Transport http.RoundTripper

	// Timeout bounds each try. The default is two minutes.
	Timeout time.Duration
	// Tries is how often a request is sent to a server that answers with
	// Retry-After, or 0 for 5.
	Tries int
	// MaxWait is the longest Retry-After that is waited out, or 0 for 10 seconds.
	// A wait that would end after the context's deadline is never begun.
	MaxWait time.Duration

	// WaitForApproval is how long a signature pauses for its approvers. Waiting, if
	// set, is then given a line for the person who waits.
	WaitForApproval time.Duration
	Waiting         func(notice string)
	// Trust, if set, may refuse each key that the server would sign with.
	Trust func(ctx context.Context, identity string, key *registry.Key) error
}

// A Client talks to one server. It is safe for concurrent use.
type Client struct {
	base   string // with no slash at the end
	opts   Options
	http   *http.Client
	github githubTokens
	batch  *batcher // nil unless batches are used
	// shown has the [*shownKey] that the server last gave for each identity.
	shown sync.Map
	// issuerKeys has the key IDs in the last receipt that Trust has let pass.
	issuerKeys atomic.Pointer[string]
}

var _ api.Service = (*Client)(nil)

// New returns a client of the server at a URL, which is https or on loopback.
// It opens no connection and reads no secret.
func New(server string, opts Options) (*Client, error) {
	base, err := parseServer(server)
	if err != nil {
		return nil, err
	}
	if err := opts.check(); err != nil {
		return nil, err
	}
	if opts.Transport == nil {
		opts.Transport = &lazyTransport{opts: opts}
	}
	opts.Tries, opts.MaxWait = cmp.Or(opts.Tries, defaultTries), cmp.Or(opts.MaxWait, defaultMaxWait)
	return &Client{base: strings.TrimRight(base.String(), "/"), opts: opts, http: &http.Client{
		Transport: opts.Transport, Timeout: cmp.Or(opts.Timeout, defaultTimeout), CheckRedirect: followNone,
	}}, nil
}

func followNone(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

func (o *Options) check() error {
	switch {
	case !fitsHeader(o.Token):
		return invalid("the token has a space, or a character that no token has")
	case (o.ClientCert == "") != (o.ClientKey == ""):
		return invalid("client_cert and client_key go together").WithSetting("client_cert")
	case o.TokenSource == "", strings.HasPrefix(o.TokenSource, githubSource) && o.TokenSource != githubSource:
	case interceptor.CheckSecretSource(o.TokenSource) != nil: // it is not quoted, as it may be the token
		return invalid("the token's source must be env:NAME, file:/path or github:AUDIENCE").WithSetting("token_source")
	}
	return nil
}

// URL returns the server's.
func (c *Client) URL() string { return c.base }

// parseServer never repeats the URL in an error, as it may hold a password.
func parseServer(server string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(server))
	if err != nil || !isHTTP(u) || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return nil, invalid("the server's URL must be https://HOST[:PORT][/PATH], without a user, query or fragment").
			WithSetting("url")
	}
	if !isPrivate(u) {
		return nil, invalid("the server's URL must be https: plain http is only for loopback, not for %.80q",
			u.Hostname()).
			WithSetting("url").WithHint("over plain HTTP, anyone on the way could take the token")
	}
	u.ForceQuery = false
	return u, nil
}

func isHTTP(u *url.URL) bool {
	return (u.Scheme == "https" || u.Scheme == "http") && u.Hostname() != ""
}

// isPrivate reports whether a secret may be sent to a URL.
func isPrivate(u *url.URL) bool {
	ip, _ := netip.ParseAddr(u.Hostname())
	return u.Scheme == "https" || ip.IsLoopback() || strings.EqualFold(u.Hostname(), "localhost")
}

func invalid(format string, args ...any) *interceptor.Error {
	return interceptor.Errorf(interceptor.Invalid, format, args...)
}

// Caller returns who the server takes this client for.
func (c *Client) Caller(ctx context.Context) (*api.Caller, error) {
	return ask[api.Caller](ctx, c, request{Route: api.GetCaller})
}

// Ready returns an error unless the server can sign. It needs no token.
func (c *Client) Ready(ctx context.Context) error {
	answer, err := ask[api.Readiness](ctx, c, request{Route: api.GetReadiness, public: true, once: true})
	if err == nil && !answer.Ready {
		return c.badAnswer("it does not say whether the server is ready")
	}
	return err
}

// Download gets a document of at most limit bytes, which the caller must check,
// from a sealhost server or any other. It sends no token, so it allows plain
// http and follows redirects. No error repeats the URL's password or query.
func Download(ctx context.Context, address string, limit int64) ([]byte, error) {
	u, err := url.Parse(address)
	if err != nil || !isHTTP(u) {
		return nil, invalid("the URL must be like https://sign.example.com")
	}
	x := &exchange{
		http: &http.Client{Timeout: defaultTimeout}, name: u.Host + u.Path, url: address,
		maxAnswer: limit, tries: defaultTries, maxWait: defaultMaxWait,
	}
	body, err := x.run(ctx)
	return body, noVerdict(err)
}
