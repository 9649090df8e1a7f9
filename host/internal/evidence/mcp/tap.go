package mcp

import (
	"bytes"
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sealhost/sealhost/host/psi"
)

// These bound what has passed and is not recorded yet. Only beyond them does the
// copying wait for the disk.
const (
	maxQueuedBytes = 32 << 20
	maxQueued      = 1 << 14
)

// A tap records in the background, in the order in which it was told. A request
// is queued before the server gets it, so it comes ahead of its answer.
type tap struct {
	*observer
	recorder Recorder
	warn     func(format string, args ...any)
	queue    chan func()
	room     *semaphore.Weighted
	done     chan struct{}

	// These belong to the goroutine of run.
	finished, marked bool
	lost             error // why a record could not be written
}

func startTap(recorder Recorder, warn func(string, ...any)) *tap {
	t := &tap{
		recorder: recorder, warn: warn, done: make(chan struct{}),
		queue: make(chan func(), maxQueued), room: semaphore.NewWeighted(maxQueuedBytes),
	}
	t.observer = newObserver(t.write)
	go t.run()
	return t
}

func (t *tap) run() {
	defer close(t.done)
	tick := time.NewTicker(slowCall / 4)
	defer tick.Stop()
	for !t.finished {
		select {
		case work := <-t.queue:
			work()
		case now := <-tick.C:
			if len(t.queue) == 0 { // or else the answers may be in there
				t.now = now
				t.noteSlowCalls()
			}
		}
	}
}

func (t *tap) enqueue(work func()) {
	now := time.Now()
	select {
	case t.queue <- func() { t.now = now; work() }:
	case <-t.done:
	}
}

// pass queues a copy of bytes that are about to pass.
func (t *tap) pass(s *side, data []byte) {
	size := int64(len(data))
	_ = t.room.Acquire(context.Background(), size) // it fails only with its context
	data = bytes.Clone(data)
	t.enqueue(func() {
		t.see(s, data)
		t.room.Release(size)
	})
}

func (t *tap) write(in *psi.Input) {
	_, err := t.recorder.Keep(in)
	switch {
	case err != nil && t.lost == nil:
		t.lost = err
		t.warn("a record is lost, so the run will get no closing record: %v", err)
	case err == nil && in.Cause != nil && !t.marked:
		t.marked = true
		t.warn("a message of %.80q is kept as a marker, and more may be: %v", in.Source, in.Cause)
	}
}

// closeRun writes the closing record, which must not vouch for a run with a gap.
func (t *tap) closeRun(why string) {
	t.giveUp()
	if t.lost == nil {
		_, t.lost = t.recorder.End(why)
	}
}

// finish records all that is queued, and closes the run.
func (t *tap) finish(why string) error {
	t.enqueue(func() {
		t.endLine(&t.client)
		t.endLine(&t.server)
		t.closeRun(why)
		t.finished = true
	})
	<-t.done
	return t.lost
}
