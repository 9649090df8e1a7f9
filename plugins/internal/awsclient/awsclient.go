// Package awsclient connects the plugins for AWS services: their common
// settings, the credential chain, retries, and the kinds of AWS's errors.
package awsclient

import (
	"context"
	"errors"
	"net/http"
	"regexp"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/logging"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

// idleConnections lets a busy server reuse its connections. The SDK keeps 10.
const idleConnections = 100

var regionPattern = regexp.MustCompile(`^[A-Za-z0-9-]*$`)

// Settings say where a service is and whose credentials to use. A plugin
// embeds them in its own.
type Settings struct {
	Region     string `json:"region"`
	Endpoint   string `json:"endpoint"`
	Profile    string `json:"profile"`
	Role       string `json:"role"`
	ExternalID string `json:"external_id"`
}

func (s Settings) check() error {
	if !regionPattern.MatchString(s.Region) {
		return interceptor.Errorf(interceptor.Invalid, `setting "region" is not the name of a region`).
			WithSetting("region").
			WithHint(`write it like "eu-west-2"`)
	}
	if s.Role == "" && s.ExternalID != "" {
		return interceptor.Errorf(interceptor.Invalid, `setting "external_id" needs "role"`).WithSetting("external_id").
			WithHint("name the role to assume, or remove external_id")
	}
	if role, err := arn.Parse(s.Role); s.Role != "" && (err != nil || !strings.HasPrefix(role.Resource, "role/")) {
		return interceptor.Errorf(interceptor.Invalid, `setting "role" is not the ARN of a role`).WithSetting("role").
			WithHint(`write it like "arn:aws:iam::111122223333:role/signer"`)
	}
	if s.Endpoint != "" {
		return cloud.InSetting("endpoint", cloud.CheckURL(`setting "endpoint"`, s.Endpoint))
	}
	return nil
}

// A Session makes a service's client, of type *C, on first use, and again
// after its credentials were refused or could not be had.
type Session[C any] struct {
	settings Settings
	build    func(aws.Config) *C
	http     *awshttp.BuildableClient

	mu     sync.Mutex
	client *C
}

// New checks the settings. It reads no file and opens no connection.
func New[C any](settings Settings, build func(aws.Config) *C) (*Session[C], error) {
	if err := settings.check(); err != nil {
		return nil, err
	}
	client := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
		t.MaxIdleConnsPerHost = idleConnections
	})
	return &Session[C]{settings: settings, build: build, http: client}, nil
}

// Call makes a request, and gives its error a kind and the prefix doing. If the
// credentials are refused it loads them anew and tries once more. Other retries
// are the caller's, with [cloud.Retry].
func Call[C, T any](ctx context.Context, s *Session[C], doing string, request func(*C) (T, error)) (T, error) {
	for attempt := 1; ; attempt++ {
		var result T
		client, err := s.open(ctx)
		if err != nil {
			return result, err
		}
		result, err = request(client)
		if err == nil {
			return result, nil
		}
		refused := refusedCredentials(err)
		if _, missing := errors.AsType[credentialsError](err); refused || missing {
			s.drop(client)
		}
		if attempt == 2 || !refused {
			return result, describe(doing, err)
		}
	}
}

func (s *Session[C]) open(ctx context.Context) (*C, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client != nil {
		return s.client, nil
	}
	cfg, err := config.LoadDefaultConfig(ctx,
		config.WithRegion(strings.ToLower(s.settings.Region)),
		config.WithSharedConfigProfile(s.settings.Profile),
		config.WithHTTPClient(s.http),
		config.WithLogger(logging.Nop{}),
	)
	if err != nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "loading the AWS configuration: %s",
			cloud.Line(err.Error())).
			WithHint("check the profile, the AWS_* variables and the files in ~/.aws")
	}
	if cfg.Region == "" {
		return nil, interceptor.Errorf(interceptor.Invalid, "no AWS region is set").
			WithHint("set region in the plugin's config, or AWS_REGION")
	}
	if s.settings.Role != "" {
		role := stscreds.NewAssumeRoleProvider(sts.NewFromConfig(cfg), s.settings.Role,
			func(o *stscreds.AssumeRoleOptions) {
				o.RoleSessionName = "sealhost"
				if s.settings.ExternalID != "" {
					o.ExternalID = &s.settings.ExternalID
				}
			})
		cfg.Credentials = aws.NewCredentialsCache(role)
	}
	cfg.Credentials = markedProvider{cfg.Credentials}
	// The SDK's retries sleep past a deadline, and would repeat CreateKey.
	cfg.Retryer = func() aws.Retryer { return aws.NopRetryer{} }
	s.client = s.build(cfg)
	return s.client, nil
}

func (s *Session[C]) drop(client *C) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client == client {
		s.client = nil
	}
}

// A markedProvider tells a failure to get credentials from that of a request.
type markedProvider struct{ aws.CredentialsProvider }

func (p markedProvider) Retrieve(ctx context.Context) (aws.Credentials, error) {
	credentials, err := retrieve(ctx, p.CredentialsProvider)
	if err != nil && ctx.Err() == nil {
		err = credentialsError{err}
	}
	return credentials, err
}

type credentialsError struct{ error }

func (e credentialsError) Unwrap() error { return e.error }
