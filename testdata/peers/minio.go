package peers

import (
	"crypto/rand"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/sealhost/sealhost/testdata/testkit"
)

// A MinIO is a real S3 server with Object Lock.
type MinIO struct {
	Peer
	// Client has full access, for a test that changes a bucket behind the host's back.
	Client *s3.Client
}

// StartMinIO starts the program minio on an empty folder.
func StartMinIO(t testing.TB) *MinIO {
	t.Helper()
	address := testkit.FreeAddress().String()
	m := &MinIO{Peer: AWS("S3", "http://"+address)}
	env := []string{
		"MINIO_ROOT_USER=" + AccessKey, "MINIO_ROOT_PASSWORD=" + SecretKey, "MINIO_SITE_REGION=" + Region,
		"MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_CALLHOME_ENABLE=off",
	}
	run(t, m.Endpoint+"/minio/health/cluster", env, "minio", "server", "--quiet", "--address", address, t.TempDir())
	m.Client = s3.New(s3.Options{
		Region: Region, BaseEndpoint: &m.Endpoint, UsePathStyle: true, HTTPClient: direct(),
		Credentials: credentials.NewStaticCredentialsProvider(AccessKey, SecretKey, ""),
	})
	await(t, "MinIO's buckets", func() bool {
		_, err := m.Client.ListBuckets(t.Context(), nil)
		return err == nil
	})
	return m
}

// LockedBucket makes a bucket with Object Lock and returns its name.
func (m *MinIO) LockedBucket(t testing.TB) string { return m.bucket(t, true) }

// PlainBucket makes a bucket without Object Lock and returns its name.
func (m *MinIO) PlainBucket(t testing.TB) string { return m.bucket(t, false) }

func (m *MinIO) bucket(t testing.TB, locked bool) string {
	t.Helper()
	name := strings.ToLower(rand.Text())
	_, err := m.Client.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: &name, ObjectLockEnabledForBucket: &locked})
	testkit.OK(t, err)
	return name
}
