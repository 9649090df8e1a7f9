package doctor

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/host/internal/notary/witness"
)

// Wellness is the part of [Doctor.Examine] that a running server can afford for a page: the record,
// the back ends, the mirror and the witnesses. Health has the results of its quick checks.
func (d *Doctor) Wellness(ctx context.Context, health, backends map[string]error) []Finding {
	const hint = "run sealhost doctor on the server"
	var f findings
	for _, name := range slices.Sorted(maps.Keys(health)) {
		if strings.HasPrefix(name, "plugin:") || name == "mirror" {
			f.failed(name, hint, health[name])
		} else {
			f.failed("record", hint, health[name])
		}
	}
	if !slices.ContainsFunc(f, func(found Finding) bool { return found.Subject == "record" }) {
		f.add(OK, "record", "", "it takes entries")
	}
	if d.Config.Audit.Identity == "" {
		f.add(Warn, "notary", "set identity under [audit]", "there is none, so nothing can be proved")
	}
	for _, name := range slices.Sorted(maps.Keys(backends)) {
		if !f.failed("back end "+name, hint, backends[name]) {
			f.add(OK, "back end "+name, "", "it answers, with the pinned key")
		}
	}
	lags := func(subject string, lag int64, err error, hint string) {
		switch {
		case f.failed(subject, hint, err):
		case lag > 0:
			f.add(Warn, subject, hint, "it is behind by %d entries", lag)
		default:
			f.add(OK, subject, "", "it is up to date")
		}
	}
	if d.Mirror == nil {
		f.add(Off, "mirror", "", "none is set up under [audit.mirror]")
	} else if health["mirror"] == nil {
		lag, err := d.Mirror.Lag(ctx)
		lags("mirror", lag, err, "if that lasts, run sealhost audit mirror on the server")
	}
	witnesses, err := d.Notary.WitnessLag(ctx)
	if !f.failed("witnesses", hint, err) && len(witness.Configured(d.Config.Audit)) == 0 {
		f.add(Off, "witnesses", "", "none is set up under [[audit.witness]]")
	}
	for _, name := range slices.Sorted(maps.Keys(witnesses)) {
		lags("witness "+name, witnesses[name], nil, "if that lasts, "+hint)
	}
	return f
}
