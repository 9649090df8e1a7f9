package plugin

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/hashicorp/go-hclog"

	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/plugin/fips"
	"github.com/sealhost/sealhost/host/internal/plugin/supervisor"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/rpc"
)

const (
	pemPlugin      = "pem"
	defaultTimeout = 10 * time.Second
)

// A Launcher makes the supervised processes of one host, and ends them.
type Launcher struct {
	program, keyDir, stateDir string
	log                       hclog.Logger
	processes                 []*supervisor.Plugin
	launches                  []Launch
}

// A Launch is how one plugin is started.
type Launch struct {
	Start   rpc.Options
	Bundled bool
}

// Launches returns those of the interceptors and of the mirror.
func (l *Launcher) Launches() []Launch { return l.launches }

// NewLauncher returns a launcher for the plugins of cfg. Program is the sealhost
// executable, or empty for the one beside the running program. The pem plugin
// keeps its keys in keyDir.
func NewLauncher(cfg *config.Config, program, keyDir string, log hclog.Logger) (*Launcher, error) {
	program, err := findProgram(program)
	if err != nil {
		return nil, err
	}
	var temp string
	if len(cfg.Interceptors) > 0 || cfg.Audit.Mirror != nil { // pem keeps no state
		temp, _ = rpc.TempDir() // without one, starting a plugin fails and says why
	}
	stateDir := filepath.Join(cmp.Or(temp, os.TempDir()), "sealhost-state-"+rand.Text())
	return &Launcher{program: program, keyDir: keyDir, stateDir: stateDir, log: log}, nil
}

// Sink returns the mirror's plugin, and a digest of its settings.
func (l *Launcher) Sink(p config.Program) (sink *supervisor.Plugin, target string, err error) {
	start, err := l.options("mirror", p)
	if err != nil {
		return nil, "", err
	}
	start.Sink = true
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %s", p.Plugin, p.Command, start.Configure.Config))
	return l.supervise(start, p), hex.EncodeToString(sum[:]), nil
}

// Close ends every process.
func (l *Launcher) Close() {
	var wg sync.WaitGroup
	for _, p := range l.processes {
		wg.Go(func() { p.Close() })
	}
	wg.Wait()
	os.RemoveAll(l.stateDir)
}

func (l *Launcher) supervise(start rpc.Options, p config.Program) *supervisor.Plugin {
	process := supervisor.New(start, cmp.Or(p.Timeout.Duration, defaultTimeout))
	if wait, ok := p.Config["wait_for_approval"].(string); ok && p.Plugin == "remote" {
		process.SignWait, _ = time.ParseDuration(wait) // the plugin reports a bad one
	}
	l.processes = append(l.processes, process)
	l.launches = append(l.launches, Launch{Start: start, Bundled: p.Plugin != ""})
	return process
}

func (l *Launcher) options(name string, p config.Program) (rpc.Options, error) {
	command, settings := p.Command, map[string]any{}
	switch p.Plugin {
	case "":
		if err := interceptor.CheckTrustedFile(command[0]); err != nil {
			return rpc.Options{}, err
		}
	case pemPlugin:
		command = []string{l.program, "plugin", "serve-pem"}
		settings["dir"] = l.keyDir
	default:
		command = []string{filepath.Join(filepath.Dir(l.program), executableName("sealhost-"+p.Plugin))}
	}
	maps.Copy(settings, p.Config)
	encoded, err := json.Marshal(settings, json.Deterministic(true))
	if err != nil {
		return rpc.Options{}, interceptor.Errorf(interceptor.Invalid,
			"the config table of %q has a value that JSON cannot carry", name)
	}
	env := filterEnv(os.Environ(), append(bundledEnv(p.Plugin), p.Env...))
	if p.Plugin != "" {
		// Its heap is so small that the collector would otherwise run all the time.
		env = append([]string{"GOGC=400"}, env...)
	}
	return rpc.Options{
		Command: command,
		SHA256:  p.SHA256,
		Env:     fips.PassOn(env),
		Logger:  l.log.Named(name),
		Configure: interceptor.ConfigureRequest{
			Name: name, Config: encoded, StateDir: filepath.Join(l.stateDir, name),
		},
	}, nil
}

func executableName(name string) string {
	if runtime.GOOS == "windows" {
		return name + ".exe"
	}
	return name
}

func findProgram(given string) (string, error) {
	if given != "" {
		return filepath.Abs(given)
	}
	self, err := os.Executable()
	return filepath.Join(filepath.Dir(self), executableName("sealhost")), err
}
