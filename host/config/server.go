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
	// Listen is by default `127.0.0.1:8470`. Beyond loopback it needs TLS or `behind_proxy`.
	Listen string `toml:"listen"`
	// URL is the public address, for the console and links to it.
	URL     string   `toml:"url"`
	Console *Console `toml:"console"`
	// TLSCert is a PEM file, read again at a reload.
	TLSCert string `toml:"tls_cert"`
	// TLSKey is that certificate's key.
	TLSKey string `toml:"tls_key"`
	// ClientCA is the authority of client certificates.
	ClientCA string `toml:"client_ca"`
	// BehindProxy says that a proxy ends TLS. Entries then keep its `X-Forwarded-For`.
	BehindProxy bool `toml:"behind_proxy"`
	// MaxBodyBytes is by default 1 MiB. Past it, 413.
	MaxBodyBytes int64 `toml:"max_body_bytes"`
	// MaxConnections is by default 1,024. Past it, the one idle longest is closed, or new ones wait.
	MaxConnections int `toml:"max_connections"`
	// MaxInFlight bounds the signatures under way, by default to 512. Past it, 503.
	MaxInFlight int `toml:"max_in_flight"`
	// Timeout bounds a request, and the wait at shutdown, by default to `"30s"`. Certifying and verifying get ten
	// minutes.
	Timeout Duration `toml:"timeout"`
	// CheckpointEvery is by default `"5m"`, if the chain has grown. One is also signed at shutdown, and for a proof.
	CheckpointEvery Duration  `toml:"checkpoint_every"`
	Callers         []Caller  `toml:"caller"`
	Webhooks        []Webhook `toml:"webhook"`
	// PublicRuns are the patterns of the runs whose certificates and verdicts need no token. The default is all on
	// loopback without `behind_proxy`, and else none.
	PublicRuns []string `toml:"public_runs"`
}

// Console is [server.console]: the OIDC provider with which people sign in.
type Console struct {
	// Issuer is the OIDC provider with which people sign in.
	Issuer string `toml:"issuer"`
	// ClientID is the console's name there.
	ClientID string `toml:"client_id"`
	// ClientSecretSource is the source of its secret.
	ClientSecretSource string `toml:"client_secret_source"`
	// Scopes are those to ask for besides `openid`, by default `email` and `profile`.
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
	// Name is its name in the chain.
	Name string `toml:"name"`
	// TokenSHA256 is a bearer token's hash, as `sealhost token` prints it. To replace one without a gap, list both.
	TokenSHA256 Hashes `toml:"token_sha256"`
	// ClientName is a client certificate's DNS, URI or email name, or its common name if it has none.
	ClientName string `toml:"client_name"`
	OIDC       *OIDC  `toml:"oidc"`
	// Identities are the patterns of those that it may use.
	Identities []string `toml:"identities"`
	// Actions are any of `sign`, `certify`, `seal`, `approve`, `admin`, `audit` and `audit_own`.
	Actions []string `toml:"actions"`
	// Expires ends its access. A date alone is its first moment in UTC. The log and `doctor` warn two weeks ahead.
	Expires Time `toml:"expires"`
	// Rate limits its requests a second; by default nothing does. Each item of a batch is one.
	Rate float64 `toml:"rate"`
	// Burst is how many may come at once.
	Burst int `toml:"burst"`
}

// OIDC describes the tokens that prove a caller.
type OIDC struct {
	// Issuer is the provider's URL.
	Issuer string `toml:"issuer"`
	// Audience must be in the token. A caller without one is for the console only.
	Audience string `toml:"audience"`
	// Claims must all match, and there must be one. The first caller that matches is taken.
	Claims map[string]string `toml:"claims"`
	// Record names more claims for the caller's entries, and for interceptors.
	Record []string `toml:"record"`
	IssuerAccess
}

// IssuerAccess is how the server gets the keys of an issuer that is not public.
type IssuerAccess struct {
	// CACert is the authority of an issuer that is not public.
	CACert string `toml:"ca_cert"`
	// TokenSource is the source of a token with which to ask it for its keys.
	TokenSource string `toml:"token_source"`
	// JWKSFile has its keys, if the server cannot reach it.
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
	// URL is the address, or its source if that is a secret.
	URL string `toml:"url"`
	// SecretSource is the source of the key that signs each delivery.
	SecretSource string `toml:"secret_source"`
	// Events are by default `approval`, `key`, `passkey` and `refused`. There are also `failed`, `sign`, `config`,
	// `resume` and `session`.
	Events []string `toml:"events"`
	// Format is `json`, the default, or `slack`, which needs no secret and serves Mattermost too.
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
