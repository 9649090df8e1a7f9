package awskms

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/cloudtest"
	"github.com/sealhost/sealhost/testdata/peers"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// A failure is never a no, a signature or a verdict, and never lasts.
func TestFailuresStayFailures(t *testing.T) {
	for name, test := range map[string]struct {
		fault  peers.Fault
		kind   interceptor.Kind
		phrase string
	}{
		"policy":        {peers.Fault{Code: "AccessDeniedException", Message: "not\nauthorized"}, interceptor.Denied, "not authorized"},
		"proxy's 403":   {peers.Fault{Status: 403, Body: "<html>no</html>"}, interceptor.Denied, "403"},
		"expired":       {peers.Fault{Code: "ExpiredTokenException"}, interceptor.Invalid, "expired"},
		"wrong secret":  {peers.Fault{Code: "InvalidSignatureException", Message: "x-amz-security-token:SECRET"}, interceptor.Invalid, "credentials"},
		"disabled":      {peers.Fault{Code: "DisabledException"}, interceptor.Invalid, "enable the key"},
		"outage":        {peers.Fault{Status: 500, Code: "KMSInternalException"}, interceptor.Unavailable, "KMSInternalException"},
		"proxy's 502":   {peers.Fault{Status: 502, Body: "<html>down</html>"}, interceptor.Unavailable, "502"},
		"empty success": {peers.Fault{Status: 200, Body: "{}"}, interceptor.Unavailable, "the answer"},
	} {
		t.Run(name, func(t *testing.T) {
			fake, p := start(t, "")
			pin := cloudtest.Generate(t, p, "k", interceptor.Ed25519)
			req := cloudtest.Request("k", pin, hello)
			for action, call := range map[string]func() error{
				"Sign":   func() error { _, err := p.Sign(t.Context(), req); return err },
				"Verify": func() error { _, err := cloudtest.Verify(t, p, req, hello); return err },
				"GetPublicKey": func() error {
					_, err := p.CanSign(t.Context(), &interceptor.Request{Identity: "other"})
					return err
				},
			} {
				fake.Fail(action, slices.Repeat([]peers.Fault{test.fault}, 10)...)
				cloudtest.Fails(t, call(), test.kind, test.phrase)
				fake.Fail(action)
			}
			cloudtest.Sign(t, p, pin, req)
		})
	}
}

func TestThrottling(t *testing.T) {
	fake, p := start(t, "")
	pin := cloudtest.Generate(t, p, "k", interceptor.Ed25519)
	req := cloudtest.Request("k", pin, hello)
	throttled := []peers.Fault{{Code: "ThrottlingException"}}
	fake.Fail("Sign", slices.Repeat(throttled, 5)...)
	cloudtest.Sign(t, p, pin, req)

	fake.Fail("Sign", slices.Repeat(throttled, 100)...)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	_, err := p.Sign(ctx, req)
	cloudtest.Fails(t, err, interceptor.Throttled, "quota")
	if interceptor.ProofOf(err)["request_id"] == "" {
		t.Error("the error has no request ID")
	}
}

func TestHang(t *testing.T) {
	fake, p := start(t, "")
	pin := cloudtest.Generate(t, p, "k", interceptor.Ed25519)
	fake.Fail("Sign", peers.Fault{Hang: true})
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	_, err := p.Sign(ctx, cloudtest.Request("k", pin, hello))
	cloudtest.Fails(t, err, interceptor.Unavailable, "timeout")
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
	fake.Fail("Sign")
	cloudtest.Sign(t, p, pin, cloudtest.Request("k", pin, hello))
}

func TestKeysThatCannotSign(t *testing.T) {
	fake, p := start(t, "")
	for usage, phrase := range map[string]string{"ENCRYPT_DECRYPT": "not for signing", "SIGN_VERIFY": "ECC_SECG_P256K1"} {
		body := fmt.Sprintf(`{"KeyId": %q, "KeyUsage": %q, "KeySpec": "ECC_SECG_P256K1", "PublicKey": "MAA="}`, someKey, usage)
		fake.Fail("GetPublicKey", peers.Fault{Status: 200, Body: body})
		_, err := p.CanSign(t.Context(), &interceptor.Request{Identity: "k"})
		cloudtest.Fails(t, err, interceptor.Unsupported, someKey, phrase)
	}
}

func TestRole(t *testing.T) {
	const role = "arn:aws:iam::111122223333:role/signer"
	fake, p := start(t, `{"role": "`+role+`", "external_id": "team-7"}`)
	fake.Fail("AssumeRole", peers.Fault{Status: 403, Code: "AccessDenied", Message: "not trusted"})
	_, err := publicKey(t, p, "k")
	cloudtest.Fails(t, err, interceptor.Denied, "getting AWS credentials", "not trusted")

	cloudtest.RoundTrip(t, p, "k", cloudtest.Generate(t, p, "k", interceptor.Ed25519), hello)
	assumed := fake.Calls("AssumeRole")
	if len(assumed) != 2 || assumed[1].RoleARN != role || assumed[1].ExternalID != "team-7" || fake.Calls("Sign")[0].AccessKey != peers.RoleAccessKey {
		t.Errorf("calls: %+v", fake.Calls(""))
	}
}

func TestRenewedProfileIsReadAgain(t *testing.T) {
	fake, p := start(t, `{"profile": "ci"}`)
	file := filepath.Join(t.TempDir(), "credentials")
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", file)
	_, err := publicKey(t, p, "k")
	cloudtest.Fails(t, err, interceptor.Invalid, "profile", "ci")

	testkit.WriteFile(t, file, "[ci]\r\naws_access_key_id = old\r\naws_secret_access_key = s\r\n")
	pin := cloudtest.Generate(t, p, "k", interceptor.Ed25519)
	testkit.WriteFile(t, file, "[ci]\naws_access_key_id = new\naws_secret_access_key = s\n")
	fake.Fail("Sign", peers.Fault{Code: "ExpiredTokenException"})
	cloudtest.Sign(t, p, pin, cloudtest.Request("k", pin, hello))
	if calls := fake.Calls("Sign"); len(calls) != 2 || calls[0].AccessKey != "old" || calls[1].AccessKey != "new" {
		t.Errorf("calls: %+v", calls)
	}
}

func TestMissingCredentialsAndRegion(t *testing.T) {
	_, p := start(t, "")
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	_, err := p.CanSign(t.Context(), &interceptor.Request{Identity: "k"})
	cloudtest.Fails(t, err, interceptor.Invalid, "no usable AWS credentials")

	file := filepath.Join(t.TempDir(), "config")
	testkit.WriteFile(t, file, "[default]\ncredential_process = echo SECRET\n")
	t.Setenv("AWS_CONFIG_FILE", file)
	_, err = publicKey(t, p, "k")
	cloudtest.Fails(t, err, interceptor.Invalid, "credential_process")

	t.Setenv("AWS_REGION", "")
	_, err = publicKey(t, p, "k")
	cloudtest.Fails(t, err, interceptor.Invalid, "no AWS region")
}

func TestUntrustedOrDeadEndpoint(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	_, p := start(t, fmt.Sprintf(`{"endpoint": %q}`, server.URL))
	_, err := publicKey(t, p, "k")
	cloudtest.Fails(t, err, interceptor.Invalid, "certificate", "AWS_CA_BUNDLE")
	_, p = start(t, fmt.Sprintf(`{"endpoint": "https://%s"}`, testkit.FreeAddress()))
	_, err = p.CanSign(t.Context(), &interceptor.Request{Identity: "k"})
	cloudtest.Fails(t, err, interceptor.Unavailable, "refused")
}
