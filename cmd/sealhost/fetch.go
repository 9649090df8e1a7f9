package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	fetchTimeout  = 2 * time.Minute
	fetchTries    = 5
	maxRetryAfter = 10 * time.Second
)

// fetch gets a document that is checked afterwards, so that only a token needs
// TLS. No error repeats the URL's password or query.
func fetch(ctx context.Context, address, token string, limit int64) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil || req.URL.Host == "" {
		return nil, usagef("the URL must be like https://sign.example.com")
	}
	client := &http.Client{}
	if token != "" {
		if server := req.URL.Hostname(); req.URL.Scheme != "https" && server != "localhost" && !net.ParseIP(server).IsLoopback() {
			return nil, usagef("a token is sent only over https, or to loopback")
		}
		req.Header.Set("Authorization", "Bearer "+token)
		client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	}
	for try := 1; ; try++ {
		body, wait, err := fetchOnce(client, req, limit)
		if wait == 0 || wait > maxRetryAfter || try == fetchTries {
			return body, err
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return nil, err
		}
	}
}

// fetchOnce also returns how long a busy server asked it to wait.
func fetchOnce(client *http.Client, req *http.Request, limit int64) (_ []byte, wait time.Duration, _ error) {
	name := req.URL.Host + req.URL.Path
	resp, err := client.Do(req)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return nil, 0, usagef("%s: %w", name, errors.Unwrap(err)).
			WithHint("check the URL; for a private authority, name its PEM file in SSL_CERT_FILE")
	} else if err != nil {
		return nil, 0, interceptor.Errorf(interceptor.Unavailable, "%s: %w", name, errors.Unwrap(err)).
			WithHint("check the URL, and that the server is running")
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, limit+1))
	switch {
	case err != nil:
		return nil, 0, interceptor.Errorf(interceptor.Unavailable, "%s: %w", name, err)
	case int64(len(body)) > limit:
		return nil, 0, usagef("%s is larger than the limit of %d bytes", name, limit)
	case resp.StatusCode == http.StatusOK:
		return body, 0, nil
	}
	if _, token, ok := strings.Cut(req.Header.Get("Authorization"), " "); ok {
		body = bytes.ReplaceAll(body, []byte(token), []byte("[token]"))
	}
	var answer struct {
		Error string           `json:"error"`
		Kind  interceptor.Kind `json:"kind"`
		Hint  string           `json:"hint"`
	}
	_ = json.Unmarshal(body, &answer) // a proxy's page has only its status to tell
	kind := interceptor.Invalid
	switch {
	case resp.StatusCode >= http.StatusInternalServerError || resp.StatusCode == http.StatusTooManyRequests:
		seconds, _ := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16)
		kind, wait = interceptor.Unavailable, time.Duration(seconds)*time.Second
	case resp.StatusCode == http.StatusNotFound && answer.Kind == interceptor.NotFound:
		kind = interceptor.NotFound // any other 404 is about the URL, and not the evidence
	}
	return nil, wait, interceptor.Errorf(kind, "%s answered %d: %.300s", name, resp.StatusCode, cmp.Or(answer.Error, http.StatusText(resp.StatusCode))).
		WithHint("%.300s", cmp.Or(answer.Hint, "check the URL"))
}

// remoteProver asks a server for proofs.
func remoteProver(server, tokenSource string) host.Prover {
	return func(ctx context.Context, runID string, signature []byte) (*audit.Proof, error) {
		token, err := interceptor.ReadSecret(tokenSource)
		if err != nil {
			return nil, usagef("%w", err).WithHint("the server gives proofs to a token with the action audit; see --token-source")
		}
		query := url.Values{"run_id": {runID}, "signature": {hex.EncodeToString(signature)}}
		body, err := fetch(ctx, strings.TrimRight(server, "/")+"/v1/audit/proof?"+query.Encode(), strings.TrimSpace(token), maxProofFile)
		if err != nil {
			return nil, err
		}
		return audit.ParseProof(body)
	}
}
