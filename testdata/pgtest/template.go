package pgtest

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/sealhost/sealhost/testdata/testkit"
)

// The password is sent as it is, since hashing it takes most of a short test.
var initdbArgs = []string{"--no-sync", "--no-locale", "-E", "UTF8", "-U", Admin, "--auth", "password", "--wal-segsize", "1", "--pwfile", "password", "-D", "data"}

// initialise fills the cluster's folder. initdb is slow, so what it makes is kept
// in [testkit.Bin] and copied, until PostgreSQL or the arguments change.
func (s *Server) initialise() {
	s.t.Helper()
	initdb := testkit.Must(os.Stat(Tool(s.t, "initdb")))
	id := sha256.Sum256(fmt.Append(nil, initdb.ModTime().Unix(), initdb.Size(), initdbArgs, Password))
	template := filepath.Join(testkit.Bin(), fmt.Sprintf("postgres-%x", id[:8]))
	if s.makeTemplate(template) {
		return
	}
	testkit.OK(s.t, os.CopyFS(s.Data(), os.DirFS(template)))
	testkit.OK(s.t, os.Chmod(s.Data(), 0o700))
	user := ServerUser(s.t)
	if user == nil {
		return
	}
	testkit.OK(s.t, filepath.WalkDir(s.Data(), func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Chown(path, int(user.Uid), int(user.Gid))
	}))
}

// makeTemplate runs initdb for this cluster if there is no template yet, and keeps
// a copy. It reports whether it did.
func (s *Server) makeTemplate(template string) bool {
	s.t.Helper()
	testkit.OK(s.t, os.MkdirAll(filepath.Dir(template), 0o755))
	lock := flock.New(template+".lock", flock.SetFlag(os.O_CREATE|os.O_RDWR))
	testkit.OK(s.t, lock.Lock())
	defer lock.Close()
	if _, err := os.Stat(template); err == nil {
		return false
	}
	testkit.OK(s.t, os.WriteFile(filepath.Join(s.dir, "password"), []byte(Password), 0o644))
	s.run("initdb", initdbArgs...)
	fresh := template + ".new"
	testkit.OK(s.t, os.RemoveAll(fresh))
	testkit.OK(s.t, os.CopyFS(fresh, os.DirFS(s.Data())))
	testkit.OK(s.t, os.Rename(fresh, template))
	return true
}
