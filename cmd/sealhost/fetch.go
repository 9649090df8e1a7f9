package main

import (
	"context"
	"encoding/hex"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/interceptor"
)

const fetchTimeout = 2 * time.Minute

// fetch gets a document that is checked afterwards, so that only a token needs
// TLS. No error repeats the URL's password or query.
func fetch(ctx context.Context, address, token string, limit int64) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil || req.URL.Host == "" {
		return nil, usagef("the URL must be like https://sign.example.com")
	}
	client, name := &http.Client{}, req.URL.Host+req.URL.Path
	if token != "" {
		if server := req.URL.Hostname(); req.URL.Scheme != "https" && server != "localhost" && !net.ParseIP(server).IsLoopback() {
			return nil, usagef("a token is sent only over https, or to loopback")
		}
		req.Header.Set("Authorization", "Bearer "+token)
		client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	}
	resp, err := client.Do(req)
	if err != nil {
		return nil, interceptor.Errorf(interceptor.Unavailable, "%s: %w", name, errors.Unwrap(err))
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, limit+1))
	switch {
	case err != nil:
		return nil, interceptor.Errorf(interceptor.Unavailable, "%s: %w", name, err)
	case int64(len(body)) > limit:
		return nil, usagef("%s is larger than the limit of %d bytes", name, limit)
	case resp.StatusCode == http.StatusOK:
		return body, nil
	}
	var answer struct {
		Error string `json:"error"`
	}
	_ = json.Unmarshal(body, &answer) // a proxy's page has only its status to tell
	kind := interceptor.Unavailable
	if resp.StatusCode == http.StatusNotFound {
		kind = interceptor.NotFound
	} else if resp.StatusCode < 500 && resp.StatusCode != http.StatusTooManyRequests {
		kind = interceptor.Invalid
	}
	return nil, interceptor.Errorf(kind, "%s answered %d: %.300s", name, resp.StatusCode, answer.Error)
}

// remoteProver asks a server for proofs.
func remoteProver(server, tokenSource string) host.Prover {
	return func(ctx context.Context, runID string, signature []byte) (*audit.Proof, error) {
		token, err := interceptor.ReadSecret(tokenSource)
		if err != nil {
			return nil, usagef("%w", err).WithHint("the server gives proofs to a token with the action audit; see --token-source")
		}
		query := url.Values{"run_id": {runID}, "signature": {hex.EncodeToString(signature)}}
		body, err := fetch(ctx, strings.TrimRight(server, "/")+"/v1/audit/proof?"+query.Encode(), token, maxProofFile)
		if err != nil {
			return nil, err
		}
		return audit.ParseProof(body)
	}
}
