package config

import (
	"fmt"
	"maps"
	"math"
	"net"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/interceptor"
)

func (v *validator) server(s Server) {
	if s.Listen != "" {
		_, _, err := net.SplitHostPort(s.Listen)
		v.need(err == nil, "server.listen", `listen must be like "127.0.0.1:8470"`)
	}
	v.need((s.TLSCert == "") == (s.TLSKey == ""), "server.tls_cert", "tls_cert and tls_key go together")
	v.need(s.ClientCA == "" || s.TLSCert != "", "server.client_ca", "client_ca needs tls_cert and tls_key")
	v.need(s.MaxBodyBytes >= 0 && s.MaxBodyBytes <= 2*interceptor.MaxMessage, "server.max_body_bytes",
		"max_body_bytes must be at most 128 MiB")
	v.patterns("server.public_runs", s.PublicRuns)
	v.need(s.MaxConnections >= 0 && s.MaxInFlight >= 0, "server", "a limit cannot be negative")
	v.console(s)
	names, proofs := map[string]bool{}, map[string]bool{}
	for i, c := range s.Callers {
		at := fmt.Sprintf("server.caller.%d", i)
		v.name(at, c.Name, names)
		v.caller(at, c, s)
		for _, proof := range append(strings.Fields(strings.ToLower(strings.Join(c.TokenSHA256, " "))), c.ClientName) {
			v.need(proof == "" || !proofs[proof], at, "an earlier caller has the same token or client name")
			proofs[proof] = true
		}
	}
	for i, w := range s.Webhooks {
		at := fmt.Sprintf("server.webhook.%d", i)
		v.need(i < maxWebhooks, at, "that is more than the limit of %d webhooks", maxWebhooks)
		v.need(!slices.ContainsFunc(s.Webhooks[:i], func(other Webhook) bool { return other.URL == w.URL }), at+".url",
			"an earlier webhook has the same url")
		v.webhook(at, w)
	}
}

// The limits that let the config entry have each webhook, and each caller an entry.
const (
	maxWebhooks  = 16
	maxGrantSize = 24 << 10
)

// IsSecure reports whether an address is https, or http on loopback.
func IsSecure(address string) bool {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" {
		return false
	}
	return u.Scheme == "https" ||
		(u.Scheme == "http" && (u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback()))
}

func (v *validator) console(s Server) {
	if s.URL != "" {
		u, err := url.Parse(s.Link(""))
		v.need(IsSecure(s.URL) && err == nil && *u == url.URL{Scheme: u.Scheme, Host: u.Host}, "server.url",
			`url must be like "https://sign.example.com", without a path`)
	}
	if c := s.Console; c != nil {
		v.need(s.URL != "", "server.console", "signing in needs url under [server], to which the provider leads back")
		v.need(IsSecure(c.Issuer), "server.console.issuer", "issuer must be an https URL")
		v.need(c.ClientID != "", "server.console", "it needs a client_id")
		v.need(c.ClientSecretSource == "" || interceptor.CheckSecretSource(c.ClientSecretSource) == nil,
			"server.console.client_secret_source", "client_secret_source must be env:NAME or file:/path")
	}
}

func (v *validator) webhook(at string, w Webhook) {
	v.need(IsSecure(w.URL) || interceptor.CheckSecretSource(w.URL) == nil, at+".url",
		"url must be an https URL, or env:NAME or file:/path that has one")
	isSlack := strings.EqualFold(w.Format, "slack")
	v.need(isSlack || w.Format == "" || strings.EqualFold(w.Format, "json"), at+".format",
		"format must be json or slack")
	v.need(interceptor.CheckSecretSource(w.SecretSource) == nil || (isSlack && w.SecretSource == ""),
		at+".secret_source", "secret_source must be env:NAME or file:/path")
	v.need(w.Events == nil || len(w.Events) > 0, at+".events", "events is empty; leave it out for the default")
	for _, event := range w.Events {
		v.need(slices.Contains(WebhookEvents(), strings.ToLower(event)), at+".events", "%q is not one of %s",
			event, strings.Join(WebhookEvents(), " "))
	}
}

func (v *validator) caller(at string, c Caller, s Server) {
	ways := slices.DeleteFunc([]bool{len(c.TokenSHA256) > 0, c.ClientName != "", c.OIDC != nil},
		func(set bool) bool { return !set })
	v.need(len(ways) == 1, at, "a caller needs exactly one of token_sha256, client_name and oidc")
	for _, sum := range c.TokenSHA256 {
		v.need(sha256Hex(sum), at+".token_sha256", "token_sha256 must be 64 hex digits, as from: sealhost token")
	}
	v.need(c.Expires.err == nil, at+".expires", "expires is no time; %v", c.Expires.err)
	v.need(len(fmt.Sprintf("%#v", c.grant())) <= maxGrantSize, at, "the caller is larger than the limit of 24 KiB")
	v.need(c.ClientName == "" || s.ClientCA != "", at+".client_name", "client_name needs client_ca under [server]")
	v.need(c.Rate >= 0 && !math.IsInf(c.Rate, 0) && c.Burst >= 0, at+".rate", "rate and burst cannot be negative")
	v.patterns(at+".identities", c.Identities)
	for _, action := range c.Actions {
		v.need(slices.Contains(api.Actions(), api.Action(strings.ToLower(action))),
			at+".actions", "%q is not one of %s", action, strings.Trim(fmt.Sprint(api.Actions()), "[]"))
	}
	if o := c.OIDC; o != nil {
		v.need(IsSecure(o.Issuer), at+".oidc.issuer", "issuer must be an https URL")
		v.need(o.Audience != "" || (s.Console != nil && s.Console.Issuer == o.Issuer), at+".oidc",
			"oidc needs an audience, unless it is only for the console")
		v.need(o.TokenSource == "" || interceptor.CheckSecretSource(o.TokenSource) == nil, at+".oidc.token_source",
			"token_source must be env:NAME or file:/path")
		v.need(!slices.ContainsFunc(s.Callers, func(other Caller) bool {
			return other.OIDC != nil && other.OIDC.Issuer == o.Issuer && other.OIDC.IssuerAccess != o.IssuerAccess
		}), at+".oidc", "the callers of one issuer need the same ca_cert, token_source and jwks_file")
		// A CI service issues tokens to all its customers, for any audience.
		narrow := false
		for _, value := range o.Claims {
			narrow = narrow || strings.Trim(value, "*") != ""
		}
		v.need(narrow, at+".oidc", "oidc needs claims that tell your jobs from everyone else's")
		// They go into each of the caller's entries, whose size has a limit.
		names := strings.Join(slices.Concat(slices.Collect(maps.Keys(o.Claims)), o.Record), "   ")
		v.need(len(names) <= 2048, at+".oidc", "the names under claims and record take more than 2,048 bytes")
		v.need(!strings.ContainsFunc(names, unicode.IsControl), at+".oidc",
			"the name of a claim has a control character")
		v.need(!slices.Contains(o.Record, ""), at+".oidc.record", "record has an empty name")
	}
}
