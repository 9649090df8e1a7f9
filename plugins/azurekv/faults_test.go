package azurekv

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/cloudtest"
	"github.com/sealhost/sealhost/testdata/clouds"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestRefusals(t *testing.T) {
	later := clouds.AzureError(429, "Throttled", "", "too many")
	later.Header = http.Header{"Retry-After": {"3600"}}
	for name, c := range map[string]struct {
		fault  clouds.Fault
		kind   interceptor.Kind
		phrase string
		calls  int
	}{
		"role":         {clouds.AzureError(403, "Forbidden", "ForbiddenByRbac", "not\nallowed"), interceptor.Denied, "ForbiddenByRbac: not allowed", 1},
		"network":      {clouds.AzureError(403, "Forbidden", "ForbiddenByConnection", "public access is disabled"), interceptor.Denied, "firewall", 1},
		"expired":      {clouds.AzureError(403, "Forbidden", "", "sign is not allowed on an expired key"), interceptor.Invalid, "dates", 1},
		"token":        {clouds.AzureError(401, "Unauthorized", "", clouds.Token), interceptor.Invalid, "have expired", 1},
		"throttled":    {later, interceptor.Throttled, "too many", 1},
		"outage":       {clouds.AzureError(503, "ServiceUnavailable", "", "down"), interceptor.Unavailable, "down", 4},
		"proxy's page": {clouds.Fault{Status: 404, Body: "<p>SECRET"}, interceptor.Invalid, "HTTP 404", 1},
		"redirect":     {clouds.Fault{Status: 307, Header: http.Header{"Location": {"/keys/k"}}}, interceptor.Invalid, "HTTP 307", 1},
		"other key":    {clouds.Replace("/keys/k/", "/keys/j/"), interceptor.Unavailable, "no signature by", 1},
		"long":         {clouds.Replace(`"value":"`, `"value":"AAAA`), interceptor.Unavailable, "no signature by", 1},
		"empty":        {clouds.Fault{Status: 200, Body: "{}"}, interceptor.Unavailable, "no signature by", 1},
	} {
		t.Run(name, func(t *testing.T) {
			fake, p := start(t, "")
			pin := cloudtest.Generate(t, p, "k", interceptor.ECDSAP256)
			fake.Fail("Sign", slices.Repeat([]clouds.Fault{c.fault}, 9)...)
			_, err := p.Sign(t.Context(), cloudtest.Request("k", pin, message))
			cloudtest.Fails(t, err, c.kind, c.phrase)
			if n := fake.Calls("Sign"); n != c.calls {
				t.Errorf("it made %d calls, want %d", n, c.calls)
			}
			if c.kind == interceptor.Denied && interceptor.ProofOf(err)["request_id"] != "Sign-1" {
				t.Errorf("the refusal has the proof %v", interceptor.ProofOf(err))
			}
		})
	}
}

func TestALostAnswerMakesNoSecondVersion(t *testing.T) {
	fake, p := start(t, "")
	fake.Fail("CreateKey", clouds.AzureError(429, "Throttled", "", "too many"), clouds.Fault{Status: http.StatusBadGateway, Applied: true})
	_, err := generate(t, p, interceptor.GenerateRequest{Algorithm: interceptor.ECDSAP256})
	cloudtest.Fails(t, err, interceptor.Unavailable, "may exist", "sealhost key pin k")
	wantVersions(t, fake, "k", "EC P-256")
}

func TestNoKeyIsMadeUnlessTheNameIsKnownToBeFree(t *testing.T) {
	fake, p := start(t, "")
	fake.Fail("GetKey", clouds.AzureError(403, "Forbidden", "ForbiddenByPolicy", "no get"))
	_, err := generate(t, p, interceptor.GenerateRequest{Algorithm: interceptor.ECDSAP256})
	cloudtest.Fails(t, err, interceptor.Denied, "no get")
	wantVersions(t, fake, "k")
}

func TestTheTokenIsOnlyForTheVault(t *testing.T) {
	fake, p := start(t, "")
	fake.AddVersion("k", p256)
	fake.Fail("Challenge", clouds.AzureChallenge("https://other.invalid"))
	_, err := current(t, p)
	cloudtest.Fails(t, err, interceptor.Invalid, "another domain")
	if n := fake.Calls("Token"); n != 0 {
		t.Errorf("%d tokens were fetched for another audience", n)
	}

	pin := testkit.Must(current(t, p))
	fake.AddVersion("k", p256)
	other := clouds.StartAzure(t)
	fake.Fail("GetKeyVersions", clouds.Replace("null", `"`+other.Endpoint+`/keys/k/versions"`))
	_, err = restart(t, fake, "").Sign(t.Context(), cloudtest.Request("k", pin, message))
	cloudtest.Fails(t, err, interceptor.Invalid, "out of the vault")
	if n := other.Calls(""); n != 0 {
		t.Errorf("another server got %d calls", n)
	}
}

func TestCredentials(t *testing.T) {
	fake, p := start(t, "")
	fake.AddVersion("k", p256)
	if n := fake.Calls(""); n != 0 {
		t.Errorf("Configure made %d calls", n)
	}
	fails := func(kind interceptor.Kind, phrases ...string) {
		t.Helper()
		_, err := current(t, p)
		cloudtest.Fails(t, err, kind, phrases...)
	}
	// This source fails before it reaches for any server.
	t.Setenv("AZURE_TOKEN_CREDENTIALS", "EnvironmentCredential")
	fails(interceptor.Invalid, "no usable Azure credentials", "AZURE_TENANT_ID")
	t.Setenv("AZURE_TENANT_ID", "tenant")
	t.Setenv("AZURE_CLIENT_CERTIFICATE_PATH", "-----BEGIN PRIVATE KEY-----\nSECRET\n")
	fails(interceptor.Invalid, "$AZURE_CLIENT_CERTIFICATE_PATH")

	t.Setenv("AZURE_TOKEN_CREDENTIALS", "ManagedIdentityCredential")
	fake.Fail("Token", clouds.Fault{Status: http.StatusUnauthorized, Body: `{"error_codes": [7000215], "error_description": "SECRET"}`})
	fails(interceptor.Invalid, "AADSTS7000215")

	// Renewed credentials need no restart, and an outage of their source is retried.
	fake.Fail("Token", clouds.Fault{Status: http.StatusServiceUnavailable})
	testkit.Must(current(t, p))
}

func TestAVaultThatIsNotTrusted(t *testing.T) {
	fake, _ := start(t, "")
	_, err := current(t, cloudtest.Configure(t, New(), fmt.Sprintf(`{"url": %q}`, fake.Endpoint)))
	cloudtest.Fails(t, err, interceptor.Invalid, "ca_cert")
	_, err = current(t, cloudtest.Configure(t, New(), fmt.Sprintf(`{"url": %q, "ca_cert": %q}`, fake.Endpoint, fake.CACert+".gone")))
	cloudtest.Fails(t, err, interceptor.Invalid, "reading ca_cert")
}

// The SDK has that service's address built in, so the answer is made here.
func TestAPassingFaultOfTheMetadataService(t *testing.T) {
	for _, status := range []int{http.StatusNotFound, http.StatusGone} {
		answer := &http.Response{StatusCode: status, Request: &http.Request{Header: http.Header{"Metadata": {"true"}}}}
		cloudtest.Fails(t, describeTokenError(&azidentity.AuthenticationFailedError{RawResponse: answer}), interceptor.Unavailable, "HTTP 4")
	}
}

func TestTheTransportIsAsTheSDKHasIt(t *testing.T) {
	base := testkit.Must(new(vault).newTransport()).base
	if base.HTTP2.SendPingTimeout == 0 || base.TLSClientConfig.Renegotiation != tls.RenegotiateFreelyAsClient {
		t.Error("it sends no pings, or does not renegotiate")
	}
}
