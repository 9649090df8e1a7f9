package format

import (
	"crypto/x509/pkix"
	"encoding/asn1"
	"testing"

	"github.com/sealhost/sealhost/testdata/testkit"
)

// reread returns a name as the standard library prints its DER.
func reread(t *testing.T, name pkix.RDNSequence) string {
	var read pkix.RDNSequence
	_, err := asn1.Unmarshal(testkit.Must(asn1.Marshal(name)), &read)
	testkit.OK(t, err)
	return read.String()
}

func TestParseName(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		`CN=a,O=b,C=US`:         `CN=a,O=b,C=US`,
		` cn = a b , o = c `:    `CN=a b,O=c`,
		`/C=US/O=b, c/CN=a\/d`:  `CN=a/d,O=b\, c,C=US`,
		`CN=a\,b\\,O=\C3\A9\ `:  `CN=a\,b\\,O=é\ `,
		`/O=a;b/CN=\41/`:        `CN=41,O=a\;b`,
		`CN=\#1 \"a\" #2`:       `CN=\#1 \"a\" #2`,
		`CN=a+OU=b,O=c\+\+`:     `CN=a+OU=b,O=c\+\+`,
		`CN=https://a.example/`: `CN=https://a.example/`,
	} {
		if got := reread(t, testkit.Must(ParseName(text))); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
	for text, want := range map[string]string{
		`a.example`: "not NAME=VALUE", `O=Acme, Inc.`: "takes a backslash", `CN=`: "is empty", `XX=a`: "not one of", `C=USA`: "two capital",
		`CN="a"`: "takes a backslash", `CN=a;O=b`: "takes a backslash", `CN=#0401`: "takes a backslash", `CN=CORP\user`: "write it twice",
		`/`: "not NAME=VALUE", `CN=a,`: "not NAME=VALUE",
		`CN=a\`: "ends with", `CN=a\00`: "control", `CN=\ff`: "UTF-8", `DC=é`: "does not allow", `SERIALNUMBER=a_b`: "does not allow",
	} {
		_, err := ParseName(text)
		if err == nil {
			t.Fatalf("%s is accepted", text)
		}
		testkit.ErrorHas(t, err, want)
	}
}

func FuzzParseName(f *testing.F) {
	f.Add(`CN=a\,b+OU=\C3\A9,C=US`)
	f.Add(`/DC=example/emailAddress=a@b`)
	f.Fuzz(func(t *testing.T, text string) {
		if name, err := ParseName(text); err == nil && reread(t, name) == "" {
			t.Error("the name is empty")
		}
	})
}
