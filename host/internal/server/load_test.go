package server

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestPublicWorkRestsOnlyForSigning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLoad()
		restAfter := func(work time.Duration) time.Duration {
			giveWay := l.giveWay()
			time.Sleep(work)
			start := time.Now()
			giveWay(0, 0)
			return time.Since(start)
		}
		const parsing = 100 * time.Millisecond // of a large certificate, in one piece
		if rest := restAfter(parsing); rest != 0 {
			t.Errorf("an idle server rested %v", rest)
		}
		defer testkit.Must(l.enterSigning(1))()
		if rest := restAfter(parsing); rest != restRatio*parsing {
			t.Errorf("rested %v after %v", rest, parsing)
		}
		if rest := restAfter(time.Hour); rest != restRatio*longestWork {
			t.Errorf("rested %v after a stalled read", rest)
		}
	})
}
