package host

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/supervisor"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/rpc"
)

const (
	pemPlugin      = "pem"
	defaultTimeout = 10 * time.Second
)

// bundledEnv returns the variables that a bundled plugin's back end reads.
func bundledEnv(plugin string) []string {
	network := []string{
		"HOME", "USERPROFILE", "PATH", "SSL_CERT_FILE", "SSL_CERT_DIR",
		"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy",
	}
	switch plugin {
	case pemPlugin:
		return []string{"AES_PRIVATE_KEY_*", "SEALHOST_PEM_PASSWORD"}
	case "pkcs11":
		return []string{"SOFTHSM2_CONF", "HOME", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"}
	case "awskms", "s3":
		return append(network, "AWS_*")
	case "vault":
		return append(network, "VAULT_*", "BAO_*")
	case "remote":
		return append(network, "SEALHOST_TOKEN")
	}
	return nil
}

// filterEnv returns the variables in environ that allowed names, and then the
// ones that it sets.
func filterEnv(environ, allowed []string) []string {
	if runtime.GOOS == "windows" {
		allowed = append(allowed, "SYSTEMROOT", "SystemRoot") // no socket opens without it
	}
	var env, set []string
	for _, item := range allowed {
		if strings.Contains(item, "=") {
			set = append(set, item)
			continue
		}
		for _, variable := range environ {
			name, _, _ := strings.Cut(variable, "=")
			if ok, _ := path.Match(item, name); ok {
				env = append(env, variable)
			}
		}
	}
	return append(env, set...)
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

func (h *Host) loadPlugins() (err error) {
	var routes []*route
	for i, c := range h.cfg.Interceptors {
		r, err := h.newRoute(c)
		if err != nil {
			return err
		}
		r.locate = func(setting string) string { return h.cfg.Locate(fmt.Sprintf("interceptor.%d.config.%s", i, setting)) }
		routes = append(routes, r)
	}
	h.routes.Store(&routes)
	if h.fallback, err = h.newRoute(config.Interceptor{Name: pemPlugin, Program: config.Program{Plugin: pemPlugin}}); err != nil {
		return err
	}
	if h.cfg.Audit.Mirror != nil {
		h.mirror, err = h.newMirroring(h.cfg.Audit.Mirror)
	}
	return err
}

func (h *Host) newRoute(c config.Interceptor) (*route, error) {
	start, err := h.startOptions(c.Name, c.Program)
	if err != nil {
		return nil, err
	}
	process := h.supervise(start, c.Program)
	return &route{
		name: c.Name, patterns: c.Identities, opaque: interceptor.Algorithm(c.Opaque),
		impl: process, process: process, plugin: c.Plugin, start: start,
	}, nil
}

func (h *Host) supervise(start rpc.Options, p config.Program) *supervisor.Plugin {
	process := supervisor.New(start, cmp.Or(p.Timeout.Duration, defaultTimeout))
	h.closers = append(h.closers, process)
	return process
}

func (h *Host) startOptions(name string, p config.Program) (rpc.Options, error) {
	command, settings := p.Command, map[string]any{}
	switch p.Plugin {
	case "":
	case pemPlugin:
		command, settings["dir"] = []string{h.opts.Program, "plugin", "serve-pem"}, h.registry.Dir()
	default:
		command = []string{filepath.Join(filepath.Dir(h.opts.Program), executableName("sealhost-"+p.Plugin))}
	}
	maps.Copy(settings, p.Config)
	encoded, err := json.Marshal(settings, json.Deterministic(true))
	if err != nil {
		return rpc.Options{}, interceptor.Errorf(interceptor.Invalid, "the config table of %q has a value that JSON cannot carry", name)
	}
	env := filterEnv(os.Environ(), append(bundledEnv(p.Plugin), p.Env...))
	if p.Plugin != "" {
		// Its heap is so small that the collector would otherwise run all the time.
		env = append([]string{"GOGC=400"}, env...)
	}
	return rpc.Options{
		Command: command,
		SHA256:  p.SHA256,
		Env:     env,
		Logger:  h.log.Named(name),
		Configure: interceptor.ConfigureRequest{
			Name: name, Config: encoded, StateDir: filepath.Join(h.stateDir, name),
		},
	}, nil
}

// A Plugin describes one interceptor.
type Plugin struct {
	Name string `json:"name"`
	// Command is empty for an interceptor in this process.
	Command []string `json:"command"`
	// Identities is empty if it is asked about all.
	Identities []string `json:"identities"`
	Opaque     string   `json:"opaque,omitzero"`
	Pinned     bool     `json:"sha256_pinned"`
	// Fallback marks the one that signs when no other says yes.
	Fallback bool  `json:"fallback"`
	Restarts int64 `json:"restarts"`
}

// Plugins lists the interceptors in the order of routing. It starts none.
func (h *Host) Plugins() []Plugin {
	var list []Plugin
	for _, r := range h.allRoutes() {
		p := Plugin{
			Name: r.name, Command: slices.Clone(r.start.Command), Identities: slices.Clone(r.patterns),
			Opaque: string(r.opaque), Pinned: r.start.SHA256 != "", Fallback: r == h.fallback,
		}
		if r.process != nil {
			p.Restarts = r.process.Restarts()
		}
		list = append(list, p)
	}
	return list
}

func (h *Host) allRoutes() []*route { return append(slices.Clip(*h.routes.Load()), h.fallback) }

// Health checks the chain, every configured plugin and a required mirror, and
// returns the result for each by name. It starts the plugins, but asks nothing
// of their back ends.
func (h *Host) Health(ctx context.Context) map[string]error {
	checks := map[string]func(context.Context) error{"chain": func(ctx context.Context) error {
		_, err := h.chain.Head(ctx)
		return err
	}}
	for _, r := range *h.routes.Load() {
		if r.process != nil {
			checks["plugin:"+r.name] = func(ctx context.Context) error { return r.wrap(r.process.Ping(ctx)) }
		}
	}
	if h.mirror != nil && h.mirror.required {
		checks["mirror"] = h.mirror.Sync
	}
	var mu sync.Mutex
	var wg sync.WaitGroup
	results := map[string]error{}
	for name, check := range checks {
		wg.Go(func() {
			err := check(ctx)
			mu.Lock()
			defer mu.Unlock()
			results[name] = err
		})
	}
	wg.Wait()
	return results
}
