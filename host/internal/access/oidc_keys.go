package access

import (
	"context"
	"crypto/fips140"
	"errors"
	"fmt"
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

func newProvider(url string, now func() time.Time) *provider {
	return &provider{url: url, now: now, discovery: newRationedTransport()}
}

// verify checks a token's signature, issuer and times. The error is a
// tokenRefusal if the token is at fault, and of kind Unavailable if the issuer is.
func (p *provider) verify(ctx context.Context, raw string) (*oidc.IDToken, error) {
	keys, err := p.currentKeys(ctx)
	if err != nil {
		return nil, p.outage("cannot reach", err)
	}
	check := &signatureCheck{keys: keys}
	config := &oidc.Config{
		SkipClientIDCheck:    true, // each caller has its own audience
		SupportedSigningAlgs: keys.algorithms,
		Now:                  p.now,
	}
	var token *oidc.IDToken
	// The library takes the SHA-1 of any certificate in a JWK, be it the issuer's or
	// one in the token's header. Under fips140=only that would end the process.
	fips140.WithoutEnforcement(func() {
		token, err = oidc.NewVerifier(p.url, check, config).Verify(ctx, raw)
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
		WithHint("check the issuer's URL, and that the server can reach it")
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
	found, err := oidc.NewProvider(p.discovery.useIn(ctx), p.url)
	if err != nil {
		return nil, err
	}
	var document struct {
		KeysURL    string   `json:"jwks_uri"`
		Algorithms []string `json:"id_token_signing_alg_values_supported"`
	}
	if err := found.Claims(&document); err != nil {
		return nil, err
	}
	// The new keys have their own ration, which strangers cannot have used up.
	transport := newRationedTransport()
	return &issuerKeys{
		set:        oidc.NewRemoteKeySet(transport.useIn(context.Background()), document.KeysURL),
		transport:  transport,
		endpoint:   found.Endpoint(),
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

	mu      sync.Mutex
	failure error // that of the last request that went out
}

func newRationedTransport() *rationedTransport {
	return &rationedTransport{ration: rate.NewLimiter(1, 4)}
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
	resp, err := http.DefaultTransport.RoundTrip(r)
	if err == nil && resp.StatusCode >= http.StatusBadRequest {
		resp.Body.Close()
		err = fmt.Errorf("it answered %d", resp.StatusCode)
	}
	t.setLastFailure(err)
	if err != nil {
		return nil, err
	}
	resp.Body = http.MaxBytesReader(nil, resp.Body, maxIssuerAnswer)
	return resp, nil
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
