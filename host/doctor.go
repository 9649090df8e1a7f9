package host

import (
	"context"

	"github.com/sealhost/sealhost/host/internal/doctor"
)

// A Level says how much a [Finding] matters.
type Level = doctor.Level

// The levels.
const (
	LevelOK   = doctor.OK
	LevelWarn = doctor.Warn
	LevelFail = doctor.Fail
)

// A Finding is one thing that [Host.Doctor] saw: its Level, Subject and Message.
// Unless its level is OK, its Hint says what to do about it.
type Finding = doctor.Finding

// Doctor checks the configuration, the FIPS mode, each plugin, each key against
// its pin, file modes, free space, the chain and the ledger. It signs nothing and
// changes nothing.
func (h *Host) Doctor(ctx context.Context) []Finding {
	d := &doctor.Doctor{
		Config: h.cfg, Root: h.opts.Root, Policy: h.GatePolicy, Router: h.router, Keys: h.keys,
		Store: h.record, Auditor: h.auditor(nil), Ledger: h.issuer, Notary: h.notary, Mirror: h.mirror,
		Launches: h.launcher.Launches(),
	}
	return d.Examine(ctx)
}

// Health checks the chain, the registry, every configured plugin, a required
// mirror and the ledger of a configured issuer, and returns the result for each
// by name. It starts the plugins, but asks nothing of their back ends.
func (h *Host) Health(ctx context.Context) map[string]error {
	probes := h.recordProbes()
	probes["registry"] = h.keys.Ready
	probes.AddPlugins(h.router)
	if h.mirror != nil && h.mirror.Required() {
		probes["mirror"] = h.mirror.Sync
	}
	return probes.Run(ctx)
}

// Watch is the part of [Host.Health] that looks at the chain and the ledger. A
// host that is idle should call it now and then. It then learns how far other
// processes have written and which keys they have revoked, and saves the lines of
// a log that was deleted.
func (h *Host) Watch(ctx context.Context) map[string]error { return h.recordProbes().Run(ctx) }

func (h *Host) recordProbes() doctor.Probes {
	probes := doctor.Probes{"chain": func(ctx context.Context) error {
		h.notary.Listen(ctx)
		h.chain.Listen(ctx)
		head, err := h.chain.Head(ctx)
		h.chain.KeepIndexed(head)
		h.attend(ctx)
		return err
	}}
	if h.cfg.PSI.Identity != "" {
		probes["ledger"] = h.issuer.Ready
	}
	return probes
}
