package azurekv

import (
	"context"
	"crypto/fips140"
	"crypto/tls"
	"errors"
	"net/http"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/security/keyvault/azkeys"

	"github.com/sealhost/sealhost/interceptor/keytext"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

// maxIdleConnections lets a burst of signatures keep its connections.
const maxIdleConnections = 64

// newClient sets up the SDK's default chain of credentials. The client learns
// the tenant and the token's audience from the vault's first answer, and the SDK
// refuses an audience outside the vault's own domain.
func (v *vault) newClient(context.Context) (*azkeys.Client, error) {
	transport, err := v.newTransport()
	if err != nil {
		return nil, err
	}
	// The SDK's own retries would repeat the creation of a key.
	options := azcore.ClientOptions{Retry: policy.RetryOptions{MaxRetries: -1}}
	credential, err := newCredential()
	if err != nil {
		return nil, err
	}
	options.Transport = transport
	return azkeys.NewClient(v.url.String(), markedTokens{credential}, &azkeys.ClientOptions{ClientOptions: options})
}

func newCredential() (credential azcore.TokenCredential, err error) {
	defer func() {
		// The SDK reads PKCS#12 with SHA-1, which panics under fips140=only.
		if fips140.Enforced() && recover() != nil {
			err = cloud.Invalid("the Azure credentials are stored in a way that fips140=only forbids").
				WithHint("use fips140=on, or name a PEM file in AZURE_CLIENT_CERTIFICATE_PATH")
		}
	}()
	credential, err = azidentity.NewDefaultAzureCredential(nil) // whose retries know the metadata service
	if err != nil {
		return nil, describeTokenError(err)
	}
	return credential, nil
}

// A vaultTransport sends requests, which bear the token, to the vault alone. It
// follows no redirect, and no link to a next page that is elsewhere.
type vaultTransport struct {
	vault *vault
	base  *http.Transport
}

var errElsewhere = errors.New("the answer leads out of the vault")

func (t vaultTransport) Do(req *http.Request) (*http.Response, error) {
	if !t.vault.holds(req.URL) {
		return nil, errElsewhere
	}
	return t.base.RoundTrip(req)
}

func (v *vault) newTransport() (vaultTransport, error) {
	base := http.DefaultTransport.(*http.Transport).Clone()
	base.MaxIdleConnsPerHost = maxIdleConnections
	// As the SDK's own transport has it: a dead connection is found, and Azure may renegotiate.
	base.HTTP2 = &http.HTTP2Config{SendPingTimeout: 10 * time.Second, PingTimeout: 5 * time.Second}
	base.TLSClientConfig = &tls.Config{MinVersion: tls.VersionTLS12, Renegotiation: tls.RenegotiateFreelyAsClient}
	if v.caCert != "" {
		var err error
		if base.TLSClientConfig.RootCAs, err = keytext.Authorities(v.caCert); err != nil {
			return vaultTransport{}, cloud.Invalid("reading ca_cert: %w", err).
				WithHint("give the absolute path of the authority's certificate")
		}
	}
	return vaultTransport{v, base}, nil
}

// markedTokens tells the errors of getting a token from those of the vault.
type markedTokens struct{ azcore.TokenCredential }

func (m markedTokens) GetToken(ctx context.Context, options policy.TokenRequestOptions) (azcore.AccessToken, error) {
	var token azcore.AccessToken
	var err error
	// Service Fabric and AD FS name certificates by SHA-1. Under fips140=only, that
	// would end the process.
	fips140.WithoutEnforcement(func() { token, err = m.TokenCredential.GetToken(ctx, options) })
	if err == nil {
		return token, nil
	}
	if ctx.Err() != nil {
		err = ctx.Err() // the SDK keeps only its text
	}
	return azcore.AccessToken{}, tokenError{err}
}
