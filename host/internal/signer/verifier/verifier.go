// Package verifier decides whether an identity made a signature. It pins nothing
// and writes nothing.
package verifier

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/host/internal/record/caller"
	"github.com/sealhost/sealhost/host/internal/signer"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// A Request asks whether an identity made a signature.
type Request struct {
	Identity string
	// Purpose is [interceptor.Blob] by default.
	Purpose interceptor.Purpose
	Subject string
	interceptor.Payload
	Signature []byte
	// Algorithm, if set, is what the signature claims. It must be one of the key's.
	Algorithm interceptor.Algorithm
	// SignedAt is the signed document's own date, if it has one, and At the time
	// of checking, or zero for now. They matter for a retired key.
	SignedAt, At time.Time
}

// Keys say which keys are trusted.
type Keys interface {
	Trusted(ctx context.Context, identity string) (*registry.Keyring, error)
	MayVerify(key *registry.Key, use keys.Use) error
}

// A Router finds the interceptors that may have a say.
type Router interface {
	RoutesFor(identity string) (asked, keepers []*plugin.Route)
}

// A Verifier is safe for concurrent use.
type Verifier struct {
	Keys   Keys
	Router Router
	// Offline keeps every interceptor out of it.
	Offline bool
}

// Verify returns the trusted key that made the signature.
func (v *Verifier) Verify(ctx context.Context, req *Request) (*registry.Key, error) {
	ring, err := v.Keys.Trusted(ctx, req.Identity)
	if err != nil {
		return nil, err
	}
	return v.verify(ctx, ring, req, func(interceptor.Algorithm) interceptor.Payload { return req.Payload })
}

// VerifyBlob is Verify for a stream.
func (v *Verifier) VerifyBlob(
	ctx context.Context, identity, subject string, r io.Reader, signature []byte,
) (*registry.Key, error) {
	ring, err := v.Keys.Trusted(ctx, identity)
	if err != nil {
		return nil, err
	}
	blob, err := signer.ReadBlob(r, ring.Variants()...)
	if err != nil {
		return nil, err
	}
	return v.verify(ctx, ring, &Request{Identity: identity, Subject: subject, Signature: signature}, blob.Payload)
}

func (v *Verifier) verify(
	ctx context.Context, ring *registry.Keyring, req *Request, payload func(interceptor.Algorithm) interceptor.Payload,
) (*registry.Key, error) {
	candidates := slices.DeleteFunc(ring.Variants(), func(k *registry.Key) bool {
		return req.Algorithm != "" && !strings.EqualFold(string(req.Algorithm), string(k.Algorithm))
	})
	if len(candidates) == 0 {
		return nil, keys.Reject(certificate.BadSignature, "the algorithm %.80q is not that of any key of %q",
			req.Algorithm, req.Identity)
	}
	use := keys.Use{
		Identity: req.Identity, Purpose: cmp.Or(req.Purpose, interceptor.Blob), SignedAt: req.SignedAt, At: req.At,
	}
	hasRealKey := slices.ContainsFunc(ring.Keys, func(k *registry.Key) bool { return !k.Opaque() })
	for _, key := range slices.Backward(candidates) {
		if key.Opaque() && hasRealKey {
			continue // a pinned key always outranks an opaque algorithm
		}
		p := payload(key.Algorithm)
		if !key.Opaque() && !key.Algorithm.Verify(key.Public(), p, req.Signature) {
			continue
		}
		if err := v.Keys.MayVerify(key, use); err != nil {
			return nil, err
		}
		ask := caller.Request(ctx, req.Identity, use.Purpose, req.Subject)
		if err := v.askInterceptors(ctx, ask, key, p, req.Signature); err != nil {
			return nil, err
		}
		return key, nil
	}
	return nil, keys.Reject(certificate.BadSignature, "the signature does not match the signed bytes and a key of %q",
		req.Identity)
}

// askInterceptors has every route that says CanVerify accept too. A back end may
// no longer have a retired key, so for that only a veto of CanVerify counts. For
// an opaque key the route with its algorithm is the only check, and must accept.
func (v *Verifier) askInterceptors(
	ctx context.Context, ask *interceptor.Request, key *registry.Key, p interceptor.Payload, signature []byte,
) error {
	routes, _ := v.Router.RoutesFor(ask.Identity)
	active, checked := key.Status == registry.Active, !key.Opaque()
	for _, route := range routes {
		mayHaveKey := active && (!key.Opaque() || route.HasOpaque(key.Algorithm))
		if v.Offline || route.Fallback || (!mayHaveKey && !route.MayVeto()) {
			continue
		}
		accepted, err := route.Impl.CanVerify(ctx, ask)
		if err == nil && (!accepted || !active) {
			continue
		}
		if err == nil {
			if p, err = signer.Fit(key.Algorithm, p); err != nil {
				return err
			}
			accepted, err = route.Impl.Verify(ctx, &interceptor.VerifyRequest{
				Request: *ask, Payload: p, Algorithm: key.Algorithm, KeyID: key.ID, Signature: signature,
			})
		}
		if err := verdict(route, ask.Identity, key, accepted, err); err != nil {
			return err
		}
		checked = checked || mayHaveKey
	}
	if !checked {
		return interceptor.Errorf(interceptor.Unavailable,
			"%q has the opaque algorithm %s, which only its interceptor can verify", ask.Identity, key.Algorithm).
			WithHint("configure that interceptor, and leave out --offline")
	}
	return nil
}

// verdict turns an interceptor's answer into the caller's error.
func verdict(route *plugin.Route, identity string, key *registry.Key, accepted bool, err error) error {
	switch {
	case interceptor.KindOf(err) == interceptor.Denied:
		return keys.Reject(certificate.BadSignature, "interceptor %s vetoes the signature of %q: %v",
			route.Name, identity, err)
	case err != nil && key.Opaque():
		return route.Wrap(err)
	case err != nil:
		return interceptor.Errorf(interceptor.KindOf(err), "%w", route.Wrap(err)).
			WithHint("%s", strings.TrimPrefix(interceptor.HintOf(err)+"; --offline checks with the pinned key alone",
				"; "))
	case !accepted:
		return keys.Reject(certificate.BadSignature, "interceptor %s does not accept the signature of %q",
			route.Name, identity)
	}
	return nil
}
