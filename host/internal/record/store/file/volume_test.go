package file

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func durable(t *testing.T, source store.Source) string {
	t.Helper()
	lines, err := source.Open(t.Context())
	testkit.OK(t, err)
	defer lines.Close()
	return string(testkit.Must(io.ReadAll(store.Stream(t.Context(), lines))))
}

func TestOnlyDurableLinesAreReadWhileAnFsyncIsHeld(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	j, f := open(t, path)
	add(t, j, "one")
	before := read(path)
	reached, released := make(chan struct{}), make(chan struct{})
	f.sync = func(file Handle) error {
		close(reached)
		<-released
		return file.Sync()
	}
	var wg sync.WaitGroup
	wg.Go(func() { testkit.Must(j.Append(t.Context(), noting("two"))) })
	<-reached
	if read(path) == before {
		t.Error("the line is not in the file yet, so this shows nothing")
	}
	for _, volume := range []store.Volume{j.Live(), ChainIn(filepath.Dir(path))} {
		if got := durable(t, volume); got != before {
			t.Errorf("while the fsync is held, it has:\n%s", got)
		}
	}
	close(released)
	wg.Wait()
	if got := durable(t, j.Live()); got != read(path) {
		t.Errorf("after the fsync, it has:\n%s", got)
	}
}

func TestACopyWithoutMarksIsReadWholeAndLeftAlone(t *testing.T) {
	t.Parallel()
	path, copied := tempPath(t), tempPath(t)
	j, _ := open(t, path)
	add(t, j, "one")
	testkit.WriteFile(t, copied, read(path))
	if got := durable(t, ChainIn(filepath.Dir(copied))); got != read(path) {
		t.Errorf("it has:\n%s", got)
	}
	if files := testkit.Must(os.ReadDir(filepath.Dir(copied))); len(files) != 1 {
		t.Errorf("reading left %v", files)
	}
}

func TestGitignoreCoversAllThatALogWrites(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	dir := filepath.Dir(path)
	j, _ := open(t, path)
	head := add(t, j, "one")
	testkit.OK(t, j.Live().AddNote(t.Context(), 1, []byte(head.Origin+"\n1\nroot\n")))
	for _, name := range []store.Derived{store.TreeIndex, store.FoldedState, store.MirrorCursor} {
		testkit.OK(t, j.Live().Save(t.Context(), name, []byte("x")))
	}
	testkit.OK(t, os.Remove(path))
	stopped(t, j)
	patterns := strings.Split(read(filepath.Join(dir, ".gitignore")), "\n")
	ignored := func(name string) bool {
		return slices.ContainsFunc(patterns, func(p string) bool { return testkit.Must(filepath.Match(p, "/"+name)) })
	}
	for _, e := range testkit.Must(os.ReadDir(dir)) {
		if !ignored(e.Name()) {
			t.Errorf("%s would be committed", e.Name())
		}
	}
	if ignored("README.md") {
		t.Error("a user's own file is ignored")
	}
	if got := read(filepath.Join(dir+markDirSuffix, ".gitignore")); got != "*\n" {
		t.Errorf("the folder of the outer mark ignores %q", got)
	}
}

func TestAUsersGitignoreIsKept(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	ignore := filepath.Join(filepath.Dir(path), ".gitignore")
	testkit.WriteFile(t, ignore, "mine\n")
	j, _ := open(t, path)
	add(t, j, "one")
	if got := read(ignore); got != "mine\n" {
		t.Errorf("it now has %q", got)
	}
}

func TestNearlyFull(t *testing.T) {
	t.Parallel()
	const mib, gib = 1 << 20, 1 << 30
	for _, c := range []struct {
		free, total uint64
		want        bool
	}{
		{0, gib, true}, {63 * mib, 100 * mib, true}, {64 * mib, 100 * mib, false},
		{4 * gib, 100 * gib, true}, {5 * gib, 100 * gib, false},
		{9 * gib, 4000 * gib, true}, {10 * gib, 4000 * gib, false},
	} {
		if got := nearlyFull(c.free, c.total); got != c.want {
			t.Errorf("%d of %d MiB free: got %v", c.free/mib, c.total/mib, got)
		}
	}
}

// draftOf archives the log's lines, and returns the genesis that continues them.
func draftOf(t *testing.T, j *Log, lines string) (store.Draft, []byte) {
	ends := testkit.Must(journal.ReadEnds(strings.NewReader(lines), int64(len(lines))))
	d := testkit.Must(j.Draft(t.Context()))
	t.Cleanup(d.Discard)
	testkit.Must(d.Add(t.Context(), ends.Head.Origin, strings.NewReader(lines)))
	testkit.OK(t, d.AddBranch(t.Context(), ends.Head.Origin, strings.NewReader("aside\n")))
	genesis, _, err := journal.NewGenesis(&ends.Head, []string{ends.Head.Origin})
	testkit.OK(t, err)
	return d, append(genesis, '\n')
}

func TestACommittedDraftResumesEveryProcess(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	running, _ := open(t, path)
	head := add(t, running, "one")
	older := read(path)
	add(t, running, "two")
	testkit.WriteFile(t, path, older)
	stopped(t, running)

	command, _ := open(t, path)
	d, genesis := draftOf(t, command, older)
	stoppedAfresh(t, path)
	setAside, err := d.Commit(t.Context(), genesis)
	testkit.OK(t, err)
	d.Discard()
	if got := read(filepath.Join(setAside, ChainName)); got != older {
		t.Errorf("the folder that was set aside has:\n%s", got)
	}
	fresh, _ := open(t, path)
	add(t, running, "three")
	add(t, fresh, "four")
	holds(t, path, "three", "four")
	if got := durable(t, store.Read(t.Context(), fresh)[0]); got != older {
		t.Errorf("the archive has:\n%s", got)
	}
	if got := durable(t, testkit.Must(fresh.Archive(head.Origin).Branches(t.Context()))[0]); got != "aside\n" {
		t.Errorf("the branch has %q", got)
	}

	// The old folder is now a backup like any other.
	testkit.OK(t, os.RemoveAll(filepath.Dir(path)))
	testkit.OK(t, os.Rename(setAside, filepath.Dir(path)))
	stoppedAfresh(t, path)
}

func TestADraftYieldsToALogThatHasGrown(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	j, _ := open(t, path)
	add(t, j, "one")
	d, genesis := draftOf(t, j, read(path))
	add(t, j, "two")
	_, err := d.Commit(t.Context(), genesis)
	testkit.ErrorHas(t, err, "changed meanwhile")
	d.Discard()
	add(t, j, "three")
	holds(t, path, "one", "two", "three")
	if left := testkit.Must(filepath.Glob(filepath.Dir(path) + ".restoring-*")); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
}

func TestADraftNeedsNoFolder(t *testing.T) {
	t.Parallel()
	elsewhere, path := tempPath(t), tempPath(t)
	old, _ := open(t, elsewhere)
	add(t, old, "one")
	j, _ := open(t, path)
	d, genesis := draftOf(t, j, read(elsewhere))
	if setAside := testkit.Must(d.Commit(t.Context(), genesis)); setAside != "" {
		t.Errorf("it set %s aside", setAside)
	}
	add(t, j, "two")
	holds(t, path, "two")
}
