package remote

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/cloudtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// selfSigned returns a file that has a certificate and its key.
func selfSigned(t *testing.T, name string) string {
	public, key, err := ed25519.GenerateKey(nil)
	testkit.OK(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: testkit.Must(x509.CreateCertificate(rand.Reader, template, template, public, key))})
	text = append(text, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: testkit.Must(x509.MarshalPKCS8PrivateKey(key))})...)
	path := filepath.Join(t.TempDir(), name+".pem")
	testkit.WriteFile(t, path, string(text))
	return path
}

func TestTLS(t *testing.T) {
	t.Parallel()
	own, builder := selfSigned(t, "server"), selfSigned(t, "builder")
	c := newCentral(t, fmt.Sprintf("tls_cert = %q\ntls_key = %[1]q\nclient_ca = %q\n"+
		"[[server.caller]]\nname = \"builder\"\nclient_name = \"builder\"\nidentities = [\"key\"]\nactions = [\"sign\"]", own, builder))
	ctx, url := t.Context(), "https://"+c.address
	as := func(client string) *Interceptor {
		return connect(t, url, fmt.Sprintf(`, "ca_cert": %q, "client_cert": %q, "client_key": %[2]q`, own, client))
	}
	cloudtest.Fails(t, c.sign(ctx, connect(t, url, "")), interceptor.Invalid, "certificate", "ca_cert")
	cloudtest.Fails(t, c.sign(ctx, as(selfSigned(t, "stranger"))), interceptor.Invalid, "does not know this caller")
	testkit.OK(t, c.sign(ctx, as(builder)))

	// A file that comes late, as from a secrets agent, needs no restart.
	late := filepath.Join(t.TempDir(), "late.pem")
	p := as(late)
	cloudtest.Fails(t, c.sign(ctx, p), interceptor.Invalid, "client_cert")
	testkit.OK(t, os.Rename(builder, late))
	testkit.OK(t, c.sign(ctx, p))
}
