package timestamp

import (
	"bytes"
	"context"
	"crypto"
	"crypto/fips140"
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
	oidContentType          = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 3}
	oidMessageDigest        = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 4}
	oidSigningCertificate   = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 16, 2, 12}
	oidSigningCertificateV2 = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 16, 2, 47}
	oidExtKeyUsage          = asn1.ObjectIdentifier{2, 5, 29, 37}
)

// verifyToken returns the certificate that signed the token.
func verifyToken(
	ctx context.Context, token *tspclient.SignedToken, opts x509.VerifyOptions,
) (*x509.Certificate, error) {
	if len(token.SignerInfos) != 1 {
		return nil, fmt.Errorf("it has %d signatures, and must have one", len(token.SignerInfos))
	}
	var named asn1.RawValue
	if token.SignerInfos[0].SignedAttributes.Get(oidSigningCertificateV2, &named) != nil {
		return verifyFirstForm(token, opts)
	}
	chain, err := token.Verify(ctx, opts)
	if err != nil {
		return nil, err
	}
	return chain[0], nil
}

// verifyFirstForm verifies a token that names its certificate as RFC 3161 first
// had it. The library knows only the later form of RFC 5816, but many authorities
// still send this one, as does openssl 3.0 by default.
func verifyFirstForm(token *tspclient.SignedToken, opts x509.VerifyOptions) (*x509.Certificate, error) {
	info := token.SignerInfos[0]
	var named struct{ Certificates []struct{ Hash []byte } }
	if info.SignedAttributes.Get(oidSigningCertificate, &named) != nil || len(named.Certificates) == 0 {
		return nil, errors.New("it does not name its certificate")
	}
	if fips140.Enforced() {
		return nil, errors.New("it names its certificate by SHA-1, which fips140=only forbids; " +
			"use fips140=on, or an authority that follows RFC 5816")
	}
	i := slices.IndexFunc(token.Certificates, func(c *x509.Certificate) bool {
		sum := sha1.Sum(c.Raw) //nolint:gosec // see the import
		return bytes.Equal(sum[:], named.Certificates[0].Hash)
	})
	if i < 0 {
		return nil, errors.New("it does not have the certificate that it names")
	}
	signer := token.Certificates[i]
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
	if err := signer.CheckSignature(algorithm, signed, info.Signature); err != nil {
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
