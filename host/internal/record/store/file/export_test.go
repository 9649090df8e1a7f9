package file

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/store/storetest"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// grow adds a line and a checkpoint to the chain, and a line to the ledger.
func grow(t *testing.T, s *Store, text string) {
	head := storetest.Add(t, s.chain, text)
	testkit.OK(t, s.chain.live.AddNote(t.Context(), head.Size, storetest.Note(head)))
	storetest.Add(t, s.ledger, text)
}

// exported returns an export's files by their paths in it, without the locks.
func exported(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	for path, data := range filesIn(t, dir) {
		if !strings.HasSuffix(path, lockSuffix) {
			files[strings.TrimPrefix(path, dir)] = data
		}
	}
	return files
}

// catchUp exports to dir, which must then be like a first export.
func catchUp(t *testing.T, s *Store, dir string) (added int64) {
	t.Helper()
	copied, err := Export(t.Context(), Record{s.Chain(), s.Ledger(), s.Keyrings()}, dir)
	testkit.OK(t, err)
	added = copied.Added
	fresh := t.TempDir()
	testkit.Must(Export(t.Context(), Record{s.Chain(), s.Ledger(), s.Keyrings()}, fresh))
	got, want := exported(t, dir), exported(t, fresh)
	for path := range want {
		storetest.Equal(t, path, got[path], want[path])
	}
	storetest.Equal(t, "files", len(got), len(want))
	storetest.Equal(t, "the head", storetest.Verify(t, ChainIn(dir)), *s.chain.seen.Load())
	return added
}

func TestAnExportAddsOnlyWhatIsNew(t *testing.T) {
	t.Parallel()
	ctx, s, dir := t.Context(), newPlace(t).open(), t.TempDir()
	grow(t, s, "first")
	testkit.OK(t, s.keyrings.Update(ctx, "k", storetest.Set("active", "pem"), nil))
	testkit.WriteFile(t, filepath.Join(s.keyrings.dir, "k", "private_key.pem"), "private")
	size := func() int64 { return int64(len(read(s.chain.path)) + len(read(s.ledger.path))) }
	before := size()
	storetest.Equal(t, "added at first", catchUp(t, s, dir), before)
	storetest.Equal(t, "added again", catchUp(t, s, dir), 0)
	storetest.Equal(t, "files of the key", len(filesIn(t, Exported(dir).Keys)), 2)

	grow(t, s, "second")
	testkit.OK(t, s.keyrings.Update(ctx, "k", storetest.Set("revoked", ""), nil))
	storetest.Equal(t, "added later", catchUp(t, s, dir), size()-before)

	testkit.WriteFile(t, s.chain.path, read(s.chain.path)+`{"torn`)
	storetest.Equal(t, "added of a torn line", catchUp(t, s, dir), 0)
	grow(t, s, "third")
	catchUp(t, s, dir)

	copied := New(Exported(dir), Options{})
	defer copied.Close()
	storetest.WantError(t, copied.chain.Ready(ctx), interceptor.Invalid, "is an export")
}

func TestAnInterruptedExportGoesOn(t *testing.T) {
	t.Parallel()
	s := newPlace(t).open()
	grow(t, s, "first")
	first := s.chain.seen.Load().Offset
	grow(t, s, "second")
	for _, size := range []int64{0, 9, first - 1, first, first + 9} {
		dir := t.TempDir()
		testkit.WriteFile(t, ChainIn(dir).Name(), read(s.chain.path)[:size])
		catchUp(t, s, dir)
	}
	// The chain is resumed before the next run, which finds a part of its first line.
	dir := t.TempDir()
	testkit.WriteFile(t, ChainIn(dir).Name(), read(s.chain.path)[:70])
	storetest.Resume(t, s.chain)
	catchUp(t, s, dir)
}

func TestAnExportFollowsAResume(t *testing.T) {
	t.Parallel()
	s, often, seldom := newPlace(t).open(), t.TempDir(), t.TempDir()
	grow(t, s, "first")
	catchUp(t, s, often)
	catchUp(t, s, seldom)
	for range 2 {
		grow(t, s, "not yet exported")
		storetest.Resume(t, s.chain, "a branch\n")
		storetest.Resume(t, s.ledger)
		grow(t, s, "resumed")
		catchUp(t, s, often)
	}
	catchUp(t, s, seldom)

	// A later resume may list a new branch before the known one.
	archive := store.Read(t.Context(), s.chain)[0].Volume.(Volume)
	testkit.WriteFile(t, filepath.Join(archive.dir, branchPrefix+"0.jsonl"), "found later\n")
	storetest.Equal(t, "added", catchUp(t, s, often), int64(len("found later\n")))
}

func TestAnExportLeavesOtherLinesAlone(t *testing.T) {
	t.Parallel()
	p, dir := newPlace(t), t.TempDir()
	s, other := p.open(), newPlace(t).open()
	refuses := func(from *Store, dir string, kind interceptor.Kind, phrase string) {
		t.Helper()
		before := filesIn(t, dir)
		_, err := Export(t.Context(), Record{from.Chain(), from.Ledger(), from.Keyrings()}, dir)
		storetest.WantError(t, err, kind, phrase)
		storetest.Equal(t, "the folder is as it was", maps.Equal(filesIn(t, dir), before), true)
	}
	grow(t, s, "kept")
	restore := p.Backup()
	storetest.Add(t, s.chain, "lost")
	catchUp(t, s, dir)
	refuses(s, p.Chain, interceptor.Invalid, "a folder that sealhost signs in")
	refuses(s, p.Ledger, interceptor.Invalid, "a folder that sealhost signs in")

	const differs = "export to a new folder"
	grow(t, other, "another record")
	refuses(other, dir, interceptor.Denied, differs)
	storetest.Resume(t, other.chain)
	refuses(other, dir, interceptor.Denied, differs)

	s.Close()
	restore()
	p.Forget()
	s = p.open()
	refuses(s, dir, interceptor.Denied, differs)
	grow(t, s, "a longer fork")
	refuses(s, dir, interceptor.Denied, differs)
	storetest.Resume(t, s.chain)
	refuses(s, dir, interceptor.Denied, differs)

	testkit.OK(t, os.WriteFile(ChainIn(dir).Name(), []byte("some other file\n"), 0o600))
	refuses(s, dir, interceptor.Denied, differs)
}
