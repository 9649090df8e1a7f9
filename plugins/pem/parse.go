package pem

import (
	"bytes"
	"crypto"
	"crypto/ed25519"
	"crypto/fips140"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"

	"github.com/cloudflare/circl/pki"
	"github.com/go-jose/go-jose/v4"
	"github.com/secure-systems-lab/go-securesystemslib/encrypted"
	"golang.org/x/crypto/ssh"

	"github.com/sealhost/sealhost/interceptor"
)

// A keyReader reads one key, and notes whether that took the password.
type keyReader struct {
	passwordSource string
	usedPassword   bool
}

// parseKey reads the key in a file or a variable. No error quotes it.
func parseKey(data []byte, passwordSource string) (signer crypto.Signer, hasPassword bool, err error) {
	block, err := findKey(data)
	if err != nil {
		return nil, false, err
	}
	r := &keyReader{passwordSource: passwordSource}
	private, err := r.read(block)
	if _, typed := errors.AsType[*interceptor.Error](err); typed {
		return nil, false, err
	} else if err != nil && fips140.Enforced() {
		return nil, false, errDamagedOrForbidden()
	} else if err != nil {
		return nil, false, invalid("the key is damaged or of an unsupported type").
			WithHint("use an Ed25519, ECDSA, RSA or ML-DSA key; " +
				"see what this one is with: openssl pkey -noout -text_pub -in FILE")
	}
	if key, ok := private.(*ed25519.PrivateKey); ok {
		private = *key
	}
	if key, ok := private.(ed25519.PrivateKey); ok {
		// Some forms store the public half too. Signing with a wrong one gives the seed away.
		private = ed25519.NewKeyFromSeed(key.Seed())
	}
	signer, ok := private.(crypto.Signer)
	if !ok {
		return nil, false, unsupported("keys of type %T cannot sign", private)
	}
	if _, err := interceptor.DefaultAlgorithm(signer.Public()); err != nil {
		return nil, false, err
	}
	return signer, r.usedPassword, nil
}

// errDamagedOrForbidden is for a failure under fips140=only. Go's refusals there
// have no type, so they cannot be told from damage.
func errDamagedOrForbidden() error {
	return invalid("the key is damaged, or is stored in a way that fips140=only forbids").
		WithHint("use fips140=on; " +
			"or, with OpenSSL 3.2 or later: openssl pkcs8 -topk8 -v2 aes256 -saltlen 16 -in OLD -out NEW")
}

func (r *keyReader) read(block *pem.Block) (private crypto.PrivateKey, err error) {
	defer func() {
		if recover() != nil { // some of the parsers panic on a damaged key
			private, err = nil, errors.New("damaged key")
		}
	}()
	if _, legacy := block.Headers["DEK-Info"]; legacy {
		return nil, unsupported("the key has the legacy PEM encryption, which is not safe").
			WithHint("convert it with: openssl pkcs8 -topk8 -in OLD -out NEW")
	}
	switch block.Type {
	case pkcs1Key:
		return x509.ParsePKCS1PrivateKey(block.Bytes)
	case sec1Key:
		return parseSEC1(block.Bytes)
	case pkcs8Key:
		return parsePKCS8(block.Bytes)
	case encryptedKey:
		return r.readEncrypted(block.Bytes)
	case openSSHKey:
		return r.readOpenSSH(block)
	case cosignKey, oldCosignKey:
		return r.readCosign(block.Bytes)
	case pkcs12File:
		return r.readPKCS12(block.Bytes)
	case jsonWebKey:
		return parseJWK(block.Bytes)
	}
	return nil, unsupported("the key is of a type that cannot sign here, such as DSA").
		WithHint("make a key with: sealhost key generate ID")
}

func (r *keyReader) password() (string, error) {
	r.usedPassword = true
	password, err := interceptor.ReadSecret(r.passwordSource)
	if err != nil {
		return "", invalid("the key needs a password: %w", err).
			WithHint("set SEALHOST_PEM_PASSWORD, or password_source on a pem interceptor")
	}
	return password, nil
}

func (r *keyReader) wrongPassword() error {
	return invalid("cannot decrypt the key with the password from %s", r.passwordSource).WithHint("check the password")
}

var (
	oidRSAPSS = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 1, 10}
	// primeField is the DER of the OID that starts a curve's explicit parameters.
	primeField = []byte("\x06\x07\x2a\x86\x48\xce\x3d\x01\x01")
)

func errExplicitCurve() error {
	return unsupported("the key spells out its curve's parameters in place of its name").
		WithHint("convert it with: openssl pkey -ec_param_enc named_curve -in OLD -out NEW")
}

func parseSEC1(der []byte) (crypto.PrivateKey, error) {
	private, err := x509.ParseECPrivateKey(der)
	if err != nil && bytes.Contains(der, primeField) {
		return nil, errExplicitCurve()
	}
	return private, err
}

func parsePKCS8(der []byte) (crypto.PrivateKey, error) {
	if private, err := x509.ParsePKCS8PrivateKey(der); err == nil {
		return private, nil
	}
	var info struct {
		Version   int
		Algorithm pkix.AlgorithmIdentifier
	}
	_, err := asn1.Unmarshal(der, &info)
	switch {
	case err != nil:
		return nil, err
	case info.Algorithm.Algorithm.Equal(oidRSAPSS):
		return nil, unsupported("the key is of the type RSA-PSS, not plain RSA").
			WithHint("convert it with: openssl rsa -traditional -outform DER -in OLD -out NEW")
	case bytes.Contains(info.Algorithm.Parameters.FullBytes, primeField):
		return nil, errExplicitCurve()
	}
	return pki.UnmarshalPKIXPrivateKey(der)
}

func (r *keyReader) readOpenSSH(block *pem.Block) (crypto.PrivateKey, error) {
	if bytes.Contains(block.Bytes, []byte("sk-ssh-ed25519@")) || bytes.Contains(block.Bytes, []byte("sk-ecdsa-sha2-")) {
		return nil, unsupported("it is OpenSSH's handle for a key on a FIDO token, not the key").
			WithHint("make a key with: sealhost key generate ID")
	}
	text := pem.EncodeToMemory(block)
	private, err := ssh.ParseRawPrivateKey(text)
	if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked {
		var password string
		if password, err = r.password(); err != nil {
			return nil, err
		}
		private, err = ssh.ParseRawPrivateKeyWithPassphrase(text, []byte(password))
	}
	switch {
	case errors.Is(err, x509.IncorrectPasswordError):
		return nil, r.wrongPassword()
	case err != nil && r.usedPassword:
		return nil, unsupported("the OpenSSH key has a cipher other than aes256-ctr and aes256-cbc, or is damaged").
			WithHint("convert it with: ssh-keygen -p -Z aes256-ctr -f FILE")
	case err != nil:
		return nil, invalid("the OpenSSH key is damaged, or is not Ed25519, ECDSA or RSA").
			WithHint("check it with: ssh-keygen -y -f FILE")
	}
	return private, nil
}

// readCosign tries the empty password first, with which cosign writes a key that
// has none.
func (r *keyReader) readCosign(data []byte) (crypto.PrivateKey, error) {
	der, err := encrypted.Decrypt(data, nil)
	if err != nil {
		password, err := r.password()
		if err != nil {
			return nil, err
		}
		if der, err = encrypted.Decrypt(data, []byte(password)); err != nil {
			return nil, r.wrongPassword()
		}
	}
	return parsePKCS8(der)
}

func parseJWK(text []byte) (crypto.PrivateKey, error) {
	var key jose.JSONWebKey
	if err := key.UnmarshalJSON(text); err != nil {
		return nil, invalid("the JSON is not one Ed25519, ECDSA or RSA key as a JWK").
			WithHint("take a key out of a set with: jq '.keys[0]' OLD > NEW")
	}
	if key.IsPublic() {
		return nil, invalid("the JWK is a public key").
			WithHint("signing needs the private half, which has the member d")
	}
	return key.Key, nil
}
