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
