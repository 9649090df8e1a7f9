package pubfile

import (
	"bytes"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"strings"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/keytext"
)

// X509 returns the X.509 certificates in a file as a CA sends it: PEM, DER or PKCS#7.
func X509(file []byte) (certificates []*x509.Certificate, err error) {
	data := keytext.Unwrap(file)
	text := interceptor.DecodeText(data)
	blocks := keytext.Blocks(data)
	switch all, notDER := x509.ParseCertificates(data); {
	case notDER == nil:
		certificates = all
	case IsDER(data):
		if _, err = fromDER(data); err == nil || isPKCS7(data) { // or it says what else the file is
			certificates, err = fromPKCS7(data)
		}
	case bytes.Contains(text, []byte("PRIVATE KEY")):
		return nil, invalid("it holds a private key").WithHint("keep only the blocks from BEGIN CERTIFICATE to END")
	case lacksBlock(text, blocks):
		return nil, invalid("one of its PEM blocks is cut short or damaged").
			WithHint("each needs all from BEGIN to END")
	default:
		certificates, err = certificatesIn(blocks)
	}
	if err == nil && len(certificates) == 0 {
		err = invalid("found no X.509 certificate").WithHint("it needs what the CA sent, as PEM, DER or PKCS#7")
	}
	return certificates, err
}

func certificatesIn(blocks []*pem.Block) (certificates []*x509.Certificate, err error) {
	for _, block := range blocks {
		switch {
		case isPKCS7(block.Bytes): // whatever its label: Windows writes CERTIFICATE
			bundled, err := fromPKCS7(block.Bytes)
			if err != nil {
				return nil, err
			}
			certificates = append(certificates, bundled...)
		case strings.HasSuffix(block.Type, "CERTIFICATE"):
			var first asn1.RawValue // openssl's TRUSTED CERTIFICATE has more after it
			_, _ = asn1.Unmarshal(block.Bytes, &first)
			c, err := x509.ParseCertificate(first.FullBytes)
			if err != nil {
				return nil, errCertificate("PEM")
			}
			certificates = append(certificates, c)
		}
	}
	return certificates, nil
}

// isPKCS7 reports whether der starts with a type of content.
func isPKCS7(der []byte) bool {
	var content struct{ Type asn1.ObjectIdentifier }
	_, err := asn1.Unmarshal(der, &content)
	return err == nil
}

// fromPKCS7 returns the certificates of a SignedData, and none for what is no PKCS#7.
func fromPKCS7(der []byte) ([]*x509.Certificate, error) {
	if !isPKCS7(der) {
		return nil, nil
	}
	var content struct {
		Type   asn1.ObjectIdentifier
		Signed struct {
			Version          int
			Digests, Content asn1.RawValue
			Certificates     asn1.RawValue `asn1:"tag:0"`
		} `asn1:"explicit,tag:0"`
	}
	var certificates []*x509.Certificate
	_, err := asn1.Unmarshal(der, &content)
	if err == nil {
		certificates, err = x509.ParseCertificates(content.Signed.Certificates.Bytes)
	}
	if err != nil {
		return nil, invalid("its PKCS#7 bundle has no X.509 certificate, or a damaged one").
			WithHint("write its certificates with: openssl pkcs7 -print_certs -in FILE, or with -inform DER")
	}
	return certificates, nil
}
