// Package awsclient connects the plugins for AWS services: their common
// settings, the credential chain, retries, and the kinds of AWS's errors.
package awsclient

import (
	"context"
	"net/http"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/logging"

	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

// idleConnections lets a busy server reuse its connections. The SDK keeps 10.
const idleConnections = 100

var regionPattern = regexp.MustCompile(`^[A-Za-z0-9-]*$`)

// Settings say where a service is and whose credentials to use. A plugin
// embeds them in its own.
type Settings struct {
	// Region is by default `AWS_REGION`, or the profile's. A key's ARN outranks it.
	Region string `json:"region"`
	// Endpoint is the URL of a VPC endpoint or another server. For STS, set `AWS_ENDPOINT_URL_STS`.
	Endpoint string `json:"endpoint"`
	// Profile is one in `~/.aws`, by default `AWS_PROFILE`. It outranks access keys in the environment.
	Profile string `json:"profile"`
	// Role is the ARN of one to assume, under the session name `sealhost`.
	Role string `json:"role"`
	// ExternalID is that role's.
	ExternalID string `json:"external_id"`
}

func (s Settings) check() error {
	if !regionPattern.MatchString(s.Region) {
		return cloud.Invalid(`setting "region" is not the name of a region`).WithSetting("region").
			WithHint(`write it like "eu-west-2"`)
	}
	if s.Role == "" && s.ExternalID != "" {
		return cloud.Invalid(`setting "external_id" needs "role"`).WithSetting("external_id").
			WithHint("name the role to assume, or remove external_id")
	}
	if role, err := arn.Parse(s.Role); s.Role != "" && (err != nil || !strings.HasPrefix(role.Resource, "role/")) {
		return cloud.Invalid(`setting "role" is not the ARN of a role`).WithSetting("role").
			WithHint(`write it like "arn:aws:iam::111122223333:role/signer"`)
	}
	if s.Endpoint != "" {
		return cloud.InSetting("endpoint", cloud.CheckURL(`setting "endpoint"`, s.Endpoint))
	}
	return nil
}

// New checks the settings, and returns a service's client that is made on first
// use. It reads no file and opens no connection.
func New[C any](s Settings, build func(aws.Config) *C) (*cloud.Lazy[C], error) {
	client := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
		t.MaxIdleConnsPerHost = idleConnections
	})
	open := func(ctx context.Context) (*C, error) {
		cfg, err := s.load(ctx, client)
		if err != nil {
			return nil, err
		}
		return build(cfg), nil
	}
	return &cloud.Lazy[C]{Open: open, Describe: describe}, s.check()
}

func (s Settings) load(ctx context.Context, client config.HTTPClient) (aws.Config, error) {
	cfg, err := config.LoadDefaultConfig(ctx,
		config.WithRegion(strings.ToLower(s.Region)),
		config.WithSharedConfigProfile(s.Profile),
		config.WithHTTPClient(client),
		config.WithLogger(logging.Nop{}),
	)
	if err != nil {
		return cfg, cloud.Invalid("loading the AWS configuration: %s", cloud.Line(err.Error())).
			WithHint("check the profile, the AWS_* variables and the files in ~/.aws")
	}
	if cfg.Region == "" {
		return cfg, cloud.Invalid("no AWS region is set").
			WithHint("set region in the plugin's config, or AWS_REGION")
	}
	if s.Role != "" {
		role := stscreds.NewAssumeRoleProvider(sts.NewFromConfig(cfg), s.Role,
			func(o *stscreds.AssumeRoleOptions) {
				o.RoleSessionName = "sealhost"
				if s.ExternalID != "" {
					o.ExternalID = &s.ExternalID
				}
			})
		cfg.Credentials = aws.NewCredentialsCache(role)
	}
	cfg.Credentials = markedProvider{cfg.Credentials}
	// The SDK's retries sleep past a deadline, and would repeat CreateKey.
	cfg.Retryer = func() aws.Retryer { return aws.NopRetryer{} }
	return cfg, nil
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
