package config

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"sort"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"

	"github.com/sealhost/sealhost/interceptor"
)

// explain words an error of decoding. The library's long form quotes the file, which may hold a secret.
func explain(name string, text []byte, err error) error {
	invalid := func(line int, format string, args ...any) *interceptor.Error {
		return interceptor.Errorf(interceptor.Invalid, "%s:%d: %s", name, line, fmt.Sprintf(format, args...))
	}
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		return invalid(line, "unknown setting %q", strings.Join(unknown.Errors[0].Key(), ".")).
			WithHint("correct its spelling or remove it; a plugin's own settings go in its config table")
	}
	lines := bytes.SplitAfter(text, []byte("\n"))
	syntax, ok := errors.AsType[*toml.DecodeError](err)
	if !ok { // it is of a value, and has no place: that is the first line with which it comes
		return invalid(sort.Search(len(lines), func(n int) bool {
			sofar := new(Config).decode(bytes.Join(lines[:n], nil))
			return sofar != nil && sofar.Error() == err.Error()
		}), "%v", err)
	}
	line, offset := syntax.Position()
	if match := regexp.MustCompile(`cannot decode TOML (.+?) into `).FindStringSubmatch(syntax.Error()); match != nil {
		hint := "a list needs brackets, text needs quotes, and a number, true or false has none"
		if match[1] == "table" {
			hint = "a name with dots, such as a nested claim's, needs quotes around all of it; " + hint
		}
		return invalid(line, "this setting cannot be a TOML %s", match[1]).WithHint("%s", hint)
	}
	// The library counts bytes, and names a character by its first one.
	cause, within := strings.TrimPrefix(syntax.Error(), "toml: "), lines[min(line, len(lines))-1]
	before := within[:min(offset-1, len(within))]
	place := fmt.Sprint("character ", utf8.RuneCount(before)+1)
	if r, size := utf8.DecodeRune(within[len(before):]); size > 1 {
		cause = regexp.MustCompile(`:? U\+00\w\w( '.')?`).ReplaceAllString(cause, "")
		place += fmt.Sprintf(", %#U", r)
	}
	return invalid(line, "%s (%s)", cause, place).
		WithHint("the file is TOML, in UTF-8; strings need straight quotes, and a Windows path single ones")
}
