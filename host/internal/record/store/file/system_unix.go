//go:build linux || darwin || freebsd

package file

import (
	"encoding/binary"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

const noFollow = unix.O_NOFOLLOW

// space returns the bytes that this user can still write on dir's disk, and its size.
func space(dir string) (free, total uint64, known bool) {
	var fs unix.Statfs_t
	if unix.Statfs(dir, &fs) != nil || fs.Blocks == 0 {
		return 0, 0, false
	}
	block := uint64(fs.Bsize)
	return uint64(fs.Bavail) * block, fs.Blocks * block, true //nolint:unconvert // Bavail is signed on FreeBSD
}

// syncForReading flushes a file that is open for reading. A read-only medium has
// nothing to flush, and may say so with an error.
func syncForReading(f *os.File) error {
	if err := f.Sync(); !errors.Is(err, unix.EROFS) && !errors.Is(err, unix.EINVAL) {
		return err
	}
	return nil
}

// versionOf returns bytes that differ after any change of a file, even if its size and
// its date are kept.
func versionOf(path string) (version []byte, err error) {
	var s unix.Stat_t
	err = unix.Stat(path, &s)
	for _, n := range [...]uint64{s.Ino, uint64(s.Size), uint64(s.Ctim.Nano())} {
		version = binary.BigEndian.AppendUint64(version, n)
	}
	return version, err
}
