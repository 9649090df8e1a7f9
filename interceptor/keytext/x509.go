package keytext

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/interceptor"
)

func invalid(format string, args ...any) *interceptor.Error {
	return interceptor.Errorf(interceptor.Invalid, format, args...)
}

// Certificates returns the X.509 certificates in a file as a CA sends it: PEM, DER or PKCS#7.
// If one is damaged, it returns the others beside the error.
func Certificates(file []byte) (all []*x509.Certificate, err error) {
	data := Unwrap(file)
	if tag, _, rest := cutValue(data, 0); tag == tagSequence && len(bytes.TrimSpace(rest)) == 0 {
		data = data[:len(data)-len(rest)]
	}
	blocks := Blocks(data)
	switch plain, notDER := x509.ParseCertificates(data); {
	case notDER == nil:
		all, blocks = plain, nil
	case isPKCS7(data):
		blocks = []*pem.Block{{Bytes: data}}
	case LacksBlock(interceptor.DecodeText(data), blocks):
		err = invalid("one of its PEM blocks is cut short or damaged").WithHint("each needs all from BEGIN to END")
	}
	found, bad := CertificatesIn(blocks...)
	if all, err = append(all, found...), cmp.Or(err, bad); err == nil && len(all) == 0 {
		err = invalid("found no X.509 certificate").WithHint("it needs what the CA sent, as PEM, DER or PKCS#7")
	}
	return all, err
}

// CertificatesIn is like [Certificates] for blocks, which need have none.
func CertificatesIn(blocks ...*pem.Block) (all []*x509.Certificate, err error) {
	for _, block := range blocks {
		found, bad := certificatesIn(block)
		all, err = append(all, found...), cmp.Or(err, bad)
	}
	return all, err
}

func certificatesIn(block *pem.Block) ([]*x509.Certificate, error) {
	if isPKCS7(block.Bytes) { // whatever its label: Windows writes CERTIFICATE
		return fromPKCS7(block.Bytes)
	} else if !strings.HasSuffix(block.Type, "CERTIFICATE") {
		return nil, nil
	}
	var first asn1.RawValue // openssl's TRUSTED CERTIFICATE has more after it
	_, _ = asn1.Unmarshal(block.Bytes, &first)
	c, err := x509.ParseCertificate(first.FullBytes)
	if err != nil {
		return nil, invalid("the certificate is damaged, or breaks a rule of X.509").
			WithHint("write its key with: openssl x509 -pubkey -noout -inform PEM -in FILE")
	}
	return []*x509.Certificate{c}, nil
}

func readCertificates(path string) ([]*x509.Certificate, error) {
	file, err := os.ReadFile(path)
	if err != nil {
		return nil, invalid("%w", err)
	}
	all, err := Certificates(file)
	if err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return all, err
}

// Authorities reads a file of those to trust. It passes over any that Go cannot read, as a system's bundle has.
func Authorities(path string) (*x509.CertPool, error) {
	all, err := readCertificates(path)
	if len(all) == 0 {
		return nil, err
	}
	pool := x509.NewCertPool()
	for _, c := range all {
		pool.AddCert(c)
	}
	return pool, nil
}

// KeyPair reads a TLS key, which only its owner may have access to, and its certificates in any order.
func KeyPair(certificates, key string) (pair tls.Certificate, err error) {
	if err := interceptor.CheckKeyFile(key); err != nil {
		return pair, err
	}
	all, err := readCertificates(certificates)
	if err != nil {
		return pair, err
	}
	file, err := os.ReadFile(key)
	if err != nil {
		return pair, invalid("%w", err)
	}
	var keyPEM []byte
	for _, block := range Blocks(file) {
		keyPEM = append(keyPEM, pem.EncodeToMemory(block)...)
	}
	for i, leaf := range all {
		pair, err = tls.X509KeyPair(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: leaf.Raw}), keyPEM)
		if err != nil {
			continue
		}
		slices.Reverse(all[:i]) // those before the leaf are written from the root down
		for _, issuer := range slices.Delete(all, i, i+1) {
			pair.Certificate = append(pair.Certificate, issuer.Raw)
		}
		return pair, nil
	}
	return pair, invalid("%s is not the key of a certificate in %s: %w", key, certificates, err).
		WithHint("it must be PEM, without a password")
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
