package gpg

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// passedOn is set for the real gpg. If that is a link to this program, it ends the loop.
const passedOn = "SEALHOST_GPG_PASSED_ON"

// Verifies reports whether the arguments ask to verify. The real gpg takes no other command beside that.
func Verifies(args []string) bool {
	if end := slices.Index(args, "--"); end >= 0 {
		args = args[:end]
	}
	return slices.Contains(args, "--verify")
}

// RunReal runs the first gpg on PATH that is not this program, and returns its exit code.
func RunReal(ctx context.Context, args []string) (int, error) {
	program, _ := os.Executable()
	self, _ := os.Stat(program)
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		path, err := exec.LookPath(filepath.Join(dir, "gpg"))
		if info, _ := os.Stat(path); err != nil || !filepath.IsAbs(dir) || os.SameFile(info, self) ||
			os.Getenv(passedOn) != "" {
			continue
		}
		return run(ctx, path, args)
	}
	return 0, invalid("verifying needs the real gpg, and there is none on PATH").
		WithHint("install GnuPG, or use sealhost verify-blob")
}
