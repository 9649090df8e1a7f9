package server

import (
	"context"
	"encoding/base64"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/time/rate"

	"github.com/sealhost/sealhost/interceptor"
)

const issuerTimeout = 5 * time.Second

// An issuer is an OIDC provider, and the callers that its tokens can prove.
type issuer struct {
	*provider
	callers []*caller
}

// A provider finds an issuer's keys when they are first needed.
type provider struct {
	url string
	// Any token with an unknown key ID causes a fetch, so fetches are rationed.
	fetches *rate.Limiter
	down    atomic.Bool // the last fetch failed

	mu       sync.Mutex
	verifier *oidc.IDTokenVerifier
}

func newIssuer(url string, old *issuer) *issuer {
	if old != nil {
		return &issuer{provider: old.provider}
	}
	return &issuer{provider: &provider{url: url, fetches: rate.NewLimiter(1, 4)}}
}

// RoundTrip implements [http.RoundTripper] for the provider's own requests.
func (p *provider) RoundTrip(r *http.Request) (*http.Response, error) {
	if !p.fetches.Allow() {
		return nil, errors.New("it was asked too often")
	}
	resp, err := http.DefaultTransport.RoundTrip(r)
	p.down.Store(err != nil || resp.StatusCode >= http.StatusInternalServerError)
	return resp, err
}

func (p *provider) discover(ctx context.Context) (*oidc.IDTokenVerifier, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.verifier != nil {
		return p.verifier, nil
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	client := &http.Client{Transport: p, Timeout: issuerTimeout}
	found, err := oidc.NewProvider(oidc.ClientContext(context.WithoutCancel(ctx), client), p.url)
	if err != nil {
		return nil, err
	}
	p.verifier = found.Verifier(&oidc.Config{SkipClientIDCheck: true}) // each caller has its own audience
	return p.verifier, nil
}

// identify returns the first caller whose audience and claims the token has.
func (i *issuer) identify(ctx context.Context, raw string) (*caller, error) {
	ctx, cancel := context.WithTimeout(ctx, issuerTimeout)
	defer cancel()
	verifier, err := i.discover(ctx)
	if err != nil {
		return nil, interceptor.Errorf(interceptor.Unavailable, "cannot reach the OIDC issuer: %w", err)
	}
	token, err := verifier.Verify(ctx, raw)
	if err != nil && i.down.Load() {
		return nil, interceptor.Errorf(interceptor.Unavailable, "cannot fetch the OIDC issuer's keys")
	}
	var claims map[string]jsontext.Value
	if err != nil || json.Unmarshal(payload(raw), &claims) != nil {
		return nil, errStranger
	}
	for _, c := range i.callers {
		if slices.Contains(token.Audience, c.OIDC.Audience) && hasClaims(claims, c.OIDC.Claims) {
			return c, nil
		}
	}
	return nil, errStranger
}

// payload returns the JSON in a JWT, whose signature it does not check.
func payload(token string) []byte {
	parts := strings.SplitN(token, ".", 4)
	if len(parts) != 3 {
		return nil
	}
	data, _ := base64.RawURLEncoding.DecodeString(parts[1])
	return data
}

// claimedIssuer only chooses which configured issuer checks the token.
func claimedIssuer(token string) string {
	var claims struct {
		Issuer string `json:"iss"`
	}
	_ = json.Unmarshal(payload(token), &claims)
	return claims.Issuer
}

// hasClaims matches a string, a number or a boolean, or any string of a list.
func hasClaims(claims map[string]jsontext.Value, want map[string]string) bool {
	for name, glob := range want {
		var values []string
		switch raw := claims[name]; raw.Kind() {
		case '"':
			values = []string{""}
			_ = json.Unmarshal(raw, &values[0])
		case '[':
			if json.Unmarshal(raw, &values) != nil {
				return false
			}
		case '0', 't', 'f':
			values = []string{string(raw)}
		}
		if !slices.ContainsFunc(values, func(value string) bool { return matchGlob(glob, value) }) {
			return false
		}
	}
	return true
}

// matchGlob lets * stand for any text, slashes included, as claims have many.
func matchGlob(glob, text string) bool {
	parts := strings.Split(glob, "*")
	rest, ok := strings.CutPrefix(text, parts[0])
	if len(parts) == 1 {
		return ok && rest == ""
	}
	for _, middle := range parts[1 : len(parts)-1] {
		if ok {
			_, rest, ok = strings.Cut(rest, middle)
		}
	}
	return ok && strings.HasSuffix(rest, parts[len(parts)-1])
}
