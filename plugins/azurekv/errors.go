package azurekv

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

const (
	credentialsHint = "give or renew credentials by AZURE_* variables, a workload or managed identity, or az login"
	proxyHint       = "check the url and any proxy on the way to it"
	badCredentials  = "the Azure credentials are wrong or have expired"
	stateHint       = "enable the version and check its dates, or rotate to a new one"
)

// A tokenError is a failure to get an access token. The cause's text can quote a
// token service's answer, so only describeTokenError reads it.
type tokenError struct{ cause error }

func (tokenError) Error() string { return "no access token" }

// An apiError is the body of an error of the vault.
type apiError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	Inner   struct {
		Code string `json:"code"`
	} `json:"innererror"`
}

func (e apiError) Error() string {
	if e.Inner.Code != "" {
		return cloud.Line(e.Inner.Code + ": " + e.Message)
	}
	return cloud.Line(e.Code + ": " + e.Message)
}

// isAboutDeletedKey reads the message too, since not every answer has an inner code.
func (e apiError) isAboutDeletedKey() bool {
	if e.Inner.Code == "ObjectIsDeletedButRecoverable" || e.Inner.Code == "ObjectIsBeingDeleted" {
		return true
	}
	return e.Code == "Conflict" && strings.Contains(e.Message, "deleted")
}

// isAboutState reports whether a refusal is due to the version, and not the caller.
func (e apiError) isAboutState() bool {
	if strings.HasPrefix(e.Inner.Code, "Key") { // KeyDisabled, KeyExpired and the like
		return true
	}
	for _, phrase := range []string{"disabled key", "expired key", "not yet valid"} {
		if strings.Contains(e.Message, phrase) {
			return true
		}
	}
	return false
}

func requestID(response *http.Response) string {
	return cloud.Line(response.Header.Get("x-ms-request-id"))
}

func strangeAnswer(what string) error {
	return cloud.Unavailable("the answer holds no %s", what).WithHint(proxyHint)
}

// describe turns an error of the SDK into one line with a kind and a hint.
func describe(doing string, err error) error {
	if token, ok := errors.AsType[tokenError](err); ok {
		return describeTokenError(token.cause)
	}
	answer, ok := errors.AsType[*azcore.ResponseError](err)
	if !ok {
		return describeNoAnswer(doing, err)
	}
	if answer.StatusCode == http.StatusUnauthorized {
		refused := cloud.Invalid("%s: %s", doing, badCredentials).WithHint(credentialsHint + ", in the vault's tenant")
		return cloud.BadCredentials{Err: refused}
	}
	var body struct {
		Error apiError `json:"error"`
	}
	if !readBody(answer.RawResponse, &body) || body.Error.Code == "" { // some proxy's page
		body.Error = apiError{Code: fmt.Sprint("HTTP ", answer.StatusCode), Message: http.StatusText(answer.StatusCode)}
	}
	kind, hint := classify(body.Error, answer.StatusCode)
	described := interceptor.Errorf(kind, "%s: %w", doing, body.Error).WithHint("%s", hint)
	if id := requestID(answer.RawResponse); id != "" {
		described = described.WithProof(interceptor.Proof{"request_id": id})
	}
	if answer.StatusCode == http.StatusForbidden && body.Error.isAboutState() {
		return cloud.Unusable(described)
	}
	return cloud.WithRetryAfter(described, answer.RawResponse.Header)
}

func readBody[T any](response *http.Response, body *T) bool {
	payload, err := runtime.Payload(response)
	return err == nil && json.Unmarshal(payload, body, json.MatchCaseInsensitiveNames(true)) == nil
}

func classify(api apiError, status int) (kind interceptor.Kind, hint string) {
	switch {
	case api.Code == "KeyNotFound": // another 404 does not show that there is no key
		return interceptor.NotFound, "check the name, and recover the key if it was deleted"
	case status == http.StatusForbidden && api.isAboutState():
		return interceptor.Invalid, stateHint
	case status == http.StatusForbidden:
		return interceptor.Denied, "allow the action in a role or an access policy, and check the vault's firewall"
	case status == http.StatusTooManyRequests:
		return interceptor.Throttled, "send fewer requests, or raise the plugin's timeout"
	case status == http.StatusRequestTimeout || status >= http.StatusInternalServerError:
		return interceptor.Unavailable, "try again later"
	}
	return interceptor.Invalid, "check the plugin's settings"
}

func describeNoAnswer(doing string, err error) error {
	// The SDK has no type for this error, and its text advises turning the check off.
	if strings.HasPrefix(err.Error(), "challenge resource") {
		return cloud.Invalid("%s: the server asks for a token for another domain than its own", doing).
			WithHint("set url to the vault's own address, also behind a private endpoint")
	}
	if errors.Is(err, errElsewhere) {
		return cloud.Invalid("%s: %w", doing, errElsewhere).WithHint(proxyHint)
	}
	return cloud.NoAnswer(doing, err, "name the certificate authority in ca_cert")
}

func describeTokenError(cause error) error {
	const doing = "getting an Azure access token"
	if errors.Is(cause, context.DeadlineExceeded) || errors.Is(cause, context.Canceled) {
		return cloud.Unavailable("%s: no answer came in time", doing).
			WithHint("raise the plugin's timeout, or name the one source to ask in AZURE_TOKEN_CREDENTIALS")
	}
	failure, ok := errors.AsType[*azidentity.AuthenticationFailedError](cause)
	if !ok {
		missing := cloud.Invalid("found no usable Azure credentials: %s", cloud.Line(withoutVariables(cause.Error())))
		return cloud.BadCredentials{Err: missing.WithHint(credentialsHint)}
	}
	answer := failure.RawResponse
	if answer == nil {
		return cloud.Unavailable("%s: the source of credentials gave no usable answer", doing).
			WithHint("check that it is reachable, and that AZURE_TENANT_ID is the vault's tenant; " + credentialsHint)
	}
	// The metadata service answers 404 and 410 while it is being updated.
	isUpdating := answer.Request != nil && answer.Request.Header.Get("Metadata") != "" &&
		(answer.StatusCode == http.StatusNotFound || answer.StatusCode == http.StatusGone)
	if isUpdating || answer.StatusCode == http.StatusTooManyRequests ||
		answer.StatusCode >= http.StatusInternalServerError {
		outage := cloud.Unavailable("%s: HTTP %d", doing, answer.StatusCode).
			WithHint("try again later")
		return cloud.WithRetryAfter(outage, answer.Header)
	}
	var body struct {
		Codes []int `json:"error_codes"`
	}
	code := fmt.Sprint("HTTP ", answer.StatusCode)
	if readBody(answer, &body) && len(body.Codes) > 0 {
		code = fmt.Sprint("AADSTS", body.Codes[0])
	}
	refused := cloud.Invalid("%s: %s (%s)", doing, badCredentials, code).WithHint(credentialsHint)
	return cloud.BadCredentials{Err: refused}
}

// withoutVariables replaces the values of Azure's variables with their names. The
// SDK quotes paths, and people put a certificate itself where its path belongs.
func withoutVariables(text string) string {
	const shortestSecret = 8
	// The SDK indents the lines of what it quotes.
	flatten := func(s string) string { return strings.Join(strings.Fields(s), " ") }
	text = flatten(text)
	for _, pair := range os.Environ() {
		name, value, _ := strings.Cut(pair, "=")
		value = flatten(value)
		if strings.HasPrefix(name, "AZURE_") && name != "AZURE_TOKEN_CREDENTIALS" && len(value) >= shortestSecret {
			text = strings.ReplaceAll(text, value, "$"+name)
		}
	}
	return text
}
