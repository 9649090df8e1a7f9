package vault

import (
	"cmp"
	"errors"
	"net/http"
	"regexp"
	"strings"

	"github.com/hashicorp/vault/api"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

// listMarks matches the heading and the bullets of the server's error lists.
var listMarks = regexp.MustCompile(`\d+ errors? occurred:\s*\*|\n\t\*`)

// A serverError is the server's own words.
type serverError string

func (e serverError) Error() string { return string(e) }

// serverSays reports whether err is an answer from the server that contains phrase.
func serverSays(err error, phrase string) bool {
	words, ok := errors.AsType[serverError](err)
	return ok && strings.Contains(string(words), phrase)
}

// explain turns an error status into one line with a kind and a hint.
func explain(path string, refusal *api.ResponseError, token string) error {
	text := ""
	if !refusal.RawError { // else it is some proxy's page
		text = strings.Join(refusal.Errors, "; ")
		if token != "" {
			text = strings.ReplaceAll(text, token, "[token]")
		}
		text = strings.TrimLeft(listMarks.ReplaceAllString(text, ";"), "; ")
	}
	status := refusal.StatusCode
	words := serverError(cmp.Or(cloud.Line(text), http.StatusText(status)))
	kind, hint := interceptor.Invalid, "check the plugin's settings and the key's"
	switch {
	case status == http.StatusForbidden, serverSays(words, "missing client token"): // older servers send 400
		kind, hint = interceptor.Denied, "allow this path in the token's policy"
	case status == http.StatusTooManyRequests:
		kind = interceptor.Throttled
		hint = "send fewer requests, or raise the server's rate limit or the plugin's timeout"
	case status == http.StatusNotFound && refusal.Errors != nil && len(refusal.Errors) == 0,
		serverSays(words, "key not found"):
		kind, hint = interceptor.NotFound, "check that the key has not been deleted"
	case status == http.StatusNotFound:
		// Only an empty list of errors means that an engine looked for the key.
		hint = "check the address, the namespace, and that Transit is enabled at the mount"
	case serverSays(words, "key version"), serverSays(words, "signature version"): // some of these come with status 500
		hint = "if the pinned version was retired on the server, adopt the latest with: sealhost key rotate"
	case serverSays(words, "exceeds allowed length"), status == http.StatusRequestEntityTooLarge:
		kind, hint = interceptor.Unsupported, "certify with --prehash, or raise the limits of the server's listener"
	case serverSays(words, "sealed"):
		kind, hint = interceptor.Unavailable, "unseal the server"
	case status >= http.StatusInternalServerError, status == http.StatusPreconditionFailed: // a replica that lags
		kind, hint = interceptor.Unavailable, "check the server's health and try again"
	}
	return interceptor.Errorf(kind, "%s: %w (HTTP %d)", path, words, status).WithHint("%s", hint)
}

func strangeAnswer(path, want string) error {
	return cloud.Unavailable("the answer for %s holds no %s", path, want).
		WithHint("check the address, the mount, and any proxy on the way")
}
