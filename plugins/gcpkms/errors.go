package gcpkms

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/compute/metadata"
	"github.com/go-json-experiment/json"
	"google.golang.org/api/googleapi"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

const (
	credentialsHint = "give or renew credentials by GOOGLE_APPLICATION_CREDENTIALS, " +
		"gcloud auth application-default login, or the machine's service account"
	stateHint = "enable or restore the version, or rotate to a new one"
	trustHint = "name the certificate authority in SSL_CERT_FILE"
)

var (
	errBeingGenerated = errors.New("the version is still being generated")
	errCredentials    = errors.New("the Google credentials are wrong or have expired")
)

// A tokenError is a failure to get an access token. The cause's text can quote a
// token service's answer or a program's output, so it is never shown.
type tokenError struct{ cause error }

func (tokenError) Error() string { return "no access token" }

// An apiError is the body of an error of Google's APIs.
type apiError struct {
	Status  string `json:"status"`
	Message string `json:"message"`
	Details []struct {
		Violations []violation `json:"violations"`
	} `json:"details"`
}

type violation struct {
	Type string `json:"type"`
}

func (e *apiError) Error() string { return cloud.Line(e.Status + ": " + e.Message) }

func (e *apiError) beingGenerated() bool {
	for _, detail := range e.Details {
		if slices.Contains(detail.Violations, violation{"KEY_PENDING_GENERATION"}) {
			return true
		}
	}
	return e.Status == "FAILED_PRECONDITION" && strings.Contains(e.Message, "PENDING_GENERATION")
}

// statusOf returns the service's name for the error in err's chain, or "".
func statusOf(err error) string {
	if api, ok := errors.AsType[*apiError](err); ok {
		return api.Status
	}
	return ""
}

// describe turns an error of the SDK into one line with a kind and a hint.
func describe(doing string, err error) error {
	if token, ok := errors.AsType[tokenError](err); ok {
		return describeTokenError(token.cause)
	}
	if damage, ok := errors.AsType[damagedError](err); ok {
		return cloud.Unavailable("%s: %w", doing, damage).WithHint(cloud.ProxyHint)
	}
	answer, ok := errors.AsType[*googleapi.Error](err)
	if !ok {
		return cloud.NoAnswer(doing, err, trustHint)
	}
	if answer.Code == http.StatusUnauthorized {
		return cloud.BadCredentials{Err: cloud.Invalid("%s: %w", doing, errCredentials).WithHint(credentialsHint)}
	}
	var body struct {
		Error *apiError `json:"error"`
	}
	if json.Unmarshal([]byte(answer.Body), &body) != nil || body.Error == nil { // some proxy's page
		body.Error = &apiError{Status: fmt.Sprint("HTTP ", answer.Code), Message: http.StatusText(answer.Code)}
	}
	api := body.Error
	if api.beingGenerated() {
		return cloud.Unusable(cloud.Unavailable("%s: %w", doing, errBeingGenerated).
			WithHint("try again in a moment"))
	}
	kind, hint := classify(api, answer.Code)
	described := interceptor.Errorf(kind, "%s: %w", doing, api).WithHint("%s", hint)
	// The same status also says that the project is not set up, which shows no key.
	if api.Status == "FAILED_PRECONDITION" && strings.Contains(api.Message, versionsPath) {
		return cloud.Unusable(described)
	}
	return cloud.WithRetryAfter(described, answer.Header)
}

func classify(api *apiError, code int) (kind interceptor.Kind, hint string) {
	switch {
	case api.Status == "NOT_FOUND": // a bare 404 does not show that there is no key
		return interceptor.NotFound, "check the project, the location and the names"
	case api.Status == "FAILED_PRECONDITION":
		return interceptor.Invalid, "if the version's state is the cause, " + stateHint
	case api.Status == "INVALID_ARGUMENT" && strings.Contains(strings.ToLower(api.Message), "crc32c"):
		return interceptor.Unavailable, "the request was damaged; " + cloud.ProxyHint
	case code == http.StatusForbidden:
		return interceptor.Denied, "grant the permission on the key or its key ring, " +
			"and check that the Cloud KMS API is enabled"
	case code == http.StatusTooManyRequests:
		return interceptor.Throttled, "send fewer requests, or raise the project's quota or the plugin's timeout"
	case api.Status == "ABORTED" || code == http.StatusRequestTimeout || code >= http.StatusInternalServerError:
		return interceptor.Unavailable, "try again later"
	}
	return interceptor.Invalid, "check the plugin's settings"
}

func describeTokenError(cause error) error {
	const doing = "getting a Google access token"
	if _, ok := errors.AsType[*url.Error](cause); ok {
		return cloud.NoAnswer(doing, cause, trustHint)
	}
	if errors.Is(cause, context.DeadlineExceeded) || errors.Is(cause, context.Canceled) {
		return cloud.Unavailable("%s: no answer came in time", doing).
			WithHint("raise the plugin's timeout")
	}
	status := tokenStatus(cause)
	if status == http.StatusRequestTimeout || status == http.StatusTooManyRequests ||
		status >= http.StatusInternalServerError {
		return cloud.Unavailable("%s: HTTP %d", doing, status).WithHint("try again later")
	}
	refused := errCredentials
	if status != 0 {
		refused = fmt.Errorf("%w (HTTP %d)", errCredentials, status)
	}
	const hint = "see the cause with: gcloud auth application-default print-access-token; " + credentialsHint
	return cloud.BadCredentials{Err: cloud.Invalid("%s: %w", doing, refused).WithHint(hint)}
}

// statusPattern reads the SDK's errors of federation and impersonation, which have no type.
var statusPattern = regexp.MustCompile(`credentials: status code (\d{3})`)

// tokenStatus returns the HTTP status with which a token was refused, or 0.
func tokenStatus(cause error) int {
	if answer, ok := errors.AsType[*auth.Error](cause); ok && answer.Response != nil {
		return answer.Response.StatusCode
	}
	if answer, ok := errors.AsType[*metadata.Error](cause); ok {
		return answer.Code
	}
	match := statusPattern.FindStringSubmatch(cause.Error())
	if match == nil {
		return 0
	}
	status, _ := strconv.Atoi(match[1]) // three digits
	return status
}
