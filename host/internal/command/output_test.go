package command

import (
	"bytes"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestEscapeJSON(t *testing.T) {
	for text, want := range map[string]string{
		"{\n\t\"é\": \"日本\\n\"\r\n}":   "{\n\t\"é\": \"日本\\n\"\r\n}",
		"\"\u009b2J\u202e\x7f\u2028\"": `"\u009b2J\u202e\u007f\u2028"`,
		"\"\U000e0041\"":               `"\udb40\udc41"`,
		"\"\\\\\u200b\"":               `"\\\u200b"`,
		"\"\x9b\"":                     `"\ufffd"`,
	} {
		if got := string(escapeJSON([]byte(text))); got != want {
			t.Errorf("escapeJSON(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestPrintedJSONHidesNothingAndMeansTheSame(t *testing.T) {
	const subject = "a\u009b\u202e\x7f\U000e0041\x1b"
	var out bytes.Buffer
	testkit.OK(t, printJSON(&app{stdout: &out}, subject))
	if want := `"a\u009b\u202e\u007f\udb40\udc41\u001b"` + "\n"; out.String() != want {
		t.Errorf("printed %q, want %q", out.String(), want)
	}
	var decoded string
	testkit.OK(t, json.Unmarshal(out.Bytes(), &decoded))
	if decoded != subject {
		t.Errorf("it decodes to %q", decoded)
	}
}
