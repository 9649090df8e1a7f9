package client

import (
	"context"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/interceptor"
)

const githubSource = "github:"

// Token returns the token that a request would have now. That is "" if there is
// none, as when a client certificate is the proof.
func (c *Client) Token(ctx context.Context) (token string, err error) {
	source := c.opts.TokenSource
	if c.opts.Token != "" || source == "" {
		return c.opts.Token, nil
	}
	if audience, ok := strings.CutPrefix(source, githubSource); ok {
		token, err = c.github.get(ctx, audience)
	} else if token, err = interceptor.ReadSecret(source); err != nil {
		err = invalid("%w", err).WithHint("the server takes a token; put it there, or name another source with " +
			"--token-source, SEALHOST_TOKEN_SOURCE or token_source")
	}
	if token = strings.TrimSpace(token); err == nil && (token == "" || !fitsHeader(token)) {
		return "", invalid("the token in %s has a space, or a character that no token has", source).
			WithHint("put the token there alone")
	}
	return token, err
}

func fitsHeader(token string) bool {
	return !strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' })
}

// githubTokens fetches the OIDC tokens of a job in GitHub Actions. One is used again
// for the first half of its life, since a wait for approval asks every second.
type githubTokens struct {
	mu    sync.Mutex
	token string
	until time.Time
}

func (g *githubTokens) get(ctx context.Context, audience string) (string, error) {
	g.mu.Lock()
	token, until := g.token, g.until
	g.mu.Unlock()
	if time.Now().Before(until) {
		return token, nil
	}
	token, err := fetchGitHubToken(ctx, audience)
	if err != nil {
		return "", err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.token, g.until = token, time.Now().Add(lifeOf(token)/2)
	return token, nil
}

// lifeOf goes by the token's own two dates, so that a wrong clock here does not matter.
func lifeOf(token string) time.Duration {
	var claims jwt.Claims
	parsed, err := jwt.ParseSigned(token, []jose.SignatureAlgorithm{jose.RS256})
	if err != nil || parsed.UnsafeClaimsWithoutVerification(&claims) != nil || claims.IssuedAt == nil {
		return 0
	}
	return max(claims.Expiry.Time().Sub(claims.IssuedAt.Time()), 0)
}

func fetchGitHubToken(ctx context.Context, audience string) (string, error) {
	bearer := os.Getenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN")
	u, err := url.Parse(os.Getenv("ACTIONS_ID_TOKEN_REQUEST_URL"))
	if err != nil || !isHTTP(u) || !isPrivate(u) || bearer == "" {
		return "", invalid("GitHub Actions offers this job no OIDC token: " +
			"ACTIONS_ID_TOKEN_REQUEST_URL or ACTIONS_ID_TOKEN_REQUEST_TOKEN is missing or wrong").
			WithHint("give the job the permission id-token: write")
	}
	u.RawQuery = strings.TrimPrefix(u.RawQuery+"&audience="+url.QueryEscape(audience), "&")
	x := &exchange{
		http: &http.Client{Timeout: 30 * time.Second, CheckRedirect: followNone}, name: u.Host, url: u.String(),
		readToken: func(context.Context) (string, error) { return bearer, nil },
		tries:     defaultTries, maxWait: defaultMaxWait,
	}
	body, err := x.run(ctx)
	var answer struct {
		Value string `json:"value"`
	}
	if err == nil && json.Unmarshal(body, &answer) == nil && answer.Value != "" {
		return answer.Value, nil
	}
	kind, cause := interceptor.Unavailable, "its answer has none"
	if status := statusOf(err).Status; status == http.StatusUnauthorized || status == http.StatusForbidden {
		kind, cause = interceptor.Invalid, http.StatusText(status)
	} else if status != 0 {
		cause = http.StatusText(status)
	} else if err != nil {
		cause = err.Error()
	}
	return "", interceptor.Errorf(kind, "GitHub Actions gave no OIDC token: %s", cause).
		WithHint("check that the job has the permission id-token: write, and try again")
}
