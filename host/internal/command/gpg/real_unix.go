//go:build unix

package gpg

import (
	"context"
	"os"
	"syscall"
)

// run puts gpg in this process's place, so that it has each descriptor that the caller gave.
func run(_ context.Context, path string, args []string) (int, error) {
	return 0, syscall.Exec(path, append([]string{"gpg"}, args...), append(os.Environ(), passedOn+"=1"))
}
