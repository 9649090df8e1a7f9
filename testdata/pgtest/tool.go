package pgtest

import (
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/sealhost/sealhost/testdata/testkit"
)

// Tool returns the path of one of PostgreSQL's programs, or calls [testkit.Missing].
func Tool(t testing.TB, name string) string {
	t.Helper()
	// Debian keeps the server's programs off PATH.
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		return filepath.Join(filepath.Dir(found[len(found)-1]), name)
	}
	return testkit.Tool(t, name)
}

// ServerUser returns nil for the test's own user. The server does not run as root.
func ServerUser(t testing.TB) *syscall.Credential {
	t.Helper()
	if os.Geteuid() != 0 {
		return nil
	}
	u, err := user.Lookup("postgres")
	if err != nil {
		testkit.Missing(t, "the user postgres")
	}
	return &syscall.Credential{Uid: uint32(testkit.Must(strconv.Atoi(u.Uid))), Gid: uint32(testkit.Must(strconv.Atoi(u.Gid)))}
}
