package host

import (
	"context"
	"slices"

	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// signingKey returns the key that would sign now, for callers who must know it
// before they can build the payload. A failure is recorded as one to sign.
func (h *Host) signingKey(ctx context.Context, identity string, purpose interceptor.Purpose, subject string) (*registry.Key, error) {
	s, err := h.begin(ctx, newRequest(ctx, identity, purpose, subject))
	if err != nil {
		return nil, err
	}
	key, err := s.key(ctx)
	if err != nil {
		return nil, s.fail(ctx, err)
	}
	return key, nil
}

// key returns the identity's pinned key, if it may sign for the purpose.
func (s *sequence) key(ctx context.Context) (*registry.Key, error) {
	identity, purpose := s.req.Identity, s.req.Purpose
	if !slices.Contains(interceptor.Purposes(), purpose) {
		return nil, interceptor.Errorf(interceptor.Invalid, "unknown purpose %.64q", purpose)
	}
	if len(s.req.Subject) > maxSubject {
		return nil, interceptor.Errorf(interceptor.Invalid, "the subject is longer than the limit of 1,024 bytes")
	}
	if only := s.reservedFor(identity); only != "" && only != purpose {
		return nil, interceptor.Errorf(interceptor.Denied, "%q signs each %s and nothing else", identity, only).
			WithHint("use another identity")
	}
	ring, err := s.registry.Keyring(identity)
	if interceptor.KindOf(err) == interceptor.NotFound {
		ring, err = s.firstUse(ctx, err)
	}
	if err != nil {
		return nil, err
	}
	key := ring.Active()
	revoked := key == nil
	if key != nil {
		if revoked, err = s.registry.Revoked(key.ID); err != nil {
			return nil, err
		}
	}
	if revoked {
		return nil, interceptor.Errorf(interceptor.Denied, "the key of %q is revoked", identity).
			WithHint("sealhost key rotate %s --generate", identity)
	}
	if !key.Allows(purpose) {
		return nil, interceptor.Errorf(interceptor.Denied, "the key of %q has the usage %v, which lacks %s", identity, key.Usage, purpose).
			WithHint("use another identity")
	}
	return key, nil
}

// reservedFor returns the one purpose that the configuration gives an
// identity, or "".
func (h *Host) reservedFor(identity string) interceptor.Purpose {
	switch identity {
	case "":
		return ""
	case h.cfg.Audit.Identity:
		return interceptor.Checkpoint
	case h.cfg.PSI.Identity, h.cfg.PSI.PQIdentity:
		return interceptor.Receipt
	}
	return ""
}

// firstUse pins a local PEM key. For any other it returns the most useful
// error: a veto or a missing key if there is one, and otherwise unpinned.
func (s *sequence) firstUse(ctx context.Context, unpinned error) (*registry.Keyring, error) {
	if s.opts.NoFirstUse {
		return nil, unpinned
	}
	r, err := s.routeSigner(ctx, s.req)
	s.entry.Interceptor = r.name
	if err != nil {
		return nil, err
	}
	if r.plugin != pemPlugin {
		return nil, unpinned
	}
	public, err := r.publicKey(ctx, s.req.Identity)
	if err != nil {
		return nil, err
	}
	if _, err := s.adopt(ctx, keyChange{action: "pin", req: s.req, route: r, public: public}); err != nil {
		return nil, err
	}
	s.log.Info("pinned a PEM key on its first use", "identity", s.req.Identity, "key_id", interceptor.KeyID(public.SPKI))
	return s.registry.Keyring(s.req.Identity)
}
