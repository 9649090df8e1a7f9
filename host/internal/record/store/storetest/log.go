package storetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/testdata/testkit"
)

var errRefused = errors.New("the test refuses")

func testNewStore(t *testing.T, place Place) {
	ctx, s := t.Context(), place.Open()
	for _, problem := range s.Inspect(ctx) {
		Equal(t, "it fails on "+problem.Message, problem.Fails, false)
	}
	origins := map[string]bool{}
	for _, log := range []store.Log{s.Chain(), s.Ledger()} {
		for _, volume := range []store.Volume{log.Live(), log.Archive("no/such")} {
			_, err := volume.Open(ctx)
			Equal(t, volume.Name()+" is missing", errors.Is(err, store.ErrMissing), true)
			Equal(t, "the latest note", testkit.Must(volume.LatestNote(ctx)), nil)
			Equal(t, "notes", len(testkit.Must(volume.NoteNames(ctx))), 0)
			Equal(t, "branches", len(testkit.Must(volume.Branches(ctx))), 0)
		}
		Equal(t, "marks", len(testkit.Must(log.Marks(ctx))), 0)
		Equal(t, "archives", len(testkit.Must(log.Archives(ctx))), 0)
		Equal(t, "rescued copies", len(testkit.Must(log.Rescued(ctx))), 0)

		testkit.OK(t, log.Ready(ctx))
		head := Verify(t, log.Live())
		Equal(t, "lines of a new log", head.Size, 1)
		Equal(t, "its head", testkit.Must(log.Head(ctx)), head)
		Equal(t, "the furthest mark", store.Furthest(testkit.Must(log.Marks(ctx))).Head, head)
		origins[head.Origin] = true
	}
	Equal(t, "origins", len(origins), 2)

	testkit.OK(t, s.Close())
	_, err := s.Chain().Append(ctx, Entry("late"))
	Equal(t, "a closed store refuses", err != nil, true)
	Equal(t, "late entries", Count(t, place.Open().Chain().Live(), "late"), 0)
}

func testConcurrentAppends(t *testing.T, place Place) {
	const stores, writers, each = 3, 4, 6
	var mu sync.Mutex
	told := map[string]journal.Head{}
	var wg sync.WaitGroup
	for s := range stores {
		log := place.Open().Chain() // they also race to start it
		for w := range writers {
			wg.Go(func() {
				for n := range each {
					text := fmt.Sprintf("%d-%d-%d", s, w, n)
					head, err := log.Append(t.Context(), func(tail *store.Tail) ([]byte, error) {
						Equal(t, "the tail's lines end in its head", journal.Holds(tail.Lines, tail.Head), true)
						return Entry(text)(tail)
					})
					Equal(t, "the error", err, nil)
					mu.Lock()
					told[text] = head
					mu.Unlock()
				}
			})
		}
	}
	wg.Wait()
	live := place.Open().Chain().Live()
	Equal(t, "lines", Verify(t, live).Size, 1+stores*writers*each)
	heads := map[journal.Head]string{}
	testkit.Must(journal.Scan(bytes.NewReader(Bytes(t, live)), journal.Head{}, func(line *journal.Line) error {
		heads[line.Head] = string(line.Bytes)
		return nil
	}))
	for text, head := range told {
		Equal(t, "the head that "+text+" got ends with its line", strings.Contains(heads[head], `"`+text+`"`), true)
	}
}

func testEncoders(t *testing.T, place Place) {
	ctx, log := t.Context(), place.Open().Ledger()
	before := Add(t, log, "first")
	Equal(t, "the head after no line", testkit.Must(log.Append(ctx, func(*store.Tail) ([]byte, error) {
		return nil, nil
	})), before)

	var batches []int64
	for range 2 {
		_, err := log.Append(ctx, func(tail *store.Tail) ([]byte, error) {
			batches = append(batches, tail.Batch)
			return testkit.Must(Entry("refused")(tail)), errRefused
		})
		Equal(t, "the encoder's error", err, errRefused)
	}
	Equal(t, "two commits have one batch number", batches[0] == batches[1], false)
	testkit.OK(t, log.Ready(ctx))

	// While one encoder holds the lock, a caller gives up, and others queue.
	var wg sync.WaitGroup
	Add(t, appenderFunc(func(ctx context.Context, encode store.Encoder) (journal.Head, error) {
		return log.Append(ctx, func(tail *store.Tail) ([]byte, error) {
			gone, cancel := context.WithCancel(ctx)
			cancel()
			_, err := log.Append(gone, Entry("refused"))
			Equal(t, "the error of a caller who gave up", err, context.Canceled)
			for n := range 8 {
				wg.Go(func() {
					_, err := log.Append(ctx, func(tail *store.Tail) ([]byte, error) {
						summary, err := journal.Scan(io.NewSectionReader(tail.Lines, 0, tail.Offset), journal.Head{},
							nil)
						Equal(t, "the head of the tail's lines", summary.Head, tail.Head)
						if n%2 == 0 || err != nil {
							return nil, errRefused
						}
						return Entry("queued")(tail)
					})
					Equal(t, "it failed", err != nil, n%2 == 0)
				})
			}
			return encode(tail)
		})
	}), "holder")
	wg.Wait()
	Equal(t, "lines", testkit.Must(log.Head(ctx)).Size, before.Size+5)
	Equal(t, "refused entries", Count(t, log.Live(), "refused"), 0)
}

type appenderFunc func(context.Context, store.Encoder) (journal.Head, error)

func (f appenderFunc) Append(ctx context.Context, encode store.Encoder) (journal.Head, error) {
	return f(ctx, encode)
}

func testReading(t *testing.T, place Place) {
	ctx, log := t.Context(), place.Open().Chain()
	random := rand.New(rand.NewPCG(1, 2))
	testkit.OK(t, log.Ready(ctx))
	want := Bytes(t, log.Live())
	var wg sync.WaitGroup
	for n := range 60 {
		size := random.IntN(300)
		if n%3 != 0 {
			size = 30_000 // over 1 MiB in all
		}
		wg.Go(func() {
			_, err := log.Append(ctx, func(tail *store.Tail) ([]byte, error) {
				line, err := Entry(strings.Repeat("é", size/2))(tail)
				want = append(append(want, line...), '\n')
				return line, err
			})
			Equal(t, "the error", err, nil)
		})
	}
	wg.Wait()

	compare := func(r io.ReaderAt) {
		reads := [][2]int{
			{0, len(want)}, {0, len(want) + 1}, {0, 4096}, {len(want) - 1, 1}, {len(want), 1}, {len(want) + 9, 1},
		}
		for range 25 {
			at := random.IntN(len(want))
			newline := at + bytes.IndexByte(want[at:], '\n')
			reads = append(reads, [2]int{at, 1 + random.IntN(1<<random.IntN(17))},
				[2]int{newline - 1 + random.IntN(3), 1 + random.IntN(2)})
		}
		for _, read := range reads {
			got, expected := make([]byte, read[1]), make([]byte, read[1])
			n, err := r.ReadAt(got, int64(read[0]))
			wantN, wantErr := bytes.NewReader(want).ReadAt(expected, int64(read[0]))
			Equal(t, fmt.Sprint("the bytes of ", read), string(got[:n]), string(expected[:wantN]))
			Equal(t, fmt.Sprint("the error of ", read), err, wantErr)
		}
	}
	snapshot := testkit.Must(place.Open().Chain().Live().Open(ctx))
	defer snapshot.Close()
	testkit.Must(log.Append(ctx, func(tail *store.Tail) ([]byte, error) {
		compare(io.NewSectionReader(tail.Lines, 0, tail.Offset))
		return Entry("after the snapshot")(tail)
	}))
	Equal(t, "the snapshot's size", snapshot.Size(), int64(len(want)))
	compare(snapshot)
}

func testCutLog(t *testing.T, place Place) {
	ctx, running := t.Context(), place.Open()
	logs := []func(store.Store) store.Log{store.Store.Chain, store.Store.Ledger}
	for _, log := range logs {
		Add(t, log(running), "kept")
	}
	restoreOld := place.Backup()
	for _, log := range logs {
		Add(t, log(running), "lost")
	}
	restoreWhole := place.Backup()
	restoreOld()
	for _, log := range logs {
		fresh := log(place.Open())
		_, err := store.HoldSource(ctx, fresh.Live(), testkit.Must(fresh.Marks(ctx)))
		Equal(t, "a reader finds the loss", store.IsLoss(err), true)
		Equal(t, "it differs", WantStopped(t, fresh, "was cut"), false)
		WantStopped(t, log(running), "was cut")
		Equal(t, "lines", Verify(t, fresh.Live()).Size, 2)
	}
	restoreWhole()
	for _, log := range logs {
		Equal(t, "lines once all are back", Add(t, log(running), "next").Size, 4)
	}

	// Now only the running process knows, and passes it on.
	restoreOld()
	place.Forget()
	WantStopped(t, running.Chain(), "was cut")
	fresh := place.Open().Chain()
	WantStopped(t, fresh, "was cut")
	resumed := Resume(t, fresh)
	Equal(t, "the origin after a resume", Add(t, running.Chain(), "resumed").Origin, resumed.Origin)
}

// forkedBy tests a log in which a line with this text has taken a lost line's place.
func forkedBy(text string) func(*testing.T, Place) {
	return func(t *testing.T, place Place) { testForkedLog(t, place, text) }
}

func testForkedLog(t *testing.T, place Place, text string) {
	running := place.Open().Chain()
	Add(t, running, "kept")
	restore := place.Backup()
	Add(t, running, "a lost line")
	restore()
	place.Forget()
	unaware := place.Open().Chain()
	Add(t, unaware, text)
	Equal(t, "it differs at the same size", WantStopped(t, running, "was rewritten"), true)
	WantStopped(t, unaware, "was rewritten")
	WantStopped(t, place.Open().Chain(), "was rewritten")
}
