package server

import (
	"cmp"
	"context"
	"time"

	"github.com/sealhost/sealhost/host/internal/record/caller"
	"github.com/sealhost/sealhost/interceptor"
)

// ownCaller is the caller of the signatures that the server makes by itself.
const ownCaller = "local:server"

// keepCheckpoints signs on the schedule until ctx ends or the listener fails.
func (s *Server) keepCheckpoints(ctx context.Context, failed <-chan error) error {
	for last := time.Now(); ; {
		g := s.acquire()
		every := cmp.Or(g.cfg.Server.CheckpointEvery.Duration, defaultCheckpointEvery)
		g.release()
		select {
		case <-ctx.Done():
			return nil
		case err := <-failed:
			return err
		case <-s.reloaded:
		case <-time.After(time.Until(last.Add(every))):
			last = time.Now()
			if err := s.checkpoint(ctx); err != nil && ctx.Err() == nil {
				s.log.Error("no checkpoint", "error", err, "hint", interceptor.HintOf(err))
			}
		}
	}
}

// tendCheckpoints catches up the witnesses and the time stamps. It runs by itself,
// so that a slow one delays neither a checkpoint nor the watch on the record.
func (s *Server) tendCheckpoints(ctx context.Context) (stop func()) {
	return repeat(ctx, func(ctx context.Context) {
		g := s.acquire()
		defer g.release()
		g.host.Notary.Tend(ctx)
	})
}

// checkpoint signs one if an identity is set for it and the chain has grown.
func (s *Server) checkpoint(ctx context.Context) error {
	g := s.acquire()
	defer g.release()
	if g.cfg.Audit.Identity == "" {
		return nil
	}
	if err := s.checkpointing.Lock(ctx); err != nil {
		return err
	}
	defer s.checkpointing.Unlock()
	if !g.host.Notary.Due(ctx) {
		return nil
	}
	c, err := g.host.Notary.Checkpoint(caller.With(ctx, ownCaller), "")
	if err == nil {
		s.log.Info("signed a checkpoint", "note", string(c.Note))
	}
	return err
}
