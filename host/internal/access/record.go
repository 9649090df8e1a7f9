package access

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"net/http"
	"strings"
	"unicode"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/text"
)

// Bounds on what an entry says of its caller. With those that the configuration
// puts on the claims' names, they keep the entry within its limit.
const (
	maxAuthText = 512
	// maxClaimValues is shared among the claims of one entry.
	maxClaimValues = 4096
	maxForwarded   = 256
)

// forRecord bounds text from a caller. Without control characters, JSON at most
// doubles its size.
func forRecord(s string, limit int) string {
	return text.Clip(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return unicode.ReplacementChar
		}
		return r
	}, s), limit)
}

func certificateAuth(name string, certificate *x509.Certificate) *audit.Auth {
	sum := sha256.Sum256(certificate.Raw)
	return &audit.Auth{
		Method: audit.AuthClientCertificate, ClientName: forRecord(name, maxAuthText),
		CertificateSHA256: hex.EncodeToString(sum[:]),
	}
}

// oidcAuth takes over claims, whose names are from the configuration.
func oidcAuth(issuer, subject string, claims map[string]string) *audit.Auth {
	size := 0
	for name, value := range claims {
		claims[name] = forRecord(value, maxAuthText)
		size += len(claims[name])
	}
	if size > maxClaimValues {
		for name, value := range claims {
			claims[name] = text.Clip(value, maxClaimValues/len(claims))
		}
	}
	return &audit.Auth{
		Method: audit.AuthOIDC, Issuer: forRecord(issuer, maxAuthText), Subject: forRecord(subject, maxAuthText),
		Claims: claims,
	}
}

// forwardedFor returns X-Forwarded-For. Of a long one it keeps the end, which
// is what the nearest proxy wrote.
func forwardedFor(r *http.Request) string {
	text := forRecord(strings.Join(r.Header["X-Forwarded-For"], ", "), http.DefaultMaxHeaderBytes)
	if len(text) <= maxForwarded {
		return text
	}
	return "…" + strings.ToValidUTF8(text[len(text)-maxForwarded:], "")
}
