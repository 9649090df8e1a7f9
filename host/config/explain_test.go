package config_test

import (
	"testing"

	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestAnErrorNamesItsLineAndCharacter(t *testing.T) {
	for text, want := range map[string]string{
		"[audit]\n\nidentity = “notary”\n":             "c:3: unexpected character at start of value (character 12, U+201C '“')",
		"[audit]\r\n# é\r\nidentity\u00a0= 'n'":        "c:3: expected '=' after key (character 9, U+00A0)",
		"[[interceptor]]\nname='é' plugin='x'":         "c:2: expected newline but got U+0070 'p' (character 10)",
		"[server]\n\ntimeout = 5\nlisten = 'a:1'\n":    `c:3: "5" is not a positive duration`,
		"[server]\npublic_runs = [\n'a']\ntimeout = 5": `c:4: "5" is not`,
	} {
		_, err := config.Parse("c", []byte(text))
		testkit.ErrorHas(t, err, want)
	}
}
