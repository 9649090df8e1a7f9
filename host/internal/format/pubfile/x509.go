package pubfile

import (
	"bytes"
	"crypto/x509"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/keytext"
)

// X509 returns the certificates in a file that is to be published.
func X509(file []byte) ([]*x509.Certificate, error) {
	data := keytext.Unwrap(file)
	if bytes.Contains(interceptor.DecodeText(data), []byte("PRIVATE KEY")) {
		return nil, invalid("it holds a private key").WithHint("keep only the blocks from BEGIN CERTIFICATE to END")
	}
	all, err := keytext.Certificates(file)
	if err != nil && IsDER(data) {
		if _, what := fromDER(data); what != nil { // which says what else the file is
			return nil, what
		}
	}
	return all, err
}
