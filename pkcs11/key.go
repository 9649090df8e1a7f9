package pkcs11

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/eclipse-keypont/pkcs11-go/cryptoki"

	"github.com/sealhost/sealhost/interceptor"
)

const (
	// keyLifetime is how long a change by another client can go unnoticed.
	keyLifetime = time.Second
	// A look-up waits for its session as long as patience, since a slow signature or
	// a new key may hold that. A key found within busyLifetime then serves as it is.
	patience     = 100 * time.Millisecond
	busyLifetime = 30 * time.Second
	// justFound spares a signature from repeating the look-up that routed it.
	justFound = 5 * time.Millisecond
)

// A key is a private key as it was found. It never changes.
type key struct {
	uri       URI
	handle    cryptoki.ObjectHandle
	label, id string
	algorithm interceptor.Algorithm // PSS stands for every kind of RSA
	proof     interceptor.Proof

	needsPIN bool // CKA_ALWAYS_AUTHENTICATE

	found time.Time
	// pin is the ID of the public key that the caller then expected.
	pin string
}

// Has reports whether u's token holds the key. A key that is there but cannot
// sign, or is one of several that match, is an error.
func (m *Module) Has(ctx context.Context, u URI) (bool, error) {
	err := m.do(ctx, u, func(c *conn) error {
		_, err := c.key(ctx, u, "")
		return err
	})
	if errors.Is(err, ErrNoKey) {
		return false, nil
	}
	return err == nil, err
}

// key returns u's key, from the cache if it was found lately and under the
// same pin. Another pin means that the key was replaced. An empty pin fits any.
func (c *conn) key(ctx context.Context, u URI, pin string) (*key, error) {
	seen := c.cached(u)
	if seen.fits(pin, keyLifetime) {
		return seen, nil
	}
	waiting := ctx
	if seen.fits(pin, busyLifetime) {
		brief, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		waiting = brief
	}
	if err := acquire(waiting, c.searching, 1); err != nil {
		if ctx.Err() == nil {
			return seen, nil
		}
		return nil, err
	}
	defer c.searching.Release(1)
	old := c.cached(u)
	if old.fits(pin, keyLifetime) {
		return old, nil
	}
	if old != nil && pin == "" {
		pin = old.pin
	}
	return c.lookUp(u, pin)
}

// fits reports whether k was found within the lifetime, and can serve the pin.
func (k *key) fits(pin string, lifetime time.Duration) bool {
	if k == nil {
		return false
	}
	age := time.Since(k.found)
	if age >= lifetime {
		return false
	}
	foundWhileRouting := k.pin == "" && age < justFound
	return pin == "" || pin == k.pin || foundWhileRouting
}

func (c *conn) cached(u URI) *key {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.keys[u]
}

func (c *conn) forget(u URI) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.keys, u)
}

// lookUp asks the token for u's key, and caches it. It needs c.searching.
func (c *conn) lookUp(u URI, pin string) (*key, error) {
	k, err := c.find(u)
	if err != nil {
		c.forget(u)
		return nil, err
	}
	k.found, k.pin = time.Now(), pin
	c.mu.Lock()
	defer c.mu.Unlock()
	c.keys[u] = k
	return k, nil
}

func (c *conn) find(u URI) (*key, error) {
	handles, err := c.privateKeys(u)
	switch {
	case err != nil:
		return nil, err
	case len(handles) == 0:
		return nil, interceptor.Errorf(interceptor.NotFound, "%w %s", ErrNoKey, u.describe()).
			WithHint("make one with sealhost key generate, " +
				"or list the token's keys with pkcs11-tool --login --list-objects")
	case len(handles) > 1:
		return nil, c.ambiguous(u, handles)
	}
	return c.inspect(u, handles[0])
}

func (c *conn) ambiguous(u URI, handles []cryptoki.ObjectHandle) error {
	var names []string
	for _, handle := range handles {
		a, err := c.read(handle, cryptoki.CKA_ID, cryptoki.CKA_LABEL)
		if err != nil {
			return err
		}
		name := "ID " + cmp.Or(hex.EncodeToString(a[cryptoki.CKA_ID]), "none")
		if u.Label == "" {
			name += fmt.Sprintf(" labelled %q", a[cryptoki.CKA_LABEL])
		}
		names = append(names, name)
	}
	slices.Sort(names)
	return invalid("there are %d keys %s: %s", len(handles), u.describe(), joinNames(names)).
		WithHint(`choose one in the setting keys, with a URI like "pkcs11:object=LABEL;id=%%01%%ab"`)
}
