package host

import (
	"context"

	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/doctor"
	"github.com/sealhost/sealhost/host/internal/router"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/conformance"
)

// Register adds an interceptor that runs in this process, after those already
// there. With no patterns it is asked about every identity. The caller
// configures and closes it. Its private keys, if any, are in the host's memory.
func (h *Host) Register(name string, impl interceptor.Interceptor, patterns ...string) error {
	return h.router.Register(name, impl, patterns)
}

// WithoutBackEndEnv returns environ less the variables that the configuration's
// plugins and its database are given, for a program that must not be able to sign.
func WithoutBackEndEnv(cfg *config.Config, environ []string) []string {
	return router.WithoutBackEndEnv(cfg, environ)
}

// A Plugin describes one interceptor.
type Plugin = router.Description

// Plugins lists the interceptors in the order of routing. It starts none.
func (h *Host) Plugins() []Plugin { return h.router.Describe() }

// CheckPlugin runs the conformance suite on the named interceptor, in a process
// of its own. An empty identity means a pinned one that the interceptor covers.
//
// Each test message is signed as a blob and recorded like any other, and another
// interceptor can veto it. A key that may not sign blobs gets only the
// checks that sign nothing. No key is made and none is pinned. A failed check
// is in the report; an error means that the suite could not run to its end.
func (h *Host) CheckPlugin(ctx context.Context, name, identity string) (*conformance.Report, error) {
	check := &doctor.PluginCheck{Router: h.router, Keys: h.keys, Signer: h.signer}
	return check.Run(ctx, name, identity)
}
