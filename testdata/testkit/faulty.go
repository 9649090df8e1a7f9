package testkit

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
)

var faultyModule = sync.OnceValues(func() (string, error) {
	headers, err := PKCS11Headers()
	if err != nil {
		return "", err
	}
	// Another package's tests may have the module loaded, so it is replaced whole.
	path := filepath.Join(Bin(), "faulty-softhsm.so")
	fresh := fmt.Sprintf("%s.%d", path, os.Getpid())
	if _, err := output("cc", "-Wall", "-shared", "-fPIC", "-I", headers, "-o", fresh, "plugins/pkcs11/testdata/faulty.c", "-ldl"); err != nil {
		return "", err
	}
	return path, os.Rename(fresh, path)
})

// FaultyModule returns the path of a PKCS#11 module that adds faults to SoftHSM:
// see plugins/pkcs11/testdata/faulty.c. The package's TestMain must be [Main].
func FaultyModule(t testing.TB) string {
	t.Helper()
	Tool(t, "cc")
	path, err := faultyModule()
	OK(t, err)
	return path
}
