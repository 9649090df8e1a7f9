package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/client"
	"github.com/sealhost/sealhost/interceptor"
)

const fetchTimeout = 2 * time.Minute

// fetch gets a document that is checked afterwards.
func fetch(ctx context.Context, address string, limit int64) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	body, err := client.Download(ctx, address, limit)
	return body, classifyFetchError(err)
}

// readCertificate reads the file or URL of --certificate. It returns nil for "".
func (a *app) readCertificate(ctx context.Context, source string) ([]byte, error) {
	switch {
	case source == "":
		return nil, nil
	case strings.HasPrefix(source, "https://") || strings.HasPrefix(source, "http://"):
		return fetch(ctx, source, certificate.MaxSize)
	}
	return a.readFile(source, certificate.MaxSize)
}

// fetchCertificate gets the certificate that a server has for a run. If it has
// none, the error is absent.
func fetchCertificate(ctx context.Context, server, tokenSource, runID string, absent error) ([]byte, error) {
	token, err := readToken(tokenSource, "the server gives certificates and proofs to a known caller")
	if err != nil {
		return nil, err
	}
	body, err := askServer(ctx, server, token, &client.Request{
		Path: "/v1/certificates/" + url.PathEscape(runID), Private: true, MaxAnswer: certificate.MaxSize,
	})
	if isNotFound(err) {
		return nil, fmt.Errorf("%w, and the server has none", absent)
	}
	return body, classifyFetchError(err)
}

// askServer makes one request of a sealhost server. A public route needs no token.
func askServer(ctx context.Context, server, token string, req *client.Request) ([]byte, error) {
	c, err := client.New(withoutUser(server), client.Options{Token: token})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	return c.Do(ctx, req)
}

// readToken reads that of --token-source. If there is none, need says which is wanted.
func readToken(source, need string) (string, error) {
	token, err := interceptor.ReadSecret(source)
	if err != nil {
		return "", usagef("%w", err).WithHint("%s; see --token-source", need)
	}
	return strings.TrimSpace(token), nil
}

// isNotFound reports whether a sealhost server, and no proxy, said "not found".
func isNotFound(err error) bool {
	answer, ok := errors.AsType[*client.StatusError](err)
	return ok && answer.Status == http.StatusNotFound && answer.Kind == interceptor.NotFound
}

// withoutUser drops a URL's user and password, whose header the token takes.
func withoutUser(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return address
	}
	u.User = nil
	return u.String()
}

// classifyFetchError keeps a failure to get evidence from reading as a verdict on
// it. Only the server's own "not found" is about the evidence. Any other refusal
// is about the URL or the token.
func classifyFetchError(err error) error {
	answer, ok := errors.AsType[*client.StatusError](err)
	if !ok {
		return err
	}
	kind := interceptor.Invalid
	switch {
	case answer.Status >= http.StatusInternalServerError || answer.Status == http.StatusTooManyRequests:
		kind = interceptor.Unavailable
	case isNotFound(err):
		kind = interceptor.NotFound
	}
	hint := interceptor.HintOf(err)
	if hint == "" {
		hint = "check the URL"
	}
	return interceptor.Errorf(kind, "%w", err).WithHint("%s", hint)
}
