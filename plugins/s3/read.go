package s3

import (
	"cmp"
	"context"
	"io"
	"net/url"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/awsclient"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

// List implements [interceptor.Sink]. Objects come in the order of their names.
func (s *Sink) List(ctx context.Context, req *interceptor.ListRequest) (*interceptor.Listing, error) {
	if err := s.checkLock(ctx); err != nil {
		return nil, err
	}
	return s.list(ctx, req.Prefix, req.Cursor, s.pageSize)
}

func (s *Sink) list(ctx context.Context, prefix, cursor string, size int32) (*interceptor.Listing, error) {
	in := &s3.ListObjectVersionsInput{
		Bucket: &s.bucket, Prefix: new(s.prefix + prefix), MaxKeys: &size,
		EncodingType: types.EncodingTypeUrl, // or one odd key could spoil the XML of a whole page
	}
	if cursor != "" {
		marks, err := url.ParseQuery(cursor)
		if err != nil || marks.Get("key") == "" {
			return nil, cloud.Invalid("the cursor is not from a listing of this sink").
				WithHint("start again with an empty one")
		}
		in.KeyMarker = new(marks.Get("key"))
		if version := marks.Get("version"); version != "" {
			in.VersionIdMarker = &version
		}
	}
	out, err := cloud.Call(ctx, s.client, "listing "+s.url(*in.Prefix),
		func(c *s3.Client) (*s3.ListObjectVersionsOutput, error) {
			return c.ListObjectVersions(ctx, in)
		})
	if err != nil {
		return nil, err
	}
	page, ok := s.listing(out)
	if !ok || (page.Next != "" && page.Next == cursor) {
		return nil, cloud.Unavailable("the listing of %s is malformed", s.url(*in.Prefix)).WithHint(cloud.ProxyHint)
	}
	return page, nil
}

// listing converts an answer, and reports whether it was whole and well formed.
func (s *Sink) listing(out *s3.ListObjectVersionsOutput) (page *interceptor.Listing, ok bool) {
	page, ok = &interceptor.Listing{}, out.IsTruncated != nil
	decode := func(key *string) string {
		if out.EncodingType != types.EncodingTypeUrl {
			return aws.ToString(key)
		}
		text, err := url.QueryUnescape(aws.ToString(key))
		ok = ok && err == nil
		return text
	}
	add := func(key, version *string, deleted bool) {
		name, inside := strings.CutPrefix(decode(key), s.prefix)
		ok = ok && inside
		page.Objects = append(page.Objects,
			interceptor.Object{Name: name, Version: aws.ToString(version), Deleted: deleted})
	}
	for _, v := range out.Versions {
		add(v.Key, v.VersionId, false)
	}
	for _, m := range out.DeleteMarkers {
		add(m.Key, m.VersionId, true)
	}
	slices.SortStableFunc(page.Objects, func(a, b interceptor.Object) int { return cmp.Compare(a.Name, b.Name) })
	if aws.ToBool(out.IsTruncated) {
		key := decode(out.NextKeyMarker)
		ok = ok && key != ""
		page.Next = url.Values{"key": {key}, "version": {aws.ToString(out.NextVersionIdMarker)}}.Encode()
	}
	return page, ok
}

// Get implements [interceptor.Sink].
func (s *Sink) Get(ctx context.Context, req *interceptor.GetRequest) ([]byte, error) {
	if req.Version == "" {
		return nil, cloud.Invalid("no version of %q was asked for", req.Name).
			WithHint("take one from a listing: the latest version is not the one that a lock protects")
	}
	key, err := s.key(ctx, req.Name)
	if err != nil {
		return nil, err
	}
	v, err := s.get(ctx, key, req.Version)
	return v.data, err
}

// A content is what one version holds.
type content struct {
	data   []byte
	locked bool
	large  bool // past the limit, and so not read
}

func (s *Sink) get(ctx context.Context, key, version string) (content, error) {
	v, err := cloud.Call(ctx, s.client, "reading "+s.url(key), func(c *s3.Client) (content, error) {
		out, err := c.GetObject(ctx, &s3.GetObjectInput{Bucket: &s.bucket, Key: &key, VersionId: &version})
		if err != nil {
			return content{}, err
		}
		defer out.Body.Close()
		if aws.ToInt64(out.ContentLength) > interceptor.MaxMessage {
			return content{large: true}, nil
		}
		// The SDK compares the object's checksum when the body ends.
		data, err := io.ReadAll(io.LimitReader(out.Body, interceptor.MaxMessage+1))
		return content{data, out.ObjectLockMode != "", len(data) > interceptor.MaxMessage}, err
	})
	switch {
	case awsclient.Code(err) == "MethodNotAllowed":
		return content{}, interceptor.Errorf(interceptor.NotFound, "version %q of %s is a delete marker",
			version, s.url(key)).
			WithHint("read the version that it hides")
	case isArchived(err):
		return content{}, cloud.Unavailable("version %q of %s is archived: %w", version, s.url(key), err).
			WithHint("bring it back with aws s3api restore-object, which can take hours; " +
				"keep the mirror in a storage class that can be read at once, such as GLACIER_IR")
	case err != nil:
		return content{}, err
	case v.large:
		return content{}, tooLarge(key)
	}
	return v, nil
}

// isArchived reports whether err is for an object in Glacier, or in an archive
// tier of Intelligent-Tiering. S3 sends it with the status of a refusal.
func isArchived(err error) bool { return awsclient.Code(err) == "InvalidObjectState" }
