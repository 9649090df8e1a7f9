package disk

import (
	"os"
	"path/filepath"
)

// InWorkTree reports whether an absolute path is in a git work tree, by its name
// or where links lead. The path need not exist.
func InWorkTree(path string) bool {
	resolved, err := filepath.EvalSymlinks(path)
	return belowGit(path) || (err == nil && belowGit(resolved))
}

func belowGit(dir string) bool {
	// In a submodule or a linked work tree, .git is a file.
	if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
		return true
	}
	parent := filepath.Dir(dir)
	return parent != dir && belowGit(parent)
}
