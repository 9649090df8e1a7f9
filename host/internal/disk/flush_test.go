package disk

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
)

func TestFilesThatShareAFlusher(t *testing.T) {
	dir, flusher := t.TempDir(), new(Flusher)
	var all sync.WaitGroup
	for i := range 50 {
		all.Go(func() {
			path := filepath.Join(dir, fmt.Sprint(i))
			err := Replace(path, 0o600, flusher, writing([]byte(path)))
			if got, _ := os.ReadFile(path); err != nil || string(got) != path {
				t.Errorf("%v, with %q in %s", err, got, path)
			}
		})
	}
	all.Wait()
	for range flusher.next.Range {
		t.Error("a flush that has run would be taken for the next")
	}
}
