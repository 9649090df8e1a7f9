package access

import (
	"context"
	"crypto/x509"
	"net"
	"net/http"
	"slices"
	"time"
)

// A connection remembers the last check of its client's certificate, which costs
// more than a signature. Its requests come one at a time, so it needs no lock.
type connection struct {
	// authorities are those that the check passed under. Each reload makes new ones.
	authorities *x509.CertPool
	// from and until bound the time in which the whole chain is valid.
	from, until time.Time
}

type connectionKey struct{}

// WithConnection is for [http.Server.ConnContext].
func WithConnection(ctx context.Context, _ net.Conn) context.Context {
	return context.WithValue(ctx, connectionKey{}, &connection{})
}

// connectionOf returns one that remembers nothing if the request came through
// another program's HTTP server.
func connectionOf(r *http.Request) *connection {
	if c, ok := r.Context().Value(connectionKey{}).(*connection); ok {
		return c
	}
	return &connection{}
}

// isTrusted repeats the handshake's check, since a connection can outlast its
// certificate, or a reload that dropped the authority.
func (c *connection) isTrusted(sent []*x509.Certificate, authorities *x509.CertPool, now time.Time) bool {
	if len(sent) == 0 {
		return false
	}
	if c.authorities == authorities && !now.Before(c.from) && !now.After(c.until) {
		return true
	}
	opts := x509.VerifyOptions{
		Roots: authorities, Intermediates: x509.NewCertPool(), CurrentTime: now,
		KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	for _, intermediate := range sent[1:] {
		opts.Intermediates.AddCert(intermediate)
	}
	chains, err := sent[0].Verify(opts)
	if err != nil {
		return false
	}
	c.authorities, c.from, c.until = authorities, sent[0].NotBefore, sent[0].NotAfter
	for _, issuer := range chains[0][1:] {
		if issuer.NotBefore.After(c.from) {
			c.from = issuer.NotBefore
		}
		if issuer.NotAfter.Before(c.until) {
			c.until = issuer.NotAfter
		}
	}
	return true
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
