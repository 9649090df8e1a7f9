// Package pubfile reads a public key as CAs, clouds, openssl and OpenSSH hand it
// out. It refuses a file that holds a private key, or that could mean two keys.
package pubfile

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/keytext"
)

// A Key is what a file says of a public key.
type Key struct {
	// SPKI is the key in its one DER form.
	SPKI []byte
	// Algorithm is empty unless the file names one.
	Algorithm interceptor.Algorithm
	// Certified is set if the key was taken out of a certificate, of which nothing
	// else is checked.
	Certified bool
}

// Parse returns the one public key in a file. No error quotes the file.
func Parse(file []byte) (*Key, error) {
	key, err := find(keytext.Unwrap(file))
	if err != nil {
		return nil, err
	}
	if _, err := interceptor.ParsePublicKey(key.SPKI); err != nil {
		return nil, explainSPKI(key.SPKI, err)
	}
	return key, nil
}

func find(data []byte) (*Key, error) {
	if IsDER(data) {
		return fromDER(data)
	}
	text := bytes.TrimSpace(interceptor.DecodeText(data))
	switch {
	case bytes.Contains(text, []byte("PRIVATE KEY")), bytes.HasPrefix(text, []byte("PuTTY-User-Key-File")):
		return nil, errPrivate(string(text))
	case bytes.HasPrefix(text, []byte("{")):
		return fromJSON(text)
	}
	if blocks := keytext.Blocks(text); len(blocks) > 0 {
		key, err := fromBlocks(blocks)
		// If the block that could not be read is the leaf, this is its issuer's key.
		if err == nil && key.Certified && keytext.LacksBlock(text, blocks) {
			return nil, invalid("one of its PEM blocks is cut short or damaged").
				WithHint("keep only the signer's certificate, from BEGIN to END")
		}
		return key, err
	}
	if keys := sshKeys(string(text)); len(keys) > 0 {
		return fromSSH(keys)
	}
	switch {
	case bytes.Contains(text, []byte("BEGIN PGP ")), bytes.HasPrefix(text, []byte("untrusted comment:")):
		return nil, invalid("it is a key of OpenPGP or minisign, which cannot be pinned in that form")
	case bytes.Contains(text, []byte("-BEGIN ")):
		return nil, invalid("its PEM block is cut short or damaged").WithHint("it needs all from BEGIN to END")
	case bytes.Contains(text, []byte(`":`)):
		return nil, invalid("it has other text around its JSON").
			WithHint("keep only what is from the first { to the last }")
	case len(data) == 32:
		// Pinning a seed by mistake would publish it.
		return nil, invalid("it holds 32 bare bytes, which could as well be a private key").
			WithHint("if they are an Ed25519 public key in base64, as from Vault, " +
				"write MCowBQYDK2VwAyEA before them; in hex, 302a300506032b6570032100")
	}
	return nil, errNoKey()
}

// fromBlocks prefers a bare key to the certificates that come with it.
func fromBlocks(blocks []*pem.Block) (*Key, error) {
	var keys []*Key
	var request []byte
	for _, block := range blocks {
		switch block.Type {
		case "PUBLIC KEY":
			keys = append(keys, &Key{SPKI: block.Bytes})
		case "RSA PUBLIC KEY":
			key, err := fromDER(block.Bytes)
			if err != nil {
				return nil, err
			}
			keys = append(keys, key)
		case "CERTIFICATE REQUEST", "NEW CERTIFICATE REQUEST":
			request = block.Bytes
		}
	}
	if len(keys) > 0 {
		return onlyKey(keys)
	}
	certificates, err := keytext.CertificatesIn(blocks...)
	if err != nil {
		return nil, err
	}
	if len(certificates) == 0 && request != nil {
		return fromDER(request)
	}
	return onlyKey(leafKeys(certificates))
}

// leafKeys returns the keys of the certificates that issued none of the others,
// so that the order of a chain does not matter.
func leafKeys(certificates []*x509.Certificate) (keys []*Key) {
	for _, c := range certificates {
		issued := func(other *x509.Certificate) bool {
			return bytes.Equal(other.RawIssuer, c.RawSubject) && !bytes.Equal(other.RawSubject, c.RawSubject)
		}
		if !slices.ContainsFunc(certificates, issued) {
			keys = append(keys, &Key{SPKI: c.RawSubjectPublicKeyInfo, Certified: true})
		}
	}
	return keys
}

// onlyKey returns the one key in a list, which may repeat it.
func onlyKey(keys []*Key) (*Key, error) {
	distinct := map[string]bool{}
	for _, key := range keys {
		distinct[string(key.SPKI)] = true
	}
	switch len(distinct) {
	case 0:
		return nil, errNoKey()
	case 1:
		return keys[0], nil
	}
	return nil, invalid("found %d public keys, want one", len(distinct)).WithHint("keep only the one that signs")
}

type subjectPublicKeyInfo struct {
	Algorithm pkix.AlgorithmIdentifier
	Key       asn1.BitString
}

func fromDER(der []byte) (*Key, error) {
	if c, err := x509.ParseCertificate(der); err == nil {
		return &Key{SPKI: c.RawSubjectPublicKeyInfo, Certified: true}, nil
	}
	if request, err := x509.ParseCertificateRequest(der); err == nil {
		return &Key{SPKI: request.RawSubjectPublicKeyInfo}, nil
	}
	if _, err := asn1.Unmarshal(der, new(subjectPublicKeyInfo)); err == nil {
		return &Key{SPKI: der}, nil
	}
	var fields []asn1.RawValue
	if _, err := asn1.Unmarshal(der, &fields); err != nil || len(fields) < 2 {
		return nil, errNoKey()
	}
	startsWithVersion := fields[0].Tag == asn1.TagInteger && len(fields[0].Bytes) == 1
	switch {
	case startsWithVersion && fields[0].Bytes[0] == 3:
		return nil, invalid("it is a PKCS#12 file, which holds a private key").
			WithHint("write its certificate with: openssl pkcs12 -legacy -nokeys -in FILE")
	case startsWithVersion, fields[1].Tag == asn1.TagOctetString:
		return nil, errPrivate("")
	case fields[0].Tag == asn1.TagOID:
		certificates, err := keytext.CertificatesIn(&pem.Block{Bytes: der})
		if err != nil {
			return nil, err
		}
		return onlyKey(leafKeys(certificates))
	case len(fields) == 3:
		return nil, errCertificate("DER")
	}
	public, err := x509.ParsePKCS1PublicKey(der)
	if err != nil {
		return nil, errNoKey()
	}
	return fromPublic(public)
}

func fromPublic(public crypto.PublicKey) (*Key, error) {
	key, err := interceptor.NewPublicKey(public)
	if err != nil {
		return nil, err
	}
	return &Key{SPKI: key.SPKI}, nil
}

// explainSPKI names the variants of a usable key that the standard library refuses.
func explainSPKI(spki []byte, cause error) error {
	const oidRSAPSS, oidEC = "1.2.840.113549.1.1.10", "1.2.840.10045.2.1"
	var info subjectPublicKeyInfo
	if _, err := asn1.Unmarshal(spki, &info); err != nil {
		return invalid("the public key is damaged").WithHint("check it with: openssl pkey -pubin -noout -in FILE")
	}
	isCompressed := len(info.Key.Bytes) > 0 && info.Key.Bytes[0] != 4
	switch oid := info.Algorithm.Algorithm.String(); {
	case oid == oidRSAPSS:
		return invalid("the key is of the type RSA-PSS, not plain RSA").
			WithHint("convert it with: openssl rsa -pubin -RSAPublicKey_out -outform DER -in FILE")
	case oid == oidEC && (isCompressed || info.Algorithm.Parameters.Tag != asn1.TagOID):
		return invalid("the key has a compressed point, or spells out its curve's parameters").
			WithHint("convert it with: openssl ec -pubin -conv_form uncompressed -param_enc named_curve -in FILE")
	}
	return cause
}

func invalid(format string, args ...any) *interceptor.Error {
	return interceptor.Errorf(interceptor.Invalid, format, args...)
}

func errNoKey() error {
	return invalid("found no public key").
		WithHint("it needs a key, a certificate or a request in PEM or DER, an OpenSSH key or a JWK")
}

func errPrivate(text string) error {
	command := "openssl pkey -pubout -in FILE"
	switch {
	case strings.Contains(text, "OPENSSH PRIVATE"):
		command = "ssh-keygen -y -f FILE"
	case strings.Contains(text, "SIGSTORE PRIVATE"), strings.Contains(text, "COSIGN PRIVATE"):
		command = "cosign public-key --key FILE"
	case strings.HasPrefix(text, "PuTTY"):
		command = "puttygen FILE -L"
	}
	return invalid("it holds a private key").WithHint("write the public half with: %s", command)
}

func errCertificate(form string) error {
	return invalid("the certificate is damaged, or breaks a rule of X.509").
		WithHint("write its key with: openssl x509 -pubkey -noout -inform %s -in FILE", form)
}

// IsDER reports whether data is one whole ASN.1 sequence.
func IsDER(data []byte) bool {
	var value asn1.RawValue
	rest, err := asn1.Unmarshal(data, &value)
	return err == nil && len(rest) == 0 && value.Class == asn1.ClassUniversal && value.Tag == asn1.TagSequence
}
