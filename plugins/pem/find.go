package pem

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/keytext"
)

// The forms of a key. Those that PEM has go by their label there.
const (
	pkcs8Key     = "PRIVATE KEY"
	pkcs1Key     = "RSA PRIVATE KEY"
	sec1Key      = "EC PRIVATE KEY"
	encryptedKey = "ENCRYPTED PRIVATE KEY"
	openSSHKey   = "OPENSSH PRIVATE KEY"
	cosignKey    = "ENCRYPTED SIGSTORE PRIVATE KEY"
	oldCosignKey = "ENCRYPTED COSIGN PRIVATE KEY"
	pkcs12File   = "PKCS12"
	jsonWebKey   = "JWK"
)

// findKey returns the one private key in a file or a variable, with its form as
// the block's type. Other blocks, such as EC parameters or a certificate, are
// passed over.
func findKey(file []byte) (*pem.Block, error) {
	data := keytext.Unwrap(file)
	if form := binaryForm(data); form != "" {
		return &pem.Block{Type: form, Bytes: data}, nil
	}
	blocks := keytext.Blocks(data)
	keys := slices.DeleteFunc(slices.Clone(blocks),
		func(b *pem.Block) bool { return !strings.HasSuffix(b.Type, "PRIVATE KEY") })
	text := bytes.TrimSpace(interceptor.DecodeText(data))
	switch {
	case len(keys) == 1:
		return keys[0], nil
	case len(keys) > 1:
		return nil, invalid("found %d private keys in PEM form, want one", len(keys)).
			WithHint("keep only the block of the key that signs")
	case bytes.HasPrefix(text, []byte("{")) && bytes.Contains(text, []byte(`"kty"`)):
		return &pem.Block{Type: jsonWebKey, Bytes: text}, nil
	}
	return nil, nameOtherFile(data, string(text), blocks)
}

// binaryForm tells the forms apart by their first fields. It is "" for any other.
func binaryForm(der []byte) string {
	var versioned struct {
		Version int
		Next    asn1.RawValue
	}
	var encrypted struct {
		Scheme pkix.AlgorithmIdentifier
		Data   []byte
	}
	if _, err := asn1.Unmarshal(der, &encrypted); err == nil {
		return encryptedKey
	}
	if _, err := asn1.Unmarshal(der, &versioned); err != nil {
		if bytes.HasPrefix(der, []byte("\x30\x80\x02\x01\x03")) { // BER, as from NSS and Bouncy Castle
			return pkcs12File
		}
		return ""
	}
	switch {
	case versioned.Next.Tag == asn1.TagInteger:
		return pkcs1Key
	case versioned.Next.Tag == asn1.TagOctetString:
		return sec1Key
	case versioned.Version == 3:
		return pkcs12File
	}
	return pkcs8Key
}

// nameOtherFile says what a file without a readable key is. It quotes none of it.
func nameOtherFile(data []byte, text string, blocks []*pem.Block) error {
	const seedSize = 32
	_, notPublic := x509.ParsePKIXPublicKey(data)
	_, notCertificate := x509.ParseCertificate(data)
	isPublic := slices.ContainsFunc(blocks, func(b *pem.Block) bool {
		return strings.HasSuffix(b.Type, "PUBLIC KEY") || strings.Contains(b.Type, "CERTIFICATE")
	})
	switch {
	case strings.HasPrefix(text, "PuTTY-User-Key-File"):
		return unsupported("it is a PuTTY key").WithHint("convert it with: puttygen OLD -O private-openssh-new -o NEW")
	case bytes.HasPrefix(data, []byte("\xfe\xed\xfe\xed")), bytes.HasPrefix(data, []byte("\xce\xce\xce\xce")):
		return unsupported("it is a Java key store").
			WithHint("convert it with: " +
				"keytool -importkeystore -srckeystore OLD -destkeystore NEW -deststoretype PKCS12")
	case strings.Contains(text, "BEGIN PGP "), strings.HasPrefix(text, "untrusted comment:"),
		strings.Contains(text, "AGE-SECRET-KEY-"):
		return unsupported("it is a key of OpenPGP, minisign or age, which only that tool can use").
			WithHint("make a key with: sealhost key generate ID")
	case strings.Contains(text, "PRIVATE KEY--"):
		return invalid("its PRIVATE KEY block is cut short or damaged").
			WithHint("it needs all from BEGIN to END; " +
				"if a secret store keeps only one line, give it the output of: openssl base64 -A -in FILE")
	case isPublic, notPublic == nil, notCertificate == nil, strings.HasPrefix(text, "ssh-"),
		strings.HasPrefix(text, "ecdsa-sha2-"):
		return invalid("found 0 private keys: it holds a public key or a certificate").
			WithHint("signing needs the private half; to verify only, use: sealhost key import ID --public-key FILE")
	case strings.HasPrefix(text, "/"), strings.HasPrefix(text, "./"), strings.HasPrefix(text, "~/"):
		return invalid("it holds a path, not a key").
			WithHint(`give the file's content, as in: AES_PRIVATE_KEY_ID="$(cat FILE)"`)
	case len(data) == seedSize:
		return invalid("it holds 32 bare bytes, which do not say what kind of key they are").
			WithHint("if they are an Ed25519 seed, write 302e020100300506032b657004220420 and then their hex")
	}
	return invalid("found 0 private keys").
		WithHint("it needs one key in PEM, DER, OpenSSH, cosign, PKCS#12 or JWK form")
}

func invalid(format string, args ...any) *interceptor.Error {
	return interceptor.Errorf(interceptor.Invalid, format, args...)
}

func unsupported(format string, args ...any) *interceptor.Error {
	return interceptor.Errorf(interceptor.Unsupported, format, args...)
}
