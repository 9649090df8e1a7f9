package doctor

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// Probes are the quick checks of a running host, by name.
type Probes map[string]func(context.Context) error

// AddPlugins adds one for each configured plugin.
func (p Probes) AddPlugins(r *plugin.Router) {
	for _, route := range r.Routes() {
		if route.Process != nil && !route.Fallback {
			p["plugin:"+route.Name] = func(ctx context.Context) error { return route.Wrap(route.Process.Ping(ctx)) }
		}
	}
}

// Run runs them side by side.
func (p Probes) Run(ctx context.Context) map[string]error {
	var mu sync.Mutex
	var wg sync.WaitGroup
	results := map[string]error{}
	for name, probe := range p {
		wg.Go(func() {
			err := probe(ctx)
			mu.Lock()
			defer mu.Unlock()
			results[name] = err
		})
	}
	wg.Wait()
	return results
}

// AddBackends adds one for each back end that holds an active key. It asks for that key.
func (p Probes) AddBackends(r *plugin.Router, list []api.Key) {
	for _, route := range r.Routes() {
		isItsOwn := func(k api.Key) bool { return k.Backend == route.Name && k.Status == registry.Active }
		i := slices.IndexFunc(list, isItsOwn)
		if i < 0 {
			continue
		}
		p[route.Name] = func(ctx context.Context) error {
			has, err := route.PublicKey(ctx, list[i].Identity)
			if errors.Is(err, interceptor.ErrNotImplemented) || (err == nil && len(has.SPKI) == 0) {
				return nil
			} else if err == nil && interceptor.KeyID(has.SPKI) != list[i].ID {
				return keys.Differs(list[i].Identity, interceptor.KeyID(has.SPKI), list[i].ID)
			}
			return err
		}
	}
}
