package testkit

import (
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

var modules sync.Map

// Module returns the path of libsealhost.so, beside the sealhost that [Main] has built.
// With flags for the compiler it is another file, which is named after the first.
func Module(t testing.TB, flags ...string) string {
	t.Helper()
	Tool(t, "cc")
	path := Program("libsealhost" + strings.Join(flags[:min(len(flags), 1)], "") + ".so")
	once, _ := modules.LoadOrStore(path, sync.OnceValues(func() (string, error) {
		return output("pkcs11/module/build", append([]string{path}, flags...)...)
	}))
	_, err := once.(func() (string, error))()
	OK(t, err)
	return path
}

// PKCS11Headers returns the folder of the standard's headers.
func PKCS11Headers() (string, error) {
	binding, err := output("go", "list", "-m", "-f", "{{.Dir}}", "github.com/eclipse-keypont/pkcs11-go")
	return filepath.Join(binding, "internal", "headers"), err
}
