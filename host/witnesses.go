package host

import (
	"cmp"
	"context"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/cosig"
	"github.com/sealhost/sealhost/host/internal/timestamp"
	"github.com/sealhost/sealhost/host/internal/witness"
)

// CheckCosignatures returns an error of kind Denied unless the checkpoint has the
// cosignatures that [Options.Witnesses] demands. [Host.CheckProof] includes it.
func (h *Host) CheckCosignatures(c *audit.Checkpoint) error { return h.trust().Cosigned(c) }

// TendCheckpoints gets the cosignatures and time stamps that stored checkpoints
// lack, and logs what fails. A host that runs for long should call it every second
// or so; it returns at once unless there is something to do.
func (h *Host) TendCheckpoints(ctx context.Context) { h.notary.Tend(ctx) }

// WitnessLag returns, by the name of each [[audit.witness]], how many entries under
// the latest checkpoint are under none that it has cosigned.
func (h *Host) WitnessLag(ctx context.Context) (map[string]int64, error) {
	return h.notary.WitnessLag(ctx)
}

// TimestampLag returns how many stored checkpoints have no time stamp. It is 0
// without [audit.timestamp].
func (h *Host) TimestampLag(ctx context.Context) (int64, error) { return h.notary.StampLag(ctx) }

// wireVouchers gives the notary its witnesses and its time-stamping authority.
func (h *Host) wireVouchers() (err error) {
	if h.opts.Export != "" {
		return nil // nobody is asked about a copy
	}
	if t := h.cfg.Audit.Timestamp; t != nil {
		h.notary.Authority = &timestamp.Authority{URL: t.URL, RootsFile: t.CACert}
	}
	h.notary.Panel, err = witness.NewPanel(witness.Configured(h.cfg.Audit), h.record.Chain(), h.chain, h.opts.Logger)
	return err
}

// chooseCosigners settles whose cosignatures are demanded. A quorum without keys
// is of those under [gate].
func (h *Host) chooseCosigners() (err error) {
	keys, quorum := h.opts.Witnesses, h.opts.WitnessQuorum
	demanded := len(keys) > 0 || quorum != 0
	if len(keys) == 0 {
		keys, quorum = h.cfg.Gate.Witnesses, cmp.Or(quorum, h.cfg.Gate.WitnessQuorum)
	}
	h.gateCosigners, err = cosig.NewPolicy(keys, quorum)
	if demanded {
		h.cosigners = h.gateCosigners
	}
	return err
}
