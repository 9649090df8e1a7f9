package psi_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"

	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func withResult(result string) string { return `{"event":"e","name":"n","result":` + result + `}` }

func readAll(r io.Reader) (records []*psi.Record, err error) {
	for record, err := range psi.Records(r) {
		if err != nil {
			return nil, err
		}
		records = append(records, record)
	}
	return records, nil
}

func TestPublicCanonicalVectors(t *testing.T) {
	dir := testkit.Shared(t, "jcs")
	for _, file := range testkit.Must(os.ReadDir(filepath.Join(dir, "input"))) {
		wrapped := func(side string) []byte {
			return []byte(withResult(string(testkit.Must(os.ReadFile(filepath.Join(dir, side, file.Name()))))))
		}
		r, err := psi.ParseRecord(wrapped("input"))
		testkit.OK(t, err)
		if want := wrapped("output"); !bytes.Equal(r.JSON, want) || r.Digest != sha256.Sum256(want) {
			t.Errorf("%s: got %s", file.Name(), r.JSON)
		}
	}
}

func TestCanonicalForm(t *testing.T) {
	for in, want := range map[string]string{
		`[1.0, -0, 1E21, 1e-7, 0.10, 9007199254740992]`:  `[1,0,1e+21,1e-7,0.1,9007199254740992]`,
		`[-9007199254740994, 1000000000000000000000000]`: `[-9007199254740994,1e+24]`,
		`1.152921504606847e18`:                           `1152921504606847000`,
		`{"\uff5e":1,"\ud83d\ude00":2}`:                  "{\"\U0001f600\":2,\"\uff5e\":1}",
		`"<\u2028\/e\u0301\u001F"`:                       "\"<\u2028/e\u0301\\u001f\"",
	} {
		if r, err := psi.ParseRecord([]byte(withResult(in))); err != nil || string(r.JSON) != withResult(want) {
			t.Errorf("%s: got %+v, %v", in, r, err)
		}
	}
}

func TestBadRecords(t *testing.T) {
	for _, c := range [][2]string{
		{`7`, "is a JSON object"},
		{`{"name":"n","result":1}`, `"event" is missing`},
		{`{"event":"e","name":4,"result":1}`, `"name" is missing`},
		{`{"event":"e","name":"n","Result":1}`, `neither "result" nor "outputs"`},
		{withResult(`1,"salt":"00112233445566778899aabbccddee"`), "128 bits"},
		{withResult(`1,"salt":"short"`), "128 bits"},
		{withResult(`1,"salt":7`), "128 bits"},
		{withResult(`1,"prev":"sha256:00"`), `"prev" is not`},
		{withResult(`{"a":1,"\u0061":2}`), `duplicate member "a"`},
		{withResult(`"\ud800"`), "surrogate"},
		{withResult("\"\xff\""), "UTF-8"},
		{withResult(`9007199254740993`), "9007199254740993 at \"/result\" does not survive"},
		{withResult(`-9007199254740993.0`), "does not survive"},
		{withResult(`1152921504606846976`), "does not survive"}, // its canonical form ends in 7000
		{withResult(`1e999`), "does not survive"},
		{withResult(`NaN`), "invalid character 'N'"},
		{withResult(strings.Repeat("[", 1000) + strings.Repeat("]", 1000)), "1,000 levels"},
		{`{"event":"e",` + "\n" + withResult("1"), "not JSON"},
		{`{"event":"e"`, "cut short"},
	} {
		_, err := readAll(strings.NewReader(withResult("0") + "\r\n\n" + c[0] + "\n"))
		if interceptor.KindOf(err) != interceptor.Invalid || !strings.HasPrefix(err.Error(), "line 3: ") || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%.60s: got %v, want %s", c[0], err, c[1])
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, strings.Repeat("x", len(p))), nil }

func TestSizeLimit(t *testing.T) {
	if _, err := psi.ParseRecord([]byte(withResult(`"` + strings.Repeat("x", 16<<20) + `"`))); err == nil || !strings.Contains(err.Error(), "16 MiB") {
		t.Errorf("got %v", err)
	}
	if _, err := readAll(io.MultiReader(strings.NewReader(`{"a":"`), endless{})); err == nil || !strings.Contains(err.Error(), "16 MiB") {
		t.Errorf("got %v", err)
	}
}

func TestFilesAsTheyAreSaved(t *testing.T) {
	a, b := withResult(`"é"`), withResult("null")
	utf16 := testkit.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(a + "\r\n" + b))
	for text, line := range map[string]int{
		a + "\n" + b:                        2,
		"\ufeff" + a + "\r\n\r\n" + b + " ": 3,
		"[\n" + a + ",\n" + b + "\n]\n":     3,
		strings.ReplaceAll(a+b, ",", ",\n"): 3,
		utf16:                               2,
	} {
		for _, r := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
			got, err := readAll(r)
			if err != nil || len(got) != 2 || string(got[0].JSON) != a || string(got[1].JSON) != b || got[1].Line != line {
				t.Errorf("%q: got %+v, %v", text, got, err)
			}
		}
	}
}

func TestRecordIsYieldedAsItArrives(t *testing.T) {
	r, w := io.Pipe()
	go fmt.Fprintln(w, withResult("1"))
	for _, err := range psi.Records(r) {
		testkit.OK(t, err)
		break // a reader that waited for more would never get here
	}
}

func TestChain(t *testing.T) {
	parse := func(result string) *psi.Record { return testkit.Must(psi.ParseRecord([]byte(withResult(result)))) }
	var chain, other psi.Chain
	first := testkit.Must(chain.Add(parse(`1,"prev":"` + strings.Repeat("0", 64) + `"`)))
	if bytes.Contains(first.JSON, []byte("prev")) || first.Digest == testkit.Must(other.Add(parse("1"))).Digest {
		t.Errorf("the first record has a prev, or no random salt: %s", first.JSON)
	}
	salt := `,"salt":"` + strings.Repeat("ab", 16) + `"`
	second := testkit.Must(chain.Add(parse("2" + salt)))
	if want := parse(`2,"prev":"` + first.Digest.Digest() + `"` + salt); second.Digest != want.Digest || second.Prev != first.Digest {
		t.Errorf("got %s, want %s", second.JSON, want.JSON)
	}
	stale := parse(`3,"prev":"` + strings.ToUpper(first.Digest.String()) + `"`)
	if _, err := chain.Add(stale); err == nil || !strings.Contains(err.Error(), "not the digest of the record before") || chain.Last != second.Digest {
		t.Errorf("a prev from elsewhere: %v", err)
	}
}

func FuzzRecords(f *testing.F) {
	f.Add(withResult(`[1e21,"\ud83d\ude00",{"a":1152921504606847000}]`) + "\n[" + withResult("1") + "]")
	f.Fuzz(func(t *testing.T, text string) {
		records, err := readAll(strings.NewReader(text))
		if err != nil && interceptor.KindOf(err) != interceptor.Invalid {
			t.Fatal(err)
		}
		for _, r := range records {
			if again, err := psi.ParseRecord(r.JSON); err != nil || again.Digest != r.Digest {
				t.Fatalf("the canonical form %s is not its own: %v", r.JSON, err)
			}
		}
	})
}
