package testkit

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
)

var libraries sync.Map // from a name to the function that builds it once

// Library returns the path of the shared library that is built from plugins/pkcs11/testdata/NAME.c.
// The package's TestMain must be [Main].
func Library(t testing.TB, name string) string {
	t.Helper()
	Tool(t, "cc")
	build, _ := libraries.LoadOrStore(name, sync.OnceValues(func() (string, error) {
		headers, err := PKCS11Headers()
		if err != nil {
			return "", err
		}
		// Another package's tests may have it loaded, so it is replaced whole.
		path := filepath.Join(Bin(), name+"-softhsm.so")
		fresh := fmt.Sprintf("%s.%d", path, os.Getpid())
		source := "plugins/pkcs11/testdata/" + name + ".c"
		if _, err := output("cc", "-std=gnu17", "-Wall", "-shared", "-fPIC", "-I", headers, "-o", fresh, source, "-ldl"); err != nil {
			return "", err
		}
		return path, os.Rename(fresh, path)
	}))
	path, err := build.(func() (string, error))()
	OK(t, err)
	return path
}

// FaultyModule returns the path of a PKCS#11 module that adds faults to SoftHSM.
func FaultyModule(t testing.TB) string { return Library(t, "faulty") }
