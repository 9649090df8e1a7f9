package access

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"slices"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
	"golang.org/x/time/rate"

	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/interceptor"
)

// A Login is OIDC's code flow, with PKCE. All of a flow's secrets follow from one seed, which
// only its browser keeps, so it can end at any replica.
type Login struct {
	callers *Callers
	issuer  *issuer
	config  oauth2.Config
	// ration limits the requests to the provider, which anybody can cause.
	ration *rate.Limiter
}

// NewLogin returns nil if there is no [server.console].
func NewLogin(all *Callers, settings config.Server, callback string) (l *Login, err error) {
	c := settings.Console
	if c == nil {
		return nil, nil
	}
	l = &Login{callers: all, issuer: all.issuers[c.Issuer], ration: rate.NewLimiter(10, 100)}
	if l.issuer == nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "no [[server.caller]] has the console's issuer").
			WithHint("add one with oidc = { issuer = %q, claims = { … } }", c.Issuer)
	}
	l.config = oauth2.Config{ClientID: c.ClientID, RedirectURL: settings.Link(callback), Scopes: []string{"openid"}}
	if l.config.Scopes = append(l.config.Scopes, c.Scopes...); c.Scopes == nil {
		l.config.Scopes = append(l.config.Scopes, "email", "profile")
	}
	if c.ClientSecretSource != "" {
		l.config.ClientSecret, err = interceptor.ReadSecret(c.ClientSecretSource)
	}
	return l, err
}

func (l *Login) configured(ctx context.Context) (*oauth2.Config, error) {
	keys, err := l.issuer.currentKeys(ctx)
	if err != nil {
		return nil, l.issuer.outage("cannot reach", err)
	}
	c := l.config
	c.Endpoint = keys.endpoint
	return &c, nil
}

// Start returns a seed for the browser to keep, and where to send it.
func (l *Login) Start(ctx context.Context) (seed, address string, err error) {
	c, err := l.configured(ctx)
	if err != nil {
		return "", "", err
	}
	seed = rand.Text()
	return seed, c.AuthCodeURL(hashOf(seed, "state"), oidc.Nonce(hashOf(seed, "nonce")),
		oauth2.S256ChallengeOption(hashOf(seed, "verifier"))), nil
}

// Finish takes the request with which the provider has sent the browser back.
func (l *Login) Finish(r *http.Request, seed string) (s SignIn, err error) {
	query := r.URL.Query()
	switch {
	case seed == "" || query.Get("state") != hashOf(seed, "state"):
		return s, interceptor.Errorf(interceptor.Invalid, "this sign-in was not begun here, or took too long")
	case query.Has("error"):
		return s, interceptor.Errorf(interceptor.Invalid, "the provider says %.80q", query.Get("error"))
	case !l.ration.Allow():
		return s, interceptor.Errorf(interceptor.Throttled, "too many are signing in")
	}
	ctx := oidc.ClientContext(r.Context(), &http.Client{Transport: l.issuer.link, Timeout: issuerTimeout})
	c, err := l.configured(ctx)
	if err != nil {
		return s, err
	}
	tokens, err := c.Exchange(ctx, query.Get("code"), oauth2.VerifierOption(hashOf(seed, "verifier")))
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok { // its text has the provider's whole answer
		return s, interceptor.Errorf(interceptor.Invalid, "the provider says %.80q", refusal.ErrorCode).
			WithHint("try again, or have client_id and client_secret_source checked")
	} else if err != nil {
		return s, l.issuer.outage("cannot reach", err)
	}
	raw, _ := tokens.Extra("id_token").(string)
	who, auth, err := l.issuer.identify(ctx, raw, func(token *oidc.IDToken) bool {
		return slices.Contains(token.Audience, c.ClientID) && token.Nonce == hashOf(seed, "nonce")
	})
	if s.Caller, s.auth, err = l.callers.admit(r, who, auth, err); err == nil {
		s.proof = s.proofs[0]
	}
	return s, err
}
