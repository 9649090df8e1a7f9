package cloud

import (
	"context"
	"sync"
	"time"

	"github.com/sealhost/sealhost/interceptor"
)

const (
	keyLife = time.Minute
	// missLife is short, so that a key made elsewhere is soon seen.
	missLife = 2 * time.Second
	// maxEntries bounds the memory that callers can fill by naming identities.
	maxEntries = 4096
)

// A Cache remembers each identity's key, or that it has none. It remembers no
// other error. It is safe for concurrent use.
type Cache[K any] struct {
	lookUp  func(ctx context.Context, identity string) (K, error)
	mu      sync.Mutex
	entries map[string]entry[K]
}

type entry[K any] struct {
	key     K
	err     error
	expires time.Time
}

// NewCache returns a cache of lookUp, which reports a missing key as an error
// of kind [interceptor.NotFound].
func NewCache[K any](lookUp func(ctx context.Context, identity string) (K, error)) *Cache[K] {
	return &Cache[K]{lookUp: lookUp, entries: map[string]entry[K]{}}
}

// Has reports whether the identity has a key.
func (c *Cache[K]) Has(ctx context.Context, identity string) (bool, error) {
	e, ok := c.get(identity)
	if !ok {
		_, e.err = c.Fresh(ctx, identity)
	}
	if interceptor.KindOf(e.err) == interceptor.NotFound {
		return false, nil
	}
	return e.err == nil, e.err
}

// Get returns the remembered key if it suits, and else what [Cache.Fresh] does.
func (c *Cache[K]) Get(ctx context.Context, identity string, suits func(K) bool) (K, error) {
	if e, ok := c.get(identity); ok && e.err == nil && suits(e.key) {
		return e.key, nil
	}
	return c.Fresh(ctx, identity)
}

// Fresh looks the key up, and remembers the answer.
func (c *Cache[K]) Fresh(ctx context.Context, identity string) (K, error) {
	key, err := c.lookUp(ctx, identity)
	if err == nil {
		c.Set(identity, key)
	} else if interceptor.KindOf(err) == interceptor.NotFound {
		c.put(identity, entry[K]{err: err, expires: time.Now().Add(missLife)})
	}
	return key, err
}

// Set remembers a key.
func (c *Cache[K]) Set(identity string, key K) {
	c.put(identity, entry[K]{key: key, expires: time.Now().Add(keyLife)})
}

// Doubt forgets the identity's key if err, from using it, suggests that it has
// changed. Throttling does not, and more look-ups would only add to it.
func (c *Cache[K]) Doubt(identity string, err error) {
	if kind := interceptor.KindOf(err); kind == interceptor.NotFound || kind == interceptor.Invalid {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.entries, identity)
	}
}

func (c *Cache[K]) get(identity string) (entry[K], bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, ok := c.entries[identity]
	return e, ok && time.Now().Before(e.expires)
}

func (c *Cache[K]) put(identity string, e entry[K]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.entries) >= maxEntries {
		clear(c.entries)
	}
	c.entries[identity] = e
}

// A Claimer answers CanSign and CanVerify for the plugin that embeds it.
type Claimer struct {
	// Listed is the setting "keys", and Verifies the setting "verify".
	Listed   map[string]string
	Verifies bool
	// Has asks the service about an identity that is not listed.
	Has func(ctx context.Context, identity string) (bool, error)
}

// CanSign reports whether the identity is listed under "keys" or has a key.
func (c *Claimer) CanSign(ctx context.Context, req *interceptor.Request) (bool, error) {
	if _, listed := c.Listed[req.Identity]; listed {
		return true, nil
	}
	return c.Has(ctx, req.Identity)
}

// CanVerify is [Claimer.CanSign] if "verify" is set, and else false.
func (c *Claimer) CanVerify(ctx context.Context, req *interceptor.Request) (bool, error) {
	if !c.Verifies {
		return false, nil
	}
	return c.CanSign(ctx, req)
}
