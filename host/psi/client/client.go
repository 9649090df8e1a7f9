// Package client seals digests through a sealhost server. It links neither gRPC
// nor any plugin code.
package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/internal/usertext"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	maxAnswer    = 1 << 20
	timeout      = 30 * time.Second
	maxAttempts  = 5
	maxWait      = 10 * time.Second
	proofWorkers = 4
)

// Options say how to reach a server.
type Options struct {
	// Token is the caller's bearer token. It is sent only to seal.
	Token string
	// Transport can bring a private CA or a client certificate.
	Transport http.RoundTripper
}

// A Client is a [psi.Sealer] and a [psi.Prover]. It is safe for concurrent use.
// It follows no redirect, and waits out a short Retry-After a few times.
type Client struct {
	base  *url.URL
	token string
	http  *http.Client
}

// New returns a client of the server at a URL, which is https or on loopback.
func New(server string, opts Options) (*Client, error) {
	base, err := url.Parse(server)
	if err != nil || base.Hostname() == "" || (base.Scheme != "https" && base.Scheme != "http") || base.User != nil || base.RawQuery != "" || base.Fragment != "" {
		return nil, interceptor.Errorf(interceptor.Invalid, "the server's URL must be https://HOST[:PORT][/PATH], with no user, query or fragment")
	}
	if ip, _ := netip.ParseAddr(base.Hostname()); base.Scheme == "http" && !ip.IsLoopback() && !strings.EqualFold(base.Hostname(), "localhost") {
		return nil, interceptor.Errorf(interceptor.Invalid, "plain http is only for loopback, not for %.80q", base.Hostname()).WithHint("use an https URL")
	}
	if strings.ContainsFunc(opts.Token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, interceptor.Errorf(interceptor.Invalid, "the token has a space, or a character that no token has")
	}
	if opts.Transport == nil {
		opts.Transport = &http.Transport{
			Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, MaxIdleConnsPerHost: 2 * proofWorkers, IdleConnTimeout: time.Minute,
		}
	}
	return &Client{base: base, token: opts.Token, http: &http.Client{
		Transport: opts.Transport, Timeout: timeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// Seal returns a receipt for the digest. Checking its signature takes the
// issuer's anchor: see [psi.TrustAnchor.Check].
func (c *Client) Seal(ctx context.Context, digest string) (*psi.Receipt, error) {
	hash, err := psi.ParseDigest(digest)
	if err != nil {
		return nil, err
	}
	var r psi.Receipt
	if err := c.call(ctx, "v1/psi/seal", nil, []byte(`{"digest":"`+hash.Digest()+`"}`), into(&r)); err != nil {
		return nil, err
	}
	if !strings.EqualFold(r.DecisionHash, hash.String()) || r.ID == "" || r.Signature == "" {
		return nil, c.nonsense(errors.New("it is not a signed receipt for the digest that was sent"))
	}
	return &r, nil
}

// ReceiptProof returns a receipt's inclusion proof, unchecked.
func (c *Client) ReceiptProof(ctx context.Context, receiptID string) (*psi.Proof, error) {
	var p psi.Proof
	if err := c.call(ctx, "v1/psi/proof", url.Values{"receipt_id": {receiptID}}, nil, into(&p)); err != nil {
		return nil, err
	}
	return &p, nil
}

// TrustAnchor returns the server's keys.
func (c *Client) TrustAnchor(ctx context.Context) (anchor *psi.TrustAnchor, err error) {
	err = c.call(ctx, ".well-known/apex-psi-trust-anchor.json", nil, nil, func(answer []byte) (err error) {
		anchor, err = psi.ReadTrustAnchor(bytes.NewReader(answer))
		return err
	})
	return anchor, err
}

// SealAll returns a receipt and a checked proof for each digest, or for none. To
// keep their order in the ledger it seals one at a time, while it fetches proofs.
func (c *Client) SealAll(ctx context.Context, digests []psi.Hash) ([]psi.Sealed, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	all, issued := make([]psi.Sealed, len(digests)), make(chan *psi.Sealed, len(digests))
	var wg sync.WaitGroup
	for range proofWorkers {
		wg.Go(func() {
			for s := range issued {
				var err error
				if s.Proof, err = c.ReceiptProof(ctx, s.Receipt.ID); err != nil {
					fail(err)
				} else if err := s.Proof.Check(s.Receipt); err != nil {
					fail(c.nonsense(err))
				}
			}
		})
	}
	for i, digest := range digests {
		var err error
		if all[i].Receipt, err = c.Seal(ctx, digest.Digest()); err != nil {
			fail(err)
			break
		}
		issued <- &all[i]
	}
	close(issued)
	wg.Wait()
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	return all, nil
}

func into[T any](v *T) func([]byte) error {
	return func(answer []byte) error { return json.Unmarshal(answer, v) }
}

// call makes a GET, or with a body a POST, and hands a good answer to decode.
func (c *Client) call(ctx context.Context, path string, query url.Values, body []byte, decode func([]byte) error) error {
	target := c.base.JoinPath(path)
	target.RawQuery = query.Encode()
	for attempt := 1; ; attempt++ {
		status, header, answer, err := c.send(ctx, target.String(), body)
		switch _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); {
		case untrusted:
			return interceptor.Errorf(interceptor.Invalid, "%w", err).
				WithHint("check the URL; for a private authority, name its PEM file in SSL_CERT_FILE")
		case err != nil:
			return interceptor.Errorf(interceptor.Unavailable, "cannot reach the server: %w", err).
				WithHint("check its URL, and that it is running")
		case len(answer) > maxAnswer:
			return c.nonsense(errors.New("it is larger than the limit of 1 MiB"))
		case status == http.StatusOK:
			return c.nonsense(decode(answer))
		}
		wait, asked := retryAfter(header.Get("Retry-After"))
		if busy := status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable; !busy || !asked || attempt == maxAttempts {
			return c.refusal(status, answer)
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return c.refusal(status, answer)
		}
	}
}

func (c *Client) send(ctx context.Context, target string, body []byte) (status int, header http.Header, answer []byte, err error) {
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(ctx, method, target, bytes.NewReader(body))
	if err != nil {
		return 0, nil, nil, err
	}
	if body != nil {
		req.Header.Set("Content-Type", "application/json")
		if c.token != "" {
			req.Header.Set("Authorization", "Bearer "+c.token)
		}
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return 0, nil, nil, err
	}
	defer resp.Body.Close()
	answer, err = io.ReadAll(io.LimitReader(resp.Body, maxAnswer+1))
	return resp.StatusCode, resp.Header, answer, err
}

// retryAfter reports whether the header asks for a wait that is worth making.
func retryAfter(value string) (time.Duration, bool) {
	if seconds, err := strconv.ParseUint(value, 10, 16); err == nil {
		wait := time.Duration(seconds) * time.Second
		return wait, wait <= maxWait
	}
	at, err := http.ParseTime(value)
	return time.Until(at), err == nil && time.Until(at) <= maxWait
}

// nonsense blames err, if there is one, on the server's answer.
func (c *Client) nonsense(err error) error {
	if err == nil {
		return nil
	}
	return interceptor.Errorf(interceptor.Unavailable, "bad answer from %s: %s", c.base.Host, c.quote(err.Error())).
		WithHint("check that the URL is that of a sealhost server")
}

func (c *Client) refusal(status int, answer []byte) error {
	var body struct {
		Error string           `json:"error"`
		Kind  interceptor.Kind `json:"kind"`
		Hint  string           `json:"hint"`
	}
	_ = json.Unmarshal(answer, &body) // a proxy's page has only its status to tell
	kind, hint := interceptor.Unavailable, ""
	switch {
	case status == http.StatusUnauthorized:
		kind, hint = interceptor.Invalid, "check the token"
	case status == http.StatusForbidden:
		kind = interceptor.Denied
	case status == http.StatusNotFound:
		kind = interceptor.NotFound
	case status == http.StatusTooManyRequests:
		kind = interceptor.Throttled
	case status >= 300 && status < 400:
		kind, hint = interceptor.Invalid, "redirects are not followed; give the server's own URL"
	case status >= 400 && status < 500:
		kind = interceptor.Invalid
	}
	switch body.Kind {
	case interceptor.NotFound, interceptor.Denied, interceptor.Unavailable, interceptor.Throttled, interceptor.Invalid, interceptor.Unsupported:
		kind = body.Kind
	}
	return interceptor.Errorf(kind, "%s answered %d: %s", c.base.Host, status, c.quote(cmp.Or(body.Error, http.StatusText(status)))).
		WithHint("%s", c.quote(cmp.Or(body.Hint, hint)))
}

// quote makes a server's text fit for a log, even if it repeats the token.
func (c *Client) quote(text string) string {
	if c.token != "" {
		text = strings.ReplaceAll(text, c.token, "[token]")
	}
	return usertext.Printable(usertext.Clip(text, 512))
}
