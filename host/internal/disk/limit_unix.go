//go:build unix

package disk

import (
	"math"

	"golang.org/x/sys/unix"
)

// OpenFileLimit returns how many files the process may have open.
func OpenFileLimit() int {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return 0
	}
	return int(min(limit.Cur, math.MaxInt32))
}
