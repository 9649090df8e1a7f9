package file

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gofrs/flock"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

type note struct {
	journal.Envelope
	Text string `json:"text"`
}

func noting(text string) store.Encoder {
	return func(tail *store.Tail) ([]byte, error) {
		return journal.Marshal(&note{tail.Next("note"), text})
	}
}

// A faultyFile fails on demand, and counts what it is asked to do.
type faultyFile struct {
	Handle
	*faults
}

type faults struct {
	write      func(f Handle, b []byte) (int, error)
	sync       func(f Handle) error
	syncs      atomic.Int64
	bytesRead  atomic.Int64
	holdSyncOn chan struct{}
}

func (f faultyFile) Write(b []byte) (int, error) {
	if f.write != nil {
		return f.write(f.Handle, b)
	}
	return f.Handle.Write(b)
}

func (f faultyFile) Sync() error {
	f.syncs.Add(1)
	if f.holdSyncOn != nil {
		<-f.holdSyncOn
	}
	if f.sync != nil {
		return f.sync(f.Handle)
	}
	return f.Handle.Sync()
}

func (f faultyFile) ReadAt(b []byte, off int64) (int, error) {
	f.bytesRead.Add(int64(len(b)))
	return f.Handle.ReadAt(b, off)
}

func open(t *testing.T, path string) (*Log, *faults) {
	f := &faults{}
	j := NewLog(Options{Dir: filepath.Dir(path), Kind: store.Chain, Wrap: func(file Handle) Handle { return faultyFile{file, f} }})
	t.Cleanup(j.Close)
	return j, f
}

func tempPath(t *testing.T) string { return filepath.Join(t.TempDir(), "dir", ChainName) }

func add(t *testing.T, j *Log, text string) journal.Head {
	t.Helper()
	head, err := j.Append(t.Context(), noting(text))
	testkit.OK(t, err)
	return head
}

func refuses(t *testing.T, j *Log, want string) {
	t.Helper()
	_, err := j.Append(t.Context(), noting("refused"))
	if err == nil || !strings.Contains(err.Error(), want) || interceptor.KindOf(err) != interceptor.Unavailable {
		t.Fatalf("got %v, want an outage that says %q", err, want)
	}
}

// removeMarks makes a log look as a crash before its last commit's end leaves it.
func removeMarks(t *testing.T, j *Log) {
	for _, path := range j.markPaths() {
		testkit.OK(t, os.Remove(path))
	}
}

// holds checks that the file verifies, and has each of the notes.
func holds(t *testing.T, path string, notes ...string) journal.Summary {
	t.Helper()
	data := testkit.Must(os.ReadFile(path))
	summary, err := journal.Scan(bytes.NewReader(data), journal.Head{}, nil)
	if err != nil || summary.Unfinished != 0 {
		t.Fatalf("%v, %+v in:\n%s", err, summary, data)
	}
	for _, text := range notes {
		if !bytes.Contains(data, fmt.Appendf(nil, `"text":%q`, text)) {
			t.Fatalf("the acknowledged %q is lost", text)
		}
	}
	return summary
}

func TestWritersShareAFile(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	var seqs sync.Map
	var wg sync.WaitGroup
	for range 4 {
		j, _ := open(t, path)
		for range 8 {
			wg.Go(func() {
				for range 20 {
					head, err := j.Append(t.Context(), noting("x"))
					if _, twice := seqs.LoadOrStore(head.Size, true); err != nil || twice {
						t.Errorf("line %d: %v, given twice: %v", head.Size, err, twice)
					}
				}
			})
		}
	}
	wg.Wait()
	if got := holds(t, path).Head.Size; got != 1+4*8*20 {
		t.Errorf("%d lines", got)
	}
}

func TestCallersWaitForOneFsync(t *testing.T) {
	t.Parallel()
	j, f := open(t, tempPath(t))
	add(t, j, "first")
	f.syncs.Store(0)
	f.holdSyncOn = make(chan struct{})
	var returned atomic.Int64
	var wg sync.WaitGroup
	for i := range 51 {
		wg.Go(func() {
			if _, err := j.Append(t.Context(), noting("x")); err == nil {
				returned.Add(1)
			}
		})
		for i == 0 && f.syncs.Load() == 0 {
			time.Sleep(time.Millisecond)
		}
	}
	for j.Waiting() < 50 {
		time.Sleep(time.Millisecond)
	}
	if returned.Load() != 0 {
		t.Error("a caller returned before the fsync did")
	}
	close(f.holdSyncOn)
	wg.Wait()
	if returned.Load() != 51 || f.syncs.Load() != 2 {
		t.Errorf("%d callers returned after %d fsyncs", returned.Load(), f.syncs.Load())
	}
}

func TestOpeningReadsOnlyTheEnds(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	j, _ := open(t, path)
	for range 100 {
		add(t, j, strings.Repeat("x", 20<<10))
	}
	add(t, j, "short")
	again, f := open(t, path)
	add(t, again, "more")
	if read := f.bytesRead.Load(); read > 64<<10 {
		t.Errorf("read %d bytes of 2 MB", read)
	}
}

// A write can be cut at any byte, and so can the write that recovers from it.
func TestEveryTornWriteIsRecovered(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	j, f := open(t, path)
	f.sync = func(Handle) error { return nil }
	var notes []string
	for cut := range 340 {
		before := testkit.Must(j.Head(t.Context()))
		for _, n := range []int{cut % 170, cut} {
			f.write = func(file Handle, b []byte) (int, error) {
				written, _ := file.Write(b[:min(n, len(b))])
				return written, syscall.ENOSPC
			}
			refuses(t, j, "no space left")
		}
		f.write = nil
		notes = append(notes, fmt.Sprint("after ", cut))
		add(t, j, notes[cut])
		if !journal.Holds(j.file, before) {
			t.Fatal("recovery changed a byte")
		}
	}
	holds(t, path, notes...)
}

func TestAnEntryThatLacksItsNewlineIsAnEntry(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	j, _ := open(t, path)
	head := add(t, j, "whole")
	testkit.OK(t, os.Truncate(path, head.Offset-1))
	removeMarks(t, j)
	holds(t, path, "whole")
	next, _ := open(t, path)
	if got := add(t, next, "next"); got.Size != head.Size+1 {
		t.Errorf("went from %d to %d lines", head.Size, got.Size)
	}
	holds(t, path, "whole", "next")
}

func TestFailedFsync(t *testing.T) {
	t.Parallel()
	for _, lost := range []bool{false, true} {
		path := tempPath(t)
		j, f := open(t, path)
		before := add(t, j, "before")
		f.sync = func(Handle) error {
			if lost {
				_ = os.Truncate(path, before.Offset)
			}
			return syscall.EIO
		}
		refuses(t, j, "input/output error")
		refuses(t, j, "input/output error")
		f.sync = nil
		add(t, j, "after")
		holds(t, path, "before", "after")
	}
}

func TestFileLostUnderAWriter(t *testing.T) {
	t.Parallel()
	cases := map[string]struct {
		harm func(path string, data []byte) error
		want string
	}{
		"deleted": {func(path string, _ []byte) error { return os.Remove(path) }, "was deleted or moved while in use"},
		"cut":     {func(path string, data []byte) error { return os.Truncate(path, int64(len(data)-5)) }, "was cut"},
		"emptied": {func(path string, _ []byte) error { return os.Truncate(path, 0) }, "is missing or empty"},
		"overwritten": {func(path string, data []byte) error {
			return os.WriteFile(path, bytes.Replace(data, []byte("two"), []byte("owt"), 1), 0o600)
		}, "was rewritten"},
		"replaced": {func(path string, data []byte) error {
			return errors.Join(os.Remove(path), os.WriteFile(path, bytes.Replace(data, []byte("one"), []byte("eno"), 1), 0o600))
		}, "was replaced while in use"},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			path := tempPath(t)
			j, _ := open(t, path)
			add(t, j, "one")
			add(t, j, "two")
			data := testkit.Must(os.ReadFile(path))
			testkit.OK(t, c.harm(path, data))
			refuses(t, j, c.want)
			refuses(t, j, "audit chain")
			if j.Ready(t.Context()) == nil {
				t.Error("it claims to be ready")
			}

			if rescued, _ := filepath.Glob(path + ".rescued-*"); name == "deleted" || name == "replaced" {
				testkit.OK(t, os.Rename(rescued[0], path))
			} else {
				testkit.OK(t, os.WriteFile(path, data, 0o600))
			}
			add(t, j, "three")
			holds(t, path, "one", "two", "three")
		})
	}
}

func TestACutIntoAnotherWritersLinesIsNoticed(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	running, _ := open(t, path)
	other, _ := open(t, path)
	seen := add(t, running, "one")
	add(t, other, "two")
	data := testkit.Must(os.ReadFile(path))
	for _, size := range []int64{seen.Offset + 9, seen.Offset} {
		testkit.OK(t, os.Truncate(path, size))
		refuses(t, running, "was cut")
	}
	testkit.OK(t, os.WriteFile(path, data, 0o600))
	add(t, running, "three")
	holds(t, path, "one", "two", "three")
}

func TestFileDeletedDuringAWrite(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	j, f := open(t, path)
	add(t, j, "one")
	f.sync = func(Handle) error {
		f.sync = nil // the rescued copy is flushed too
		return os.RemoveAll(filepath.Dir(path))
	}
	refuses(t, j, "was deleted")
	refuses(t, j, "has had entries")
	rescued, _ := filepath.Glob(path + ".rescued-*")
	if len(rescued) != 1 {
		t.Fatalf("rescued: %v", rescued)
	}
	holds(t, rescued[0], "one")
}

func TestALostJournalIsNotStartedAgain(t *testing.T) {
	t.Parallel()
	path, other := tempPath(t), tempPath(t)
	for _, p := range []string{path, other} {
		j, _ := open(t, p)
		add(t, j, "one")
	}
	for want, harm := range map[string]func() error{
		"is missing or empty, but": func() error { return os.Remove(path) },
		"missing or empty":         func() error { return os.WriteFile(path, nil, 0o600) },
		"was replaced":             func() error { return os.WriteFile(path, testkit.Must(os.ReadFile(other)), 0o600) },
	} {
		testkit.OK(t, harm())
		j, _ := open(t, path)
		refuses(t, j, want)
	}
}

func TestAHeldLockGivesAnErrorAndThenPasses(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	testkit.WriteFile(t, path, "") // as before chattr +a
	lock := flock.New(path + ".lock")
	testkit.OK(t, lock.Lock())
	j := NewLog(Options{Dir: filepath.Dir(path), Kind: store.Chain, Timeout: 50 * time.Millisecond})
	defer j.Close()
	refuses(t, j, "took no entry")
	testkit.OK(t, lock.Unlock())
	for j.Ready(t.Context()) != nil {
		time.Sleep(time.Millisecond)
	}
	holds(t, path)
}

func TestAnOversizedEntryFailsAlone(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	j, _ := open(t, path)
	if _, err := j.Append(t.Context(), noting(strings.Repeat("x", journal.MaxEntry))); interceptor.KindOf(err) != interceptor.Invalid {
		t.Errorf("got %v", err)
	}
	add(t, j, "small")
	holds(t, path, "small")
}
