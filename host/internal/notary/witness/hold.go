package witness

import (
	"context"
	"errors"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/notary/peer"
	"github.com/sealhost/sealhost/host/internal/record/store"
)

const (
	// A witness that has not answered in time gets only a part of its patience
	// from each process that starts in the next silentFor.
	silentFor    = 2 * time.Minute
	silentFactor = 12
)

// Hold is [Panel.Check] for a chain that is about to take its first entry. It
// waits only briefly for a witness that was silent a moment ago, as otherwise
// every command would wait in full.
func (p *Panel) Hold(ctx context.Context, latest *audit.Checkpoint) error {
	if err := p.Recall(ctx); err != nil || latest == nil {
		return err
	}
	live := p.Log.Live()
	var since map[string]time.Time
	if json.Unmarshal(live.Load(ctx, store.WitnessSilences), &since) != nil || since == nil {
		since = map[string]time.Time{}
	}
	silent := func(w *Witness) bool { return time.Since(since[w.Key.ID()]).Abs() < silentFor }
	answers := p.askAll(ctx, live, latest, p.Witnesses, func(w *Witness) time.Duration {
		if silent(w) {
			return p.Patience / silentFactor
		}
		return p.Patience * 2 / 3
	})
	changed := false
	for _, a := range answers {
		switch timedOut := errors.Is(a.Err, peer.ErrTimeout); {
		case timedOut && !silent(a.Witness):
			p.Logger.Warn("a witness does not answer; signing goes on without its word",
				"witness", a.Witness.Key.Name())
			since[a.Witness.Key.ID()], changed = time.Now(), true
		case !timedOut && silent(a.Witness):
			delete(since, a.Witness.Key.ID())
			changed = true
		case a.Err != nil:
			p.Logger.Debug("cannot hold the chain against a witness", "witness", a.Witness.Key.Name(), "error", a.Err)
		}
	}
	if changed {
		if data, err := json.Marshal(since); err == nil {
			_ = live.Save(ctx, store.WitnessSilences, data) // without it, the next command waits in full
		}
	}
	return p.heed(ctx, answers)
}

// Check holds the chain against the witnesses, by sending them its latest
// checkpoint. It stores only an objection. Without a checkpoint there is no way to ask. If
// the chain is behind or differs, the error wraps a [*store.Loss].
func (p *Panel) Check(ctx context.Context, latest *audit.Checkpoint) ([]Answer, error) {
	if err := p.Recall(ctx); err != nil || latest == nil {
		return nil, err
	}
	answers := p.askAll(ctx, p.Log.Live(), latest, p.Witnesses, func(*Witness) time.Duration { return p.Patience })
	return answers, p.heed(ctx, answers)
}
