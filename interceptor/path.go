package interceptor

import (
	"os"
	"path/filepath"
	"strings"
)

// HomePath puts the home folder in place of a path's first part, if that is ~. No shell has done so
// in a configuration, or in what an MCP client passes.
func HomePath(path string) (string, error) {
	rest, ok := strings.CutPrefix(path, "~")
	if !ok || (rest != "" && !os.IsPathSeparator(rest[0])) {
		return path, nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", Errorf(Invalid, "a path begins with ~, but %w", err).WithHint("write the whole path")
	}
	return filepath.Join(home, rest), nil
}
