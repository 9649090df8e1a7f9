package testkit

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gofrs/flock"
)

// Bin returns the folder of the programs that tests run. All packages share it,
// and it outlasts the run, so a program is linked again only if its code changed.
// Tests must not write to it.
func Bin() string {
	if Race {
		return filepath.Join(Root(), "bin", "test-race")
	}
	return filepath.Join(Root(), "bin", "test")
}

// Program returns the path of a program that [Main] or [Build] has built.
func Program(name string) string { return filepath.Join(Bin(), name) }

// Main is the body of TestMain for a package whose tests run programs. It builds
// the main packages, runs the tests, and exits. With -race, a data race in any
// of the programs fails the run.
func Main(m *testing.M, packages ...string) {
	reports, err := watchRaceReports(Bin())
	if err == nil {
		err = Build(packages...)
	}
	code := 1
	if err == nil {
		// A program that a test kills cannot remove its temporary folders.
		temp := Must(os.MkdirTemp("", ""))
		err = errors.Join(os.Chmod(temp, 0o777|os.ModeSticky), os.Setenv("TMPDIR", temp)) //nolint:gosec // as /tmp is
		code = m.Run()
		err = errors.Join(err, reports.check(), os.RemoveAll(temp))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// Build brings main packages, given from the module's root, up to date in [Bin].
// They have the race detector if the test has.
func Build(packages ...string) error { return build(Bin(), packages) }

func build(dir string, packages []string) (err error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	// Packages are tested side by side. One builds, and the others find it done.
	lock := flock.New(filepath.Join(dir, ".lock"), flock.SetFlag(os.O_CREATE|os.O_RDWR)) // as NFS needs
	if err := lock.Lock(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()

	// The commit's name would change the programs at each commit, and debug
	// information takes half of the time to link.
	args := []string{"build", "-buildvcs=false", "-ldflags=-w", "-o", dir + string(filepath.Separator)}
	if Race {
		overlay, err := writeRaceOverlay(dir, packages)
		if err != nil {
			return err
		}
		args = append(args, "-race", "-overlay", overlay)
	}
	_, err = output("go", append(args, packages...)...)
	return err
}

// output runs a program in the module's root, and returns its standard output.
func output(program string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stderr = Root(), &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}
