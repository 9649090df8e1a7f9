package tree

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/sealhost/sealhost/host/internal/journal"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func grow(t *testing.T, path string, lines int) {
	j := journal.New(journal.Options{Path: path})
	defer j.Close()
	var wg sync.WaitGroup
	for range lines {
		wg.Go(func() {
			testkit.Must(j.Append(t.Context(), func(e journal.Envelope) ([]byte, error) {
				e.Event = "note"
				return journal.Marshal(&e)
			}))
		})
	}
	wg.Wait()
}

// agrees compares a view with the tree that tlog builds from all the lines.
func agrees(t *testing.T, x *Index) {
	t.Helper()
	lines := bytes.Split(bytes.TrimSpace(testkit.Must(os.ReadFile(x.path))), []byte("\n"))
	var stored []tlog.Hash
	reference := tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, _ error) {
		for _, i := range indexes {
			hashes = append(hashes, stored[i])
		}
		return hashes, nil
	})
	for i, line := range lines {
		stored = append(stored, testkit.Must(tlog.StoredHashes(int64(i), line, reference))...)
	}
	v, err := x.View(t.Context())
	testkit.OK(t, err)
	defer v.Close()
	random, all := rand.New(rand.NewPCG(1, 2)), int64(len(lines))
	for size := all; size > 0; size -= 1 + random.Int64N(150) {
		root, seq := testkit.Must(tlog.TreeHash(size, reference)), random.Int64N(size)
		if testkit.Must(tlog.TreeHash(size, v)) != root {
			t.Fatalf("the root at %d of %d differs", size, all)
		}
		line := testkit.Must(v.Lines(seq, 300))[0]
		testkit.OK(t, tlog.CheckRecord(testkit.Must(tlog.ProveRecord(size, seq, v)), size, root, seq, tlog.RecordHash(line)))
		text := fmt.Appendf(nil, `"seq":%d,`, seq)
		if got := testkit.Must(v.Find(size, text, func([]byte) bool { return true })); got != seq {
			t.Fatalf("found %d, want %d", got, seq)
		}
		if got := testkit.Must(v.Find(seq, text, func([]byte) bool { return true })); got != -1 {
			t.Fatalf("found %d past the end", got)
		}
	}
}

func TestIndexIsDerived(t *testing.T) {
	path := filepath.Join(t.TempDir(), "chain")
	live := NewIndex(path)
	for _, more := range []int{1, 254, 1, 255, 600} {
		grow(t, path, more)
		agrees(t, live)
		agrees(t, NewIndex(path))
		testkit.OK(t, live.Save())
	}
	index := testkit.Must(os.ReadFile(path + ".index"))
	index[len(index)/2] ^= 1
	testkit.OK(t, os.WriteFile(path+".index", index, 0o600))
	agrees(t, NewIndex(path))

	other := filepath.Join(t.TempDir(), "chain")
	grow(t, other, 1200)
	testkit.OK(t, os.Rename(other, path))
	agrees(t, live)
}

func TestAnIndexedLineThatChangesIsNotProved(t *testing.T) {
	path := filepath.Join(t.TempDir(), "chain")
	grow(t, path, 600)
	x := NewIndex(path)
	agrees(t, x)
	testkit.OK(t, os.WriteFile(path, bytes.Replace(testkit.Must(os.ReadFile(path)), []byte("note"), []byte("nope"), 1), 0o600))
	v := testkit.Must(x.View(t.Context()))
	defer v.Close()
	if _, err := v.Lines(1, 1); err == nil || !strings.Contains(err.Error(), "changed after they were indexed") {
		t.Errorf("got %v", err)
	}
	if _, err := NewIndex(path).View(t.Context()); err == nil || !strings.Contains(err.Error(), "line 2 (seq 1) was edited") {
		t.Errorf("got %v", err)
	}
}
