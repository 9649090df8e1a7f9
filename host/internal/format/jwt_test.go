package format

import (
	"encoding/json"
	"testing"
)

func FuzzParseClaims(f *testing.F) {
	for _, seed := range []string{`{"sub":"a","big":12345678901234567890123,"s":"\u00e9"}`, `{"sub": 7, "iss": null}`, "\xff\xfe{\x00}\x00", `[]`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		claims, what, err := ParseClaims(text)
		if err != nil {
			return
		}
		if !json.Valid(claims) || claims[0] != '{' {
			t.Errorf("the claims are %q", claims)
		}
		if len(what) > 1024 {
			t.Errorf("the subject has %d bytes", len(what))
		}
	})
}
