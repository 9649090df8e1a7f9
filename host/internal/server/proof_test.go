package server

import (
	"encoding/base64"
	"encoding/hex"
	"testing"

	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestProofsBySignature(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	signed := r.want(200, "admin", signBlob)
	inHex := "signature=" + signed.member("signature")
	raw := testkit.Must(hex.DecodeString(signed.member("signature")))
	short := "signature_base64url=" + base64.RawURLEncoding.EncodeToString(raw)
	for _, query := range []string{inHex, short, short + "==", short + "&identity=org-blobs"} {
		if got := r.want(200, "admin", "GET /v1/audit/proof?"+query).member("seq"); got != signed.member("audit_seq") {
			t.Errorf("%s proves entry %s", query, got)
		}
	}
	for query, status := range map[string]int{
		"signature=00":            404,
		inHex + "&identity=other": 404,
		inHex + "&run_id=r":       404,
		inHex + "&run_id=":        400,
		inHex + "&runid=r":        400,
		inHex + "&seq=1":          400,
		inHex + "&" + inHex:       400,
		inHex + "&" + short:       400,
		"signature=":              400,
		"signature=xy":            400,
		"signature_base64url=*":   400,
		"signature_base64url===":  400,
		"identity=org-blobs":      400,
	} {
		r.want(status, "admin", "GET /v1/audit/proof?"+query)
	}
	r.want(401, "", "GET /v1/audit/proof?"+inHex)
}
