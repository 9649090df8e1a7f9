package host

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/sealhost/sealhost/host/internal/pattern"
	"github.com/sealhost/sealhost/host/internal/supervisor"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/rpc"
)

// A route is an interceptor and the identities that it is asked about.
type route struct {
	name     string
	patterns []string // none for all
	opaque   interceptor.Algorithm
	impl     interceptor.Interceptor

	// These are set for a plugin only.
	process *supervisor.Plugin
	plugin  string // the bundled plugin's name
	start   rpc.Options
	locate  func(setting string) string
}

// settingName finds the setting that a plugin's Configure complained of.
var settingName = regexp.MustCompile(`^configuring: .*setting "([^"]+)"`)

// wrap says which interceptor err came from.
func (r *route) wrap(err error) error {
	if err == nil {
		return nil
	}
	if match := settingName.FindStringSubmatch(err.Error()); match != nil && r.locate != nil {
		if at := r.locate(match[1]); at != "" {
			return fmt.Errorf("%s: interceptor %s: %w", at, r.name, err)
		}
	}
	return fmt.Errorf("interceptor %s: %w", r.name, err)
}

func (r *route) publicKey(ctx context.Context, identity string) (*interceptor.PublicKey, error) {
	impl, ok := r.impl.(interceptor.PublicKeyer)
	if !ok {
		return nil, interceptor.ErrNotImplemented
	}
	key, err := impl.PublicKey(ctx, &interceptor.KeyRequest{Identity: identity})
	if err == nil && key == nil {
		err = errors.New("it answered with neither a key nor an error")
	}
	return key, r.wrap(err)
}

// asked returns the routes that are asked about identity, in order, and those
// among them whose own patterns cover it.
func (h *Host) asked(identity string) (all, explicit []*route) {
	for _, r := range *h.routes.Load() {
		covers := pattern.Covers(r.patterns, identity)
		if covers {
			explicit = append(explicit, r)
		}
		if covers || len(r.patterns) == 0 {
			all = append(all, r)
		}
	}
	return all, explicit
}

// signers is like asked, with the fallback where it applies.
func (h *Host) signers(identity string) (all, explicit []*route) {
	all, explicit = h.asked(identity)
	if len(explicit) == 0 {
		return append(all, h.fallback), []*route{h.fallback}
	}
	return all, explicit
}

// routeSigner returns the first route that says yes. With an error it returns
// the route at fault, if there is one.
func (h *Host) routeSigner(ctx context.Context, req *interceptor.Request) (*route, error) {
	all, explicit := h.signers(req.Identity)
	for _, r := range all {
		// Nobody comes after the fallback, and its Sign explains a missing key.
		if r == h.fallback {
			return r, nil
		}
		if yes, err := r.impl.CanSign(ctx, req); yes || err != nil {
			return r, r.wrap(err)
		}
	}
	return explainNo(ctx, explicit, req.Identity)
}

// explainNo asks the routes that should have had a key why they have none.
func explainNo(ctx context.Context, explicit []*route, identity string) (*route, error) {
	for _, r := range explicit {
		if _, err := r.publicKey(ctx, identity); interceptor.KindOf(err) == interceptor.NotFound {
			return r, err
		}
	}
	r := explicit[len(explicit)-1]
	return r, interceptor.Errorf(interceptor.NotFound, "no interceptor signs for %q, though the patterns of %s cover it", identity, r.name).
		WithHint("such an identity never falls back to a PEM key; give it a key there, or add an interceptor that has one")
}

// currentKey returns the key that the identity's interceptor has now. It has
// no SPKI if the interceptor is opaque. Interceptors that only veto have no say.
func (h *Host) currentKey(ctx context.Context, req *interceptor.Request) (*route, *interceptor.PublicKey, error) {
	all, explicit := h.signers(req.Identity)
	for _, r := range all {
		yes, err := r.impl.CanSign(ctx, req)
		vetoed := interceptor.KindOf(err) == interceptor.Denied
		switch {
		case err != nil && !vetoed:
			return r, nil, r.wrap(err)
		case !yes && !vetoed:
			continue
		case yes && r.opaque != "":
			return r, &interceptor.PublicKey{Algorithm: r.opaque}, nil
		}
		key, err := r.publicKey(ctx, req.Identity)
		if !errors.Is(err, interceptor.ErrNotImplemented) {
			return r, key, err
		} else if yes {
			return r, nil, r.wrap(interceptor.Errorf(interceptor.Unsupported, "it cannot tell its public key: %w", err).
				WithHint("sealhost key import %s --public-key FILE", req.Identity))
		}
	}
	r, err := explainNo(ctx, explicit, req.Identity)
	return r, nil, err
}

// generate makes a key in the first route that can, and whose patterns cover it.
func (h *Host) generate(ctx context.Context, req *interceptor.GenerateRequest) (*route, *interceptor.PublicKey, error) {
	_, explicit := h.signers(req.Identity)
	for _, r := range explicit {
		impl, ok := r.impl.(interceptor.KeyGenerator)
		if !ok {
			continue
		}
		key, err := impl.GenerateKey(ctx, req)
		if errors.Is(err, interceptor.ErrNotImplemented) {
			continue
		}
		if err == nil && (key == nil || len(key.SPKI) == 0) {
			err = errors.New("it answered with neither a key nor an error")
		}
		return r, key, r.wrap(err)
	}
	return nil, nil, interceptor.Errorf(interceptor.Unsupported, "no interceptor that covers %q can make keys", req.Identity).
		WithHint("make the key with the back end's own tools, then run: sealhost key pin %s", req.Identity)
}
