package pem

import (
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"strings"

	"github.com/cloudflare/circl/pki"
	"github.com/youmark/pkcs8"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sealhost/sealhost/interceptor"
)

const encryptedKey = "ENCRYPTED PRIVATE KEY"

// findKey returns the one private key in a PEM text. Other blocks, such as EC
// parameters or a certificate, are passed over.
func findKey(text []byte) (*pem.Block, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err != nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "not text")
	}
	var found []*pem.Block
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if strings.HasSuffix(block.Type, "PRIVATE KEY") {
			found = append(found, block)
		}
	}
	if len(found) != 1 {
		return nil, interceptor.Errorf(interceptor.Invalid, "found %d private keys in PEM form, want one", len(found)).
			WithHint("it needs one whole BEGIN PRIVATE KEY block, with its line breaks")
	}
	return found[0], nil
}

// parseKey reads the key in a PEM text. No error quotes the text.
func parseKey(text []byte, passwordSource string) (crypto.Signer, error) {
	block, err := findKey(text)
	if err != nil {
		return nil, err
	}
	private, err := parseBlock(block, passwordSource)
	if _, typed := errors.AsType[*interceptor.Error](err); typed {
		return nil, err
	} else if err != nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "the key is damaged or of an unsupported type").
			WithHint("check it with: openssl pkey -noout -in FILE")
	}
	signer, ok := private.(crypto.Signer)
	if !ok {
		return nil, interceptor.Errorf(interceptor.Unsupported, "keys of type %T cannot sign", private)
	}
	if _, err := interceptor.DefaultAlgorithm(signer.Public()); err != nil {
		return nil, err
	}
	return signer, nil
}

func parseBlock(block *pem.Block, passwordSource string) (crypto.PrivateKey, error) {
	if _, legacy := block.Headers["DEK-Info"]; legacy {
		return nil, interceptor.Errorf(interceptor.Unsupported, "the key has the legacy PEM encryption, which is not safe").
			WithHint("convert it with: openssl pkcs8 -topk8 -in OLD -out NEW")
	}
	switch block.Type {
	case "RSA PRIVATE KEY":
		return x509.ParsePKCS1PrivateKey(block.Bytes)
	case "EC PRIVATE KEY":
		return x509.ParseECPrivateKey(block.Bytes)
	case "PRIVATE KEY":
		if private, err := x509.ParsePKCS8PrivateKey(block.Bytes); err == nil {
			return private, nil
		}
		return contained(func() (crypto.PrivateKey, error) { return pki.UnmarshalPKIXPrivateKey(block.Bytes) })
	case encryptedKey:
		return decrypt(block.Bytes, passwordSource)
	}
	return nil, interceptor.Errorf(interceptor.Unsupported, "the key is not in PKCS#8, PKCS#1 or SEC 1 form").
		WithHint("convert it to PKCS#8")
}

func decrypt(der []byte, passwordSource string) (crypto.PrivateKey, error) {
	password, err := interceptor.ReadSecret(passwordSource)
	if err != nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "the key needs a password: %w", err).
			WithHint("set SEALHOST_PEM_PASSWORD, or password_source on a pem interceptor")
	}
	private, err := contained(func() (crypto.PrivateKey, error) { return pkcs8.ParsePKCS8PrivateKey(der, []byte(password)) })
	if err != nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "cannot decrypt the key with the password from %s", passwordSource).
			WithHint("check the password; the key must be a classical one, encrypted with PBES2")
	}
	return private, nil
}

// contained runs a parser that panics on some damaged keys.
func contained(parse func() (crypto.PrivateKey, error)) (private crypto.PrivateKey, err error) {
	defer func() {
		if recover() != nil {
			private, err = nil, errors.New("damaged key")
		}
	}()
	return parse()
}
