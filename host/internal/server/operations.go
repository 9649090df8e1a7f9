package server

import (
	"context"
	_ "embed"
	"net/http"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	// readinessLife keeps the public from turning probes into load.
	readinessLife = time.Second
	// probeTimeout leaves the time to answer within three seconds.
	probeTimeout = 2500 * time.Millisecond
)

//go:embed openapi.yaml
var openAPI []byte

func getOpenAPI(c *call) error { return c.send([]string{"application/yaml"}, openAPI) }

func getHealth(c *call) error { return c.send(jsonType, []byte(`{"status":"ok"}`+"\n")) }

func getReadiness(c *call) error {
	answer := c.probe()
	if c.load.draining.Load() {
		answer.Ready, answer.Error = false, "the server is shutting down"
	}
	if !answer.Ready {
		c.status, answer.Kind = http.StatusServiceUnavailable, interceptor.Unavailable
		c.w.Header().Set("Retry-After", "1")
	}
	return reply(c, answer)
}

func (c *call) probe() api.Readiness {
	m := c.metrics
	m.probing.Lock()
	defer m.probing.Unlock()
	if time.Since(m.probed) < readinessLife {
		return m.readiness
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), probeTimeout)
	defer cancel()
	now := api.Readiness{Ready: true, Checks: map[string]bool{}}
	for name, err := range c.host.Health(ctx) {
		if now.Checks[name] = err == nil; err == nil {
			continue
		}
		now.Ready, now.Error = false, "a check failed; the server's log has the cause"
		if was, known := m.readiness.Checks[name]; was || !known {
			c.log.Error("not ready", "check", name, "error", err, "hint", interceptor.HintOf(err))
		}
	}
	m.readiness, m.probed = now, time.Now()
	return now
}
