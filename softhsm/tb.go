package softhsm

import (
	"errors"
	"os"
)

// TB is the part of testing.TB that this package uses.
type TB interface {
	Helper()
	Cleanup(func())
	Setenv(key, value string)
	Skipf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// New returns an empty token that only this test has, and removes it when the
// test ends. Give [Token.Env] to the processes that should see it. New is safe
// in parallel tests. Without SoftHSM it skips the test, or fails it if the
// variable CI is set.
func New(tb TB) *Token {
	tb.Helper()
	// Not TempDir: its path holds the test's name, and so perhaps # or =.
	dir, err := os.MkdirTemp("", "softhsm")
	if err != nil {
		tb.Fatalf("softhsm: %v", err)
	}
	tb.Cleanup(func() { _ = os.RemoveAll(dir) })
	token, err := Init(dir)
	if errors.Is(err, ErrNotInstalled) && os.Getenv("CI") == "" {
		tb.Skipf("%v", err)
	} else if err != nil {
		tb.Fatalf("softhsm: %v", err)
	}
	return token
}

// NewInProcess is [New] for a test that loads the module itself. SoftHSM reads
// one configuration for the whole process, when it is initialised, so the test
// cannot be parallel and must close the module before it ends.
func NewInProcess(tb TB) *Token {
	tb.Helper()
	token := New(tb)
	tb.Setenv(configVariable, token.ConfigFile)
	return token
}
