package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

const defaultRetiredGraceDays = 90

// A VerifyRequest asks whether an identity made a signature.
type VerifyRequest struct {
	Identity string
	// Purpose is [interceptor.Blob] by default.
	Purpose interceptor.Purpose
	Subject string
	interceptor.Payload
	Signature []byte
	// Algorithm, if set, is what the signature claims. It must be the key's.
	Algorithm interceptor.Algorithm
	// SignedAt is the signed document's own date, if it has one, and At the time
	// of checking, or zero for now. They matter for a retired key.
	SignedAt, At time.Time
}

// Verify returns the trusted key that made the signature. If there is none, the
// error is of kind Denied and wraps a [*certificate.Failure] with the reason.
// Verify pins nothing and writes nothing.
func (h *Host) Verify(ctx context.Context, req *VerifyRequest) (*registry.Key, error) {
	ring, err := h.trusted(req.Identity)
	if err != nil {
		return nil, err
	}
	return h.verify(ctx, ring, req, func(interceptor.Algorithm) interceptor.Payload { return req.Payload })
}

func rejected(reason certificate.Reason, format string, args ...any) *interceptor.Error {
	return interceptor.Errorf(interceptor.Denied, "%w", &certificate.Failure{Reason: reason, Detail: fmt.Sprintf(format, args...)})
}

// trusted returns the keyring of an identity that a document names.
func (h *Host) trusted(identity string) (*registry.Keyring, error) {
	if registry.CheckIdentity(identity) != nil {
		reason := certificate.UnknownIdentity
		if strings.ContainsAny(identity, `/\`) || identity == ".." {
			reason = certificate.PathEscape
		}
		return nil, rejected(reason, "%.140q cannot be an identity", identity)
	}
	ring, err := h.registry.Keyring(identity)
	if interceptor.KindOf(err) == interceptor.NotFound {
		return nil, rejected(certificate.UnknownIdentity, "%q has no key in %s", identity, h.registry.Dir()).
			WithHint("sealhost key import %s --public-key FILE, or choose the registry with --trust-root", identity)
	}
	return ring, err
}

func (h *Host) verify(ctx context.Context, ring *registry.Keyring, req *VerifyRequest, payload func(interceptor.Algorithm) interceptor.Payload) (*registry.Key, error) {
	keys := slices.DeleteFunc(slices.Clone(ring.Keys), func(k *registry.Key) bool {
		return req.Algorithm != "" && !strings.EqualFold(string(req.Algorithm), string(k.Algorithm))
	})
	if len(keys) == 0 {
		return nil, rejected(certificate.BadSignature, "the algorithm %.80q is not that of any key of %q", req.Algorithm, req.Identity)
	}
	hasRealKey := slices.ContainsFunc(ring.Keys, func(k *registry.Key) bool { return !k.Opaque() })
	for _, key := range slices.Backward(keys) {
		if key.Opaque() && hasRealKey {
			continue // a pinned key always outranks an opaque algorithm
		}
		p := payload(key.Algorithm)
		if !key.Opaque() && !key.Algorithm.Verify(key.Public(), p, req.Signature) {
			continue
		}
		if err := h.standing(key, req); err != nil {
			return nil, err
		}
		if key.Status == registry.Active {
			if err := h.askInterceptors(ctx, key, req, p); err != nil {
				return nil, err
			}
		}
		return key, nil
	}
	return nil, rejected(certificate.BadSignature, "the signature does not match the signed bytes and a key of %q", req.Identity)
}

// standing decides whether a key may vouch for what it signed.
func (h *Host) standing(key *registry.Key, req *VerifyRequest) error {
	purpose := cmp.Or(req.Purpose, interceptor.Blob)
	revoked, err := h.registry.Revoked(key.ID)
	switch only := h.reservedFor(req.Identity); {
	case err != nil:
		return err
	case revoked || key.Status == registry.Revoked || (key.Opaque() && key.Status != registry.Active):
		return rejected(certificate.RevokedKey, "the key %.16s of %q is revoked", key.ID, req.Identity)
	case !key.Allows(purpose) || (only != "" && only != purpose):
		return rejected(certificate.BadSignature, "the key of %q is not trusted to sign a %s", req.Identity, purpose)
	case key.Status == registry.Active:
		return nil
	}
	retired := key.ValidUntil.Format(time.RFC3339)
	if req.SignedAt.After(key.ValidUntil) {
		return rejected(certificate.RevokedKey, "the key %.16s of %q was retired at %s, before this was signed", key.ID, req.Identity, retired)
	}
	// Whoever holds a retired key can backdate, so its word runs out.
	grace := *cmp.Or(h.cfg.Gate.RetiredGraceDays, new(defaultRetiredGraceDays))
	if purpose == interceptor.Certificate && cmp.Or(req.At, time.Now()).After(key.ValidUntil.AddDate(0, 0, grace)) {
		return rejected(certificate.RevokedKey, "the key %.16s of %q was retired at %s, more than retired_grace_days (%d) ago",
			key.ID, req.Identity, retired, grace)
	}
	return nil
}

// askInterceptors has the first route that says CanVerify accept too. For an
// opaque key that is the only check, and it must take place.
func (h *Host) askInterceptors(ctx context.Context, key *registry.Key, req *VerifyRequest, p interceptor.Payload) error {
	routes, _ := h.asked(req.Identity)
	if h.opts.Offline || h.cfg.Gate.Offline {
		routes = nil
	}
	ask := newRequest(ctx, req.Identity, cmp.Or(req.Purpose, interceptor.Blob), req.Subject)
	for _, r := range routes {
		if key.Opaque() && !strings.EqualFold(string(r.opaque), string(key.Algorithm)) {
			continue
		}
		accepted, err := r.impl.CanVerify(ctx, ask)
		if err == nil && !accepted {
			continue
		}
		if err == nil {
			if p, err = fit(key.Algorithm, p); err != nil {
				return err
			}
			accepted, err = r.impl.Verify(ctx, &interceptor.VerifyRequest{
				Request: *ask, Payload: p, Algorithm: key.Algorithm, KeyID: key.ID, Signature: req.Signature,
			})
		}
		switch {
		case interceptor.KindOf(err) == interceptor.Denied:
			return rejected(certificate.BadSignature, "interceptor %s vetoes the signature of %q: %v", r.name, req.Identity, err)
		case err != nil && key.Opaque():
			return r.wrap(err)
		case err != nil:
			return interceptor.Errorf(interceptor.KindOf(err), "%w", r.wrap(err)).
				WithHint("%s", strings.TrimPrefix(interceptor.HintOf(err)+"; --offline checks with the pinned key alone", "; "))
		case !accepted:
			return rejected(certificate.BadSignature, "interceptor %s does not accept the signature of %q", r.name, req.Identity)
		}
		return nil
	}
	if key.Opaque() {
		return interceptor.Errorf(interceptor.Unavailable, "%q has the opaque algorithm %s, which only its interceptor can verify", req.Identity, key.Algorithm).
			WithHint("configure that interceptor, and leave out --offline")
	}
	return nil
}

// isRejection reports whether err is a verdict, and not a failure to reach one.
func isRejection(err error) bool {
	_, ok := errors.AsType[*certificate.Failure](err)
	return ok
}
