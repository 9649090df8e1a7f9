package server

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"math"
	"net/url"
	"strings"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/access"
	"github.com/sealhost/sealhost/interceptor"
)

var (
	logParams = []string{
		"identity", "caller", "outcome", "purpose", "subject", "key_id", "sha256", "sha384", "sha512",
		"digest", "event", "approval_id", "since", "until", "origin", "from_seq", "limit",
	}
	entriesParams = []string{"start", "limit"}
	proofParams   = []string{"seq", "from", "signature", "signature_base64url", "run_id", "identity"}
)

func getHead(c *call) error {
	head, err := c.host.Head(c.ctx)
	if err != nil {
		return serversFault(err)
	}
	return reply(c, head)
}

func getCheckpoint(c *call) error {
	latest, err := c.host.Notary.Latest(c.ctx)
	if interceptor.KindOf(err) == interceptor.NotFound {
		return interceptor.Errorf(interceptor.NotFound, "there is no checkpoint yet").
			WithHint("a server with an identity under [audit] signs one every few minutes, and when a proof needs it")
	} else if err != nil {
		return public(err, "checkpoint yet")
	}
	return c.send([]string{"text/plain; charset=utf-8"}, latest.Note)
}

// getEntries sends lines byte for byte, so that their hashes can be checked.
func getEntries(c *call) error {
	start, err := c.intParam("start", 0, math.MaxInt64)
	if err != nil {
		return err
	}
	limit, err := c.intParam("limit", 100, maxPage)
	if err != nil {
		return err
	}
	lines, err := c.entries(c.caller.Scope(), start, int(limit))
	if err != nil {
		return serversFault(err)
	}
	return c.send([]string{"application/jsonl"}, bytes.Join(append(lines, nil), []byte("\n")))
}

func getLog(c *call) error {
	limit, err := c.intParam("limit", maxPage, maxPage)
	if err != nil || limit == 0 {
		return invalid("limit must be a whole number from 1 to %d", maxPage)
	}
	c.query.Del("limit")
	q, err := audit.ParseQuery(c.query)
	if err != nil {
		return err
	}
	page, err := c.host.Finder().Page(c.ctx, q, int(limit), c.caller.Scope())
	if err != nil {
		return serversFault(err)
	}
	return reply(c, page)
}

// serversFault keeps a broken chain from reading as the caller's refusal.
func serversFault(err error) error {
	if interceptor.KindOf(err) == interceptor.Denied {
		return interceptor.Errorf(interceptor.Unavailable, "%w", err)
	}
	return err
}

func getAuditProof(c *call) error {
	prove, err := c.prover(c.caller.Scope())
	if err != nil {
		return err
	}
	proof, err := c.prove(prove)
	if err != nil {
		return err
	}
	return reply(c, proof)
}

// prove signs a checkpoint, if the proof lacks one.
func (c *call) prove(prove func() (*audit.Proof, error)) (*audit.Proof, error) {
	proof, err := prove()
	if interceptor.KindOf(err) == interceptor.NotFound && c.cfg.Audit.Identity == "" {
		// Not of kind NotFound, which says that the chain lacks the signature.
		return nil, interceptor.Errorf(interceptor.Unsupported,
			"this server signs no checkpoints, so it has no proofs").
			WithHint("it needs identity under [audit]")
	} else if interceptor.KindOf(err) == interceptor.NotFound {
		// A gate asks right after signing, and cannot wait for the schedule.
		if err := c.checkpoint(c.ctx); err != nil {
			return nil, interceptor.Errorf(interceptor.Unavailable, "cannot sign a checkpoint for the proof: %w", err)
		}
		proof, err = prove()
	}
	return proof, serversFault(err)
}

// prover reads which of the three kinds of proof is wanted.
func (c *call) prover(within access.Scope) (func() (*audit.Proof, error), error) {
	switch query := c.query; {
	case query.Get("seq") != "" && len(query) == 1:
		seq, err := c.intParam("seq", 0, math.MaxInt64)
		return func() (*audit.Proof, error) { return c.proveEntry(within, seq) }, err
	case query.Get("from") != "" && len(query) == 1:
		size, err := c.intParam("from", 0, math.MaxInt64)
		return func() (*audit.Proof, error) { return c.proveGrowth(size) }, err
	case query.Has("signature") || query.Has("signature_base64url"):
		q, err := signatureQuery(query)
		q.Within = within
		if err == nil && within != nil && q.Identity != "" { // this depends on the question alone
			err = c.refuse(api.ActionAuditOwn, &api.SignRequest{}, c.caller.PermitFor(api.ActionAuditOwn, q.Identity))
		}
		return func() (*audit.Proof, error) { return c.host.FindProof(c.ctx, q) }, err
	}
	return nil, invalid("the query needs one of seq, from, signature and signature_base64url")
}

// signatureQuery refuses what it would have to ignore, since the proof could
// then be of another entry than the caller meant.
func signatureQuery(query url.Values) (q api.ProofQuery, err error) {
	if query.Has("signature") && query.Has("signature_base64url") {
		return q, invalid("give either signature or signature_base64url")
	}
	for name, values := range query {
		if len(values) != 1 || values[0] == "" {
			return q, invalid("%.40q needs exactly one value", name)
		}
		switch name {
		case "run_id":
			q.RunID = values[0]
		case "identity":
			q.Identity = values[0]
		case "signature":
			if q.Signature, err = hex.DecodeString(values[0]); err != nil {
				return q, invalid("signature must be hex")
			}
		case "signature_base64url":
			if q.Signature, err = base64.RawURLEncoding.DecodeString(strings.TrimRight(values[0], "=")); err != nil {
				return q, invalid("signature_base64url must be base64 with - and _")
			}
		default:
			return q, invalid("%.40q does not go with a signature; run_id and identity do", name)
		}
	}
	return q, nil
}

func (c *call) proveGrowth(size int64) (*audit.Proof, error) {
	old, err := c.host.Notary.At(c.ctx, size)
	if err != nil {
		return nil, err
	}
	return c.host.ProveGrowth(c.ctx, old, nil)
}
