package main

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// oddClaims has numbers that a float64 would change.
const oddClaims = `{"sub":"deploy","iss":"https://a.example","big":12345678901234567890123,"f":1.10,"e":1E3,"zero":-0,"s":"<é\u00e9>","secret":"SECRET"}`

func TestJWTKeepsItsClaimsAndNamesItsKey(t *testing.T) {
	t.Parallel()
	d := newLocalDesk(t)
	d.write("claims.json", "\uFEFF"+strings.ReplaceAll(oddClaims, ",", ",\r\n  "))
	for _, algorithm := range everyKind {
		identity := d.newKey(algorithm)
		var key jose.JSONWebKey
		testkit.OK(t, json.Unmarshal([]byte(d.run("key", "show", identity, "--format", "jwk")), &key))
		text := strings.TrimSuffix(d.run("jwt", "--identity", identity, "claims.json"), "\n")
		token := testkit.Must(jose.ParseSignedCompact(text, []jose.SignatureAlgorithm{jose.SignatureAlgorithm(key.Algorithm)}))
		if claims := testkit.Must(token.Verify(key)); string(claims) != oddClaims {
			t.Errorf("%s: the claims are %s", identity, claims)
		}
		d.wantSigned(identity, `jwt sub "deploy" iss "https://a.example"`)
		kid := token.Signatures[0].Header.KeyID
		if kid != key.KeyID {
			t.Errorf("%s: kid is %s, but the key is %s", identity, kid, key.KeyID)
		}
		if recorded := d.blobEntries(identity)[0].KeyID; kid != recorded {
			t.Errorf("%s: kid is %s, but the entry has %s", identity, kid, recorded)
		}
		if algorithm.IsRSA() {
			d.wantRecorded(testkit.Must(base64.RawURLEncoding.DecodeString(strings.Split(text, ".")[2])))
		}
	}
}

func TestAResultThatIsLostFailsTheCommand(t *testing.T) {
	t.Parallel()
	d := newLocalDesk(t)
	d.run("key", "generate", "k")
	d.write("claims.json", "{}")
	for _, command := range []string{"jwt -i k claims.json", "csr -i k --subject CN=a", "key show k --format pem", "key list"} {
		d.shFails("sealhost "+command+" 1< claims.json", "could not print the result") // open only for reading
	}
}

func TestJWTIsNeverSignedWithAKeyForOtherThings(t *testing.T) {
	t.Parallel()
	d := newLocalDesk(t)
	d.write("claims.json", "{}")
	d.says(exitUsage, "ML-DSA-65, which", "jwt", "-i", d.newKey(interceptor.MLDSA65), "claims.json")
	d.run("key", "generate", "release", "--usage", "certificate")
	d.says(exitFailed, "signs no blob", "jwt", "-i", "release", "claims.json")
}
