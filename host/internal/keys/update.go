package keys

import (
	"cmp"
	"context"
	"errors"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// An edit changes a keyring, given all entries before its own. It returns that
// entry, or nil if the chain needs none.
type edit func(*registry.Keyring, *audit.State) (*audit.Entry, error)

const repairCommand = "sealhost key repair"

var (
	errHalfDone = errors.New("the audit chain has the change, and the registry does not")
	errUnsure   = errors.New("the change may have been made or not")
)

// update runs an edit under the chain's lock. A key's dates are then in the
// chain's order too: all that the old key signed is dated before its retirement.
// No interceptor is called meanwhile. Finish says what completes the change, if
// only its entry gets written.
func (k *Keys) update(ctx context.Context, identity, finish string, change edit) error {
	k.updating.Add(1)
	defer k.updating.Add(-1)
	var turn chain.Turn
	var entry *audit.Entry
	var recorded bool
	record := func(log store.Appender, apply func() error) error {
		var before journal.Head
		_, err := k.chain.AppendTo(ctx, log, func(own chain.Turn) (*audit.Entry, error) {
			turn = own
			if err := apply(); err != nil {
				return nil, err
			}
			before = turn.Tail.Head
			return entry, nil
		})
		if err != nil && entry != nil && before.Size > 0 {
			err = k.lookFor(ctx, entry, before, err)
		}
		recorded = err == nil && entry != nil
		return err
	}
	err := k.registry.Update(ctx, identity, func(ring *registry.Keyring) (err error) {
		narrow(ring, turn.State)
		entry, err = change(ring, turn.State)
		if o := oversightOf(ctx); o != nil && entry != nil && err == nil {
			return o.Confirm(turn, entry)
		}
		return err
	}, record)
	if err != nil && recorded {
		return interceptor.Errorf(interceptor.Unavailable, "%w: %w", errHalfDone, err).
			WithHint("%s; then finish with: %s", interceptor.HintOf(err), finish)
	}
	return err
}

// lookFor finds out whether an append that failed with the cause has written its
// entry all the same, as when the answer to a commit is lost. If so it returns nil.
func (k *Keys) lookFor(ctx context.Context, e *audit.Entry, before journal.Head, cause error) error {
	var written bool
	_, err := k.chain.Append(ctx, func(turn chain.Turn) (*audit.Entry, error) {
		written = turn.Has(before, e)
		return nil, nil
	})
	switch {
	case err != nil:
		return interceptor.Errorf(interceptor.Unavailable, "%w: %w", errUnsure, cause).
			WithHint("%s; then sealhost key list tells", cmp.Or(interceptor.HintOf(cause), "mend the cause"))
	case written:
		return nil
	}
	return cause
}
