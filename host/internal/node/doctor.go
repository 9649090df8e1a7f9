package node

import (
	"cmp"
	"context"

	"github.com/sealhost/sealhost/host/internal/doctor"
)

// Doctor checks the configuration, the FIPS mode, each plugin, each key against
// its pin, file modes, free space, the chain and the ledger. It signs nothing and
// changes nothing.
func (h *Host) Doctor(ctx context.Context) []doctor.Finding {
	a := h.Auditor()
	a.Registry, a.Objection, a.TimestampRoots = nil, nil, "" // it has findings of its own on these
	d := &doctor.Doctor{
		Config: h.Config, Root: h.opts.Root, Policy: h.GatePolicy, Router: h.Router, Keys: h.Keys,
		Store: h.record, Auditor: a, Ledger: h.Issuer, Notary: h.Notary, Mirror: h.Mirror,
		Launches: h.launcher.Launches(),
	}
	return d.Examine(ctx)
}

// PluginCheck returns what runs the conformance suite on an interceptor, in a process of its own.
func (h *Host) PluginCheck() *doctor.PluginCheck {
	return &doctor.PluginCheck{Router: h.Router, Keys: h.Keys, Signer: h.Signer}
}

// Health checks the chain, the registry, every configured plugin, a required
// mirror and the ledger of a configured issuer, and returns the result for each
// by name. It starts the plugins, but asks nothing of their back ends.
func (h *Host) Health(ctx context.Context) map[string]error {
	probes := h.recordProbes()
	probes["registry"] = h.Keys.Ready
	probes.AddPlugins(h.Router)
	if h.Mirror != nil && h.Mirror.Required() {
		probes["mirror"] = h.Mirror.Sync
	}
	return probes.Run(ctx)
}

// ProbeBackends asks each back end that holds a key, and returns the results by interceptor.
func (h *Host) ProbeBackends(ctx context.Context) (map[string]error, error) {
	list, err := h.ListKeys(ctx)
	probes := doctor.Probes{}
	probes.AddBackends(h.Router, list)
	return probes.Run(ctx), err
}

// Wellness returns what a person should know of a running host.
func (h *Host) Wellness(ctx context.Context) []doctor.Finding {
	health := h.Health(ctx)
	backends, err := h.ProbeBackends(ctx)
	health["registry"] = cmp.Or(health["registry"], err)
	d := &doctor.Doctor{Config: h.Config, Notary: h.Notary, Mirror: h.Mirror}
	return d.Wellness(ctx, health, backends)
}

// Watch is the part of [Host.Health] that looks at the chain and the ledger. A
// host that is idle should call it now and then. It then learns how far other
// processes have written and which keys they have revoked, and saves the lines of
// a log that was deleted.
func (h *Host) Watch(ctx context.Context) map[string]error { return h.recordProbes().Run(ctx) }

func (h *Host) recordProbes() doctor.Probes {
	probes := doctor.Probes{"chain": func(ctx context.Context) error {
		h.Notary.Listen(ctx)
		h.Chain.Listen(ctx)
		head, err := h.Chain.Head(ctx)
		h.Chain.KeepIndexed(head)
		h.attend(ctx)
		return err
	}}
	if h.Config.PSI.Identity != "" {
		probes["ledger"] = h.Issuer.Ready
	}
	return probes
}
