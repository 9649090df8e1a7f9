package pem

import (
	"crypto"
	"crypto/fips140"
	"encoding/asn1"
	"errors"

	"software.sslmate.com/src/go-pkcs12"
)

// readPKCS12 tries the empty password first, as Azure's exports have it.
func (r *keyReader) readPKCS12(der []byte) (crypto.PrivateKey, error) {
	const convert = "convert it with: openssl pkcs12 -legacy -nocerts -in OLD -out NEW"
	if countIterations(der, 0) > maxIterations {
		return nil, unsupported("the PKCS#12 file asks for over %d iterations, or is damaged", maxIterations).
			WithHint(convert)
	}
	private, _, _, err := pkcs12.DecodeChain(der, "")
	if errors.Is(err, pkcs12.ErrIncorrectPassword) {
		var password string
		if password, err = r.password(); err != nil {
			return nil, err
		}
		private, _, _, err = pkcs12.DecodeChain(der, password)
	}
	switch {
	case errors.Is(err, pkcs12.ErrIncorrectPassword):
		return nil, r.wrongPassword()
	case err != nil && fips140.Enforced():
		return nil, errDamagedOrForbidden()
	case err != nil:
		return nil, unsupported("it is a PKCS#12 file, but not one key with its certificate under a usual cipher").
			WithHint(convert)
	}
	return private, nil
}

// countIterations adds up the iteration counts in the unencrypted parts of a
// PKCS#12 file, since the library sets no limit. The MAC and every cipher write
// theirs as an integer that follows the salt.
func countIterations(der []byte, depth int) (total int64) {
	const maxDepth = 32
	afterSalt := false
	for len(der) > 0 && depth < maxDepth {
		var value asn1.RawValue
		rest, err := asn1.Unmarshal(der, &value)
		if err != nil {
			break
		}
		der = rest
		isOctets := value.Class == asn1.ClassUniversal && value.Tag == asn1.TagOctetString
		switch {
		case value.IsCompound || isOctets: // PKCS#12 nests DER in octet strings
			total += countIterations(value.Bytes, depth+1)
		case afterSalt:
			var count int64
			_, _ = asn1.Unmarshal(value.FullBytes, &count) // anything else counts as 0
			total += min(max(count, 0), maxIterations+1)   // so that the sum cannot wrap
		}
		afterSalt = isOctets
	}
	return total
}
