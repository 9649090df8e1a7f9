package postgres

import (
	"context"
	"hash/crc32"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	// trustedFor is how long the keyrings in memory are used while nothing else
	// asks the database. Each commit and each reading of a log checks them too.
	trustedFor = time.Second
	claimPoll  = 20 * time.Millisecond

	addKeyringSQL = `INSERT INTO sealhost.keyrings (identity, keyring, public_key) VALUES ($1, $2, $3)`
)

// Keyrings are [store.Keyrings] in a database. All are kept in memory, so that a
// signature costs no statement for its key.
type Keyrings struct {
	db    *pool
	chain *Log

	loaded atomic.Pointer[loadedKeyrings]
	// doubts grows whenever the database is seen to have other keyrings.
	doubts atomic.Int64
	// changes counts the loads that found others, which may come before any doubt.
	changes           atomic.Int64
	loading, updating store.Mutex
}

type loadedKeyrings struct {
	stamp  string
	rings  map[string]*store.Keyring
	doubts int64 // before they were asked for
	at     time.Time
}

// Name implements [store.Keyrings].
func (k *Keyrings) Name() string { return "postgres:keys" }

// Updates implements [store.Keyrings].
func (k *Keyrings) Updates() int64 { return k.doubts.Load() + k.changes.Load() }

// expect is told each stamp that the database returns.
func (k *Keyrings) expect(stamp string) {
	if loaded := k.loaded.Load(); loaded == nil || loaded.stamp != stamp {
		k.doubts.Add(1)
	}
}

// asOf returns keyrings that were the database's at that time or later.
func (k *Keyrings) asOf(ctx context.Context, since time.Time) (*loadedKeyrings, error) {
	usable := func(l *loadedKeyrings) bool { return l != nil && l.doubts == k.doubts.Load() && !l.at.Before(since) }
	if loaded := k.loaded.Load(); usable(loaded) {
		return loaded, nil
	}
	if err := k.loading.Lock(ctx); err != nil {
		return nil, err
	}
	defer k.loading.Unlock()
	old := k.loaded.Load()
	if usable(old) {
		return old, nil
	}
	next, err := k.load(ctx, old)
	if err != nil {
		return nil, err
	}
	if old != nil && old.stamp != next.stamp {
		k.changes.Add(1)
	}
	k.loaded.Store(next)
	return next, nil
}

func (k *Keyrings) load(ctx context.Context, old *loadedKeyrings) (*loadedKeyrings, error) {
	if old == nil {
		old = &loadedKeyrings{}
	}
	next := &loadedKeyrings{rings: old.rings, doubts: k.doubts.Load(), at: time.Now()}
	var version int
	var identities []string
	var jsons, pems [][]byte
	err := k.db.get(ctx, `SELECT coalesce((SELECT version FROM sealhost.about), 0), sealhost.keys_stamp(),
		array_agg(identity), array_agg(keyring), array_agg(public_key)
		FROM (SELECT DISTINCT ON (identity) * FROM sealhost.keyrings WHERE sealhost.keys_stamp() <> $1
		ORDER BY identity DESC, id DESC) latest`, old.stamp).
		into(&version, &next.stamp, &identities, &jsons, &pems)
	if err == nil {
		err = checkVersion(version)
	}
	if err != nil || next.stamp == old.stamp {
		return next, err
	}
	next.rings = map[string]*store.Keyring{}
	for i, identity := range identities {
		ring := k.keyring(identity, jsons[i], pems[i])
		if same := old.rings[identity]; same != nil && slices.Equal(same.JSON, ring.JSON) &&
			slices.Equal(same.PEM, ring.PEM) {
			ring = same
		}
		next.rings[identity] = ring
	}
	return next, nil
}

func (k *Keyrings) keyring(identity string, json, pem []byte) *store.Keyring {
	place := k.Name() + "/" + identity
	return &store.Keyring{JSON: json, PEM: pem, JSONName: place + "/keyring", PEMName: place + "/public_key"}
}

// Identities implements [store.Keyrings].
func (k *Keyrings) Identities(ctx context.Context) ([]string, error) {
	loaded, err := k.asOf(ctx, time.Now())
	if err != nil {
		return nil, err
	}
	return slices.Sorted(maps.Keys(loaded.rings)), nil
}

// Stamp implements [store.Keyrings].
func (k *Keyrings) Stamp(ctx context.Context) (string, error) {
	loaded, err := k.asOf(ctx, time.Now())
	if err != nil {
		return "", err
	}
	return loaded.stamp, nil
}

// Read implements [store.Keyrings].
func (k *Keyrings) Read(ctx context.Context, identity string) (*store.Keyring, error) {
	now := time.Now()
	for _, since := range []time.Time{now.Add(-trustedFor), now} { // it may be new
		loaded, err := k.asOf(ctx, since)
		if err != nil {
			return nil, err
		}
		if ring := loaded.rings[identity]; ring != nil {
			return ring, nil
		}
	}
	return k.keyring(identity, nil, nil), nil
}

// Update implements [store.Keyrings]. The change and its entry are one commit.
func (k *Keyrings) Update(
	ctx context.Context, identity string, change store.KeyringChange, record store.Recorder,
) error {
	// A second change in the same batch would not see the first.
	if err := k.updating.Lock(ctx); err != nil {
		return err
	}
	defer k.updating.Unlock()
	defer k.doubts.Add(1)
	if record == nil {
		record = func(chain store.Appender, apply func() error) error {
			_, err := chain.Append(ctx, func(*store.Tail) ([]byte, error) { return nil, apply() })
			return err
		}
	}
	u := &update{chain: k.chain, identity: identity}
	return record(u, func() error {
		old, err := k.Read(ctx, identity)
		if err == nil {
			u.next, err = change(old)
		}
		return err
	})
}

// Claim implements [store.Keyrings]. The claim is an open transaction.
func (k *Keyrings) Claim(ctx context.Context, identity string) (release func(), err error) {
	tx, err := k.db.begin(ctx)
	if err != nil {
		return nil, err
	}
	for {
		var taken bool
		err := tx.get(ctx, `SELECT pg_try_advisory_xact_lock($1, $2)`, claimClass, claimID(identity)).into(&taken)
		if err != nil {
			tx.end()
			return nil, err
		}
		if taken {
			return tx.end, nil
		}
		time.Sleep(claimPoll)
	}
}

// Claimed implements [store.Keyrings].
func (k *Keyrings) Claimed(ctx context.Context, identity string) bool {
	var free bool
	err := k.db.get(ctx, `SELECT pg_try_advisory_xact_lock_shared($1, $2)`, claimClass, claimID(identity)).into(&free)
	k.doubts.Add(1) // a rotation may have ended just now
	return err == nil && !free
}

// claimID may be the same for two identities, whose rotations then take turns.
func claimID(identity string) int32 { return int32(crc32.ChecksumIEEE([]byte(identity))) }

// An update is the appender that commits a keyring with its entry.
type update struct {
	chain    *Log
	identity string
	next     *store.Keyring // set by the encoder
}

func (u *update) Append(ctx context.Context, encode store.Encoder) (journal.Head, error) {
	return u.chain.Append(ctx, func(tail *store.Tail) ([]byte, error) {
		// This change would not see the other, whose caller gave up after its turn.
		if u.chain.alongside.Len() > 0 {
			return nil, interceptor.Errorf(interceptor.Unavailable, "another change of a keyring is being committed").
				WithHint("try again")
		}
		line, err := encode(tail)
		if err == nil && u.next != nil {
			u.chain.alongside.Queue(addKeyringSQL, u.identity, u.next.JSON, u.next.PEM)
		}
		u.next = nil // it belongs to this entry, and to no later one
		return line, err
	})
}
