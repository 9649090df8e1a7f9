package signer

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// leastWidth keeps the usual back end busy, however far away it is.
	leastWidth = 16
	// patience is how long a signature may take before more at once would only make a queue.
	patience = 50 * time.Millisecond
)

// Spread calls work for each number below n, and begins them in their order. Signatures that are made
// at once share their trips to the plugin and the fsync, so it runs as many as the back end keeps up
// with: other callers then wait behind few. Each goroutine but the first needs a place from enter.
func Spread(n int, enter func() (leave func(), ok bool), work func(i int)) {
	var next, width atomic.Int64
	var all sync.WaitGroup
	var run, widen func()
	widen = func() {
		if next.Load() >= int64(n) {
			return
		}
		if leave, ok := enter(); ok {
			width.Add(1)
			all.Go(func() { defer leave(); run() })
		}
	}
	run = func() {
		for i := next.Add(1) - 1; i < int64(n); i = next.Add(1) - 1 {
			start := time.Now()
			work(int(i))
			if took, now := time.Since(start), width.Load(); took < patience {
				widen()
				widen()
			} else if took > 2*patience && now > leastWidth && width.CompareAndSwap(now, now-1) {
				return
			}
		}
	}
	width.Store(1)
	for range min(n, leastWidth) - 1 {
		widen()
	}
	run()
	all.Wait()
}
