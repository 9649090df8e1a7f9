// Package s3 is the sink that mirrors the audit chain to an S3 bucket under
// Object Lock.
//
// The lock protects a version and not a key: whoever may write to the bucket
// can hide an object behind a delete marker or a newer version. So this package
// reads only by version, and its listings show all versions and markers.
package s3

import (
	"context"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/awsclient"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

// S3's own limits.
const (
	maxRetainDays = 36500
	maxKey        = 1024
	maxPage       = 1000
)

var (
	bucketPattern  = regexp.MustCompile(`^([\w.-]{3,255}|arn:[\w.:/-]+)$`)
	segmentPattern = regexp.MustCompile(`^[\w.-]+$`)
)

type settings struct {
	awsclient.Settings
	// Bucket is the name of one with Object Lock. It is required.
	Bucket string `json:"bucket"`
	// PathStyle puts the bucket in the URL's path, as MinIO usually needs.
	PathStyle bool `json:"path_style"`
	// Prefix is a folder in the bucket.
	Prefix string `json:"prefix"`
	// Mode is required: `COMPLIANCE`, which nobody can lift, or `GOVERNANCE`, which `s3:BypassGovernanceRetention`
	// lifts.
	Mode string `json:"mode"`
	// RetainDays is how long each object is locked, from 1 to 36,500. It is required.
	RetainDays int `json:"retain_days"`
}

// A Sink stores objects in one bucket. It must be configured before use.
type Sink struct {
	bucket     string
	prefix     string // empty, or ending in a slash
	mode       types.ObjectLockMode
	retainDays int
	pageSize   int32
	client     *cloud.Lazy[s3.Client]
	locked     atomic.Bool // Object Lock was seen, and S3 never turns it off
}

// New returns a sink that is not yet configured.
func New() *Sink { return &Sink{pageSize: maxPage} }

// Configure implements [interceptor.Configurer].
func (s *Sink) Configure(_ context.Context, req *interceptor.ConfigureRequest) error {
	var c settings
	err := req.Decode(&c)
	if err != nil {
		return err
	}
	s.bucket, s.retainDays = c.Bucket, c.RetainDays
	s.mode, s.prefix = types.ObjectLockMode(strings.ToUpper(c.Mode)), strings.Trim(c.Prefix, "/")
	// A lock cannot be undone, so its mode and length have no defaults.
	switch {
	case !bucketPattern.MatchString(s.bucket):
		return cloud.Invalid(`setting "bucket" must be the name of a bucket`).WithSetting("bucket").
			WithHint(`write the bare name, without "s3://"; a folder goes in prefix`)
	case s.mode != types.ObjectLockModeCompliance && s.mode != types.ObjectLockModeGovernance:
		return cloud.Invalid(`setting "mode" must be COMPLIANCE or GOVERNANCE`).WithSetting("mode").
			WithHint("nobody can lift a COMPLIANCE lock; a privileged user can lift a GOVERNANCE lock")
	case s.retainDays < 1 || s.retainDays > maxRetainDays:
		return cloud.Invalid(`setting "retain_days" must be from 1 to %d`, maxRetainDays).WithSetting("retain_days").
			WithHint("set it to the number of days for which each object stays locked")
	case s.prefix != "" && !validName(s.prefix):
		return cloud.InSetting("prefix", badName(`setting "prefix"`, c.Prefix))
	case s.prefix != "":
		s.prefix += "/"
	}
	s.client, err = awsclient.New(c.Settings, func(cfg aws.Config) *s3.Client {
		return s3.NewFromConfig(cfg, func(o *s3.Options) {
			o.UsePathStyle = c.PathStyle
			if c.Endpoint != "" {
				o.BaseEndpoint = &c.Endpoint
			}
		})
	})
	return err
}

// checkLock returns an error unless the bucket has Object Lock.
func (s *Sink) checkLock(ctx context.Context) error {
	if s.locked.Load() {
		return nil
	}
	out, err := cloud.Call(ctx, s.client, "reading the Object Lock settings of bucket "+s.bucket,
		func(c *s3.Client) (*s3.GetObjectLockConfigurationOutput, error) {
			return c.GetObjectLockConfiguration(ctx, &s3.GetObjectLockConfigurationInput{Bucket: &s.bucket})
		})
	if err != nil && awsclient.Code(err) != "ObjectLockConfigurationNotFoundError" {
		return err
	}
	if err != nil || out.ObjectLockConfiguration == nil ||
		out.ObjectLockConfiguration.ObjectLockEnabled != types.ObjectLockEnabledEnabled {
		// MinIO says the same of a bucket that does not exist.
		if _, err := s.list(ctx, "", "", 1); interceptor.KindOf(err) == interceptor.NotFound {
			return err
		}
		return cloud.Invalid("bucket %s has no Object Lock, so what it holds could be rewritten", s.bucket).
			WithHint("turn on versioning and Object Lock for it, or use a bucket that has them")
	}
	s.locked.Store(true)
	return nil
}

// key returns the bucket's key for a name, once the bucket is known to be locked.
func (s *Sink) key(ctx context.Context, name string) (string, error) {
	if !validName(s.prefix + name) {
		return "", badName("the object name", name)
	}
	return s.prefix + name, s.checkLock(ctx)
}

// validName refuses, among others, the names that a server or a proxy might
// resolve to another path.
func validName(name string) bool {
	for segment := range strings.SplitSeq(name, "/") {
		if !segmentPattern.MatchString(segment) || segment == "." || segment == ".." {
			return false
		}
	}
	return len(name) <= maxKey
}

func badName(what, name string) error {
	return cloud.Invalid("%s is not a plain path: %q", what, cloud.Line(name)).
		WithHint("use up to %d ASCII letters, digits, '.', '-' and '_', with single slashes between the parts", maxKey)
}

func (s *Sink) url(key string) string { return "s3://" + s.bucket + "/" + cloud.Line(key) }
