// Package host is sealhost's signing pipeline, and what is built on it.
//
// A signing sequence opens the audit chain, routes the identity to an
// interceptor, has it sign, checks the signature against the pinned key, appends
// an entry and waits for the disk. Only then does the signature leave. Refusals
// and failures are entries too, and a failure never picks another signer.
//
// Errors have a kind and often a hint: see [interceptor.KindOf] and
// [interceptor.HintOf]. Evidence that fails a check is of kind Denied.
package host

import (
	"cmp"
	"crypto/rand"
	"io"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/auditdir"
	"github.com/sealhost/sealhost/host/internal/ledger"
	"github.com/sealhost/sealhost/host/internal/tree"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/rpc"
)

// Options are what a [Host] is made from. The zero value signs with PEM keys in
// the working folder. The host reads no setting from the environment.
type Options struct {
	Config *config.Config
	// Root is the workspace.
	Root string
	// RunsDir, ReportsDir and TrustRoot move those folders. A relative one is
	// under Root. TrustRoot outranks the configuration's registry.
	RunsDir, ReportsDir, TrustRoot string
	// Program is the sealhost executable, which serves PEM keys and has the
	// other bundled plugins beside it. The default is the one beside the
	// running program.
	Program string
	// Version goes into certificates.
	Version string
	// Offline keeps every interceptor out of verifying.
	Offline bool
	// NoFirstUse keeps a local PEM key from being pinned when it first signs.
	NoFirstUse bool
	// ReceiptIdentity signs receipts where [psi] names no identity. Unlike that
	// one, it may sign other things too.
	ReceiptIdentity string
	Logger          hclog.Logger

	// Signed, if set, is told how each signing sequence ended, and Synced how
	// long each fsync of the chain took.
	Signed func(Attempt)
	Synced func(took time.Duration)
}

// An Attempt is a signing sequence that has ended.
type Attempt struct {
	Interceptor string // empty if it ended before routing
	Outcome     audit.Outcome
	Took        time.Duration
}

// A Host signs, verifies and keeps the record. It is safe for concurrent use.
// It starts each plugin, and opens each file, when that is first needed.
type Host struct {
	opts     Options
	cfg      *config.Config
	log      hclog.Logger
	registry *registry.Registry
	auditDir string
	chain    *audit.Chain
	index    *tree.Index
	mirror   *mirroring // nil if there is none
	stateDir string
	issuer   issuer

	routes   atomic.Pointer[[]*route]
	fallback *route

	mu      sync.Mutex // for Register and closers
	closers []io.Closer
	closed  sync.Once
}

// New returns a host, which the caller must close.
func New(opts Options) (*Host, error) {
	h := &Host{opts: opts, cfg: cmp.Or(opts.Config, &config.Config{}), log: opts.Logger}
	if err := h.cfg.Validate(); err != nil {
		return nil, err
	}
	if h.log == nil {
		h.log = hclog.NewNullLogger()
	}
	var err error
	if h.opts.Root, err = filepath.Abs(opts.Root); err != nil {
		return nil, err
	}
	if h.opts.Program, err = findProgram(opts.Program); err != nil {
		return nil, err
	}
	h.registry = registry.New(h.inRoot(cmp.Or(opts.TrustRoot, h.cfg.Registry.Dir, ".aes/keys")))
	h.auditDir = h.inRoot(cmp.Or(h.cfg.Audit.Dir, ".aes/audit"))
	h.index = tree.NewIndex(filepath.Join(h.auditDir, audit.FileName))
	var temp string
	if len(h.cfg.Interceptors) > 0 || h.cfg.Audit.Mirror != nil { // pem keeps no state
		temp, _ = rpc.TempDir() // without one, starting a plugin fails and says why
	}
	h.stateDir = filepath.Join(cmp.Or(temp, os.TempDir()), "sealhost-state-"+rand.Text())
	if err := h.loadPlugins(); err != nil {
		return nil, err
	}
	h.chain = audit.New(h.auditDir, audit.Options{Synced: opts.Synced})
	h.issuer.ledger = ledger.New(h.inRoot(cmp.Or(h.cfg.PSI.Dir, ".aes/psi")), nil)
	return h, nil
}

func (h *Host) inRoot(dir string) string {
	if filepath.IsAbs(dir) {
		return filepath.Clean(dir)
	}
	return filepath.Join(h.opts.Root, dir)
}

// Register adds an interceptor that runs in this process, after those already
// there. With no patterns it is asked about every identity. The caller
// configures and closes it. Its private keys, if any, are in the host's memory.
func (h *Host) Register(name string, impl interceptor.Interceptor, patterns ...string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	probe := config.Config{Interceptors: []config.Interceptor{{Name: name, Identities: patterns, Program: config.Program{Plugin: "pem"}}}}
	if err := probe.Validate(); err != nil {
		return err
	}
	routes := *h.routes.Load()
	if slices.ContainsFunc(routes, func(r *route) bool { return r.name == name }) {
		return interceptor.Errorf(interceptor.Invalid, "there is already an interceptor named %q", name)
	}
	h.routes.Store(new(append(slices.Clip(routes), &route{name: name, patterns: slices.Clone(patterns), impl: impl})))
	return nil
}

// Registry returns the pinned keys. Change them through the host, which
// records each change in the chain.
func (h *Host) Registry() *registry.Registry { return h.registry }

// AuditDir returns the folder of the audit chain.
func (h *Host) AuditDir() string { return h.auditDir }

// ChainFiles returns the paths of the restored chains that the host's own
// continues, oldest first, and then that of its own.
func (h *Host) ChainFiles() (paths []string) {
	for _, dir := range auditdir.Lineage(h.auditDir) {
		paths = append(paths, filepath.Join(dir, audit.FileName))
	}
	return paths
}

// Close lets the mirror catch up, ends every plugin and releases the files.
// The error is always nil: a mirror that is left behind is logged.
func (h *Host) Close() error {
	h.closed.Do(func() {
		if h.mirror != nil {
			h.mirror.finish()
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		var wg sync.WaitGroup
		for _, c := range append(h.closers, h.chain, h.issuer.ledger) {
			wg.Go(func() { c.Close() })
		}
		wg.Wait()
		os.RemoveAll(h.stateDir)
	})
	return nil
}

// localCaller is the caller of a request that names none.
var localCaller = sync.OnceValue(func() string {
	if u, err := user.Current(); err == nil && u.Username != "" {
		return "local:" + u.Username
	}
	return "local:" + strconv.Itoa(os.Getuid())
})
