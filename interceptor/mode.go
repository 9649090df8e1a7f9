package interceptor

import (
	"errors"
	"io/fs"
	"os"
	"runtime"
	"syscall"
)

// CheckTrustedFile returns an error if every user can change the file. One that
// is not there passes, as whoever reads it has more to say of that. The remedy is in
// the message, since a reader gives its own hint about a file that it cannot use.
func CheckTrustedFile(path string) error {
	if mode := modeOf(path); mode&0o002 != 0 {
		return Errorf(Invalid, "every user can change %s (mode %03o); run: chmod o-w %[1]s", path, mode)
	}
	return nil
}

// CheckKeyFile is [CheckTrustedFile] for a private key, which other users must not
// be able to read either. Containers get their secrets readable by all, on a
// read-only mount where no chmod can change that, so such a file passes.
func CheckKeyFile(path string) error {
	mode := modeOf(path)
	if mode&0o006 == 0 || (mode&0o002 == 0 && onReadOnlyMount(path)) {
		return nil
	}
	return Errorf(Invalid, "other users can read or change the key %s (mode %03o); run: chmod o-rwx %[1]s", path, mode)
}

// modeOf returns 0 where the bits say nothing: of a pipe or a device, and on Windows.
func modeOf(path string) fs.FileMode {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || runtime.GOOS == "windows" {
		return 0
	}
	return info.Mode().Perm()
}

// onReadOnlyMount asks for a change of owner that changes nothing.
func onReadOnlyMount(path string) bool { return errors.Is(os.Chown(path, -1, -1), syscall.EROFS) }
