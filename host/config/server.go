package config

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/text"
)

// Server is [server]. A zero value means the default.
type Server struct {
	Listen string `toml:"listen"`
	// URL is the address at which people reach it.
	URL     string   `toml:"url"`
	Console *Console `toml:"console"`
	// TLSCert and TLSKey are PEM files. ClientCA turns on client certificates.
	TLSCert  string `toml:"tls_cert"`
	TLSKey   string `toml:"tls_key"`
	ClientCA string `toml:"client_ca"`
	// BehindProxy allows plain HTTP on an address other than loopback.
	BehindProxy     bool      `toml:"behind_proxy"`
	MaxBodyBytes    int64     `toml:"max_body_bytes"`
	MaxConnections  int       `toml:"max_connections"`
	MaxInFlight     int       `toml:"max_in_flight"`
	Timeout         Duration  `toml:"timeout"`
	CheckpointEvery Duration  `toml:"checkpoint_every"`
	Callers         []Caller  `toml:"caller"`
	Webhooks        []Webhook `toml:"webhook"`
	// PublicRuns are the patterns of the runs whose certificates and verdicts need
	// no token. Nil means all on loopback without BehindProxy, and else none.
	PublicRuns []string `toml:"public_runs"`
}

// Console is [server.console]: the OIDC provider with which people sign in.
type Console struct {
	Issuer             string `toml:"issuer"`
	ClientID           string `toml:"client_id"`
	ClientSecretSource string `toml:"client_secret_source"`
	// Scopes are asked for besides openid. The default is email and profile.
	Scopes []string `toml:"scopes"`
}

// Link returns the public address of a path, or "" if there is no URL.
func (s Server) Link(path string) string {
	if s.URL == "" {
		return ""
	}
	return strings.TrimSuffix(s.URL, "/") + path
}

// A Caller is one [[server.caller]]. It has exactly one way to prove itself.
type Caller struct {
	Name        string `toml:"name"`
	TokenSHA256 Hashes `toml:"token_sha256"`
	// ClientName is a client certificate's DNS, URI or email name, or its
	// common name if it has none of those.
	ClientName string `toml:"client_name"`
	OIDC       *OIDC  `toml:"oidc"`
	// Identities are the patterns that it may sign with.
	Identities []string `toml:"identities"`
	// Actions are out of sign, certify, seal, approve, admin, audit and audit_own.
	Actions []string `toml:"actions"`
	// Expires ends its access.
	Expires Time `toml:"expires"`
	// Rate limits its requests a second, after a Burst. Zero is no limit.
	Rate  float64 `toml:"rate"`
	Burst int     `toml:"burst"`
}

// OIDC describes the tokens that prove a caller.
type OIDC struct {
	Issuer   string `toml:"issuer"`
	Audience string `toml:"audience"`
	// Claims must all match. In a value, * stands for any text. A name that is
	// no claim's own is a path with dots, such as "kubernetes.io.namespace".
	Claims map[string]string `toml:"claims"`
	// Record names more claims for the caller's entries, and for interceptors.
	Record []string `toml:"record"`
	IssuerAccess
}

// IssuerAccess is how the server gets the keys of an issuer that is not public.
type IssuerAccess struct {
	CACert      string `toml:"ca_cert"`
	TokenSource string `toml:"token_source"`
	// JWKSFile takes the place of asking the issuer.
	JWKSFile string `toml:"jwks_file"`
}

// Hashes are written as one string, or as a list.
type Hashes []string

// UnmarshalText implements [encoding.TextUnmarshaler].
func (h *Hashes) UnmarshalText(text []byte) error {
	*h = Hashes{string(text)}
	return nil
}

// A Time is a TOML date or time, in quotes or not. Without a zone it is in UTC.
type Time struct {
	At  time.Time
	err error // for Validate, which knows the line
}

// UnmarshalTOML reads the value as it is written.
func (t *Time) UnmarshalTOML(written []byte) error {
	t.At, t.err = text.TypedTime(strings.Trim(string(written), `"' `))
	return nil
}

// A Webhook is one [[server.webhook]].
type Webhook struct {
	// URL may be env:NAME or file:/path, since some are secret.
	URL string `toml:"url"`
	// SecretSource has the key that signs each delivery.
	SecretSource string `toml:"secret_source"`
	// Events are out of [WebhookEvents]. The default is the first four.
	Events []string `toml:"events"`
	// Format is "json", the default, or "slack".
	Format string `toml:"format"`
}

// WebhookEvents returns all that a webhook can be told of.
func WebhookEvents() []string {
	return []string{"approval", "key", "passkey", "refused", "failed", "sign", "config", "resume", "session"}
}

// ID names a webhook, and tells nothing of its address.
func (w Webhook) ID() string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(w.URL))) }

// Grants returns the callers as an entry has them.
func (s Server) Grants() (all []audit.Grant) {
	for _, c := range s.Callers {
		all = append(all, c.grant())
	}
	return all
}

func (c Caller) grant() audit.Grant {
	g := audit.Grant{
		Name: c.Name, Identities: c.Identities, Expires: c.Expires.At.UTC(),
		Tokens: len(c.TokenSHA256), ClientName: c.ClientName,
	}
	for _, action := range c.Actions {
		g.Actions = append(g.Actions, strings.ToLower(action))
	}
	if c.OIDC != nil {
		g.Issuer, g.Audience, g.Claims = c.OIDC.Issuer, c.OIDC.Audience, c.OIDC.Claims
	}
	return g
}
