package client

import (
	"context"
	"encoding/base64"
	"iter"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	followEvery = time.Second
	maxLogPage  = 16 << 20
)

// Head returns the end of the server's chain, on its word.
func (c *Client) Head(ctx context.Context) (audit.Head, error) {
	head, err := ask[audit.Head](ctx, c, request{Route: api.GetHead})
	if err != nil {
		return audit.Head{}, err
	}
	return *head, nil
}

// Checkpoint returns the server's latest, unchecked. It needs no token.
func (c *Client) Checkpoint(ctx context.Context) (*audit.Checkpoint, error) {
	_, note, err := c.do(ctx, request{Route: api.GetCheckpoint, public: true})
	if err != nil {
		return nil, noVerdict(err)
	}
	return audit.ParseCheckpoint(note)
}

// Certificate returns the one that the server has for a run, unchecked.
func (c *Client) Certificate(ctx context.Context, runID string) ([]byte, error) {
	const maxCertificate = 64 << 20
	_, data, err := c.do(ctx, request{Route: api.GetCertificate, id: runID, maxAnswer: maxCertificate})
	return data, noVerdict(err)
}

// Lines implements [api.Service].
func (c *Client) Lines(ctx context.Context, q audit.Query, follow bool) iter.Seq2[api.Line, error] {
	return func(yield func(api.Line, error) bool) {
		for {
			page, lines, err := c.page(ctx, q)
			if err != nil {
				if !follow || ctx.Err() == nil {
					yield(api.Line{}, err)
				}
				return
			}
			for _, line := range lines {
				if !yield(line, nil) {
					return
				}
			}
			q.Origin, q.FromSeq = page.Origin, page.FromSeq
			if !page.More && (!follow || !sleep(ctx, followEvery)) {
				return
			}
		}
	}
}

func (c *Client) page(ctx context.Context, q audit.Query) (page *audit.Page, lines []api.Line, err error) {
	if page, err = lookUp[audit.Page](ctx, c,
		request{Route: api.GetLog, query: q.Values(), maxAnswer: maxLogPage}); err != nil {
		return nil, nil, err
	}
	notAPage := c.badAnswer("it is no page of entries")
	if page.More && page.Origin == q.Origin && page.FromSeq <= q.FromSeq {
		return nil, nil, notAPage
	}
	for _, warning := range page.Warnings {
		lines = append(lines, api.Line{Warning: warning})
	}
	for _, line := range page.Lines {
		e, err := audit.ParseEntry([]byte(line))
		if err != nil || strings.Contains(line, "\n") {
			return nil, nil, notAPage
		}
		lines = append(lines, api.Line{Entry: e, Bytes: []byte(line)})
	}
	return page, lines, nil
}

// ProveEntry implements [api.Service].
func (c *Client) ProveEntry(ctx context.Context, seq int64, under *audit.Checkpoint) (*audit.Proof, error) {
	proof, err := c.proof(ctx, url.Values{"seq": {strconv.FormatInt(seq, 10)}}, under)
	if err == nil && (proof.Entry == "" || proof.Seq != seq) {
		return nil, wrongProof("it is not of entry %d", seq)
	}
	return proof, err
}

// ProveGrowth implements [api.Service].
func (c *Client) ProveGrowth(ctx context.Context, old, under *audit.Checkpoint) (*audit.Proof, error) {
	proof, err := c.proof(ctx, url.Values{"from": {strconv.FormatInt(old.Size, 10)}}, under)
	if err != nil {
		return nil, err
	}
	// The server knows the old checkpoint only by its size.
	if !proof.StartsFrom(old) {
		return nil, interceptor.Errorf(interceptor.Denied,
			"the server's chain does not match the checkpoint of %.80q at %d lines", old.Origin, old.Size).
			WithHint("if that is this server's origin, its history was rewritten; " +
				"run sealhost audit verify --checkpoint there")
	}
	proof.OldCheckpoint = string(old.Note)
	return proof, nil
}

// FindProof implements [api.Service].
func (c *Client) FindProof(ctx context.Context, q api.ProofQuery) (*audit.Proof, error) {
	query := url.Values{"signature_base64url": {base64.RawURLEncoding.EncodeToString(q.Signature)}}
	if q.RunID != "" {
		query.Set("run_id", q.RunID)
	}
	if q.Identity != "" {
		query.Set("identity", q.Identity)
	}
	proof, err := c.proof(ctx, query, q.Under)
	if err != nil {
		return nil, err
	}
	if e, err := audit.ParseEntry([]byte(proof.Entry)); err != nil || !e.Records(q.Signature) {
		return nil, wrongProof("it is of another entry")
	}
	return proof, nil
}

// proof checks the answer's hashes. Whose checkpoint it has is for the verifier to judge.
func (c *Client) proof(ctx context.Context, query url.Values, under *audit.Checkpoint) (*audit.Proof, error) {
	if under != nil {
		return nil, invalid("a server proves against its latest checkpoint").WithHint("leave out --checkpoint")
	}
	proof, err := lookUp[audit.Proof](ctx, c, request{Route: api.GetProof, query: query})
	if err != nil {
		return nil, err
	}
	if _, err := proof.Check(func(*audit.Checkpoint) error { return nil }); err != nil {
		return nil, wrongProof("%w", err)
	}
	return proof, nil
}

func wrongProof(format string, args ...any) error {
	return interceptor.Errorf(interceptor.Denied, "the server's proof is wrong: "+format, args...)
}
