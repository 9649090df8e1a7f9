package gcpkms

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"strings"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"
	kms "cloud.google.com/go/kms/apiv1"
	"google.golang.org/api/option"

	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

// newClient finds the Application Default Credentials. The client speaks REST,
// which passes through any HTTPS proxy and holds nothing that must be closed.
func (s *settings) newClient(context.Context) (*kms.KeyManagementClient, error) {
	// The SDK's debug log, which a variable turns on, prints tokens.
	silent := slog.New(slog.DiscardHandler)
	found, err := credentials.DetectDefault(&credentials.DetectOptions{Scopes: kms.DefaultAuthScopes(), Logger: silent})
	if file, ok := errors.AsType[*fs.PathError](err); ok {
		// The path is not quoted: people put the key itself into the variable.
		return nil, cloud.Invalid("reading the file that GOOGLE_APPLICATION_CREDENTIALS names: %w", file.Err).
			WithHint("set it to the absolute path of a credentials file, not to the file's content")
	}
	if err != nil {
		return nil, cloud.Invalid("found no usable Google credentials: %s", cloud.Line(err.Error())).
			WithHint(credentialsHint)
	}
	found.TokenProvider = markedTokens{found.TokenProvider}
	options := []option.ClientOption{
		option.WithAuthCredentials(found), option.WithLogger(silent), option.WithTelemetryDisabled(),
	}
	if s.Endpoint != "" {
		options = append(options, option.WithEndpoint(strings.TrimSuffix(s.Endpoint, "/")))
	}
	client, err := kms.NewKeyManagementRESTClient(context.Background(), options...)
	if err != nil {
		return nil, cloud.Invalid("setting up the client of Cloud KMS: %s", cloud.Line(err.Error())).
			WithHint("check the GOOGLE_* variables")
	}
	// The SDK's own retries would hide an outage until the deadline.
	*client.CallOptions = kms.KeyManagementCallOptions{}
	return client, nil
}

// markedTokens tells the errors of getting a token from those of Cloud KMS.
type markedTokens struct{ auth.TokenProvider }

func (m markedTokens) Token(ctx context.Context) (*auth.Token, error) {
	token, err := m.TokenProvider.Token(ctx)
	if err != nil {
		return nil, tokenError{err}
	}
	return token, nil
}
