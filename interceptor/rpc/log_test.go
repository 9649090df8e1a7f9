package rpc

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/hashicorp/go-hclog"
)

func FuzzLog(f *testing.F) {
	f.Add("[INFO] a\r\nb\x1b\n", uint8(3))
	f.Add(`{"@message":"a\nb","@level":"error","k\n":{"v":"\u001b"}}`, uint8(9))
	f.Add(`{"@message":null,"@level":[]}`, uint8(0))
	f.Fuzz(func(t *testing.T, output string, split uint8) {
		render := func(pieces ...string) string {
			var log strings.Builder
			lines := &lineLogger{log: hclog.New(&hclog.LoggerOptions{Name: "it", Level: hclog.Trace, Output: &log, DisableTime: true})}
			for _, piece := range pieces {
				_, _ = lines.Write([]byte(piece))
			}
			lines.flush()
			return log.String()
		}
		at := min(int(split), len(output))
		log := render(output)
		if log != render(output[:at], output[at:]) {
			t.Error("the log depends on how the output was split")
		}
		if strings.Count(log, "\n") > strings.Count(output, "\n")+1 || !utf8.ValidString(log) ||
			strings.ContainsFunc(log, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
			t.Errorf("logged %q", log)
		}
	})
}
