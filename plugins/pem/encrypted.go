package pem

import (
	"crypto"
	"crypto/pbkdf2"
	_ "crypto/sha1" // PBKDF2's default
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"slices"

	"github.com/youmark/pkcs8"
	"golang.org/x/crypto/scrypt"
)

// Encrypted PKCS#8 is RFC 8018's PBES2. The library has its ciphers, but knows
// only two of its hashes, and takes any key that it cannot read, ML-DSA too, for
// a wrong password. So the parameters are read here.

const (
	oidPBES2  = "1.2.840.113549.1.5.13"
	oidPBKDF2 = "1.2.840.113549.1.5.12"
	oidScrypt = "1.3.6.1.4.1.11591.4.11"

	// Past these, a damaged count would hold the plugin for minutes.
	maxIterations = 20_000_000
	maxScryptWork = 1 << 24
)

var (
	hmacHashes = map[string]crypto.Hash{
		"":                    crypto.SHA1,
		"1.2.840.113549.2.7":  crypto.SHA1,
		"1.2.840.113549.2.8":  crypto.SHA224,
		"1.2.840.113549.2.9":  crypto.SHA256,
		"1.2.840.113549.2.10": crypto.SHA384,
		"1.2.840.113549.2.11": crypto.SHA512,
		"1.2.840.113549.2.12": crypto.SHA512_224,
		"1.2.840.113549.2.13": crypto.SHA512_256,
	}
	ciphers = []pkcs8.Cipher{
		pkcs8.AES128CBC, pkcs8.AES192CBC, pkcs8.AES256CBC, pkcs8.TripleDESCBC,
		pkcs8.AES128GCM, pkcs8.AES192GCM, pkcs8.AES256GCM, // as that library writes them
	}
	errOtherScheme = errors.New("unknown scheme")
)

// A pbes2 is an encrypted key, with all but the password that opens it.
type pbes2 struct {
	derive   func(password string, size int) ([]byte, error)
	cipher   pkcs8.Cipher
	iv, data []byte
}

func (r *keyReader) readEncrypted(der []byte) (crypto.PrivateKey, error) {
	p, err := parsePBES2(der)
	if errors.Is(err, errOtherScheme) {
		return nil, unsupported("the key's encryption is not PBES2 with AES or 3DES in CBC mode, at a usual cost").
			WithHint("convert it with: " +
				"openssl pkcs8 -topk8 -v2 aes256 -provider default -provider legacy -in OLD -out NEW")
	} else if err != nil {
		return nil, err
	}
	password, err := r.password()
	if err != nil {
		return nil, err
	}
	key, err := p.derive(password, p.cipher.KeySize())
	if err != nil {
		return nil, err
	}
	plain, err := p.cipher.Decrypt(key, p.iv, p.data)
	if err != nil {
		return nil, err
	}
	var whole asn1.RawValue // without the padding
	if _, err := asn1.Unmarshal(plain, &whole); err != nil || binaryForm(whole.FullBytes) != pkcs8Key {
		return nil, r.wrongPassword()
	}
	return parsePKCS8(whole.FullBytes)
}

func parsePBES2(der []byte) (*pbes2, error) {
	var info struct {
		Scheme pkix.AlgorithmIdentifier
		Data   []byte
	}
	if _, err := asn1.Unmarshal(der, &info); err != nil {
		return nil, err
	}
	if info.Scheme.Algorithm.String() != oidPBES2 {
		return nil, errOtherScheme
	}
	var params struct{ KDF, Cipher pkix.AlgorithmIdentifier }
	if _, err := asn1.Unmarshal(info.Scheme.Parameters.FullBytes, &params); err != nil {
		return nil, err
	}
	at := slices.IndexFunc(ciphers, func(c pkcs8.Cipher) bool { return c.OID().Equal(params.Cipher.Algorithm) })
	if at < 0 {
		return nil, errOtherScheme
	}
	p := &pbes2{cipher: ciphers[at], data: info.Data}
	_, err := asn1.Unmarshal(params.Cipher.Parameters.FullBytes, &p.iv)
	if err != nil {
		return nil, errOtherScheme
	}
	switch params.KDF.Algorithm.String() {
	case oidPBKDF2:
		err = p.usePBKDF2(params.KDF.Parameters.FullBytes)
	case oidScrypt:
		err = p.useScrypt(params.KDF.Parameters.FullBytes)
	default:
		err = errOtherScheme
	}
	return p, err
}

func (p *pbes2) usePBKDF2(der []byte) error {
	var params struct {
		Salt       []byte
		Iterations int
		KeyLength  int                      `asn1:"optional"`
		PRF        pkix.AlgorithmIdentifier `asn1:"optional"`
	}
	if _, err := asn1.Unmarshal(der, &params); err != nil {
		return err
	}
	hash, known := hmacHashes[params.PRF.Algorithm.String()]
	if !known || params.Iterations > maxIterations {
		return errOtherScheme
	}
	p.derive = func(password string, size int) ([]byte, error) {
		return pbkdf2.Key(hash.New, password, params.Salt, params.Iterations, size)
	}
	return nil
}

func (p *pbes2) useScrypt(der []byte) error {
	var params struct {
		Salt    []byte
		N, R, P int
	}
	if _, err := asn1.Unmarshal(der, &params); err != nil {
		return err
	}
	if float64(params.N)*float64(params.R)*float64(params.P) > maxScryptWork {
		return errOtherScheme
	}
	p.derive = func(password string, size int) ([]byte, error) {
		return scrypt.Key([]byte(password), params.Salt, params.N, params.R, params.P, size)
	}
	return nil
}
