package host_test

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"os"
	"time"

	"github.com/sealhost/sealhost/host"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/pem"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func ExampleHost_Signer() {
	ctx := context.Background()
	root := must(os.MkdirTemp("", "example"))
	defer os.RemoveAll(root)
	h := must(host.New(host.Options{Root: root}))
	defer h.Close()
	// A real program gives Options.Config, which names its HSM or its server.
	if err := h.Register("files", pem.New(root), "root-ca"); err != nil {
		panic(err)
	}
	must(h.GenerateKey(ctx, "root-ca", host.KeyOptions{Algorithm: interceptor.ECDSAP384}))

	signer := must(h.Signer(ctx, "root-ca", "the certificate of Example Root"))
	template := &x509.Certificate{
		Subject:            pkix.Name{CommonName: "Example Root"},
		NotBefore:          time.Now(),
		NotAfter:           time.Now().AddDate(10, 0, 0),
		KeyUsage:           x509.KeyUsageCertSign,
		SignatureAlgorithm: signer.Algorithm().X509(),

		IsCA: true, BasicConstraintsValid: true,
	}
	der := must(x509.CreateCertificate(rand.Reader, template, template, signer.Public(), signer))

	cert := must(x509.ParseCertificate(der))
	fmt.Println(cert.Subject, cert.SignatureAlgorithm, cert.CheckSignatureFrom(cert))
	lines := must(h.Entries(ctx, 0, 10))
	entry := must(audit.ParseEntry(lines[len(lines)-1]))
	fmt.Printf("%s: %s, on record: %v\n", entry.Purpose, entry.Subject, entry.Records(cert.Signature))
	// Output:
	// CN=Example Root ECDSA-SHA384 <nil>
	// blob: the certificate of Example Root, on record: true
}
