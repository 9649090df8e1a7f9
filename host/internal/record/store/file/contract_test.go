package file

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/store/storetest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

type place struct {
	t *testing.T
	Folders
}

func newPlace(t *testing.T) place {
	dir := t.TempDir()
	return place{t, Folders{Chain: filepath.Join(dir, "audit"), Ledger: filepath.Join(dir, "psi"), Keys: filepath.Join(dir, "keys")}}
}

func (p place) open() *Store {
	s := New(p.Folders, Options{})
	p.t.Cleanup(func() { s.Close() })
	return s
}

func (p place) Open() store.Store { return p.open() }

// Backup restores each file in place, so that no process has lines to rescue.
func (p place) Backup() (restore func()) {
	saved := filesIn(p.t, p.Chain, p.Ledger)
	return func() {
		for path, data := range saved {
			testkit.WriteFile(p.t, path, data)
		}
	}
}

func (p place) Forget() {
	for _, dir := range []string{p.Chain, p.Ledger} {
		testkit.OK(p.t, os.RemoveAll(dir+markDirSuffix))
	}
}

// filesIn returns the contents of all files in the folders, by path.
func filesIn(t *testing.T, dirs ...string) map[string]string {
	files := map[string]string{}
	for _, dir := range dirs {
		testkit.OK(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if absent(err) {
				return nil
			}
			if err == nil && !entry.IsDir() {
				files[path] = read(path)
			}
			return err
		}))
	}
	return files
}

func TestContract(t *testing.T) {
	t.Parallel()
	storetest.Run(t, func(t *testing.T) storetest.Place { return newPlace(t) })
}
