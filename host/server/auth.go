package server

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"math"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/time/rate"

	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/pattern"
	"github.com/sealhost/sealhost/interceptor"
)

// The actions that a caller can be given.
const (
	actionSign    = "sign"
	actionCertify = "certify"
	actionSeal    = "seal"
	actionAudit   = "audit"
)

var errStranger = &statusError{http.StatusUnauthorized, interceptor.Errorf(interceptor.Invalid, "the server does not know this caller").
	WithHint("send a bearer token, an OIDC token or a client certificate that its configuration lists")}

type caller struct {
	config.Caller
	limiter *rate.Limiter // nil for no limit
}

// permit returns the reason, if there is one, why c may not do this.
func (c *caller) permit(action string, identities ...string) error {
	if !slices.ContainsFunc(c.Actions, func(a string) bool { return strings.EqualFold(a, action) }) {
		return interceptor.Errorf(interceptor.Denied, "the caller %s does not have the action %s", c.Name, action).
			WithHint("the server's configuration lists each caller's actions")
	}
	for _, identity := range identities {
		if !pattern.Covers(c.Identities, identity) {
			return interceptor.Errorf(interceptor.Denied, "the caller %s may not use the identity %.140q", c.Name, identity).
				WithHint("the server's configuration lists each caller's identities")
		}
	}
	return nil
}

type callers struct {
	byName       map[string]*caller
	byToken      map[[sha256.Size]byte]*caller
	byClientName map[string]*caller
	issuers      map[string]*issuer
}

// newCallers takes from old what a reload must not reset: how much of its rate
// each caller has used, and the issuers' keys.
func newCallers(list []config.Caller, old *callers) *callers {
	if old == nil {
		old = &callers{}
	}
	all := &callers{map[string]*caller{}, map[[sha256.Size]byte]*caller{}, map[string]*caller{}, map[string]*issuer{}}
	for _, settings := range list {
		c := &caller{Caller: settings}
		if was := old.byName[c.Name]; was != nil && was.Rate == c.Rate && was.Burst == c.Burst {
			c.limiter = was.limiter
		} else if c.Rate > 0 {
			burst := c.Burst
			if burst == 0 {
				burst = int(min(math.Ceil(c.Rate), math.MaxInt32))
			}
			c.limiter = rate.NewLimiter(rate.Limit(c.Rate), burst)
		}
		all.byName[c.Name] = c
		switch {
		case c.OIDC != nil:
			url := c.OIDC.Issuer
			if all.issuers[url] == nil {
				all.issuers[url] = newIssuer(url, old.issuers[url])
			}
			all.issuers[url].callers = append(all.issuers[url].callers, c)
		case c.ClientName != "":
			all.byClientName[c.ClientName] = c
		default:
			sum, _ := hex.DecodeString(c.TokenSHA256) // validated with the configuration
			all.byToken[[sha256.Size]byte(sum)] = c
		}
	}
	return all
}

// identify returns who sent r. A token that fails is not made good by a client
// certificate.
func (all *callers) identify(r *http.Request, authorities *x509.CertPool) (*caller, error) {
	if header := r.Header["Authorization"]; len(header) > 0 {
		scheme, token, _ := strings.Cut(header[0], " ")
		if token = strings.TrimSpace(token); len(header) > 1 || token == "" || !strings.EqualFold(scheme, "Bearer") {
			return nil, errStranger
		}
		// The look-up is by hash, so its timing tells nothing of a token.
		if c := all.byToken[sha256.Sum256([]byte(token))]; c != nil {
			return c, nil
		}
		if issuer := all.issuers[claimedIssuer(token)]; issuer != nil {
			return issuer.identify(r.Context(), token)
		}
		return nil, errStranger
	}
	if r.TLS != nil && authorities != nil && stillTrusted(r.TLS.PeerCertificates, authorities) {
		for _, name := range clientNames(r.TLS.PeerCertificates[0]) {
			if c := all.byClientName[name]; c != nil {
				return c, nil
			}
		}
	}
	return nil, errStranger
}

// stillTrusted repeats the handshake's check, since a connection can outlast
// its certificate, or a reload that dropped the authority.
func stillTrusted(chain []*x509.Certificate, authorities *x509.CertPool) bool {
	if len(chain) == 0 {
		return false
	}
	opts := x509.VerifyOptions{Roots: authorities, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	for _, intermediate := range chain[1:] {
		opts.Intermediates.AddCert(intermediate)
	}
	_, err := chain[0].Verify(opts)
	return err == nil
}

func clientNames(c *x509.Certificate) []string {
	names := slices.Concat(c.DNSNames, c.EmailAddresses)
	for _, uri := range c.URIs {
		names = append(names, uri.String())
	}
	if len(names) == 0 {
		return []string{c.Subject.CommonName}
	}
	return names
}
