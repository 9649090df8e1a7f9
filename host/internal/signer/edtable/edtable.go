// Package edtable checks Ed25519 signatures faster for keys that sign often. It
// keeps a table of each such key's multiples, and gives the same answers as
// [ed25519.Verify].
//
// It is only for the signatures that the host has just had made. Evidence from
// elsewhere is always checked by the standard library.
package edtable

import (
	"crypto/ed25519"
	"crypto/fips140"
	"sync"
)

const (
	// busyAfter is how many checks earn a key its table. Making one costs about as
	// much as fifteen checks, so even keys that lose theirs at once lose little.
	busyAfter = 256
	// maxTables bounds the tables at 10 MiB, and maxCounts the keys that are
	// on their way to one.
	maxTables = 16
	maxCounts = 4096
)

// Enabled reports whether tables are used. In FIPS 140 mode they are not.
func Enabled() bool { return !fips140.Enabled() }

type keyBytes = [ed25519.PublicKeySize]byte

// A Checker is safe for concurrent use. The zero value is ready.
type Checker struct {
	mu     sync.Mutex
	counts map[keyBytes]int
	tables map[keyBytes]*table
}

// Verify reports whether signature is key's signature of message.
func (c *Checker) Verify(key ed25519.PublicKey, message, signature []byte) bool {
	if len(key) != ed25519.PublicKeySize {
		return false
	}
	if t := c.tableFor(key); t != nil {
		return t.verify(message, signature)
	}
	return ed25519.Verify(key, message, signature)
}

// tableFor returns nil until the key has been busy.
func (c *Checker) tableFor(key ed25519.PublicKey) *table {
	if !Enabled() {
		return nil
	}
	t, due := c.count(keyBytes(key))
	if !due {
		return t
	}
	// Other checks go on meanwhile, by the standard library.
	if t = newTable(key); t != nil {
		c.keep(t)
	}
	return t
}

// count returns the key's table, or else whether the caller should make one.
func (c *Checker) count(key keyBytes) (t *table, due bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t := c.tables[key]; t != nil {
		return t, false
	}
	if c.counts == nil || len(c.counts) >= maxCounts {
		c.counts = map[keyBytes]int{}
	}
	c.counts[key]++
	if c.counts[key] < busyAfter {
		return nil, false
	}
	delete(c.counts, key)
	return nil, true
}

// keep drops a random table if there is no room. So the table of a key that was
// rotated out goes in time, and a busy key soon has its own again.
func (c *Checker) keep(t *table) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tables == nil {
		c.tables = map[keyBytes]*table{}
	}
	for key := range c.tables {
		if len(c.tables) < maxTables {
			break
		}
		delete(c.tables, key)
	}
	c.tables[keyBytes(t.key)] = t
}
