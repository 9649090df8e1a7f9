package doctor

import (
	"context"
	"sync"

	"github.com/sealhost/sealhost/host/internal/plugin"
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
