package keys

import (
	"context"
	"sync"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// confirmedFor is how long a batch's answer spares new requests a look at the
// registry. A change in that time is met when their own batch is confirmed.
const confirmedFor = 10 * time.Millisecond

// confirmations are the answers that hold for the rest of one batch.
type confirmations struct {
	mu      sync.Mutex
	batch   int64
	began   time.Time
	answers map[question]*answer
}

type question struct {
	identity string
	purpose  interceptor.Purpose
}

type answer struct {
	key *registry.Key
	// shared is true if several signatures of the batch have had this answer.
	shared bool
}

// Confirm decides, under the chain's lock, whether a signature that key has made
// may be released. So no signature follows its key's revocation in the chain, or
// its signature for another purpose.
func (k *Keys) Confirm(
	ctx context.Context, turn chain.Turn,
	identity string, key *registry.Key, purpose interceptor.Purpose, route *plugin.Route,
) error {
	c := &k.confirmed
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.batch != turn.Tail.Batch {
		c.batch, c.began, c.answers = turn.Tail.Batch, time.Now(), map[question]*answer{}
	}
	// The registry is read once for a batch, but the chain can change within it.
	status, _ := StatusInChain(turn.State, &registry.Keyring{Identity: identity}, key)
	switch status {
	case registry.Revoked:
		return revokedError(identity)
	case registry.Retired:
		return api.Rotated(identity)
	}
	if err := retiredElsewhere(turn.State, identity, key.ID); err != nil {
		return err
	}
	if facts := turn.State.Key(identity, key.ID); route.Fallback && facts.Guarded {
		return standInError(identity, facts.Holder)
	}
	now := c.answers[question{identity, purpose}]
	if now != nil {
		now.shared = true
	} else {
		c.mu.Unlock() // no new request waits for this reading; the next turn comes after it anyway
		current, err := k.signingKey(ctx, turn.State, identity, purpose)
		c.mu.Lock()
		if err != nil {
			return err
		}
		now = &answer{key: current}
		// Until the key has signed, any entry of the batch may give it a purpose.
		if turn.State.Use(identity, key.ID).Signed != nil {
			c.answers[question{identity, purpose}] = now
		}
	}
	if now.key.ID != key.ID {
		return api.Rotated(identity)
	}
	return nil
}

// justConfirmed returns the key of an identity that is busy, or nil. One that
// signs for a single caller is always looked up.
func (k *Keys) justConfirmed(identity string, purpose interceptor.Purpose) *registry.Key {
	c := &k.confirmed
	c.mu.Lock()
	defer c.mu.Unlock()
	last := c.answers[question{identity, purpose}]
	if last == nil || !last.shared || time.Since(c.began) > confirmedFor {
		return nil
	}
	status, _ := StatusInChain(k.chain.Recent(), &registry.Keyring{Identity: identity}, last.key)
	if status != registry.Active {
		return nil
	}
	return last.key
}
