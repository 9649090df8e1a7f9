package s3

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/awsclient"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

// Put implements [interceptor.Sink].
func (s *Sink) Put(ctx context.Context, req *interceptor.PutRequest) error {
	if len(req.Data) > interceptor.MaxMessage {
		return tooLarge(req.Name)
	}
	key, err := s.key(ctx, req.Name)
	if err != nil {
		return err
	}
	// If-None-Match alone would let a write through over a delete marker.
	if stored, err := s.compare(ctx, req); stored || err != nil {
		return err
	}
	sum := checksum(req.Data)
	out, err := cloud.Call(ctx, s.client, "writing "+s.url(key), func(c *s3.Client) (*s3.PutObjectOutput, error) {
		return c.PutObject(ctx, &s3.PutObjectInput{
			Bucket:                    &s.bucket,
			Key:                       &key,
			Body:                      bytes.NewReader(req.Data),
			IfNoneMatch:               new("*"),
			ChecksumAlgorithm:         types.ChecksumAlgorithmSha256,
			ChecksumSHA256:            &sum,
			ObjectLockMode:            s.mode,
			ObjectLockRetainUntilDate: new(time.Now().UTC().AddDate(0, 0, s.retainDays)),
		})
	})
	if awsclient.Code(err) == "PreconditionFailed" {
		// Another writer came first, or our own try whose answer was lost.
		if stored, err := s.compare(ctx, req); stored || err != nil {
			return err
		}
		return cloud.Unavailable("%s exists, but the bucket does not list it", s.url(key)).
			WithHint("try again")
	} else if err != nil {
		return err
	}
	if version := aws.ToString(out.VersionId); version == "" || version == "null" {
		return cloud.Unavailable("the answer for %s names no version, so nothing is known to be locked", s.url(key)).
			WithHint(cloud.ProxyHint)
	}
	return nil
}

// compare reports whether the bucket already holds the object under a lock. It
// returns an error if any version of the name has other bytes or no lock.
func (s *Sink) compare(ctx context.Context, req *interceptor.PutRequest) (stored bool, err error) {
	// A name sorts before all that it is a prefix of, so few entries are needed.
	const pageSize = 10
	for cursor := ""; ; {
		page, err := s.list(ctx, req.Name, cursor, pageSize)
		if err != nil {
			return false, err
		}
		for _, object := range page.Objects {
			if object.Name != req.Name {
				return stored, nil
			}
			if !object.Deleted {
				if err := s.compareVersion(ctx, req, object.Version); err != nil {
					return false, err
				}
				stored = true
			}
		}
		cursor = page.Next
		if cursor == "" {
			return stored, nil
		}
	}
}

func (s *Sink) compareVersion(ctx context.Context, req *interceptor.PutRequest, version string) error {
	key := s.prefix + req.Name
	old, err := s.get(ctx, key, version)
	same, locked := bytes.Equal(old.data, req.Data), old.locked
	if isArchived(err) {
		// Its checksum and its lock can still be read.
		head, headErr := cloud.Call(ctx, s.client, "reading "+s.url(key),
			func(c *s3.Client) (*s3.HeadObjectOutput, error) {
				return c.HeadObject(ctx, &s3.HeadObjectInput{
					Bucket: &s.bucket, Key: &key, VersionId: &version, ChecksumMode: types.ChecksumModeEnabled,
				})
			})
		if headErr != nil || head.ChecksumSHA256 == nil {
			return err
		}
		same, locked, err = *head.ChecksumSHA256 == checksum(req.Data), head.ObjectLockMode != "", nil
	}
	switch {
	case err != nil:
		return err
	case !same:
		return cloud.Invalid("%s already exists with other contents", s.url(key)).
			WithHint("find out who wrote it, starting with: sealhost audit verify --mirror")
	case !locked:
		return cloud.Invalid("%s already exists, but shows no lock", s.url(key)).
			WithHint("allow s3:GetObjectRetention, or set a retention on that version")
	}
	return nil
}

// checksum returns the SHA-256 of data, as S3 writes it.
func checksum(data []byte) string {
	sum := sha256.Sum256(data)
	return base64.StdEncoding.EncodeToString(sum[:])
}

func tooLarge(name string) error {
	return cloud.Invalid("%q is larger than the limit of 64 MiB", name).
		WithHint("sealhost writes no such object: find out who did")
}
