package auditor

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestSearchesEqualThePlainOnes(t *testing.T) {
	pieces := []string{`"event":"`, `"event":`, `event":"`, `"key_id":"`, `key"`, `resume"`, `key`, `sign"`, `"`, `v`, `k`, `,`}
	r := rand.New(rand.NewPCG(1, 2))
	for range 20000 {
		var line []byte
		for range r.IntN(8) {
			line = append(line, pieces[r.IntN(len(pieces))]...)
		}
		want := bytes.Contains(line, []byte(`"event":"key"`)) || bytes.Contains(line, []byte(`"event":"res`))
		if got := mayBeKeyOrResume(line); got != want {
			t.Fatalf("mayBeKeyOrResume(%#q) = %v", line, got)
		}
		if got, want := indexByLetter(line, keyIDMember, 'k'), bytes.Index(line, keyIDMember); got != want {
			t.Fatalf("indexByLetter(%#q) = %d, want %d", line, got, want)
		}
	}
}
