package softhsm

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
)

const (
	moduleVariable = "SOFTHSM2_MODULE"
	moduleName     = "libsofthsm2.so" // on macOS too
	utilName       = "softhsm2-util"
)

// ErrNotInstalled means that SoftHSM's library or softhsm2-util is missing.
var ErrNotInstalled = errors.New("SoftHSM is not installed")

// FindModule returns the absolute path of SoftHSM's PKCS#11 library. It is
// $SOFTHSM2_MODULE if that is set. Otherwise FindModule looks where conda,
// Homebrew, Debian, Fedora and a build from source put it, and beside the
// softhsm2-util on PATH.
func FindModule() (string, error) {
	if path := os.Getenv(moduleVariable); path != "" {
		if !isFile(path) {
			return "", fmt.Errorf("%s names %q, which is not a file: correct it or unset it", moduleVariable, path)
		}
		return filepath.Abs(path)
	}
	for _, prefix := range prefixes() {
		for _, lib := range []string{
			"lib/softhsm", "lib64/pkcs11", "lib64/softhsm", "lib/pkcs11", multiarch() + "/softhsm",
		} {
			if path := filepath.Join(prefix, lib, moduleName); filepath.IsAbs(path) && isFile(path) {
				return path, nil
			}
		}
	}
	return "", fmt.Errorf("%w: install softhsm2 (apt) or softhsm (dnf, brew), or set %s to the path of %s",
		ErrNotInstalled, moduleVariable, moduleName)
}

func prefixes() []string {
	list := []string{os.Getenv("CONDA_PREFIX"), os.Getenv("HOMEBREW_PREFIX")}
	if util, err := exec.LookPath(utilName); err == nil {
		list = append(list, filepath.Dir(filepath.Dir(util)))
	}
	return append(list, "/usr", "/usr/local", "/opt/homebrew", "/home/linuxbrew/.linuxbrew")
}

// multiarch returns Debian's library folder for this processor.
func multiarch() string {
	switch runtime.GOARCH {
	case "amd64":
		return "lib/x86_64-linux-gnu"
	case "arm64":
		return "lib/aarch64-linux-gnu"
	default:
		return "lib/" + runtime.GOARCH + "-linux-gnu"
	}
}

// findUtil prefers the softhsm2-util that was installed with module.
func findUtil(module string) (string, error) {
	for _, name := range []string{filepath.Join(module, "../../../bin", utilName), utilName} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%w: found %s, but %s is not on PATH", ErrNotInstalled, module, utilName)
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
