package vouchers

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha1" //nolint:gosec // the first form of RFC 3161 names a certificate so
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/notaryproject/tspclient-go"

	"github.com/sealhost/sealhost/testdata/testkit"
)

// An Authority answers the requests of RFC 3161.
type Authority struct {
	Service
	// Root is the file of its root certificate.
	Root string

	key         crypto.Signer
	certificate *x509.Certificate
}

// AuthorityOptions make a fake authority differ from a good one of today.
type AuthorityOptions struct {
	// FirstForm names the certificate as before RFC 5816.
	FirstForm bool
	// PSS has it sign with RSA-PSS, and send an attribute certificate along.
	PSS bool
	// Certificate changes its certificate, and Info each stamp, before it is signed.
	Certificate func(*x509.Certificate)
	Info        func(*tspclient.TSTInfo)
}

// StartAuthority returns a fake, with a root of its own.
func StartAuthority(t testing.TB, opts AuthorityOptions) *Authority {
	a := newAuthority(t, opts.Certificate, opts.PSS)
	a.start(t, func(w http.ResponseWriter, r *http.Request) {
		var request tspclient.Request
		if query, _ := io.ReadAll(r.Body); request.UnmarshalBinary(query) != nil || r.Header.Get("Content-Type") != "application/timestamp-query" {
			http.Error(w, "malformed", http.StatusBadRequest)
			return
		}
		info := tspclient.TSTInfo{
			Version: 1, Policy: oid{1, 2, 3}, MessageImprint: request.MessageImprint, SerialNumber: big.NewInt(time.Now().UnixNano()),
			GenTime: time.Now().UTC().Truncate(time.Second), Accuracy: tspclient.Accuracy{Seconds: 1}, Nonce: request.Nonce,
		}
		if opts.Info != nil {
			opts.Info(&info)
		}
		w.Header().Set("Content-Type", "application/timestamp-reply")
		_, _ = w.Write(a.reply(der(info), opts.FirstForm))
	})
	return a
}

// Settings returns its table for a configuration.
func (a *Authority) Settings() string {
	return fmt.Sprintf("[audit.timestamp]\nurl = %q\nca_cert = %q", a.URL, a.Root)
}

type oid = asn1.ObjectIdentifier

func newAuthority(t testing.TB, change func(*x509.Certificate), isPSS bool) *Authority {
	newKey := func() *ecdsa.PrivateKey { return testkit.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }
	from, until := time.Now().AddDate(-10, 0, 0), time.Now().AddDate(1, 0, 0)
	root, rootKey := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: "test root"}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, newKey()
	leaf := &x509.Certificate{
		SerialNumber: big.NewInt(2), Subject: pkix.Name{CommonName: "test authority"}, NotBefore: from, NotAfter: until,
		KeyUsage:        x509.KeyUsageDigitalSignature,
		ExtraExtensions: []pkix.Extension{{Id: oid{2, 5, 29, 37}, Critical: true, Value: der([]oid{{1, 3, 6, 1, 5, 5, 7, 3, 8}})}},
	}
	if change != nil {
		change(leaf)
	}
	a := &Authority{Root: filepath.Join(t.TempDir(), "root.pem"), key: newKey()}
	if isPSS {
		a.key = testkit.Must(rsa.GenerateKey(rand.Reader, 2048))
	}
	writePEM(t, a.Root, "CERTIFICATE", testkit.Must(x509.CreateCertificate(rand.Reader, root, root, rootKey.Public(), rootKey)))
	a.certificate = testkit.Must(x509.ParseCertificate(testkit.Must(x509.CreateCertificate(rand.Reader, leaf, root, a.key.Public(), rootKey))))
	return a
}

func writePEM(t testing.TB, path, kind string, data []byte) {
	testkit.WriteFile(t, path, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: data})))
}

func der[T any](v T) []byte { return testkit.Must(asn1.Marshal(v)) }

// wrap returns a constructed value of the given class and tag.
func wrap(class, tag int, parts ...[]byte) []byte {
	v := asn1.RawValue{Class: class, Tag: tag, IsCompound: true}
	for _, part := range parts {
		v.Bytes = append(v.Bytes, part...)
	}
	return der(v)
}

func sequence(parts ...[]byte) []byte { return wrap(asn1.ClassUniversal, asn1.TagSequence, parts...) }
func set(parts ...[]byte) []byte      { return wrap(asn1.ClassUniversal, asn1.TagSet, parts...) }
func tagged(parts ...[]byte) []byte   { return wrap(asn1.ClassContextSpecific, 0, parts...) }

// reply returns a TimeStampResp around the signed data of RFC 5652.
func (a *Authority) reply(info []byte, firstForm bool) []byte {
	pkcs9 := func(arcs ...int) []byte { return der(append(oid{1, 2, 840, 113549, 1, 9}, arcs...)) }
	tstInfo, sha256ID := pkcs9(16, 1, 4), sequence(der(oid{2, 16, 840, 1, 101, 3, 4, 2, 1}))
	infoSum, newSum, oldSum := sha256.Sum256(info), sha256.Sum256(a.certificate.Raw), sha1.Sum(a.certificate.Raw) //nolint:gosec // see the import
	naming := func(arc int, sum []byte) []byte {
		return sequence(pkcs9(16, 2, arc), set(sequence(sequence(sequence(der(sum))))))
	}
	contentType, digest := sequence(pkcs9(3), set(tstInfo)), sequence(pkcs9(4), set(der(infoSum[:])))
	// A set is sorted by its encodings, which here is by length.
	attributes := [][]byte{contentType, digest, naming(47, newSum[:])}
	if firstForm {
		attributes = [][]byte{contentType, naming(12, oldSum[:]), digest}
	}
	signed := sha256.Sum256(set(attributes...))
	algorithm, version, certificates := oid{1, 2, 840, 10045, 4, 3, 2}, 3, [][]byte{a.certificate.Raw}
	var how crypto.SignerOpts = crypto.SHA256
	if _, isPSS := a.key.(*rsa.PrivateKey); isPSS {
		algorithm, version, how = oid{1, 2, 840, 113549, 1, 1, 10}, 4, &rsa.PSSOptions{Hash: crypto.SHA256}
		certificates = append(certificates, wrap(asn1.ClassContextSpecific, 2, sequence(der(1))))
	}
	signer := sequence(der(1), sequence(a.certificate.RawIssuer, der(a.certificate.SerialNumber)), sha256ID, tagged(attributes...),
		sequence(der(algorithm)), der(testkit.Must(a.key.Sign(rand.Reader, signed[:], how))))
	signedData := sequence(der(version), set(sha256ID), sequence(tstInfo, tagged(der(info))), tagged(certificates...), set(signer))
	return sequence(sequence(der(0)), sequence(der(oid{1, 2, 840, 113549, 1, 7, 2}), tagged(signedData)))
}
