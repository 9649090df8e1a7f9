package server

import (
	"cmp"
	"context"
	"time"

	"github.com/sealhost/sealhost/host"
	"github.com/sealhost/sealhost/host/audit"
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

// checkpoint signs one if an identity is set for it and the chain has grown.
func (s *Server) checkpoint(ctx context.Context) error {
	g := s.acquire()
	defer g.release()
	if g.cfg.Audit.Identity == "" {
		return nil
	}
	s.checkpointing.Lock()
	defer s.checkpointing.Unlock()
	if last, err := audit.LatestCheckpoint(g.host.AuditDir()); err == nil {
		// The one entry after a checkpoint is that of its own signature.
		if next, err := g.host.Entries(ctx, last.Size, 2); err == nil && len(next) == 1 {
			return nil
		}
	}
	c, err := g.host.Checkpoint(host.WithCaller(ctx, ownCaller), "")
	if err == nil {
		s.log.Info("signed a checkpoint", "note", string(c.Note))
	}
	return err
}
