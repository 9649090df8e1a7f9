package approval

import (
	"context"
	"reflect"
	"slices"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/caller"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/journal"
)

// LostRules returns an entry that adds this process's rules to those of a state that
// has lost lines, or nil if it has them. The next server to start has the last word.
func (d *Desk) LostRules(ctx context.Context, state *audit.State) *audit.Entry {
	all := slices.Clone(state.Settings().Rules)
	had := len(all)
	for _, rule := range d.own {
		if !slices.ContainsFunc(all, func(r audit.ApprovalRule) bool { return reflect.DeepEqual(r, rule) }) {
			all = append(all, rule)
		}
	}
	if len(all) == had {
		return nil
	}
	e := &audit.Entry{Event: audit.EventConfig, Outcome: audit.OK, Caller: caller.Of(ctx)}
	e.Rules = all
	return e
}

// RecordSettings writes the entry for a server's configuration, unless the last
// such entry is of the same. It does so once, and again after a loss: replicas
// whose configurations differ would otherwise write entries in turns.
func (d *Desk) RecordSettings(ctx context.Context, describe func() *audit.Entry) error {
	if d.recorded.Load() && d.chain.Recent().Settings().SHA256 != "" {
		return nil
	}
	e := describe()
	e.Rules, e.CallerCount = d.own, len(e.Callers)
	for _, next := range append(splitCallers(e), e) {
		_, err := d.chain.Append(ctx, func(turn chain.Turn) (*audit.Entry, error) {
			if last := turn.State.Settings(); last.SHA256 == e.ConfigSHA256 && last.CallerCount == e.CallerCount &&
				reflect.DeepEqual(last.Rules, e.Rules) {
				return nil, nil
			}
			return next, nil
		})
		if err != nil {
			d.recorded.Store(false)
			return err
		}
	}
	d.recorded.Store(true)
	return nil
}

// splitCallers moves the callers of a config entry into entries of their own, if it is too large with them.
func splitCallers(e *audit.Entry) (parts []*audit.Entry) {
	fits := func(e *audit.Entry) bool {
		const place = 256 // its seq, prev and time
		line, err := e.Line()
		return err == nil && len(line) <= journal.MaxEntry-place
	}
	if fits(e) {
		return nil
	}
	for rest := e.Callers; len(rest) > 0; {
		part := &audit.Entry{Event: audit.EventCallers, Outcome: audit.OK, Caller: e.Caller}
		part.ConfigSHA256, part.Callers = e.ConfigSHA256, rest
		for !fits(part) && len(part.Callers) > 1 {
			part.Callers = part.Callers[:len(part.Callers)/2]
		}
		parts, rest = append(parts, part), rest[len(part.Callers):]
	}
	e.Callers = nil
	return parts
}
