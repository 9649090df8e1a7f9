// Package testkit holds what the tests of several packages share. It lives
// under testdata so that it is no part of the module's API.
package testkit

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// Root returns the folder of the module.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// Missing ends a test that lacks a tool: with a failure in CI, else a skip.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("%s is missing, and CI must run every test", what)
	}
	t.Skipf("%s is missing", what)
}

// Tool returns the path of a program on PATH, or calls [Missing].
func Tool(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, name)
	}
	return path
}

// Python returns a python3 that can import the modules, or calls [Missing].
func Python(t testing.TB, modules ...string) string {
	t.Helper()
	script := "import " + strings.Join(append(modules, "sys"), ", ")
	for _, name := range []string{"/usr/bin/python3", "python3"} {
		if path, err := exec.LookPath(name); err == nil && exec.Command(path, "-c", script).Run() == nil {
			return path
		}
	}
	Missing(t, fmt.Sprintf("python3 with %v", modules))
	return ""
}

// Shared returns the path of public test files that are kept beside the
// checkout and not in it. It skips the test if they are absent.
func Shared(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(Root(), "..", "shared", "testdata", name)
	if _, err := os.Stat(path); err != nil {
		t.Skipf("the public test files %q are not beside the checkout", name)
	}
	return path
}

// Must returns v, and panics if err is not nil. It is for a test's set-up.
func Must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// OK fails the test at once if err is not nil.
func OK(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// ErrorHas fails the test at once unless err is an error with the phrase in its text.
func ErrorHas(t testing.TB, err error, phrase string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want one that says %q", phrase)
	}
	if !strings.Contains(err.Error(), phrase) {
		t.Fatalf("got %v, want %q in it", err, phrase)
	}
}

// WriteFile writes a private file and the folders above it.
func WriteFile(t testing.TB, path, content string) {
	t.Helper()
	OK(t, os.MkdirAll(filepath.Dir(path), 0o755))
	OK(t, os.WriteFile(path, []byte(content), 0o600))
}

// CopyTree is [os.CopyFS] for a folder that may have private keys, whose modes it keeps.
func CopyTree(t testing.TB, to, from string) {
	t.Helper()
	OK(t, os.CopyFS(to, os.DirFS(from)))
	OK(t, fs.WalkDir(os.DirFS(from), ".", func(path string, d fs.DirEntry, err error) error {
		if err != nil || !strings.HasPrefix(d.Name(), "private_key") {
			return err
		}
		return os.Chmod(filepath.Join(to, path), Must(d.Info()).Mode())
	}))
}
