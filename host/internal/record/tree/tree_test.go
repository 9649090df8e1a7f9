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
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/store/file"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func grow(t *testing.T, path string, lines int) {
	j := file.NewLog(file.Options{Dir: filepath.Dir(path), Kind: store.Chain, Timeout: 5 * time.Minute})
	defer j.Close()
	var wg sync.WaitGroup
	for range lines {
		wg.Go(func() {
			testkit.Must(j.Append(t.Context(), func(tail *store.Tail) ([]byte, error) {
				return journal.Marshal(&struct {
					journal.Envelope
					Subject string `json:"subject"`
				}{tail.Next("note"), fmt.Sprint(tail.Size)})
			}))
		})
	}
	wg.Wait()
}

func indexOf(path string) *Index { return NewIndex(file.ChainIn(filepath.Dir(path))) }

// agrees compares a view with the tree that tlog builds from all the lines.
func agrees(t *testing.T, x *Index) {
	t.Helper()
	lines := bytes.Split(bytes.TrimSpace(testkit.Must(os.ReadFile(x.volume.Name()))), []byte("\n"))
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
	for size := all; size > 0; size -= 1 + random.Int64N(all/8+1) {
		root, seq := testkit.Must(tlog.TreeHash(size, reference)), random.Int64N(size)
		if testkit.Must(tlog.TreeHash(size, v)) != root {
			t.Fatalf("the root at %d of %d differs", size, all)
		}
		line := testkit.Must(v.Lines(seq, 300))[0]
		testkit.OK(t, tlog.CheckRecord(testkit.Must(tlog.ProveRecord(size, seq, v)), size, root, seq, tlog.RecordHash(line)))
		key := SubjectKey(fmt.Sprint(seq))
		if got := testkit.Must(v.Find(size, key, func([]byte) bool { return true })); got != seq && seq > 0 {
			t.Fatalf("found %d, want %d", got, seq)
		}
		if got := testkit.Must(v.Find(seq, key, func([]byte) bool { return true })); got != -1 {
			t.Fatalf("found %d past the end", got)
		}
	}
}

func TestIndexIsDerived(t *testing.T) {
	path := filepath.Join(t.TempDir(), file.ChainName)
	live := indexOf(path)
	for _, more := range []int{1, 254, 1, 255, 600, 1000, 15000} {
		grow(t, path, more)
		agrees(t, live)
		agrees(t, indexOf(path))
	}
	parts := testkit.Must(filepath.Glob(path + ".lookup*"))
	for _, part := range []string{path + ".lookup", path + ".lookup-2-0", path + ".lookup-0-1"} {
		good := testkit.Must(os.ReadFile(part))
		damaged := bytes.Clone(good)
		for i := 0; i < len(damaged); i += 64 {
			damaged[i] ^= 1
		}
		testkit.OK(t, os.WriteFile(part, damaged, 0o600))
		agrees(t, indexOf(path))
		if !bytes.Equal(testkit.Must(os.ReadFile(part)), good) {
			t.Errorf("%s was not rebuilt as it had been", part)
		}
	}
	for _, part := range parts[1:] { // all but the manifest
		testkit.OK(t, os.Remove(part))
	}
	agrees(t, indexOf(path))

	other := filepath.Join(t.TempDir(), file.ChainName)
	grow(t, other, 1200)
	testkit.OK(t, os.Rename(other, path))
	agrees(t, live)
}

func TestAnIndexedLineThatChangesIsNotProved(t *testing.T) {
	path := filepath.Join(t.TempDir(), file.ChainName)
	grow(t, path, 600)
	x := indexOf(path)
	agrees(t, x)
	testkit.OK(t, os.WriteFile(path, bytes.Replace(testkit.Must(os.ReadFile(path)), []byte("note"), []byte("nope"), 1), 0o600))
	v := testkit.Must(x.View(t.Context()))
	defer v.Close()
	if _, err := v.Lines(1, 1); err == nil || !strings.Contains(err.Error(), "changed after they were indexed") {
		t.Errorf("got %v", err)
	}
	testkit.OK(t, os.Remove(path+".lookup"))
	if _, err := indexOf(path).View(t.Context()); err == nil || !strings.Contains(err.Error(), "line 2 (seq 1) was edited") {
		t.Errorf("got %v", err)
	}
}
