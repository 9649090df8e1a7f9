package audit

import (
	"cmp"
	"fmt"
	"net"
)

// The ways in which a caller proves who it is.
const (
	AuthToken             = "token"
	AuthClientCertificate = "client_certificate"
	AuthOIDC              = "oidc"
)

// Auth says how the server knew an entry's caller, and where the request came
// from. It never holds a token. A text that was too long has "…" where it was cut.
type Auth struct {
	Method string `json:"method"`
	// Peer is the address at the other end of the connection.
	Peer string `json:"peer,omitzero"`
	// ProxyForwardedFor is the header X-Forwarded-For, kept only under
	// behind_proxy. It is the proxy's word, and nobody has checked it. A client
	// can write all but the addresses that the proxy added at its end.
	ProxyForwardedFor string `json:"proxy_forwarded_for,omitzero"`

	// Issuer and Subject are those of an OIDC token. Claims are those that the
	// caller's rule matched, and those that it lists under record.
	Issuer  string            `json:"issuer,omitzero"`
	Subject string            `json:"subject,omitzero"`
	Claims  map[string]string `json:"claims,omitempty"`
	// Run has the claims by which a known CI service tells its runs apart.
	Run string `json:"run,omitzero"`

	// ClientName is the name in a client certificate that matched, and
	// CertificateSHA256 is the hex SHA-256 of that certificate's DER.
	ClientName        string `json:"client_name,omitzero"`
	CertificateSHA256 string `json:"certificate_sha256,omitzero"`
}

// String is brief; the JSON has the rest.
func (a *Auth) String() string {
	text := a.Method
	if name := cmp.Or(a.Subject, a.ClientName); name != "" {
		text += fmt.Sprintf(" %q", name)
	}
	if address, _, err := net.SplitHostPort(a.Peer); err == nil {
		text += " from " + address
	}
	if a.ProxyForwardedFor != "" {
		text += fmt.Sprintf(", which says for %q", a.ProxyForwardedFor)
	}
	return text
}
