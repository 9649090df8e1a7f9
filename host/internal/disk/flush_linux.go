package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

// fileSystemOf returns the number of a file's file system, and what flushes all of that. Only for local
// ones is that known to reach the disk.
func fileSystemOf(f *os.File) (device uint64, flush func() error) {
	var file unix.Stat_t
	var system unix.Statfs_t
	fd := int(f.Fd())
	if unix.Fstat(fd, &file) != nil || unix.Fstatfs(fd, &system) != nil {
		return 0, nil
	}
	switch uint32(system.Type) { //nolint:gosec // its type differs by machine
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.OVERLAYFS_SUPER_MAGIC:
		return file.Dev, func() error { return os.NewSyscallError("syncfs", unix.Syncfs(fd)) }
	}
	return 0, nil
}
