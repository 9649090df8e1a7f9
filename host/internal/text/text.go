// Package text handles text that people wrote, on its way in and out.
package text

import (
	"fmt"
	"io"
	"strings"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sealhost/sealhost/interceptor"
)

// Decode drops a byte order mark, and turns UTF-16 that has one into UTF-8.
// Anything else passes unchanged, for its parser to judge.
func Decode(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(textunicode.BOMOverride(transform.Nop), data)
	return text, err
}

// NewReader is [Decode] for a stream.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, textunicode.BOMOverride(transform.Nop))
}

// Clip returns valid UTF-8 of at most about limit bytes.
func Clip(s string, limit int) string {
	if len(s) > limit {
		s = s[:limit] + "…"
	}
	return strings.ToValidUTF8(s, "\uFFFD")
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
