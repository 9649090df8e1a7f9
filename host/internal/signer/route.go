package signer

import (
	"context"

	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// findRoute finds the interceptor that signs, unless one vetoes first.
func (q *sequence) findRoute(ctx context.Context) error {
	route, err := q.signer.Router.Signer(ctx, q.req)
	return q.takeRoute(ctx, route, err)
}

// findCandidate is like findRoute, but may leave the last question to be sent
// with the request to sign. It never does where something is still to be decided
// between a yes and the signature: an approval, or whether an opaque algorithm fits.
func (q *sequence) findCandidate(ctx context.Context) error {
	if q.signer.Guards(ctx, q.req.Identity) || q.key.Opaque() {
		return q.findRoute(ctx)
	}
	route, unasked, err := q.signer.Router.Candidate(ctx, q.req)
	if !unasked {
		return q.takeRoute(ctx, route, err)
	}
	q.unasked, q.entry.Interceptor = route, route.Name
	return q.signer.Keys.CheckRoute(ctx, q.req.Identity, q.key, route)
}

// takeRoute takes the results of a routing.
func (q *sequence) takeRoute(ctx context.Context, route *plugin.Route, err error) error {
	q.entry.Interceptor = route.Name
	if err != nil {
		return err
	}
	q.route = route
	if q.key.Opaque() && !route.HasOpaque(q.key.Algorithm) {
		return route.Wrap(notOpaque(q.req.Identity, q.key))
	}
	return q.signer.Keys.CheckRoute(ctx, q.req.Identity, q.key, route)
}

func notOpaque(identity string, key *registry.Key) error {
	return interceptor.Errorf(interceptor.Invalid, "it is not configured with opaque = %q, as %q is registered",
		key.Algorithm, identity)
}

// sign has the interceptor sign. Nothing that it returns is checked yet.
func (q *sequence) sign(ctx context.Context) (*interceptor.Signature, error) {
	req := &interceptor.SignRequest{Request: *q.req, Payload: q.payload, Algorithm: q.key.Algorithm, KeyID: q.key.ID}
	if q.unasked != nil {
		yes, signed, err := q.unasked.SignIfCan(ctx, req)
		if yes {
			q.route = q.unasked
		}
		if yes || err != nil {
			return signed, q.unasked.Wrap(err)
		}
		route, err := q.signer.Router.AfterNo(ctx, q.req)
		if err := q.takeRoute(ctx, route, err); err != nil {
			return nil, err
		}
	}
	signed, err := q.route.Impl.Sign(ctx, req)
	return signed, q.route.Wrap(err)
}
