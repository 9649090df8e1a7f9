package host

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/conformance"
)

// CheckPlugin runs the conformance suite on the named interceptor, in a process
// of its own. An empty identity means a pinned one that the interceptor covers.
//
// Each test message is signed as a blob and recorded like any other, and an
// interceptor ahead can veto it. A key that may not sign blobs gets only the
// checks that sign nothing. No key is made and none is pinned. A failed check
// is in the report; an error means that the suite could not run to its end.
func (h *Host) CheckPlugin(ctx context.Context, name, identity string) (*conformance.Report, error) {
	r, err := h.routeNamed(name)
	if err != nil {
		return nil, err
	}
	if identity == "" {
		identity, err = h.identityToCheck(ctx, r)
	} else {
		err = registry.CheckIdentity(identity)
	}
	if err != nil {
		return nil, err
	}
	all, _ := h.signers(identity)
	at := slices.Index(all, r)
	if at < 0 {
		return nil, interceptor.Errorf(interceptor.Invalid, "interceptor %s is never asked about %q", name, identity).
			WithHint("pass an identity that is routed to it; sealhost plugin list shows the patterns")
	}
	opts := conformance.Options{
		Identity: identity, Opaque: r.opaque, MayOnlyVeto: at < len(all)-1, Caller: newRequest(ctx, identity, "", "").Caller,
	}
	key, unusable := h.blobKey(ctx, identity)
	if unusable != nil {
		opts.NoSign = unusable.Error()
	}
	if key != nil && !key.Opaque() {
		opts.Key = &interceptor.PublicKey{SPKI: key.SPKI, Algorithm: key.Algorithm}
	} else if key != nil && r.opaque != "" && !strings.EqualFold(string(r.opaque), string(key.Algorithm)) {
		return nil, r.wrap(interceptor.Errorf(interceptor.Invalid, "it is not configured with opaque = %q, as %q is registered", key.Algorithm, identity))
	}
	opts.Record = (&checkRecorder{h, r, all[:at], identity}).record
	report, err := runSuite(ctx, r, opts)
	// One that only vetoes needs no key, so this could not be known before.
	if err == nil && key == nil && report.Claimed {
		return nil, unusable
	}
	return report, err
}

func runSuite(ctx context.Context, r *route, opts conformance.Options) (*conformance.Report, error) {
	if r.process == nil {
		return conformance.Run(ctx, r.impl, opts)
	}
	opts.Timeout = r.process.Timeout()
	return conformance.RunPlugin(ctx, r.start, opts)
}

func (h *Host) routeNamed(name string) (*route, error) {
	var names []string
	for _, r := range h.allRoutes() {
		if r.name == name {
			return r, nil
		}
		names = append(names, r.name)
	}
	return nil, interceptor.Errorf(interceptor.NotFound, "no interceptor is named %q", name).
		WithHint("use one of: %s; or name the configuration with --config", strings.Join(slices.Compact(names), ", "))
}

// blobKey returns the identity's active key, if it has one, and the reason why
// that may not sign a blob, if there is one. It pins nothing.
func (h *Host) blobKey(ctx context.Context, identity string) (*registry.Key, error) {
	ring, err := h.registry.Keyring(identity)
	if err != nil {
		return nil, err
	}
	_, err = (&sequence{Host: h, req: newRequest(ctx, identity, interceptor.Blob, "")}).key(ctx)
	return ring.Active(), err
}

// identityToCheck prefers a pinned identity that r claims, and among those one
// that may sign blobs.
func (h *Host) identityToCheck(ctx context.Context, r *route) (string, error) {
	identities, err := h.registry.Identities()
	if err != nil {
		return "", err
	}
	best, bestRank := "", -1
	for _, identity := range identities {
		all, _ := h.signers(identity)
		key, unusable := h.blobKey(ctx, identity)
		if key == nil || !slices.Contains(all, r) {
			continue
		}
		rank := 0
		if unusable == nil {
			rank++
		}
		// An error counts as a claim, so that the report shows it.
		yes, err := r.impl.CanSign(ctx, newRequest(ctx, identity, "", ""))
		if yes || (err != nil && interceptor.KindOf(err) != interceptor.Denied) {
			if rank += 2; unusable == nil {
				return identity, nil
			}
		}
		if rank > bestRank {
			best, bestRank = identity, rank
		}
	}
	if best == "" {
		return "", interceptor.Errorf(interceptor.NotFound, "no pinned identity is routed to interceptor %s", r.name).
			WithHint("run sealhost key generate ID or sealhost key pin ID first; for an interceptor that only vetoes, pass --identity ID")
	}
	return best, nil
}

// A checkRecorder makes a signing sequence of each Sign that the suite sends.
type checkRecorder struct {
	host     *Host
	route    *route
	ahead    []*route
	identity string
}

// record returns an error only if the call is not allowed or not on record.
// What the interceptor did wrong is for the suite to judge.
func (c *checkRecorder) record(ctx context.Context, req *interceptor.SignRequest, sign func() (*interceptor.Signature, error)) error {
	s, err := c.host.begin(ctx, &req.Request)
	if err != nil {
		return err
	}
	s.describe(req.Payload)
	key, err := c.allow(ctx, s)
	if err != nil {
		return s.fail(ctx, err)
	}
	s.entry.Interceptor = c.route.name
	signed, err := sign()
	switch {
	case err != nil:
	case req.Identity != c.identity:
		err = errors.New("it signed for an identity that has no pinned key")
	default:
		err = s.check(ctx, c.route, key, req.Payload, signed)
	}
	if err == nil {
		_, err = s.succeed(ctx, &Signature{Bytes: signed.Bytes, Algorithm: key.Algorithm, KeyID: key.ID, Interceptor: c.route.name})
		return err
	}
	cause := c.route.wrap(err)
	if err := s.fail(ctx, cause); !errors.Is(err, cause) {
		return err // the entry could not be written
	}
	return nil
}

// allow applies what would stop any other blob. It goes by the identity under
// test even where the suite asks for another, since that is the key at stake.
func (c *checkRecorder) allow(ctx context.Context, s *sequence) (*registry.Key, error) {
	key, err := c.host.blobKey(ctx, c.identity)
	if err != nil {
		return nil, err
	}
	req := *s.req
	req.Identity = c.identity
	for _, r := range c.ahead {
		if _, err := r.impl.CanSign(ctx, &req); err != nil {
			s.entry.Interceptor = r.name
			return nil, r.wrap(err)
		}
	}
	return key, nil
}
