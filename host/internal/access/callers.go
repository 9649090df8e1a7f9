package access

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/interceptor"
)

// ErrStranger is wrapped by the error for a request that proves no caller.
var ErrStranger = interceptor.Errorf(interceptor.Invalid, "the server does not know this caller").
	WithHint("send a bearer token, an OIDC token or a client certificate that its configuration lists")

// Callers are those of one configuration.
type Callers struct {
	// Now is the clock for the life of tokens and of their issuers' keys.
	Now func() time.Time

	byName       map[string]*Caller
	byToken      map[[sha256.Size]byte]*Caller
	byClientName map[string]*Caller
	issuers      map[string]*issuer
	authorities  *x509.CertPool // of client certificates, or nil
	behindProxy  bool

	log hclog.Logger
	// logBudget limits the lines about refused tokens, which strangers can cause.
	logBudget *rate.Limiter
}

// New takes from old, unless it is nil, what a reload must not reset: how much of
// its rate each caller has used. The issuers' keys are fetched anew, so that a reload
// drops any that were withdrawn.
func New(settings config.Server, authorities *x509.CertPool, old *Callers, log hclog.Logger) *Callers {
	all := &Callers{
		Now: time.Now, byName: map[string]*Caller{}, byToken: map[[sha256.Size]byte]*Caller{},
		byClientName: map[string]*Caller{}, issuers: map[string]*issuer{},
		authorities: authorities, behindProxy: settings.BehindProxy, log: log, logBudget: rate.NewLimiter(1, 20),
	}
	for _, s := range settings.Callers {
		c := &Caller{limiter: old.limiterFor(s)}
		c.Name, c.Identities, c.Expires = s.Name, s.Identities, s.Expires.At
		for _, action := range s.Actions {
			c.Actions = append(c.Actions, api.Action(strings.ToLower(action)))
		}
		all.byName[c.Name] = c
		switch {
		case s.OIDC != nil:
			url := s.OIDC.Issuer
			c.proofs = []string{fmt.Sprintf("%q %q", url, s.OIDC.Claims)}
			if all.issuers[url] == nil {
				all.issuers[url] = &issuer{provider: newProvider(s.OIDC, func() time.Time { return all.Now() })}
			}
			all.issuers[url].callers = append(all.issuers[url].callers, oidcCaller{c, s.OIDC})
		case s.ClientName != "":
			all.byClientName[s.ClientName] = c
		default:
			for _, written := range s.TokenSHA256 {
				sum, _ := hex.DecodeString(written) // validated with the configuration
				all.byToken[[sha256.Size]byte(sum)], c.proofs = c, append(c.proofs, string(sum))
			}
		}
	}
	return all
}

// limiterFor returns the limiter that a caller has had, if its rate is unchanged.
func (all *Callers) limiterFor(s config.Caller) *rate.Limiter {
	if s.Rate == 0 {
		return nil
	}
	burst := s.Burst
	if burst == 0 {
		burst = int(min(math.Ceil(s.Rate), math.MaxInt32))
	}
	if all != nil && all.byName[s.Name] != nil {
		if was := all.byName[s.Name].limiter; was != nil && was.Limit() == rate.Limit(s.Rate) && was.Burst() == burst {
			return was
		}
	}
	return rate.NewLimiter(rate.Limit(s.Rate), burst)
}

// Identify returns who sent r, and how that is known.
func (all *Callers) Identify(r *http.Request) (*Caller, *audit.Auth, error) {
	c, auth, err := all.identify(r)
	return all.admit(r, c, auth, err)
}

// admit completes what any way of identifying has found.
func (all *Callers) admit(r *http.Request, c *Caller, auth *audit.Auth, err error) (*Caller, *audit.Auth, error) {
	if refusal, ok := errors.AsType[*tokenRefusal](err); ok && all.logBudget.Allow() {
		all.log.Warn("refused an OIDC token", "issuer", forLog(refusal.issuer), "cause", forLog(refusal.cause))
	}
	if err != nil {
		return nil, nil, err
	}
	if !c.Expires.IsZero() && !all.Now().Before(c.Expires) {
		return nil, nil, interceptor.Errorf(interceptor.Invalid, "%w any more: the access of %s expired at %s",
			ErrStranger, c.Name, c.Expires.Format(time.RFC3339)).
			WithHint("the server's configuration has each caller's expires")
	}
	auth.Peer = r.RemoteAddr
	if all.behindProxy {
		auth.ProxyForwardedFor = forwardedFor(r)
	}
	return c, auth, nil
}

// identify does not let a client certificate make good a token that fails.
func (all *Callers) identify(r *http.Request) (*Caller, *audit.Auth, error) {
	if header := r.Header["Authorization"]; len(header) > 0 {
		scheme, token, _ := strings.Cut(header[0], " ")
		token = strings.TrimSpace(token)
		if len(header) > 1 || token == "" || !strings.EqualFold(scheme, "Bearer") {
			return nil, nil, ErrStranger
		}
		// The look-up is by hash, so its timing tells nothing of a token.
		if c := all.byToken[sha256.Sum256([]byte(token))]; c != nil {
			return c, &audit.Auth{Method: audit.AuthToken}, nil
		}
		url := claimedIssuer(token)
		if issuer := all.issuers[url]; issuer != nil {
			return issuer.identify(r.Context(), token, nil)
		}
		if url != "" {
			return nil, nil, &tokenRefusal{issuer: url, cause: "no caller has this issuer"}
		}
		return nil, nil, ErrStranger
	}
	if r.TLS == nil || all.authorities == nil ||
		!connectionOf(r).isTrusted(r.TLS.PeerCertificates, all.authorities, time.Now()) {
		return nil, nil, ErrStranger
	}
	for _, name := range clientNames(r.TLS.PeerCertificates[0]) {
		if c := all.byClientName[name]; c != nil {
			return c, certificateAuth(name, r.TLS.PeerCertificates[0]), nil
		}
	}
	return nil, nil, ErrStranger
}
