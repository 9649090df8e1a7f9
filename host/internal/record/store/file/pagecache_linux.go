package file

import (
	"os"

	"golang.org/x/sys/unix"
)

// dropCache has the kernel forget the pages of f that it takes to be clean.
func dropCache(f Handle) {
	if file, ok := f.(*os.File); ok {
		_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
	}
}
