package access

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"testing"
	"time"

	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestAConnectionsCheckHoldsOnlyWhileItsChainDoes(t *testing.T) {
	t.Parallel()
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	day := func(n int) time.Time { return time.Date(2030, time.January, n, 0, 0, 0, 0, time.UTC) }
	issue := func(name string, from, until int, parent *x509.Certificate) *x509.Certificate {
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: name}, NotBefore: day(from), NotAfter: day(until), IsCA: true, BasicConstraintsValid: true,
		}
		if parent == nil {
			parent = template
		}
		return testkit.Must(x509.ParseCertificate(testkit.Must(x509.CreateCertificate(rand.Reader, template, parent, key.Public(), key))))
	}
	// Each in turn is the one that is valid only from day 10 to day 20.
	for shortest, name := range []string{"root", "intermediate", "client"} {
		from, until := [3]int{1, 1, 1}, [3]int{30, 30, 30}
		from[shortest], until[shortest] = 10, 20
		root := issue("root", from[0], until[0], nil)
		intermediate := issue("intermediate", from[1], until[1], root)
		sent := []*x509.Certificate{issue("client", from[2], until[2], intermediate), intermediate}
		authorities := x509.NewCertPool()
		authorities.AddCert(root)

		var c connection
		for _, n := range []int{9, 15, 21, 15, 9} {
			if got := c.isTrusted(sent, authorities, day(n)); got != (n == 15) {
				t.Errorf("a short-lived %s, on day %d: got %t", name, n, got)
			}
		}
		if !c.isTrusted(sent[:1], authorities, day(16)) { // which a new check would refuse
			t.Error("the chain was verified again")
		}
		if c.isTrusted(sent, x509.NewCertPool(), day(16)) {
			t.Error("the check outlasted its authorities")
		}
	}
}
