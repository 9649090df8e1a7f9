package audit

import (
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/interceptor"
)

// FileDigests are those of one file, in hex. The last two find it where a caller
// sent only such a digest, and may be empty.
type FileDigests struct {
	SHA256 string `json:"sha256"`
	SHA384 string `json:"sha384,omitzero"`
	SHA512 string `json:"sha512,omitzero"`
}

// ParseDigest reads "sha256:HEX", the same with another SHA-2, bare hex, or an image's name
// that ends in a digest.
func ParseDigest(text string) (d FileDigests, err error) {
	text = strings.ToLower(strings.TrimSpace(text[strings.LastIndex(text, "@")+1:]))
	sum := text[strings.Index(text, ":")+1:]
	into := map[int]*string{64: &d.SHA256, 96: &d.SHA384, 128: &d.SHA512}[len(sum)]
	if into == nil || strings.Trim(sum, "0123456789abcdef") != "" ||
		(text != sum && text != fmt.Sprintf("sha%d:%s", 4*len(sum), sum)) {
		return d, interceptor.Errorf(interceptor.Invalid, "%.140q is no digest", text).
			WithHint("write sha256: and 64 hex digits")
	}
	*into = sum
	return d, nil
}

// Check returns an error unless each digest is empty, or has the form of one.
func (d FileDigests) Check() error {
	for size, digest := range map[int]string{sha256.Size: d.SHA256, sha512.Size384: d.SHA384, sha512.Size: d.SHA512} {
		if _, err := hex.DecodeString(digest); digest != "" && (len(digest) != 2*size || err != nil) {
			return interceptor.Errorf(interceptor.Invalid, "a SHA-%d digest has %d hex digits", 8*size, 2*size)
		}
	}
	return nil
}

// matcher returns the test of whether an entry is of the file.
func (d FileDigests) matcher() func(*Entry) bool {
	payloads := journal.DigestPayloads(d.SHA256, d.SHA384, d.SHA512)
	return func(e *Entry) bool {
		return (e.PayloadKind == PayloadDigest && slices.Contains(payloads, e.PayloadSHA256)) || (d.SHA256 != "" &&
			(e.ArtefactSHA256 == d.SHA256 || (e.PayloadKind == PayloadMessage && e.PayloadSHA256 == d.SHA256)))
	}
}

// Signed reports whether an entry is of the file, and takes no caller's word for that.
func (d FileDigests) Signed(e *Entry) bool {
	if e.SignedAs != "" {
		return e.SignedAs == "binary:SHA384:"+d.SHA384 || e.SignedAs == "binary:SHA512:"+d.SHA512
	}
	return d.matcher()(e)
}

// DigestFile reads a file for a [Query].
func DigestFile(r io.Reader) (FileDigests, error) {
	d := NewDigester()
	if _, err := io.Copy(d, r); err != nil {
		return FileDigests{}, err
	}
	return d.Sum(), nil
}

// A Digester hashes what is written to it.
type Digester struct {
	io.Writer
	a, b, c hash.Hash
}

// NewDigester returns one for a file.
func NewDigester() *Digester {
	a, b, c := sha256.New(), sha512.New384(), sha512.New()
	return &Digester{io.MultiWriter(a, b, c), a, b, c}
}

// Sum returns the digests so far.
func (d *Digester) Sum() FileDigests {
	return FileDigests{
		hex.EncodeToString(d.a.Sum(nil)), hex.EncodeToString(d.b.Sum(nil)), hex.EncodeToString(d.c.Sum(nil)),
	}
}

// CheckedSHA256 returns the artefact's, or "" if that is only a caller's word.
func (e *Entry) CheckedSHA256() string {
	if e.SignedAs != "" {
		return ""
	}
	return e.ArtefactSHA256
}
