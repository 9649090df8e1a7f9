package main

import (
	"context"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"net/http"
	"net/url"
	"strconv"

	"github.com/sealhost/sealhost/host"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/client"
	"github.com/sealhost/sealhost/interceptor"
)

// maxProofAnswer is room for one proof in JSON.
const maxProofAnswer = 1 << 20

// A proofServer asks a server for proofs, which are always under its latest
// checkpoint. It checks that an answer fits the question and its own hashes.
// Whose checkpoint it is, is for the verifier to judge.
type proofServer struct {
	url, tokenSource string
}

func (s *proofServer) ProveEntry(ctx context.Context, seq int64, _ *audit.Checkpoint) (*audit.Proof, error) {
	proof, err := s.ask(ctx, url.Values{"seq": {strconv.FormatInt(seq, 10)}})
	if err != nil {
		return nil, err
	}
	if proof.Entry == "" || proof.Seq != seq {
		return nil, wrongAnswer("it is not of entry %d", seq)
	}
	return proof, nil
}

func (s *proofServer) ProveGrowth(ctx context.Context, old, _ *audit.Checkpoint) (*audit.Proof, error) {
	proof, err := s.ask(ctx, url.Values{"from": {strconv.FormatInt(old.Size, 10)}})
	if err != nil {
		return nil, err
	}
	// The server knows the old checkpoint only by its size.
	if !startsFrom(proof, old) {
		return nil, interceptor.Errorf(interceptor.Denied, "the server's chain does not match the checkpoint of %.80q at %d lines", old.Origin, old.Size).
			WithHint("if that is this server's origin, its history was rewritten; run sealhost audit verify --checkpoint there")
	}
	proof.OldCheckpoint = string(old.Note)
	return proof, nil
}

func (s *proofServer) FindProof(ctx context.Context, q host.ProofQuery) (*audit.Proof, error) {
	query := url.Values{"signature_base64url": {base64.RawURLEncoding.EncodeToString(q.Signature)}}
	if q.RunID != "" {
		query.Set("run_id", q.RunID)
	}
	if q.Identity != "" {
		query.Set("identity", q.Identity)
	}
	proof, err := s.ask(ctx, query)
	if refusesQuery(err) && q.RunID == "" {
		return nil, usagef("%w", err).WithHint("the server may be too old to find a signature; give the SEQ that sign-blob printed")
	}
	if refusesQuery(err) { // the first release knows only this form
		proof, err = s.ask(ctx, url.Values{"run_id": {q.RunID}, "signature": {hex.EncodeToString(q.Signature)}})
	}
	if err != nil {
		return nil, err
	}
	e, err := audit.ParseEntry([]byte(proof.Entry))
	if err != nil || !e.Records(q.Signature) {
		return nil, wrongAnswer("it is of another entry")
	}
	return proof, nil
}

func (s *proofServer) ask(ctx context.Context, query url.Values) (*audit.Proof, error) {
	token, err := readToken(s.tokenSource, "the server gives proofs to a token with the action audit_own or audit")
	if err != nil {
		return nil, err
	}
	body, err := askServer(ctx, s.url, token, &client.Request{Path: "/v1/audit/proof", Query: query, Private: true, MaxAnswer: maxProofAnswer})
	if isNotFound(err) {
		return nil, err // about the evidence, so without a hint about the URL
	}
	if err != nil {
		return nil, classifyFetchError(err)
	}
	proof, err := audit.ParseProof(body)
	if err != nil {
		return nil, err
	}
	if _, err := proof.Check(func(*audit.Checkpoint) error { return nil }); err != nil {
		return nil, wrongAnswer("%w", err)
	}
	return proof, nil
}

func refusesQuery(err error) bool {
	answer, ok := errors.AsType[*client.StatusError](err)
	return ok && answer.Status == http.StatusBadRequest && answer.Kind == interceptor.Invalid
}

func wrongAnswer(format string, args ...any) error {
	return interceptor.Errorf(interceptor.Denied, "the server's proof is wrong: "+format, args...)
}
