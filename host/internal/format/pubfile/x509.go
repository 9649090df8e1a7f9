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
	if tag, _, rest := cutValue(data, 0); tag == tagSequence && len(bytes.TrimSpace(rest)) == 0 {
		data = data[:len(data)-len(rest)]
	}
	text := interceptor.DecodeText(data)
	blocks := keytext.Blocks(data)
	switch all, notDER := x509.ParseCertificates(data); {
	case notDER == nil:
		certificates = all
	case isPKCS7(data):
		certificates, err = fromPKCS7(data)
	case IsDER(data):
		_, err = fromDER(data) // which says what else the file is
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

// The tags of ASN.1 that lead to a bundle's certificates.
const (
	tagOID      = 0x06
	tagSequence = 0x30
	tagFirst    = 0xa0
)

// cutValue cuts one value off, which may be without a length, as a CA that streams
// writes it. The tag is 0 if there is none.
func cutValue(data []byte, depth int) (tag byte, content, rest []byte) {
	const noLength, maxDepth = 0x80, 16
	if len(data) > 2 && data[1] == noLength && depth < maxDepth {
		for rest = data[2:]; !bytes.HasPrefix(rest, []byte{0, 0}); {
			if tag, _, rest = cutValue(rest, depth+1); tag == 0 {
				return 0, nil, nil
			}
		}
		return data[0], data[2 : len(data)-len(rest)], rest[2:]
	}
	var value asn1.RawValue
	rest, err := asn1.Unmarshal(data, &value)
	if err != nil {
		return 0, nil, nil
	}
	return data[0], value.Bytes, rest
}

// isPKCS7 reports whether data starts with a type of content.
func isPKCS7(data []byte) bool {
	tag, content, _ := cutValue(data, 0)
	first, _, _ := cutValue(content, 0)
	return tag == tagSequence && first == tagOID
}

// fromPKCS7 returns the certificates of a SignedData, and none for what is no PKCS#7.
func fromPKCS7(data []byte) ([]*x509.Certificate, error) {
	if !isPKCS7(data) {
		return nil, nil
	}
	// Each step passes over so many values, and enters the next: the whole, its content, the
	// SignedData, and its certificates.
	var tag byte
	for _, before := range []int{0, 1, 0, 3} {
		for range before {
			_, _, data = cutValue(data, 0)
		}
		tag, data, _ = cutValue(data, 0)
	}
	certificates, err := x509.ParseCertificates(data)
	if err != nil || tag != tagFirst {
		return nil, invalid("its PKCS#7 bundle has no X.509 certificate, or a damaged one").
			WithHint("write its certificates with: openssl pkcs7 -print_certs -in FILE, or with -inform DER")
	}
	return certificates, nil
}
