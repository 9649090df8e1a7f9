package runs

import (
	"context"
	"crypto/sha3"
	"encoding/hex"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// writeEvidence makes a run with a file of each size, and returns their hashes too.
func writeEvidence(t *testing.T, sizes []int) (run *os.Root, files []evidenceFile, hashes []string) {
	run = testkit.Must(os.OpenRoot(t.TempDir()))
	t.Cleanup(func() { run.Close() })
	noise := rand.NewChaCha8([32]byte{})
	for i, size := range sizes {
		name, data := fmt.Sprint(i, ".bin"), make([]byte, size)
		testkit.Must(noise.Read(data))
		testkit.OK(t, run.WriteFile(name, data, 0o644))
		sum := sha3.Sum256(data)
		files, hashes = append(files, evidenceFile{name, int64(size)}), append(hashes, hex.EncodeToString(sum[:]))
	}
	return run, files, hashes
}

func TestEachFileGetsItsOwnDigest(t *testing.T) {
	sizes := []int{0, 135, 136, 137, 64 << 10, 1 << 20}
	for i := range 200 {
		sizes = append(sizes, i*37%1000)
	}
	run, files, hashes := writeEvidence(t, sizes)
	testkit.OK(t, run.Mkdir("folder", 0o755))
	files[10].name, files[11].name, files[12].name = "absent", "../outside", "folder"
	wantReasons := map[int]certificate.Reason{10: certificate.EvidenceMissing, 11: certificate.PathEscape, 12: certificate.EvidenceMismatch}
	// The sizes from the walk may be out of date, and must not limit the reading.
	files[4].size, files[20].size = 0, 1<<30

	for i, d := range hashFiles(t.Context(), run, files, new(meter)) {
		if want, fails := wantReasons[i]; fails {
			if reasonOf(d.err) != want || d.hash != "" {
				t.Errorf("%s: got %+v, want the reason %s", files[i].name, d, want)
			}
		} else if d != (digest{hash: hashes[i]}) {
			t.Errorf("%s: got %+v, want %s", files[i].name, d, hashes[i])
		}
	}
}

// Each file changes when the first bytes are read. Some are open by then.
func TestFilesThatChangeSideBySide(t *testing.T) {
	const size = 70 << 10
	for name, newSize := range map[string]int64{"shrink": 100, "grow": size + 1} {
		t.Run(name, func(t *testing.T) {
			run, files, _ := writeEvidence(t, slices.Repeat([]int{size}, 40))
			change := sync.OnceFunc(func() {
				for _, f := range files {
					if err := os.Truncate(filepath.Join(run.Name(), f.name), newSize); err != nil {
						t.Error(err)
					}
				}
			})
			caught := 0
			for i, d := range hashFiles(t.Context(), run, files, &meter{report: func(_, _ int64) { change() }}) {
				now := sha3.Sum256(testkit.Must(run.ReadFile(files[i].name)))
				if reasonOf(d.err) == certificate.EvidenceMismatch {
					caught++
				} else if d != (digest{hash: hex.EncodeToString(now[:])}) {
					t.Errorf("%s: got %+v, which is neither a mismatch nor its new hash", files[i].name, d)
				}
			}
			if caught == 0 {
				t.Error("no file was found to have changed")
			}
		})
	}
}

func TestCancellingEndsEveryFile(t *testing.T) {
	run, files, _ := writeEvidence(t, slices.Repeat([]int{70 << 10}, 40))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for i, d := range hashFiles(ctx, run, files, &meter{report: func(_, _ int64) { cancel() }}) {
		if !errors.Is(d.err, context.Canceled) {
			t.Errorf("%s: got %+v", files[i].name, d)
		}
	}
}

func TestWhichFilesGetACoreToThemselves(t *testing.T) {
	many := slices.Repeat([]int64{256 << 10}, 2000)
	for _, c := range []struct {
		name  string
		sizes []int64
		cores int
		want  []int
	}{
		{"one file", []int64{1 << 30}, 1, []int{0}},
		{"a few on many cores", []int64{1 << 30, 3 << 30, 2 << 30, 1 << 30}, 16, []int{1, 2, 0, 3}},
		{"a huge one among many", append(slices.Clone(many), 1<<30), 2, []int{2000}},
		{"many alike", many, 2, nil},
		{"four on one core", []int64{1 << 30, 1 << 30, 1 << 30, 1 << 30}, 1, nil},
	} {
		var files []evidenceFile
		for _, size := range c.sizes {
			files = append(files, evidenceFile{size: size})
		}
		large, small := planHashing(files, c.cores)
		if !slices.Equal(large, c.want) {
			t.Errorf("%s: got %v, want %v", c.name, large, c.want)
		}
		if got := len(large) + len(small); got != len(files) {
			t.Errorf("%s: %d of %d files are planned", c.name, got, len(files))
		}
	}
}
