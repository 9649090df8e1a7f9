package audit_test

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/json"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func FuzzParsePasskeys(f *testing.F) {
	public := testkit.Must(x509.MarshalPKIXPublicKey(ed25519.NewKeyFromSeed(make([]byte, 32)).Public()))
	file := string(testkit.Must(json.MarshalIndent(audit.PasskeyFile{Version: 1, Passkeys: []audit.Passkey{
		{PublicKey: public, Owner: audit.Owner{Caller: "lead"}, ConfirmedBy: "ops"},
	}}, "", " ")))
	for _, saved := range []string{file, "\uFEFF" + strings.ReplaceAll(file, "\n", "\r\n") + "\r\n\r\n"} {
		testkit.Must(audit.ParsePasskeys([]byte(saved)))
		f.Add([]byte(saved))
	}
	f.Add([]byte(strings.Replace(file, "ops", "", 1)))
	f.Fuzz(func(t *testing.T, data []byte) {
		passkeys, _ := audit.ParsePasskeys(data)
		for _, p := range passkeys {
			if p.ConfirmedBy == "" || p.Check(&audit.Assertion{ClientData: data, AuthenticatorData: data, Signature: data}, nil) == nil {
				t.Errorf("%+v is not confirmed, or takes anything for its signature", p)
			}
		}
	})
}
