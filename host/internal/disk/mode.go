package disk

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// The permission bits that a file must not have.
const (
	SecretBits  fs.FileMode = 0o027 // a service's group may read
	TrustedBits fs.FileMode = 0o002
)

// Exposure says what is wrong with a file that has any of the permission bits,
// and how to mend it. Both are empty for any other file.
func Exposure(path string, bits fs.FileMode) (message, hint string) {
	info, err := os.Stat(path)
	switch {
	case err != nil || runtime.GOOS == "windows" || info.Mode()&bits == 0:
		return "", ""
	case bits&0o004 != 0:
		return fmt.Sprintf("other users can read or change %s (mode %03o)", path, info.Mode().Perm()),
			"chmod 600 " + path
	default:
		return fmt.Sprintf("every user can change %s (mode %03o)", path, info.Mode().Perm()), "chmod o-w " + path
	}
}

// Within reports whether path is under root, by its name or where links lead.
func Within(root, path string) bool {
	under := func(root, path string) bool {
		rel, err := filepath.Rel(root, path)
		return err == nil && filepath.IsLocal(rel)
	}
	realRoot, _ := filepath.EvalSymlinks(root)
	realPath, _ := filepath.EvalSymlinks(path)
	return under(root, path) || (realRoot != "" && realPath != "" && under(realRoot, realPath))
}
