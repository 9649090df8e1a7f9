package runs

import (
	"crypto/sha3"
	"fmt"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/testdata/testkit"
)

func hashOf(s string) string { return fmt.Sprintf("%x", sha3.Sum256([]byte(s))) }

func sealOf(history string) string {
	return fmt.Sprintf(`{"event": %q, "seal_hash": %q}`, sealEvent, hashOf(history))
}

func scan(t *testing.T, text string) *trace {
	t.Helper()
	got := testkit.Must(scanTrace(t.Context(), strings.NewReader(text), int64(len(text)), &meter{}))
	if got.hash() != hashOf(text) || got.size != int64(len(text)) || got.open != (text != "" && !strings.HasSuffix(text, "\n")) {
		t.Fatalf("wrong hash, size or end for %d bytes: %+v", len(text), got)
	}
	return got
}

func TestSealsAcrossChunks(t *testing.T) {
	size := len(sealOf(""))
	for _, edge := range []int{traceChunk, traceChunk - maxSeal} {
		for _, back := range []int{-1, 0, 1, 20, size - 1, size, size + 1} {
			for _, shape := range [][2]string{{"x", ""}, {"x", "\n"}, {"\n", "\r\n" + strings.Repeat("y", 2*maxSeal)}} {
				history := strings.Repeat("x", edge-back-1) + shape[0]
				got := scan(t, history+sealOf(history)+shape[1])
				if got.last == nil || got.last.start != int64(len(history)) || got.broken != nil {
					t.Fatalf("a seal at %d: got %+v", len(history), got.last)
				}
			}
		}
	}
}

func TestWhatIsASeal(t *testing.T) {
	wrong := sealOf("other")
	for text, want := range map[string]bool{
		wrong:                              true,
		`{"glued": 1}` + wrong + "\r\n":    true,
		strings.ReplaceAll(wrong, " ", ""): true,
		wrong[:len(wrong)-1] + "\n":        false,
		`{"result": ` + wrong + "}\n":      false,
		fmt.Sprintf(`{"text": %q}`, wrong): false,
		`{"event": "` + sealEvent + `"}`:   false,
	} {
		if got := scan(t, "{}\n"+text); (got.broken != nil) != want {
			t.Errorf("%s: got %+v", text, got.broken)
		}
	}
	history := "{}\n" + wrong + "\n"
	if got := scan(t, history+sealOf(history)); got.broken == nil || got.broken.start != 3 || !got.last.intact() {
		t.Errorf("a true seal hid an earlier false one: %+v", got)
	}
}

func FuzzScanTrace(f *testing.F) {
	f.Add("{}\n" + sealOf("{}\n"))
	f.Fuzz(func(t *testing.T, text string) {
		before := scan(t, text)
		tail, sealHash := before.seal("id", "now")
		after := scan(t, text+string(tail))
		if !after.sealed() || !after.last.intact() || after.last.actual != sealHash || after.hash() != before.hash() {
			t.Fatalf("the new seal is not found: %+v", after.last)
		}
	})
}
