package interceptor

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// DecodeText drops a byte order mark, and turns UTF-16 that has one into UTF-8.
// Anything else is copied unchanged, for its parser to judge.
func DecodeText(data []byte) []byte {
	text, _, _ := transform.Bytes(textunicode.BOMOverride(transform.Nop), data) // bad UTF-16 becomes U+FFFD
	return text
}

// Printable makes text from elsewhere safe for a terminal or a log. Whatever
// they would act on or not show, such as a line break, an escape sequence, a
// bidirectional mark or a byte that is not UTF-8, is written as Go would escape
// it. All else stays, backslashes too, so a second pass changes nothing.
func Printable(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, isHidden) {
		return s
	}
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&b, `\x%02x`, s[0])
		case isHidden(r):
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		default:
			b.WriteRune(r)
		}
		s = s[size:]
	}
	return b.String()
}

func isHidden(r rune) bool { return !unicode.IsGraphic(r) }

// Excerpt is [Printable], cut short after limit bytes.
func Excerpt(s string, limit int) string {
	// Escaping never shortens text, so what lies past the limit is not needed.
	s = Printable(s[:min(len(s), limit+utf8.UTFMax)])
	if len(s) > limit {
		return strings.ToValidUTF8(s[:limit], "") + "…"
	}
	return s
}
