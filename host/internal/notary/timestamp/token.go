package timestamp

import (
	"bytes"
	"crypto"
	"crypto/fips140"
	"crypto/rsa"
	"crypto/sha1" //nolint:gosec // RFC 3161 names a certificate so; nothing is signed with it
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"

	"github.com/notaryproject/tspclient-go"
)

var (
	oidPSS                  = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 1, 10}
	oidContentType          = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 3}
	oidMessageDigest        = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 4}
	oidSigningCertificate   = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 16, 2, 12}
	oidSigningCertificateV2 = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 16, 2, 47}
	oidExtKeyUsage          = asn1.ObjectIdentifier{2, 5, 29, 37}
)

// withOnlyX509 takes attribute certificates out of a token, since the library reads none.
// No signature covers the list that has them.
func withOnlyX509(token []byte) []byte {
	var whole struct {
		Type   asn1.ObjectIdentifier
		Signed struct {
			Version          int
			Digests, Content asn1.RawValue
			Certificates     []asn1.RawValue `asn1:"tag:0"`
			CRLs             asn1.RawValue   `asn1:"optional,tag:1"`
			Signers          asn1.RawValue
		} `asn1:"explicit,tag:0"`
	}
	if _, err := asn1.Unmarshal(token, &whole); err != nil {
		return token // it is not DER, or the library says what is wrong
	}
	signed := &whole.Signed
	signed.Version, signed.CRLs = 3, asn1.RawValue{}
	signed.Certificates = slices.DeleteFunc(signed.Certificates,
		func(c asn1.RawValue) bool { return c.Class != asn1.ClassUniversal })
	plain, _ := asn1.Marshal(whole) // without it, the library finds no token
	return plain
}

// signerOf returns the certificate that a token names. The library knows only the form of RFC 5816,
// but many authorities still send that of RFC 3161, as does openssl 3.0 by default.
func signerOf(token *tspclient.SignedToken) (*x509.Certificate, error) {
	info := &token.SignerInfos[0]
	if info.SignedAttributes.Get(oidSigningCertificateV2, new(asn1.RawValue)) == nil {
		return token.SigningCertificate(info)
	}
	var named struct{ Certificates []struct{ Hash []byte } }
	if info.SignedAttributes.Get(oidSigningCertificate, &named) != nil || len(named.Certificates) == 0 {
		return nil, errors.New("it does not name its certificate")
	}
	if fips140.Enforced() {
		return nil, errors.New("it names its certificate by SHA-1, which fips140=only forbids; " +
			"use fips140=on, or an authority that follows RFC 5816")
	}
	for _, c := range token.Certificates {
		if sum := sha1.Sum(c.Raw); bytes.Equal(sum[:], named.Certificates[0].Hash) { //nolint:gosec // see the import
			return c, nil
		}
	}
	return nil, errors.New("it does not have the certificate that it names")
}

// verifyToken returns the certificate that signed the token.
func verifyToken(token *tspclient.SignedToken, opts x509.VerifyOptions) (*x509.Certificate, error) {
	if len(token.SignerInfos) != 1 {
		return nil, fmt.Errorf("it has %d signatures, and must have one", len(token.SignerInfos))
	}
	info := token.SignerInfos[0]
	signer, err := signerOf(token)
	if err != nil {
		return nil, err
	}
	if !onlyForTimeStamping(signer) {
		return nil, errors.New("its certificate must have timeStamping as its one extended key usage, marked critical")
	}
	opts.Intermediates = poolOf(token.Certificates)
	if _, err := signer.Verify(opts); err != nil {
		return nil, err
	}
	hash, algorithm := algorithmsOf(info.DigestAlgorithm, signer)
	if algorithm == x509.UnknownSignatureAlgorithm {
		return nil, errors.New("it is not signed with RSA or ECDSA over SHA-2")
	}
	signed, err := asn1.MarshalWithParams(info.SignedAttributes, "set")
	if err != nil {
		return nil, err
	}
	if key, isRSA := signer.PublicKey.(*rsa.PublicKey); isRSA && info.SignatureAlgorithm.Algorithm.Equal(oidPSS) {
		h := hash.New()
		h.Write(signed)
		err = rsa.VerifyPSS(key, hash, h.Sum(nil), info.Signature, nil) // with a salt of any length
	} else {
		err = signer.CheckSignature(algorithm, signed, info.Signature)
	}
	if err != nil {
		return nil, err
	}
	var contentType asn1.ObjectIdentifier
	if info.SignedAttributes.Get(oidContentType, &contentType) != nil || !contentType.Equal(token.ContentType) {
		return nil, errors.New("its signature is for another kind of content")
	}
	var digest []byte
	content := hash.New()
	content.Write(token.Content)
	if info.SignedAttributes.Get(oidMessageDigest, &digest) != nil || !bytes.Equal(digest, content.Sum(nil)) {
		return nil, errors.New("its signature is for other content")
	}
	return signer, nil
}

func onlyForTimeStamping(c *x509.Certificate) bool {
	critical := slices.ContainsFunc(c.Extensions,
		func(e pkix.Extension) bool { return e.Id.Equal(oidExtKeyUsage) && e.Critical })
	return critical && len(c.UnknownExtKeyUsage) == 0 &&
		slices.Equal(c.ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageTimeStamping})
}

// algorithmsOf returns how a certificate's key signs with a digest.
func algorithmsOf(digest pkix.AlgorithmIdentifier, signer *x509.Certificate) (crypto.Hash, x509.SignatureAlgorithm) {
	for _, known := range []struct {
		oid        string
		hash       crypto.Hash
		rsa, ecdsa x509.SignatureAlgorithm
	}{
		{"2.16.840.1.101.3.4.2.1", crypto.SHA256, x509.SHA256WithRSA, x509.ECDSAWithSHA256},
		{"2.16.840.1.101.3.4.2.2", crypto.SHA384, x509.SHA384WithRSA, x509.ECDSAWithSHA384},
		{"2.16.840.1.101.3.4.2.3", crypto.SHA512, x509.SHA512WithRSA, x509.ECDSAWithSHA512},
	} {
		switch {
		case known.oid != digest.Algorithm.String():
		case signer.PublicKeyAlgorithm == x509.RSA:
			return known.hash, known.rsa
		case signer.PublicKeyAlgorithm == x509.ECDSA:
			return known.hash, known.ecdsa
		}
	}
	return 0, x509.UnknownSignatureAlgorithm
}
