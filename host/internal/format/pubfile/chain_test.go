package pubfile

import (
	"strings"
	"testing"
)

func TestADamagedLeafDoesNotPinItsIssuer(t *testing.T) {
	t.Parallel()
	run := newShell(t)
	for _, script := range []string{
		"cat ca.crt; head -3 ec.crt",
		"tail -3 ec.crt; cat ca.crt",
		"sed '2s/./!/' ec.crt; cat ca.crt",
		"flat ec.crt; echo; cat ca.crt",
		"head -3 ec.crt | flat; flat ca.crt",
		"cat ca.crt; head -2 ec.pem",
	} {
		_, err := Parse(run(script))
		if err == nil || !strings.Contains(err.Error(), "cut short or damaged") {
			t.Errorf("%s: got %v, want a refusal of the damaged block", script, err)
		}
	}
}
