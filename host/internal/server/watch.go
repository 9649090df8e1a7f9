package server

import (
	"context"
	"time"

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
		}
	})
}
