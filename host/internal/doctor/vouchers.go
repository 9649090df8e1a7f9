package doctor

import (
	"context"
	"maps"
	"slices"

	"github.com/sealhost/sealhost/host/internal/notary/timestamp"
	"github.com/sealhost/sealhost/host/internal/notary/witness"
	"github.com/sealhost/sealhost/interceptor"
)

// A Notary knows how far the witnesses and the time stamps reach.
type Notary interface {
	CheckWitnesses(ctx context.Context) (refusals map[string]error, err error)
	WitnessLag(ctx context.Context) (map[string]int64, error)
	StampLag(ctx context.Context) (int64, error)
}

const catchUpHint = "sealhost audit checkpoint"

// checkWitnesses sends each the latest checkpoint, which is the only way to ask.
func (d *Doctor) checkWitnesses(ctx context.Context, f *findings, hasCheckpoint bool) {
	const subject, hint = "witnesses", "check [[audit.witness]]"
	if len(witness.Configured(d.Config.Audit)) == 0 {
		return
	}
	refusals, err := d.Notary.CheckWitnesses(ctx)
	if f.failed(subject, hint, err) {
		return
	}
	if !hasCheckpoint {
		f.add(Warn, subject, catchUpHint, "they cannot be asked about a chain that has no checkpoint")
		return
	}
	lags, err := d.Notary.WitnessLag(ctx)
	if f.failed(subject, hint, err) {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(lags)) {
		switch lag, refusal := lags[name], refusals[name]; {
		case refusal != nil:
			f.add(Warn, "witness "+name, interceptor.HintOf(refusal), "it lags by %d line(s), and does not cosign: %v",
				lag, refusal)
		case lag > 0:
			f.add(Warn, "witness "+name, catchUpHint, "it answers, but its stored cosignatures lag by %d line(s)", lag)
		default:
			f.add(OK, "witness "+name, "", "answers, and has cosigned the latest checkpoint")
		}
	}
}

// checkRoots returns the file of roots for the auditor, if it can be read.
func (d *Doctor) checkRoots(f *findings) string {
	settings := d.Config.Audit.Timestamp
	if settings == nil {
		return ""
	}
	if _, err := timestamp.ReadRoots(settings.CACert); f.failed("time stamps", "", err) {
		return ""
	}
	return settings.CACert
}

// checkStamps does not ask the authority, which may charge for each stamp.
func (d *Doctor) checkStamps(ctx context.Context, f *findings, checked int) {
	const subject = "time stamps"
	if d.Config.Audit.Timestamp == nil {
		return
	}
	lag, err := d.Notary.StampLag(ctx)
	switch {
	case f.failed(subject, "sealhost audit verify", err):
	case lag > 0:
		f.add(Warn, subject, catchUpHint+" asks the authority again, and logs why it fails",
			"they lag: %d checkpoint(s) have none", lag)
	default:
		f.add(OK, subject, "", "every checkpoint has one; %d verify", checked)
	}
}
