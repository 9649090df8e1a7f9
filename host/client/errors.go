package client

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/interceptor"
)

// maxQuote bounds what a server can put into a log line or an audit entry.
const maxQuote = 512

// A StatusError is an answer whose status is not 200. It comes wrapped in an
// [interceptor.Error] with the server's kind, or else one that suits the status.
type StatusError struct {
	Status int
	// Kind is the one that the server gave. It is empty if the answer was not a
	// sealhost server's, such as a proxy's page. A 404 then says nothing of
	// whether a key or an entry exists.
	Kind interceptor.Kind

	// ApprovalID and ApprovalState are set if a signature needs approval. Once the
	// state is no longer "pending", the same request can be made again.
	ApprovalID, ApprovalState string

	server, message, approvalURL string
}

// Error says who answered what.
func (e *StatusError) Error() string {
	return fmt.Sprintf("%s answered %d: %s", e.server, e.Status, e.message)
}

func (x *exchange) statusError(a *answer) error {
	var body api.Error
	if json.Unmarshal(a.body, &body) != nil {
		body.Kind = ""
	}
	return x.errorOf(a.status, &body)
}

func (x *exchange) errorOf(status int, body *api.Error) error {
	body = cmp.Or(body, &api.Error{})
	cause := &StatusError{Status: status, server: x.name, message: cmp.Or(x.quote(body.Error), http.StatusText(status))}
	if !isKnown(body.Kind) {
		return foreignError(cause)
	}
	cause.Kind = body.Kind
	err := interceptor.Errorf(body.Kind, "%w", cause).WithHint("%s", x.quote(body.Hint))
	proof := interceptor.Proof{"server": x.name, "status": strconv.Itoa(status)}
	// The ID goes into a command that people are asked to run.
	if body.ApprovalID != "" && isWord(body.ApprovalID) && isWord(body.ApprovalState) {
		cause.ApprovalID, cause.ApprovalState = body.ApprovalID, body.ApprovalState
		cause.approvalURL = x.quote(body.ApprovalURL)
		proof[interceptor.ProofApprovalID], proof[interceptor.ProofApprovalState] = body.ApprovalID, body.ApprovalState
	}
	return err.WithProof(proof)
}

func isWord(text string) bool {
	return len(text) <= 64 && strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789") == ""
}

func isKnown(kind interceptor.Kind) bool {
	switch kind {
	case interceptor.NotFound, interceptor.Denied, interceptor.Unavailable, interceptor.Throttled, interceptor.Invalid,
		interceptor.Unsupported:
		return true
	}
	return false
}

// foreignError is for a page from a proxy, or from something else at the address. It
// says nothing of keys, so most count as an outage.
func foreignError(cause *StatusError) error {
	switch status := cause.Status; {
	case status/100 == 3:
		return invalid("%w, and redirects are not followed", cause).WithHint("give the server's own URL")
	case status == http.StatusUnauthorized:
		return invalid("%w", cause).WithHint("check the token")
	case status == http.StatusTooManyRequests:
		return interceptor.Errorf(interceptor.Throttled, "%w", cause)
	}
	return interceptor.Errorf(interceptor.Unavailable, "%w, and not as a sealhost server does", cause).
		WithHint("check the URL")
}

// noVerdict keeps a failure to get evidence from reading as a verdict on it. Only the
// server's own "not found" is about the evidence. Any other refusal is about the URL
// or the token.
func noVerdict(err error) error {
	answer, kind := statusOf(err), interceptor.Invalid
	switch {
	case answer.Status == 0, answer.Kind == interceptor.NotFound:
		return err
	case answer.Status >= http.StatusInternalServerError || answer.Status == http.StatusTooManyRequests:
		kind = interceptor.Unavailable
	}
	return interceptor.Errorf(kind, "%w", err).WithHint("%s", cmp.Or(interceptor.HintOf(err), "check the URL"))
}

// badAnswer is for an answer of 200 that is of no use.
func (c *Client) badAnswer(problem string) error {
	return interceptor.Errorf(interceptor.Unavailable, "bad answer from %s: %s", c.base, problem).
		WithHint("check that the URL is that of a sealhost server, and any proxy on the way")
}

// transportError describes a request that got no answer that could be read.
func (x *exchange) transportError(err error) error {
	err = withoutURL(err)
	if _, hasKind := errors.AsType[*interceptor.Error](err); hasKind {
		return err // from the caller's own transport
	}
	cause := quotedError{err, x.quote(err.Error())}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return invalid("cannot trust %s: %w", x.name, cause).
			WithHint("check the URL; " +
				"name a private authority's PEM file in SEALHOST_CA_CERT, or in the setting ca_cert")
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return invalid("cannot use %s: %w", x.name, cause).WithHint("check the URL's scheme and port")
	}
	return interceptor.Errorf(interceptor.Unavailable, "cannot reach the server %s: %w", x.name, cause).
		WithHint("check the URL, and that the server is running")
}

// withoutURL drops the URL that net/http puts into errors. Its query may be secret.
func withoutURL(err error) error {
	if request, ok := errors.AsType[*url.Error](err); ok {
		return request.Err
	}
	return err
}

// A quotedError has a safe text for an error that may repeat what a server sent.
type quotedError struct {
	cause error
	text  string
}

func (e quotedError) Error() string { return e.text }
func (e quotedError) Unwrap() error { return e.cause }

// quote makes a server's text one short line for a log, even if it repeats the token.
func (x *exchange) quote(s string) string {
	if x.token != "" {
		s = strings.ReplaceAll(s, x.token, "[token]")
	}
	return interceptor.Excerpt(strings.Join(strings.Fields(s), " "), maxQuote)
}
