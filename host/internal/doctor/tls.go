package doctor

import (
	"net/url"
	"time"

	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/interceptor/keytext"
)

// checkTLS reads the server's files as the server would.
func checkTLS(f *findings, s config.Server) {
	const subject, renew, notice = "TLS", "replace tls_cert and tls_key, and reload the server", 14 * 24 * time.Hour
	if s.ClientCA != "" {
		_, err := keytext.Authorities(s.ClientCA)
		f.failed(subject, "check client_ca under [server]", err)
	}
	if s.TLSCert == "" {
		return
	}
	f.mode(subject, s.TLSKey, disk.SecretBits) // which is stricter than the server
	pair, err := keytext.KeyPair(s.TLSCert, s.TLSKey)
	if f.failed(subject, "check tls_cert and tls_key under [server]", err) {
		return
	}
	public, _ := url.Parse(s.URL) // it was validated
	switch leaf, until := pair.Leaf, pair.Leaf.NotAfter.Format(time.RFC3339); {
	case time.Now().After(leaf.NotAfter) || time.Now().Before(leaf.NotBefore):
		f.add(Fail, subject, renew, "the certificate is valid from %s to %s",
			leaf.NotBefore.Format(time.RFC3339), until)
	case time.Until(leaf.NotAfter) < notice:
		f.add(Warn, subject, renew, "the certificate expires at %s", until)
	case s.URL != "" && !s.BehindProxy && leaf.VerifyHostname(public.Hostname()) != nil:
		f.add(Warn, subject, renew, "the certificate is not for %s, which url names", public.Hostname())
	default:
		f.add(OK, subject, "", "the certificate fits its key, and lasts until %s", until)
	}
}
