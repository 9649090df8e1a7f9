package server

import (
	"bytes"
	"encoding/hex"
	"math"
	"path/filepath"
	"strings"

	"github.com/sealhost/sealhost/host"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/auditdir"
	"github.com/sealhost/sealhost/interceptor"
)

func getCheckpoint(c *call) error {
	latest, err := audit.LatestCheckpoint(c.host.AuditDir())
	if err != nil {
		return public(err, "checkpoint yet")
	}
	return c.send([]string{"text/plain; charset=utf-8"}, latest.Note)
}

// getEntries sends lines byte for byte, so that their hashes can be checked.
func getEntries(c *call) error {
	if err := c.authorize(actionAudit, &host.SignRequest{}); err != nil {
		return err
	}
	start, err := c.intParam("start", 0, math.MaxInt64)
	if err != nil {
		return err
	}
	limit, err := c.intParam("limit", 100, maxPage)
	if err != nil {
		return err
	}
	lines, err := c.host.Entries(c.ctx, start, int(limit))
	if err != nil {
		return serversFault(err)
	}
	return c.send([]string{"application/jsonl"}, bytes.Join(append(lines, nil), []byte("\n")))
}

// serversFault keeps a broken chain from reading as the caller's refusal.
func serversFault(err error) error {
	if interceptor.KindOf(err) == interceptor.Denied {
		return interceptor.Errorf(interceptor.Unavailable, "%w", err)
	}
	return err
}

func getAuditProof(c *call) error {
	if err := c.authorize(actionAudit, &host.SignRequest{}); err != nil {
		return err
	}
	prove, err := c.prover()
	if err != nil {
		return err
	}
	proof, err := prove()
	if interceptor.KindOf(err) == interceptor.NotFound && c.cfg.Audit.Identity == "" {
		// Not of kind NotFound, which says that the chain lacks the signature.
		return interceptor.Errorf(interceptor.Unsupported, "this server signs no checkpoints, so it has no proofs").
			WithHint("it needs identity under [audit]")
	} else if interceptor.KindOf(err) == interceptor.NotFound {
		// A gate asks right after signing, and cannot wait for the schedule.
		if err := c.checkpoint(c.ctx); err != nil {
			return interceptor.Errorf(interceptor.Unavailable, "cannot sign a checkpoint for the proof: %w", err)
		}
		proof, err = prove()
	}
	if err != nil {
		return serversFault(err)
	}
	return reply(c, proof)
}

// prover reads which of the three kinds of proof is wanted.
func (c *call) prover() (func() (*audit.Proof, error), error) {
	switch query := c.r.URL.Query(); {
	case query.Get("seq") != "" && len(query) == 1:
		seq, err := c.intParam("seq", 0, math.MaxInt64)
		return func() (*audit.Proof, error) { return c.host.ProveEntry(c.ctx, seq, nil) }, err
	case query.Get("from") != "" && len(query) == 1:
		size, err := c.intParam("from", 0, math.MaxInt64)
		return func() (*audit.Proof, error) { return c.proveGrowth(size) }, err
	case query.Get("signature") != "" && query.Get("run_id") != "" && len(query) == 2:
		signature, err := hex.DecodeString(query.Get("signature"))
		if err != nil {
			return nil, invalid("signature must be hex")
		}
		return func() (*audit.Proof, error) { return c.host.ProveSignature(c.ctx, query.Get("run_id"), signature) }, nil
	}
	return nil, invalid("the query needs seq, or from, or signature and run_id")
}

func (c *call) proveGrowth(size int64) (*audit.Proof, error) {
	paths, err := auditdir.CheckpointFiles(c.host.AuditDir())
	if err != nil {
		return nil, err
	}
	for _, path := range paths {
		if strings.HasPrefix(filepath.Base(path), auditdir.CheckpointPrefix(size)) {
			old, err := audit.ReadCheckpoint(path)
			if err != nil {
				return nil, err
			}
			return c.host.ProveGrowth(c.ctx, old, nil)
		}
	}
	return nil, interceptor.Errorf(interceptor.NotFound, "there is no checkpoint at %d lines", size)
}
