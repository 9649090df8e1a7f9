// Package plugin starts the plugins, and decides which interceptor is asked
// about an identity. An error is never a no: it ends the routing.
package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/text"
	"github.com/sealhost/sealhost/interceptor"
)

// A Router is safe for concurrent use.
type Router struct {
	routes atomic.Pointer[[]*Route]
	// fallback is nil where PEM keys are forbidden.
	fallback    *Route
	registering sync.Mutex
}

// New returns a router over the routes, in their order, and a fallback that may
// be nil.
func New(routes []*Route, fallback *Route) *Router {
	r := &Router{fallback: fallback}
	r.routes.Store(&routes)
	return r
}

// Load returns the router that a configuration describes. It starts nothing.
func Load(cfg *config.Config, launcher *Launcher) (*Router, error) {
	var routes []*Route
	for i, c := range cfg.Interceptors {
		route, err := newRoute(c, launcher)
		if err != nil {
			return nil, err
		}
		route.locate = func(setting string) string {
			return cfg.Locate(fmt.Sprintf("interceptor.%d.config.%s", i, setting))
		}
		routes = append(routes, route)
	}
	if allow := cfg.Registry.AllowPEM; allow != nil && !*allow {
		return New(routes, nil), nil
	}
	fallback, err := newRoute(config.Interceptor{Name: pemPlugin, Program: config.Program{Plugin: pemPlugin}}, launcher)
	if err != nil {
		return nil, err
	}
	fallback.Fallback = true
	r := New(routes, fallback)
	if cfg.Registry.AllowPEM == nil {
		fallback.admit = r.checkNoBackEnd
	}
	return r, nil
}

func newRoute(c config.Interceptor, launcher *Launcher) (*Route, error) {
	start, err := launcher.options(c.Name, c.Program)
	if err != nil {
		return nil, err
	}
	process := launcher.supervise(start, c.Program)
	return &Route{
		Name: c.Name, Patterns: c.Identities, Opaque: interceptor.Algorithm(c.Opaque),
		Impl: process, Process: process, Bundled: c.Plugin, Start: start,
	}, nil
}

// Register adds an interceptor that runs in this process, after those there.
func (r *Router) Register(name string, impl interceptor.Interceptor, patterns []string) error {
	r.registering.Lock()
	defer r.registering.Unlock()
	table := config.Interceptor{Name: name, Identities: patterns, Program: config.Program{Plugin: pemPlugin}}
	probe := config.Config{Interceptors: []config.Interceptor{table}}
	if err := probe.Validate(); err != nil {
		return err
	}
	routes := *r.routes.Load()
	if slices.ContainsFunc(routes, func(route *Route) bool { return route.Name == name }) {
		return interceptor.Errorf(interceptor.Invalid, "there is already an interceptor named %q", name)
	}
	routes = append(slices.Clip(routes), &Route{Name: name, Patterns: slices.Clone(patterns), Impl: impl})
	r.routes.Store(&routes)
	return nil
}

// Routes returns every route in the order of asking, the fallback last.
func (r *Router) Routes() []*Route {
	routes := slices.Clone(*r.routes.Load())
	if r.fallback != nil {
		routes = append(routes, r.fallback)
	}
	return routes
}

// RoutesFor returns the routes that are asked about an identity, in order, and
// those among them that are meant to have its key: the ones whose patterns cover
// it, or else the fallback. A bundled plugin without patterns gets only the
// identities that no other's patterns cover.
func (r *Router) RoutesFor(identity string) (asked, keepers []*Route) {
	taken := false
	for _, route := range *r.routes.Load() {
		covers := text.Covers(route.Patterns, identity)
		if covers {
			keepers, taken = append(keepers, route), taken || !route.MayVeto()
		}
		if covers || len(route.Patterns) == 0 {
			asked = append(asked, route)
		}
	}
	if taken {
		asked = slices.DeleteFunc(asked,
			func(route *Route) bool { return len(route.Patterns) == 0 && !route.MayVeto() })
	}
	if len(keepers) == 0 && r.fallback != nil {
		return append(asked, r.fallback), []*Route{r.fallback}
	}
	return asked, keepers
}

// Warm starts the first plugin that a signature would ask, in the background.
func (r *Router) Warm(identity string) {
	if asked, _ := r.RoutesFor(identity); len(asked) > 0 && asked[0].Process != nil {
		asked[0].Process.Warm()
	}
}

// nobody stands for the route at fault where there is none.
var nobody = &Route{}

// ErrUnrouted is wrapped by the error for an identity that only a PEM key could
// serve, where those are forbidden.
var ErrUnrouted = errors.New("allow_pem = false forbids a key in a file or in the environment")

func unrouted(identity string) error {
	return interceptor.Errorf(interceptor.Denied, "no interceptor's patterns cover %q, and %w", identity, ErrUnrouted).
		WithHint("check the identity's spelling; sealhost plugin list shows the patterns")
}

// Signer returns the first route that says yes, unless another vetoes. With an
// error it returns the route at fault, which may have no name.
func (r *Router) Signer(ctx context.Context, req *interceptor.Request) (*Route, error) {
	route, unasked, err := r.Candidate(ctx, req)
	if !unasked {
		return route, err
	}
	yes, err := route.Impl.CanSign(ctx, req)
	if yes || err != nil {
		return route, route.Wrap(err)
	}
	return r.AfterNo(ctx, req)
}

// Candidate is like Signer, but leaves the last route unasked if it is meant to
// have the key, so that the caller can use [Route.SignIfCan]. That route gets the
// payload even if it then says no. Those before it get only the question.
func (r *Router) Candidate(ctx context.Context, req *interceptor.Request) (route *Route, unasked bool, err error) {
	asked, keepers := r.RoutesFor(req.Identity)
	for i, route := range asked {
		// Nobody comes after the fallback, and its Sign explains a missing key.
		if route.Fallback {
			return route, false, nil
		}
		if i == len(asked)-1 && slices.Contains(keepers, route) {
			return route, true, nil
		}
		yes, err := route.Impl.CanSign(ctx, req)
		if err != nil {
			return route, false, route.Wrap(err)
		}
		if !yes {
			continue
		}
		for _, later := range asked[i+1:] {
			if !later.MayVeto() {
				continue
			}
			if _, err := later.Impl.CanSign(ctx, req); err != nil {
				return later, false, later.Wrap(err)
			}
		}
		return route, false, nil
	}
	route, err = r.AfterNo(ctx, req)
	return route, false, err
}

// AfterNo ends a routing in which every route has said no. Its results are as
// those of Signer.
func (r *Router) AfterNo(ctx context.Context, req *interceptor.Request) (*Route, error) {
	_, keepers := r.RoutesFor(req.Identity)
	route, err := explainNo(ctx, keepers, req.Identity)
	if !errors.Is(err, errKeyShows) {
		return route, err
	}
	// A cloud's servers learn of a new key at different times, so ask once more.
	yes, askErr := route.Impl.CanSign(ctx, req)
	if yes || askErr != nil {
		return route, route.Wrap(askErr)
	}
	return route, err
}

// errKeyShows marks a route that said no to an identity whose key it has.
var errKeyShows = errors.New("shows a key for it")

// explainNo asks the routes that should have had a key why they have none.
func explainNo(ctx context.Context, keepers []*Route, identity string) (*Route, error) {
	if len(keepers) == 0 {
		return nobody, unrouted(identity)
	}
	var holder *Route
	for _, route := range keepers {
		_, err := route.PublicKey(ctx, identity)
		if interceptor.KindOf(err) == interceptor.NotFound {
			return route, err
		}
		if err == nil && holder == nil {
			holder = route
		}
	}
	if holder != nil {
		return holder, interceptor.Errorf(interceptor.NotFound, "no interceptor signs for %q, though %s %w",
			identity, holder.Name, errKeyShows).
			WithHint("if the key is new, try again; if not, check that interceptor's settings")
	}
	last := keepers[len(keepers)-1]
	return last, interceptor.Errorf(interceptor.NotFound,
		"no interceptor signs for %q, though the patterns of %s cover it", identity, last.Name).
		WithHint("such an identity never falls back to a PEM key; " +
			"give it a key there, or add an interceptor that has one")
}

// CurrentKey returns the key that the identity's interceptor has now. It has no
// SPKI if the interceptor is opaque. Interceptors that only veto have no say.
func (r *Router) CurrentKey(ctx context.Context, req *interceptor.Request) (*Route, *interceptor.PublicKey, error) {
	asked, keepers := r.RoutesFor(req.Identity)
	for _, route := range asked {
		yes, err := route.Impl.CanSign(ctx, req)
		vetoed := interceptor.KindOf(err) == interceptor.Denied
		switch {
		case err != nil && !vetoed:
			return route, nil, route.Wrap(err)
		case !yes && !vetoed:
			continue
		case yes && route.Opaque != "":
			return route, &interceptor.PublicKey{Algorithm: route.Opaque}, nil
		}
		key, err := route.PublicKey(ctx, req.Identity)
		if !errors.Is(err, interceptor.ErrNotImplemented) {
			return route, key, err
		}
		if yes {
			return route, nil, route.Wrap(interceptor.Errorf(interceptor.Unsupported,
				"it cannot tell its public key: %w", err).
				WithHint("sealhost key import %s --public-key FILE", req.Identity))
		}
	}
	route, err := explainNo(ctx, keepers, req.Identity)
	return route, nil, err
}

// Generate makes a key in the first route that is meant to have it, and can.
func (r *Router) Generate(
	ctx context.Context, req *interceptor.GenerateRequest,
) (*Route, *interceptor.PublicKey, error) {
	asked, keepers := r.RoutesFor(req.Identity)
	if len(keepers) == 0 || keepers[0].Fallback { // then a bundled plugin without patterns takes it
		keepers = slices.DeleteFunc(asked, (*Route).MayVeto)
	}
	if len(keepers) == 0 {
		return nil, nil, unrouted(req.Identity)
	}
	for _, route := range keepers {
		if err := route.CheckNewKey(req.Identity); err != nil {
			return nil, nil, err
		}
		impl, ok := route.Impl.(interceptor.KeyGenerator)
		if !ok {
			continue
		}
		key, err := impl.GenerateKey(ctx, req)
		if errors.Is(err, interceptor.ErrNotImplemented) {
			continue
		}
		if err == nil && (key == nil || len(key.SPKI) == 0) {
			err = errNoKey
		}
		return route, key, route.Wrap(err)
	}
	return nil, nil, interceptor.Errorf(interceptor.Unsupported, "no interceptor that covers %q can make keys",
		req.Identity).
		WithHint("make the key with the back end's own tools, then run: sealhost key pin %s", req.Identity)
}

// checkNoBackEnd keeps a mistyped identity from getting a key in a file, on a host
// that has a better place for keys. PEM keys that are pinned go on signing.
func (r *Router) checkNoBackEnd(identity string) error {
	for _, other := range *r.routes.Load() {
		if !other.IsPEM() && (other.Bundled != "" || len(other.Patterns) > 0) {
			return interceptor.Errorf(interceptor.Denied,
				"no interceptor's patterns cover %q, and a host with the interceptor %s takes no new key in a file",
				identity, other.Name).
				WithHint("check its spelling against sealhost plugin list; " +
					"for a PEM key, add an interceptor with plugin = \"pem\", or set allow_pem = true under [registry]")
		}
	}
	return nil
}

// MayWait reports whether an interceptor for the identity waits for approval.
func (r *Router) MayWait(identity string) bool {
	return slices.ContainsFunc(*r.routes.Load(), func(route *Route) bool {
		return route.Process != nil && route.Process.SignWait > 0 &&
			(len(route.Patterns) == 0 || text.Covers(route.Patterns, identity))
	})
}
