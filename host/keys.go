package host

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/pattern"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// KeyOptions say how a key is pinned. What is left out is taken from the key
// that it follows, or else is the default.
type KeyOptions struct {
	Algorithm interceptor.Algorithm
	Usage     []interceptor.Purpose
	// Rotate lets the key follow the active one, which is retired.
	Rotate bool
}

// GenerateKey has an interceptor make a key, and pins it.
func (h *Host) GenerateKey(ctx context.Context, identity string, opts KeyOptions) (*registry.Key, error) {
	c, ring, err := h.beginChange(ctx, "generate", identity, opts)
	if err != nil {
		return nil, err
	}
	algorithm := interceptor.Ed25519
	if strings.HasSuffix(identity, pattern.PQSuffix) || identity == h.cfg.PSI.PQIdentity {
		algorithm = interceptor.MLDSA65
	}
	if ring != nil {
		if !opts.Rotate {
			return nil, interceptor.Errorf(interceptor.Invalid, "%q already has a key", identity).
				WithHint("to replace it: sealhost key rotate %s --generate", identity)
		}
		algorithm = ring.Keys[len(ring.Keys)-1].Algorithm
	}
	c.Algorithm = cmp.Or(c.Algorithm, algorithm)
	if err := h.checkReserved(identity, c.Algorithm); err != nil {
		return nil, err
	}
	req := &interceptor.GenerateRequest{Identity: identity, Algorithm: c.Algorithm, Rotate: opts.Rotate}
	if opts.Rotate {
		c.replace = req
	} else if c.route, c.public, err = h.generate(ctx, req); err != nil {
		return nil, err
	}
	return h.adopt(ctx, c)
}

// PinKey pins the key that the identity's interceptor has. Pinning the same key
// again changes only its usage, if one is given.
func (h *Host) PinKey(ctx context.Context, identity string, opts KeyOptions) (*registry.Key, error) {
	c, _, err := h.beginChange(ctx, "pin", identity, opts)
	if err != nil {
		return nil, err
	}
	if c.route, c.public, err = h.currentKey(ctx, c.req); err != nil {
		return nil, err
	}
	return h.adopt(ctx, c)
}

// ImportKey is like [Host.PinKey] for a given SPKI. It starts no plugin.
func (h *Host) ImportKey(ctx context.Context, identity string, spki []byte, opts KeyOptions) (*registry.Key, error) {
	if _, err := interceptor.ParsePublicKey(spki); err != nil {
		return nil, err
	}
	c, _, err := h.beginChange(ctx, "import", identity, opts)
	if err != nil {
		return nil, err
	}
	c.public = &interceptor.PublicKey{SPKI: spki}
	return h.adopt(ctx, c)
}

// A keyChange is a key on its way into the registry.
type keyChange struct {
	KeyOptions
	action string
	req    *interceptor.Request
	route  *route // nil for a key from a file
	public *interceptor.PublicKey
	// replace, if set, makes the key under the registry's lock. Two rotations at
	// once could otherwise lose a private key, or pin theirs in the wrong order.
	replace *interceptor.GenerateRequest
}

// beginChange finds what would make a change fail, before a key is made that
// could not be pinned. The keyring is nil for a new identity.
func (h *Host) beginChange(ctx context.Context, action, identity string, opts KeyOptions) (c keyChange, ring *registry.Keyring, err error) {
	c = keyChange{KeyOptions: opts, action: action, req: newRequest(ctx, identity, "", "")}
	if opts.Algorithm != "" {
		if c.Algorithm, err = interceptor.ParseAlgorithm(string(opts.Algorithm)); err != nil {
			return c, nil, err
		}
	}
	if c.Usage, err = registry.ParseUsage(opts.Usage); err != nil {
		return c, nil, err
	}
	if err := h.registry.CheckNew(identity); err != nil {
		return c, nil, err
	}
	ring, err = h.registry.Keyring(identity)
	if err != nil && (opts.Rotate || interceptor.KindOf(err) != interceptor.NotFound) {
		return c, nil, err
	}
	if opts.Rotate {
		c.action = "rotate"
	}
	return c, ring, h.chain.Ready(ctx)
}

// checkReserved refuses a key that could not do the job that it is kept for.
func (h *Host) checkReserved(identity string, algorithm interceptor.Algorithm) error {
	want := interceptor.Ed25519
	if identity == h.cfg.PSI.PQIdentity {
		want = interceptor.MLDSA65
	}
	if purpose := h.reservedFor(identity); purpose != "" && algorithm != want {
		return interceptor.Errorf(interceptor.Invalid, "%q signs each %s, which takes %s and not %s", identity, purpose, want, algorithm)
	}
	return nil
}

// adopt makes the key the active one. The entry comes first, so a crash can
// leave a record of a change that did not happen, but never the reverse.
func (h *Host) adopt(ctx context.Context, c keyChange) (key *registry.Key, err error) {
	identity := c.req.Identity
	err = h.registry.Update(ctx, identity, func(ring *registry.Keyring) error {
		if c.replace != nil {
			if c.route, c.public, err = h.generate(ctx, c.replace); err != nil {
				return err
			}
		}
		if key, err = h.successor(ring, c); err != nil {
			return err
		}
		entry := audit.Entry{Action: c.action}
		if c.route != nil {
			entry.Interceptor = c.route.name
		}
		switch active := ring.Active(); {
		case active != nil && active.ID == key.ID && c.Rotate:
			return interceptor.Errorf(interceptor.Invalid, "the key of %q is still the pinned one", identity).
				WithHint("replace it in its back end first, or use --generate or --public-key FILE")
		case active != nil && active.ID == key.ID:
			// A bare PEM file has no date, and never said which algorithm it meant.
			if active.Algorithm != key.Algorithm && !active.ValidFrom.IsZero() {
				return interceptor.Errorf(interceptor.Invalid, "%q is pinned with %s, and its signatures depend on that", identity, active.Algorithm)
			}
			same := slices.Equal(active.Usage, key.Usage) && active.Algorithm == key.Algorithm
			active.Usage, active.Algorithm, key = key.Usage, key.Algorithm, active
			if same {
				return nil
			}
		case key.Opaque() && slices.ContainsFunc(ring.Keys, func(k *registry.Key) bool { return !k.Opaque() }):
			return interceptor.Errorf(interceptor.Invalid, "%q has a pinned key, which outranks an opaque algorithm", identity)
		case active != nil && !c.Rotate:
			return keyDiffers(identity, key.ID, cmp.Or(active.ID, "(opaque)"))
		case ring.Find(key.ID) != nil:
			return interceptor.Errorf(interceptor.Invalid, "the key %s was retired, and cannot return", key.ID).WithHint("use a new key")
		default:
			if active != nil {
				entry.PreviousKeyID = active.ID
				active.Status, active.ValidUntil = registry.Retired, key.ValidFrom
			}
			ring.Keys = append(ring.Keys, key)
		}
		return h.recordKey(ctx, c.req, key, entry)
	})
	if err != nil {
		return nil, err
	}
	return key, nil
}

// successor builds the key that c describes, with the defaults filled in.
func (h *Host) successor(ring *registry.Keyring, c keyChange) (*registry.Key, error) {
	algorithm, usage := cmp.Or(c.Algorithm, c.public.Algorithm), c.Usage
	if len(ring.Keys) > 0 {
		last := ring.Keys[len(ring.Keys)-1]
		if len(usage) == 0 {
			usage = last.Usage
		}
		if public, err := interceptor.ParsePublicKey(c.public.SPKI); c.Algorithm == "" && err == nil && last.Algorithm.Check(public) == nil {
			algorithm = last.Algorithm
		}
	}
	if only := h.reservedFor(c.req.Identity); len(usage) == 0 && only != "" {
		usage = []interceptor.Purpose{only}
	}
	key, err := registry.NewKey(c.public.SPKI, algorithm, usage)
	if err != nil {
		return nil, err
	}
	if revoked, err := h.registry.Revoked(key.ID); err != nil {
		return nil, err
	} else if revoked {
		return nil, interceptor.Errorf(interceptor.Denied, "the key %s is revoked", key.ID).
			WithHint("sealhost key rotate %s --generate", c.req.Identity)
	}
	return key, h.checkReserved(c.req.Identity, key.Algorithm)
}

func (h *Host) recordKey(ctx context.Context, req *interceptor.Request, key *registry.Key, e audit.Entry) error {
	e.Event, e.Outcome, e.Identity, e.Caller = audit.EventKey, audit.OK, req.Identity, req.Caller
	e.KeyID, e.Algorithm, e.Usage, e.Opaque = key.ID, key.Algorithm, key.Usage, key.Opaque()
	_, err := h.record(ctx, &e)
	return err
}

// RevokeKey withdraws all trust in one of an identity's keys, or in its active
// key if keyID is empty, under every identity that has it.
func (h *Host) RevokeKey(ctx context.Context, identity, keyID string) (*registry.Key, error) {
	if _, err := h.registry.Keyring(identity); err != nil {
		return nil, err
	}
	key, err := h.revoke(ctx, identity, keyID)
	if err != nil {
		return nil, err
	}
	others, err := h.registry.Identities()
	for _, other := range others {
		if ring, err := h.registry.Keyring(other); err == nil && ring.Find(key.ID) != nil && other != identity {
			if _, err := h.revoke(ctx, other, key.ID); err != nil {
				return nil, err
			}
		}
	}
	return key, err
}

func (h *Host) revoke(ctx context.Context, identity, keyID string) (key *registry.Key, err error) {
	err = h.registry.Update(ctx, identity, func(ring *registry.Keyring) error {
		if key = ring.Find(keyID); keyID == "" {
			key = ring.Active()
		}
		if key == nil {
			return interceptor.Errorf(interceptor.NotFound, "%q has no %s", identity, cmp.Or(keyID, "active")+" key").
				WithHint("sealhost key show %s lists the IDs for --key-id", identity)
		}
		if key.Status == registry.Revoked {
			return nil
		}
		key.Status = registry.Revoked
		if key.ValidUntil.IsZero() {
			key.ValidUntil = time.Now().UTC().Truncate(time.Millisecond)
		}
		return h.recordKey(ctx, newRequest(ctx, identity, "", ""), key, audit.Entry{Action: "revoke"})
	})
	return key, err
}
