// Package text handles text that people wrote, on its way in and out.
package text

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sealhost/sealhost/interceptor"
)

// NewReader is [interceptor.DecodeText] for a stream.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, textunicode.BOMOverride(transform.Nop))
}

// Clip returns valid UTF-8 of at most limit bytes. It is for what is stored, and
// [interceptor.Excerpt] for what is shown.
func Clip(s string, limit int) string {
	const more = "…"
	if s = strings.ToValidUTF8(s, "\uFFFD"); len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:max(0, limit-len(more))], "") + more
}

// Name makes a name or value from a document short and safe to print.
func Name(s string) string { return interceptor.Excerpt(s, 300) }

// Plural returns a count with its noun.
func Plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// StringOf returns the string in a JSON value, or "" if it holds anything else.
func StringOf(value []byte, opts ...json.Options) (s string) {
	if json.Unmarshal(value, &s, opts...) != nil {
		return ""
	}
	return s
}

// ParseTime reads RFC 3339, also with its zone written as +0000.
func ParseTime(s string) (time.Time, error) {
	if t, err := time.Parse(time.RFC3339, s); err == nil {
		return t, nil
	}
	return time.Parse("2006-01-02T15:04:05Z0700", s)
}
