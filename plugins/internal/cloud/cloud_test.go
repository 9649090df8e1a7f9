package cloud

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/sealhost/sealhost/interceptor"
)

// failing returns a call that always fails, and notes when it was made.
func failing(kind interceptor.Kind, times *[]time.Time) func() (int, error) {
	return func() (int, error) {
		*times = append(*times, time.Now())
		return 0, interceptor.Errorf(kind, "no")
	}
}

func TestThrottlingBacksOffWithJitterInsideTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		firstWaits := map[time.Duration]bool{}
		for range 20 {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			var times []time.Time
			_, err := Retry(ctx, failing(interceptor.Throttled, &times))
			if interceptor.KindOf(err) != interceptor.Throttled || ctx.Err() != nil || time.Since(times[0]) < 7*time.Second {
				t.Fatalf("gave up after %v with %v", time.Since(times[0]), err)
			}
			cancel()
			for i, ceiling := 1, firstWait; i < len(times); i, ceiling = i+1, min(2*ceiling, maxWait) {
				if wait := times[i].Sub(times[i-1]); wait < ceiling/2 || wait > ceiling {
					t.Errorf("wait %d is %v, want up to %v", i, wait, ceiling)
				}
			}
			firstWaits[times[1].Sub(times[0])] = true
		}
		if len(firstWaits) < 10 {
			t.Errorf("only %d different waits", len(firstWaits))
		}
	})
}

func TestWhatIsRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for kind, want := range map[interceptor.Kind]int{
			interceptor.Unavailable: maxFailures, interceptor.Denied: 1, interceptor.Invalid: 1, interceptor.NotFound: 1,
		} {
			var retried, once []time.Time
			_, _ = Retry(t.Context(), failing(kind, &retried))
			_, _ = Once(t.Context(), failing(kind, &once))
			if len(retried) != want || len(once) != 1 {
				t.Errorf("%s: Retry tried %d times and Once %d, want %d and 1", kind, len(retried), len(once), want)
			}
		}
		var times []time.Time
		_, _ = Once(t.Context(), failing(interceptor.Throttled, &times))
		if len(times) < 10 || time.Since(times[0]) > patience {
			t.Errorf("without a deadline: %d tries in %v", len(times), time.Since(times[0]))
		}
	})
}

func TestCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var answer error
		lookUps := 0
		c := NewCache(func(context.Context, string) (int, error) { lookUps++; return 1, answer })
		has := func(want bool, kind interceptor.Kind, wantLookUps int) {
			t.Helper()
			if got, err := c.Has(t.Context(), "a"); got != want || interceptor.KindOf(err) != kind || lookUps != wantLookUps {
				t.Fatalf("Has = %v, %v after %d look-ups", got, err, lookUps)
			}
		}
		answer = interceptor.Errorf(interceptor.Unavailable, "down")
		has(false, interceptor.Unavailable, 1)
		answer = interceptor.Errorf(interceptor.NotFound, "none")
		has(false, "", 2)
		answer = nil
		has(false, "", 2)
		time.Sleep(missLife)
		has(true, "", 3)
		c.Doubt("a", interceptor.Errorf(interceptor.Throttled, "slow"))
		has(true, "", 3)
		c.Doubt("a", interceptor.Errorf(interceptor.NotFound, "gone"))
		has(true, "", 4)
		time.Sleep(keyLife)
		has(true, "", 5)
		for i := range 3 * maxEntries {
			c.Set(strconv.Itoa(i), i)
		}
		if len(c.entries) > maxEntries {
			t.Errorf("the cache holds %d entries", len(c.entries))
		}
	})
}

func FuzzLine(f *testing.F) {
	f.Add("a\r\n\x1b[31m\u202e\xff" + strings.Repeat("é", maxLine))
	f.Fuzz(func(t *testing.T, text string) {
		line := Line(text)
		if len(line) > maxLine+3 || !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Errorf("Line(%q) = %q", text, line)
		}
	})
}
