package server

import (
	"context"
	"sync"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/record/caller"
	"github.com/sealhost/sealhost/host/internal/server/webhook"
	"github.com/sealhost/sealhost/interceptor"
)

const watchEvery = time.Second

// repeat does work in the background, with a pause before each turn. stop waits
// for the turn that is under way.
func repeat(ctx context.Context, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(watchEvery):
			}
			work(ctx)
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

// watchRecord looks at the chain and the ledger now and then. So a server that is
// idle still knows how far they reached, and tells of a loss when it happens.
func (s *Server) watchRecord(ctx context.Context) (stop func()) {
	stopped := map[string]bool{}
	return repeat(ctx, func(ctx context.Context) {
		g := s.acquire()
		results := g.host.Watch(ctx)
		if results["chain"] == nil {
			_ = g.recordConfig(ctx) // or else at the next look
		}
		g.release()
		for name, err := range results {
			if err != nil && !stopped[name] && ctx.Err() == nil {
				s.log.Error("the record takes no entry", "log", name, "error", err, "hint", interceptor.HintOf(err))
			} else if err == nil && stopped[name] {
				s.log.Info("the record takes entries again", "log", name)
			}
			stopped[name] = err != nil
			s.metrics.stopped.WithLabelValues(name).Set(oneIf(err != nil))
		}
	})
}

// sendWebhooks runs those of each configuration, until that is replaced.
func (s *Server) sendWebhooks(ctx context.Context) (stop func()) {
	return repeat(ctx, func(ctx context.Context) {
		g := s.acquire()
		defer g.release()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(g.replaced, cancel)()
		record := webhook.Record{Chain: g.host.Chain, Lines: g.host.Lines, Cache: g.host.Store().Chain().Live()}
		var hooks sync.WaitGroup
		for _, hook := range g.webhooks {
			hooks.Go(func() { hook.Run(ctx, record) })
		}
		hooks.Wait()
	})
}

// watchCallers warns once a day of each caller whose access is about to end.
func (s *Server) watchCallers(ctx context.Context) (stop func()) {
	warned := map[string]time.Time{}
	return repeat(ctx, func(context.Context) {
		g := s.acquire()
		defer g.release()
		for _, c := range g.cfg.Server.Callers {
			if api.EndsSoon(c.Expires.At) && time.Since(warned[c.Name]) > 24*time.Hour {
				warned[c.Name] = time.Now()
				s.log.Warn("a caller's access expires", "caller", c.Name, "expires", c.Expires.At)
			}
		}
	})
}

const (
	probeEvery = 30 * time.Second
	// backendTimeout outlasts a plugin's usual one.
	backendTimeout = 15 * time.Second
)

// probeBackends finds a back end that is down before a caller does.
func (s *Server) probeBackends(ctx context.Context) (stop func()) {
	var probed *generation
	var last time.Time
	var before map[string]error
	return repeat(ctx, func(ctx context.Context) {
		g := s.acquire()
		defer g.release()
		if g == probed && time.Since(last) < probeEvery {
			return
		}
		probing, cancel := context.WithTimeout(caller.With(ctx, ownCaller), backendTimeout)
		defer cancel()
		results, _ := g.host.ProbeBackends(probing) // sealhost_broken_keys tells of a bad registry
		for name := range before {
			if _, still := results[name]; !still {
				s.metrics.backends.DeleteLabelValues(name)
			}
		}
		for name, err := range results {
			if err != nil && before[name] == nil && ctx.Err() == nil {
				s.log.Error("a back end fails its probe",
					"interceptor", name, "error", err, "hint", interceptor.HintOf(err))
			}
			s.metrics.backends.WithLabelValues(name).Set(oneIf(err == nil))
		}
		probed, last, before = g, time.Now(), results
	})
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
