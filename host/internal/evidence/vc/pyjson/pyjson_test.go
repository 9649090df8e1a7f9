package pyjson_test

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/internal/evidence/vc/pyjson"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func randomString(r *rand.Rand) string {
	var s []rune
	for range r.IntN(6) {
		span := [][2]int{{0, 0x80}, {'a', 3}, {0x7e, 0x800}, {0xe000, 0x2000}, {0x10000, 0x100000}}[r.IntN(5)]
		s = append(s, rune(span[0]+r.IntN(span[1])))
	}
	return string(testkit.Must(jsontext.AppendQuote(nil, string(s))))
}

func randomNumber(r *rand.Rand) string {
	switch x := math.Float64frombits(r.Uint64()); r.IntN(4) {
	case 0:
		return fmt.Sprintf("%d%d", r.Int64N(2000)-1000|1, r.Uint64())
	case 1:
		return fmt.Sprintf("%dE%+d", r.IntN(2000)-1000, r.IntN(50)-25)
	case 2:
		if !math.IsNaN(x) && !math.IsInf(x, 0) {
			return strconv.FormatFloat(x, 'e', 20, 64)
		}
	}
	return fmt.Sprintf("%d.%d", r.Int64N(1<<r.IntN(62)), r.IntN(1000))
}

func randomValue(r *rand.Rand, depth int) string {
	var parts []string
	switch kind := r.IntN(6); {
	case kind == 0 && depth > 0:
		for range r.IntN(5) {
			parts = append(parts, randomValue(r, depth-1))
		}
		return "[ " + strings.Join(parts, ",") + "]"
	case kind <= 2 && depth > 0:
		seen := map[string]bool{}
		for range r.IntN(7) {
			if name := randomString(r); !seen[name] {
				seen[name] = true
				parts = append(parts, name+":\t"+randomValue(r, depth-1))
			}
		}
		return "{" + strings.Join(parts, " ,") + "}"
	case kind == 3:
		return randomString(r)
	case kind == 4:
		return []string{"null", "true", "false"}[r.IntN(3)]
	}
	return randomNumber(r)
}

var edges = []string{
	`[0, -0, 0.0, -0.0, 1.0, 1e0, 1e-4, 9.999e-5, 1e-5, 1e15, 9999999999999998.0, 1e16, 1e22, 1e23, 5e-324, 1e-999, -1e-999]`,
	`[1.7976931348623157e308, 9007199254740993, 123456789012345678901234567890, 0.1000000000000000055]`,
	`{"\uffff": 1, "\ud83d\ude00": 2, "": {}, "\/": [[], {}], "\u007F\u0000\b\f\u2028<&>": {"b": {}, "a": [{"d": 1, "c": 2}]}}`,
}

func TestAgreesWithPython(t *testing.T) {
	inputs := append([]string{}, edges...)
	r := rand.New(rand.NewPCG(1, 2))
	for range 20_000 {
		inputs = append(inputs, randomValue(r, 4))
	}
	cmd := exec.Command(testkit.Python(t), "-c",
		"import json, sys\nfor line in sys.stdin.buffer: print(json.dumps(json.loads(line), sort_keys=True))")
	cmd.Stdin = strings.NewReader(strings.Join(inputs, "\n"))
	out, err := cmd.Output()
	testkit.OK(t, err)
	want := strings.Split(string(out), "\n")
	for i, input := range inputs {
		if got, err := pyjson.Format([]byte(input)); err != nil || string(got) != want[i] {
			t.Fatalf("%s:\n got %s, %v\nwant %s", input, got, err, want[i])
		}
	}
}

func TestOmitsOnlyAtTheTop(t *testing.T) {
	for input, want := range map[string]string{
		`{"z":1,"x":{"a":[{}]},"a":{"x":2}}`: `{"a": {"x": 2}, "z": 1}`,
		`{"\u0078":1}`:                       `{}`,
		`[{"x":1}]`:                          `[{"x": 1}]`,
	} {
		if got, err := pyjson.Format([]byte(input), "x"); err != nil || string(got) != want {
			t.Errorf("%s: got %s, %v, want %s", input, got, err, want)
		}
	}
}

func TestRefuses(t *testing.T) {
	nested := func(n int) string { return strings.Repeat("[", n) + strings.Repeat("]", n) }
	for input, want := range map[string]string{
		`{"a":1,"\u0061":2}`: "duplicate", `{"x":1,"x":2}`: "duplicate", `"\udc80"`: "surrogate", "\"\xff\"": "UTF-8",
		`NaN`: "invalid character", `1e999`: "too large", `{} {}`: "more text", ` `: "no JSON", `{"a":`: "unexpected EOF",
		nested(pyjson.MaxDepth + 1): "limit of 1000",
	} {
		if _, err := pyjson.Format([]byte(input), "x"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30s: got %v, want %q", input, err, want)
		}
	}
	_, err := pyjson.Format([]byte(nested(pyjson.MaxDepth)))
	testkit.OK(t, err)
}

func FuzzFormat(f *testing.F) {
	for _, edge := range edges {
		f.Add([]byte(edge))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		once, err := pyjson.Format(data)
		if err != nil {
			return
		}
		if twice, err := pyjson.Format(once); err != nil || !bytes.Equal(once, twice) {
			t.Fatalf("%s became %s, %v", once, twice, err)
		}
		before, after := jsontext.Value(bytes.Clone(data)), jsontext.Value(once)
		if before.Canonicalize() != nil || after.Canonicalize() != nil || !bytes.Equal(before, after) {
			t.Fatalf("the value changed from %s to %s", before, after)
		}
	})
}
