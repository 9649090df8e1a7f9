package format

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"net"
	"net/mail"
	"net/url"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/format/subject"
)

// CSR returns a certificate request in PEM form. The signer is asked for once the names
// are known to be good.
func CSR(
	name string, alternatives AlternativeNames, open func(subject string) (*api.Signer, error),
) ([]byte, *api.Signer, error) {
	template, err := alternatives.template()
	if err != nil {
		return nil, nil, err
	}
	if template.RawSubject, err = encodeName("--subject", name); err != nil {
		return nil, nil, err
	}
	signer, err := open(subject.CSR(name,
		slices.Concat(alternatives.DNS, alternatives.IP, alternatives.Email, alternatives.URI)))
	if err != nil {
		return nil, nil, err
	}
	template.SignatureAlgorithm = signer.Algorithm().X509()
	der, err := x509.CreateCertificateRequest(rand.Reader, template, signer)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}), signer, err
}

// encodeName returns the DER of the distinguished name that a flag has.
func encodeName(flag, name string) ([]byte, error) {
	parsed, err := ParseName(name)
	if err != nil {
		return nil, invalid("%s: %w", flag, err).
			WithHint(`write it like "CN=build.example.com,O=Acme\, Inc.,C=US" or "/C=US/O=Acme/CN=build.example.com"`)
	}
	return asn1.Marshal(parsed)
}

// AlternativeNames are a request's, as a person gave them.
type AlternativeNames struct{ DNS, IP, Email, URI []string }

// template checks the names, since crypto/x509 writes some that no CA would take.
func (n AlternativeNames) template() (*x509.CertificateRequest, error) {
	template := &x509.CertificateRequest{DNSNames: n.DNS, EmailAddresses: n.Email}
	for _, name := range n.DNS {
		if net.ParseIP(name) != nil {
			return nil, invalid("--dns %q is an IP address", name).WithHint("give it with --ip")
		}
		if !isHostName(strings.TrimPrefix(name, "*.")) {
			return nil, invalid("--dns %q is not a host's name", name).
				WithHint("write it like *.example.com, and an international name in its xn-- form")
		}
	}
	for _, text := range n.IP {
		ip := net.ParseIP(text)
		if ip == nil {
			return nil, invalid("--ip %q is not an IP address", text)
		}
		template.IPAddresses = append(template.IPAddresses, ip)
	}
	for _, text := range n.Email {
		address, err := mail.ParseAddress(text)
		if err != nil || address.Address != text || !isVisibleASCII(text) {
			return nil, invalid("--email %q is not a bare address in ASCII", text)
		}
	}
	for _, text := range n.URI {
		uri, err := url.Parse(text)
		if err == nil && uri.User != nil { // not repeated, as it may have a password
			return nil, invalid("--uri has a user's name in it, which a certificate must not")
		}
		if err != nil || !uri.IsAbs() || !isVisibleASCII(text) {
			return nil, invalid("--uri is not an absolute URI in ASCII").
				WithHint("write it like spiffe://example.com/build")
		}
		template.URIs = append(template.URIs, uri)
	}
	return template, nil
}

func isHostName(name string) bool {
	for label := range strings.SplitSeq(strings.ToLower(name), ".") {
		if label == "" || len(label) > 63 || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
			return false
		}
	}
	return len(name) <= 253 && isVisibleASCII(name)
}

func isVisibleASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' })
}
