package signer

import (
	"context"
	"errors"

	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// A Trial makes a signing sequence of each Sign that the conformance suite sends
// to one interceptor, so that none goes unrecorded.
type Trial struct {
	Signer   *Signer
	Identity string
	Route    *plugin.Route
	// Others are the routes that can veto.
	Others []*plugin.Route
}

// CheckOpaque refuses a route that is configured for another opaque algorithm
// than the key's.
func (t *Trial) CheckOpaque(key *registry.Key) error {
	if key.Opaque() && t.Route.Opaque != "" && !t.Route.HasOpaque(key.Algorithm) {
		return t.Route.Wrap(notOpaque(t.Identity, key))
	}
	return nil
}

// CheckUnguarded refuses an identity that signs only after approval.
func (t *Trial) CheckUnguarded(ctx context.Context) error {
	if !t.Signer.Guards(ctx, t.Identity) {
		return nil
	}
	return interceptor.Errorf(interceptor.Denied, "%q needs approval for each signature", t.Identity).
		WithHint("check the interceptor with another identity")
}

// Record returns an error only if the call is not allowed or not on record.
// What the interceptor did wrong is for the suite to judge.
func (t *Trial) Record(
	ctx context.Context, req *interceptor.SignRequest, sign func() (*interceptor.Signature, error),
) error {
	q, err := t.Signer.begin(ctx, &req.Request)
	if err != nil {
		return err
	}
	q.entry.Trial = true
	q.describe(req.Payload)
	if err := t.allow(ctx, q); err != nil {
		return q.fail(ctx, err)
	}
	q.payload, q.route, q.entry.Interceptor = req.Payload, t.Route, t.Route.Name
	signed, err := sign()
	switch {
	case err != nil:
	case req.Identity != t.Identity:
		err = errors.New("it signed for an identity that has no pinned key")
	default:
		err = q.check(ctx, signed)
	}
	if err == nil {
		_, err = q.release(ctx, signed)
		return err
	}
	cause := t.Route.Wrap(err)
	if err := q.fail(ctx, cause); !errors.Is(err, cause) {
		return err // the entry could not be written
	}
	return nil
}

// allow applies what would stop any other blob. It goes by the identity under
// test even where the suite asks for another, since that is the key at stake.
func (t *Trial) allow(ctx context.Context, q *sequence) (err error) {
	keys := t.Signer.Keys
	if err := t.CheckUnguarded(ctx); err != nil {
		return err
	}
	if q.key, err = keys.ForSigning(ctx, t.Identity, interceptor.Blob); err != nil {
		return err
	}
	if err := keys.RecordPin(ctx, t.Identity, q.key); err != nil {
		return err
	}
	req := *q.req
	req.Identity = t.Identity
	for _, route := range t.Others {
		if _, err := route.Impl.CanSign(ctx, &req); err != nil {
			q.entry.Interceptor = route.Name
			return route.Wrap(err)
		}
	}
	return keys.CheckRoute(ctx, t.Identity, q.key, t.Route)
}
