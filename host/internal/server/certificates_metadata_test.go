package server

import (
	"strings"
	"testing"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestCertifySignsTheCallersMetadata(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	const certify = `POST /v1/certify {"run_id": "r", "identity": "org-key", "metadata": `
	for _, bad := range []string{`{"sealhost": "x"}`, `{"seal_hash": "x"}`, `{"": "x"}`, `{"build": 7}`, `{"a": "1", "a": "2"}`, `[]`} {
		r.want(400, "admin", certify+bad+"}")
	}
	r.want(200, "admin", certify+`{"build": "nightly-7"}}`)
	c := testkit.Must(certificate.Parse(testkit.Must(r.cli.Certificates().Read("r"))))
	if signed := string(c.Message(c.Signatures[0])); !strings.Contains(signed, `"build": "nightly-7"`) {
		t.Errorf("the pair is not in %s", signed)
	}
	wantText(t, "the verdict", r.want(200, "", "GET /v1/verify/r").member("verified"), "true")
}
