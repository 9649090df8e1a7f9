package access

import (
	"context"
	"crypto/fips140"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/oauth2"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	// issuerKeysLife is the longest that a key is trusted after its issuer has
	// withdrawn it. Older keys are not used even if the issuer is down.
	issuerKeysLife  = 5 * time.Minute
	maxIssuerAnswer = 1 << 20
)

var errRationed = errors.New("it was asked too often")

// A provider checks tokens against an issuer's keys, which it finds when they
// are first needed and again when they have grown old.
type provider struct {
	url       string
	now       func() time.Time
	link      issuerLink
	discovery *rationedTransport

	discovering singleflight.Group
	keys        atomic.Pointer[issuerKeys] // nil until the first discovery
}

// issuerKeys are what one discovery led to. The library's key set fetches again
// for a token that no key fits, but not to learn that a key is gone. So it is
// thrown away whole when it expires.
type issuerKeys struct {
	set        *oidc.RemoteKeySet
	transport  *rationedTransport
	algorithms []string
	endpoint   oauth2.Endpoint
	expires    time.Time
}

func newProvider(settings *config.OIDC, now func() time.Time) *provider {
	link := issuerLink{settings.IssuerAccess}
	return &provider{url: settings.Issuer, now: now, link: link, discovery: newRationedTransport(link.ask)}
}

// verify checks a token's signature, issuer and times. The error is a
// tokenRefusal if the token is at fault, and of kind Unavailable if the issuer is.
func (p *provider) verify(ctx context.Context, raw string) (*oidc.IDToken, error) {
	keys, err := p.currentKeys(ctx)
	if err != nil {
		return nil, p.outage("cannot reach", err)
	}
	check := &signatureCheck{keys: keys}
	settings := &oidc.Config{
		SkipClientIDCheck:    true, // each caller has its own audience
		SupportedSigningAlgs: keys.algorithms,
		Now:                  p.now,
	}
	var token *oidc.IDToken
	// The library takes the SHA-1 of any certificate in a JWK, be it the issuer's or
	// one in the token's header. Under fips140=only that would end the process.
	fips140.WithoutEnforcement(func() {
		token, err = oidc.NewVerifier(p.url, check, settings).Verify(ctx, raw)
	})
	switch {
	case check.outage != nil:
		return nil, p.outage("cannot fetch the keys of", check.outage)
	case err != nil:
		return nil, &tokenRefusal{issuer: p.url, cause: err.Error()}
	}
	return token, nil
}

func (p *provider) outage(problem string, cause error) error {
	return interceptor.Errorf(interceptor.Unavailable, "%s the OIDC issuer %s: %s",
		problem, p.url, forLog(cause.Error())).
		WithHint("check the issuer's URL; one that is not public needs ca_cert and token_source, or jwks_file")
}

func (p *provider) currentKeys(ctx context.Context) (*issuerKeys, error) {
	fresh := func() bool { keys := p.keys.Load(); return keys != nil && p.now().Before(keys.expires) }
	if fresh() {
		return p.keys.Load(), nil
	}
	// Other requests wait for this discovery, so it outlasts its own caller.
	discovered := p.discovering.DoChan("", func() (any, error) {
		if fresh() {
			return nil, nil
		}
		keys, err := p.discover(context.WithoutCancel(ctx))
		if err == nil {
			p.keys.Store(keys)
		}
		return nil, err
	})
	select {
	case result := <-discovered:
		return p.keys.Load(), result.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (p *provider) discover(ctx context.Context) (*issuerKeys, error) {
	var endpoint oauth2.Endpoint
	document := struct {
		KeysURL    string   `json:"jwks_uri"`
		Algorithms []string `json:"id_token_signing_alg_values_supported"`
	}{KeysURL: p.url}
	if p.link.JWKSFile != "" {
		document.Algorithms = strings.Fields("RS256 RS384 RS512 PS256 PS384 PS512 ES256 ES384 ES512 EdDSA")
	} else {
		found, err := oidc.NewProvider(p.discovery.useIn(ctx), p.url)
		if err == nil {
			endpoint, err = found.Endpoint(), found.Claims(&document)
		}
		if err != nil {
			return nil, err
		}
	}
	// The new keys have their own ration, which strangers cannot have used up.
	transport := newRationedTransport(p.link.keys)
	return &issuerKeys{
		set:        oidc.NewRemoteKeySet(transport.useIn(context.Background()), document.KeysURL),
		transport:  transport,
		endpoint:   endpoint,
		algorithms: slices.DeleteFunc(document.Algorithms, needsNoPrivateKey),
		expires:    p.now().Add(issuerKeysLife),
	}, nil
}

// needsNoPrivateKey reports whether whoever can check a token could also make one.
func needsNoPrivateKey(algorithm string) bool {
	return strings.EqualFold(algorithm, "none") || strings.HasPrefix(algorithm, "HS")
}

// A signatureCheck is the [oidc.KeySet] for one token. It notes a failure to get
// the keys, which the library's verifier reports just like a bad signature.
type signatureCheck struct {
	keys   *issuerKeys
	outage error
}

func (s *signatureCheck) VerifySignature(ctx context.Context, token string) ([]byte, error) {
	payload, err := s.keys.set.VerifySignature(ctx, token)
	fetchErr := errors.Unwrap(err) // the key set wraps no other error
	switch {
	case errors.Is(fetchErr, errRationed):
		// The last fetch was a moment ago, and its outcome stands.
		s.outage = s.keys.transport.lastFailure()
		return nil, errors.New("no key that the issuer has just listed fits it")
	case fetchErr != nil:
		s.outage = fetchErr
		if ctx.Err() == nil {
			s.keys.transport.setLastFailure(fetchErr)
		}
	}
	return payload, err
}

// A rationedTransport limits requests to an issuer, since anyone can cause one
// with a made-up token.
type rationedTransport struct {
	ration *rate.Limiter
	send   func(*http.Request) (*http.Response, error)

	mu      sync.Mutex
	failure error // that of the last request that went out
}

func newRationedTransport(send func(*http.Request) (*http.Response, error)) *rationedTransport {
	return &rationedTransport{ration: rate.NewLimiter(1, 4), send: send}
}

// useIn returns a context under which the library sends its requests through t.
func (t *rationedTransport) useIn(ctx context.Context) context.Context {
	return oidc.ClientContext(ctx, &http.Client{Transport: t, Timeout: issuerTimeout})
}

// RoundTrip implements [http.RoundTripper].
func (t *rationedTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if !t.ration.Allow() {
		return nil, errRationed
	}
	resp, err := t.send(r)
	t.setLastFailure(err)
	return resp, err
}

func (t *rationedTransport) lastFailure() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.failure
}

func (t *rationedTransport) setLastFailure(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failure = err
}
