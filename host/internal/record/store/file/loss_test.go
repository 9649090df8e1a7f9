package file

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func read(path string) string { return string(testkit.Must(os.ReadFile(path))) }

// stopped checks that the log reports a loss, and returns its hint.
func stopped(t *testing.T, j *Log) string {
	t.Helper()
	_, err := j.Append(t.Context(), noting("refused"))
	if !store.IsLoss(err) {
		t.Fatalf("got %v, want a loss", err)
	}
	if j.Ready(t.Context()) == nil {
		t.Fatal("it claims to be ready")
	}
	return interceptor.HintOf(err)
}

func stoppedAfresh(t *testing.T, path string) string {
	t.Helper()
	j, _ := open(t, path)
	defer j.Close()
	return stopped(t, j)
}

// rescued checks the number of rescued copies, and returns their paths.
func rescued(t *testing.T, path string, want int) []string {
	t.Helper()
	copies := testkit.Must(filepath.Glob(path + ".rescued-*"))
	if len(copies) != want {
		t.Fatalf("got the rescued copies %v, want %d", copies, want)
	}
	return copies
}

// backUp returns a function that puts the folders back as they are now.
func backUp(t *testing.T, dirs ...string) (restore func()) {
	saved := t.TempDir()
	for _, dir := range dirs {
		testkit.OK(t, os.CopyFS(filepath.Join(saved, filepath.Base(dir)), os.DirFS(dir)))
	}
	return func() {
		for _, dir := range dirs {
			testkit.OK(t, os.RemoveAll(dir))
			testkit.OK(t, os.CopyFS(dir, os.DirFS(filepath.Join(saved, filepath.Base(dir)))))
		}
	}
}

func TestAnOlderCopyStopsEveryProcessUntilTheLinesAreBack(t *testing.T) {
	t.Parallel()
	for _, kind := range []store.Kind{store.Chain, store.Ledger} {
		opts := Options{Dir: filepath.Join(t.TempDir(), "dir"), Kind: kind}
		running, fresh := NewLog(opts), NewLog(opts)
		t.Cleanup(running.Close)
		t.Cleanup(fresh.Close)
		add(t, running, "one")
		older := read(running.path)
		add(t, running, "two")
		whole := read(running.path)

		testkit.WriteFile(t, running.path, older)
		stopped(t, fresh)
		stopped(t, running)
		if read(running.path) != older {
			t.Errorf("the stopped %s was written to", kind.Name)
		}
		testkit.WriteFile(t, running.path, whole)
		add(t, fresh, "three")
		add(t, running, "four")
		holds(t, running.path, "one", "two", "three", "four")
	}
}

func TestARestoredFolderMeetsTheMarkOutside(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	j, _ := open(t, path)
	add(t, j, "one")
	restore := backUp(t, filepath.Dir(path))
	add(t, j, "two")
	j.Close()
	restore()
	stoppedAfresh(t, path)
}

func TestAProcessPassesOnWhatOnlyItKnows(t *testing.T) {
	t.Parallel()
	for name, look := range map[string]func(*testing.T, *Log){
		"at its next entry": func(t *testing.T, j *Log) { stopped(t, j) },
		"when it ends":      func(_ *testing.T, j *Log) { j.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			path := tempPath(t)
			j, _ := open(t, path)
			add(t, j, "one")
			restore := backUp(t, filepath.Dir(path), filepath.Dir(path)+markDirSuffix)
			add(t, j, "two")
			restore()
			look(t, j)
			stoppedAfresh(t, path)
			holds(t, rescued(t, path, 1)[0], "one", "two")
		})
	}
}

func TestAnIdleProcessKnowsOfTheLinesThatOthersAddedToItsFile(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	idle, _ := open(t, path)
	add(t, idle, "one")
	restore := backUp(t, filepath.Dir(path), filepath.Dir(path)+markDirSuffix)
	other, _ := open(t, path)
	add(t, other, "two")
	other.Close()
	restore()
	stopped(t, idle)
	stoppedAfresh(t, path)
	testkit.OK(t, os.Rename(rescued(t, path, 1)[0], path))
	add(t, idle, "three")
	holds(t, path, "one", "two", "three")
}

func TestADeletedLogIsRescuedAndStopped(t *testing.T) {
	t.Parallel()
	for name, target := range map[string]func(string) string{
		"file":   filepath.Clean,
		"folder": filepath.Dir,
		"parent": func(path string) string { return filepath.Dir(filepath.Dir(path)) },
	} {
		t.Run(name, func(t *testing.T) {
			path := tempPath(t)
			j, _ := open(t, path)
			add(t, j, "one")
			testkit.OK(t, os.RemoveAll(target(path)))
			hints := []string{stopped(t, j), stoppedAfresh(t, path)}
			saved := rescued(t, path, 1)[0]
			for _, hint := range hints {
				if !strings.Contains(hint, saved) {
					t.Errorf("the hint does not name the copy: %s", hint)
				}
			}
			if _, err := os.Stat(path); err == nil {
				t.Fatal("a new log was started")
			}
			testkit.OK(t, os.Rename(saved, path))
			add(t, j, "two")
			holds(t, path, "one", "two")
		})
	}
}

func TestMovingTheRescuedCopyBackResumesAtOnce(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	j, _ := open(t, path)
	add(t, j, "one")
	testkit.WriteFile(t, path+".older", read(path))
	add(t, j, "two")
	testkit.OK(t, os.Rename(path+".older", path))
	stopped(t, j)
	stopped(t, j)
	testkit.OK(t, os.Rename(rescued(t, path, 1)[0], path))
	add(t, j, "three")
	j.Close()
	rescued(t, path, 0)
	holds(t, path, "one", "two", "three")
}

func TestALogThatIsMovedBackLeavesNoStaleCopy(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	j, _ := open(t, path)
	add(t, j, "one")
	testkit.OK(t, os.Rename(path, path+".away"))
	stopped(t, j)
	rescued(t, path, 1)
	testkit.OK(t, os.Rename(path+".away", path))
	add(t, j, "two")
	rescued(t, path, 0)
}

func TestTwoProcessesRescueOneCopy(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	a, _ := open(t, path)
	b, _ := open(t, path)
	add(t, a, "one")
	add(t, b, "two")
	testkit.OK(t, os.Remove(path))
	stopped(t, a)
	stopped(t, b)
	testkit.OK(t, os.Rename(rescued(t, path, 1)[0], path))
	add(t, a, "three")
	add(t, b, "four")
	rescued(t, path, 0)
	holds(t, path, "one", "two", "three", "four")
}

func TestALogThatWasReopenedAfterAFailureIsRescued(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	j, f := open(t, path)
	add(t, j, "one")
	f.sync = func(Handle) error { return syscall.EIO }
	refuses(t, j, "input/output error")
	f.sync = nil
	testkit.OK(t, j.Ready(t.Context()))
	testkit.OK(t, os.Remove(path))
	stopped(t, j)
	holds(t, rescued(t, path, 1)[0], "one")
}

func TestARescueThatFailsIsTriedOnce(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	j, f := open(t, path)
	add(t, j, "one")
	attempts := 0
	f.write = func(Handle, []byte) (int, error) {
		attempts++
		return 0, syscall.ENOSPC
	}
	testkit.OK(t, os.Rename(path, path+".away"))
	for range 3 {
		if hint := stopped(t, j); !strings.Contains(hint, "cannot save a copy") {
			t.Errorf("the hint is: %s", hint)
		}
	}
	if attempts != 1 {
		t.Errorf("%d attempts", attempts)
	}
	if left := testkit.Must(filepath.Glob(filepath.Join(filepath.Dir(path), ".sealhost-tmp-*"))); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
	f.write = nil
	testkit.OK(t, os.Rename(path+".away", path))
	add(t, j, "two")
	holds(t, path, "one", "two")
}

// A hugeFile claims to be larger than any disk.
type hugeFile struct{ Handle }

type hugeInfo struct{ os.FileInfo }

func (hugeInfo) Size() int64 { return 1 << 62 }

func (f hugeFile) Stat() (os.FileInfo, error) {
	info, err := f.Handle.Stat()
	return hugeInfo{info}, err
}

func TestARescueWithNoRoomIsNotBegun(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	if _, _, known := space(t.TempDir()); !known {
		t.Skip("this system does not tell its free space")
	}
	j, f := open(t, path)
	add(t, j, "one")
	j.file = hugeFile{j.file}
	f.syncs.Store(0)
	testkit.OK(t, os.Rename(path, path+".away"))
	for range 3 {
		if hint := stopped(t, j); !strings.Contains(hint, "and the disk has") {
			t.Errorf("the hint is: %s", hint)
		}
	}
	if f.syncs.Load() != 0 {
		t.Error("a copy was written")
	}
	rescued(t, path, 0)
}

// The release writes eight bytes in the folder's mark, and knows of no other.
func writeReleasedMark(path string) {
	f := testkit.Must(os.OpenFile(path+sizeSuffix, os.O_RDWR|os.O_CREATE, 0o640))
	defer f.Close()
	testkit.Must(f.WriteAt(binary.BigEndian.AppendUint64(nil, uint64(len(read(path)))), 0))
}

func TestASizeMarkOfTheRelease(t *testing.T) {
	t.Parallel()
	for name, overOurs := range map[string]bool{"alone": false, "over ours": true} {
		t.Run(name, func(t *testing.T) {
			path := tempPath(t)
			j, _ := open(t, path)
			head := add(t, j, "one")
			j.Close()
			if !overOurs {
				removeMarks(t, j)
			}
			older := read(path)
			whole := older + string(testkit.Must(noting("two")(&store.Tail{Head: head}))) + "\n"
			testkit.WriteFile(t, path, whole)
			writeReleasedMark(path)

			testkit.WriteFile(t, path, older)
			stoppedAfresh(t, path)
			testkit.WriteFile(t, path, whole)
			next, _ := open(t, path)
			head = add(t, next, "three")
			holds(t, path, "one", "two", "three")
			if !bytes.HasPrefix([]byte(read(path+sizeSuffix)), binary.BigEndian.AppendUint64(nil, uint64(head.Offset))) {
				t.Error("the release would not find the size in our mark")
			}
		})
	}
}

func TestADamagedMarkStopsNothing(t *testing.T) {
	t.Parallel()
	for _, damage := range []func(string) string{
		func(string) string { return "" },
		func(mark string) string { return mark[:20] },
		func(mark string) string { return strings.Repeat("\x00", len(mark)) },
		func(mark string) string { return mark[:16] + "\x7f" + mark[17:] },
	} {
		path := tempPath(t)
		j, _ := open(t, path)
		add(t, j, "one")
		testkit.WriteFile(t, path+sizeSuffix, damage(read(path+sizeSuffix)))
		next, _ := open(t, path)
		add(t, next, "two")
		holds(t, path, "one", "two")
	}
}
