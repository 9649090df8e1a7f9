package session

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"runtime"

	"github.com/hashicorp/go-hclog"

	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/interceptor"
)

// Flags outrank the environment, unless they are empty.
type Flags struct {
	Root, Config, TrustRoot, LogLevel string
	Server, TokenSource               string
	// Subject and Metadata, which is KEY=VALUE, go with each signature.
	Subject  string
	Metadata []string
	// Beside is true in a program that is not sealhost, but is in its folder.
	Beside bool
}

// Base returns the options that do not depend on a workspace. The host logs to
// log, and Program is sealhost, with links followed.
func (f Flags) Base(log io.Writer) (node.Options, error) {
	level := hclog.LevelFromString(cmp.Or(f.LogLevel, os.Getenv("SEALHOST_LOG_LEVEL"), "warn"))
	if level == hclog.NoLevel {
		return node.Options{}, interceptor.Errorf(interceptor.Invalid,
			"the log level must be debug, info, warn, error or off")
	}
	program, err := os.Executable()
	if err == nil {
		program, err = filepath.EvalSymlinks(program)
	}
	if f.Beside {
		program = filepath.Join(filepath.Dir(program), "sealhost")
		if runtime.GOOS == "windows" {
			program += ".exe"
		}
	}
	logger := hclog.New(&hclog.LoggerOptions{Name: "sealhost", Level: level, Output: log, DisableTime: true})
	return node.Options{Program: program, Logger: logger}, err
}

// Workspace is like Base, and adds the folders and the configuration.
func (f Flags) Workspace(log io.Writer) (node.Options, error) {
	opts, err := f.Base(log)
	if err != nil {
		return opts, err
	}
	path := func(variable string) string {
		whole, bad := interceptor.HomePath(os.Getenv(variable))
		err = cmp.Or(err, bad)
		return whole
	}
	opts.RunsDir, opts.ReportsDir, opts.TrustRoot = path("RUN_LOG_DIR"), path("REPORTS_DIR"), path("TRUST_ROOT")
	if opts.Root = cmp.Or(f.Root, path("PROJECT_ROOT"), "."); err != nil {
		return opts, err
	}
	if info, err := os.Stat(opts.Root); err != nil || !info.IsDir() {
		return opts, interceptor.Errorf(interceptor.Invalid, "the workspace %s is not a folder", opts.Root).
			WithHint("create it, or check --root and PROJECT_ROOT")
	}
	if f.TrustRoot != "" {
		if opts.TrustRoot, err = filepath.Abs(f.TrustRoot); err != nil {
			return opts, err
		}
	}
	opts.Config, err = config.Load(f.Config)
	return opts, err
}
