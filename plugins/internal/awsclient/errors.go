package awsclient

import (
	"cmp"
	"errors"
	"net/http"
	"strconv"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/smithy-go"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

const credentialsHint = "give or renew credentials by AWS_* variables, a profile or the machine's role"

// Code returns the service's code for the error in err's chain, or "".
func Code(err error) string {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return api.ErrorCode()
	}
	return ""
}

func refusedCredentials(err error) bool {
	switch Code(err) {
	case "ExpiredToken", "ExpiredTokenException", "IncompleteSignature", "IncompleteSignatureException",
		"InvalidAccessKeyId", "InvalidClientTokenId", "InvalidIdentityToken", "InvalidSignatureException",
		"InvalidToken", "InvalidTokenId", "MissingAuthenticationTokenException", "SignatureDoesNotMatch",
		"TokenRefreshRequired", "UnauthorizedException", "UnrecognizedClientException":
		return true
	}
	return false
}

// fromService reports whether it was a service such as STS that failed to give
// credentials. The instance's metadata do not count: they are the chain's last
// resort, and fail wherever there are no credentials at all.
func fromService(err error) bool {
	cause, _ := errors.AsType[credentialsError](err)
	operation, ok := errors.AsType[*smithy.OperationError](cause.error)
	return ok && operation.Service() != imds.ServiceID
}

// describe has credentials loaded anew if they could not be had. If they were
// refused, the request then gets one more try.
func describe(doing string, err error) error {
	if _, missing := errors.AsType[credentialsError](err); missing || refusedCredentials(err) {
		return cloud.BadCredentials{Err: explain(doing, err), TryAgain: refusedCredentials(err)}
	}
	return explain(doing, err)
}

// explain turns an error of the SDK into one line with a kind and a hint.
func explain(doing string, err error) error {
	if cause, ok := errors.AsType[credentialsError](err); ok {
		doing = "getting AWS credentials"
		if _, ok := errors.AsType[*processcreds.ProviderError](cause); ok {
			// The SDK's text quotes the program's output, secrets and all.
			return cloud.Invalid("%s: credential_process failed or printed no credentials", doing).
				WithHint("run it in a shell, and list the variables that it needs in the plugin's env")
		}
		if !fromService(err) {
			return cloud.Invalid("found no usable AWS credentials: %s", cloud.Line(cause.Error())).
				WithHint(credentialsHint)
		}
	}
	status, proof := 0, interceptor.Proof(nil)
	if response, ok := errors.AsType[*awshttp.ResponseError](err); ok {
		status = response.HTTPStatusCode()
		if response.RequestID != "" {
			proof = interceptor.Proof{"request_id": cloud.Line(response.RequestID)}
		}
	}
	api, ok := errors.AsType[smithy.APIError](err)
	if !ok && status < http.StatusBadRequest {
		return cloud.NoAnswer(doing, err, "name the endpoint's certificate authority in AWS_CA_BUNDLE")
	} else if !ok { // some proxy's page
		api = &smithy.GenericAPIError{Code: "HTTP " + strconv.Itoa(status)}
	}
	if refusedCredentials(err) {
		// The message can quote the signed request, with its session token.
		return cloud.Invalid("%s: the credentials are wrong or have expired (%s)", doing, api.ErrorCode()).
			WithHint(credentialsHint + ", and check this machine's clock")
	}
	kind, hint := classify(api.ErrorCode(), status)
	return interceptor.Errorf(kind, "%s: %w", doing, apiError{api, status}).WithHint("%s", hint).WithProof(proof)
}

func classify(code string, status int) (kind interceptor.Kind, hint string) {
	switch code {
	case "AccessDenied", "AccessDeniedException", "AllAccessDisabled":
		return interceptor.Denied, "allow the action in the IAM policy and in the key's or bucket's policy"
	case "NotFoundException", "NoSuchBucket", "NoSuchKey", "NoSuchVersion":
		return interceptor.NotFound, "check the name, the region and the account"
	case "Throttling", "ThrottlingException", "SlowDown", "RequestLimitExceeded", "ConditionalRequestConflict",
		"OperationAborted":
		return interceptor.Throttled, "send fewer requests, or raise the account's quota or the plugin's timeout"
	case "DisabledException", "KMSInvalidStateException":
		return interceptor.Invalid, "enable the key or cancel its deletion, or rotate to a new one"
	case "UnsupportedOperationException", "NotImplemented":
		return interceptor.Unsupported, "check that the key or the service is of a kind that can do this"
	case "PermanentRedirect", "AuthorizationHeaderMalformed":
		return interceptor.Invalid, "set region to the bucket's own"
	case "RequestTimeTooSkewed", "RequestExpired":
		return interceptor.Invalid, "correct this machine's clock"
	case "RequestTimeout", "BadDigest", "KeyUnavailableException", "DependencyTimeoutException":
		return interceptor.Unavailable, "try again later"
	}
	switch {
	case status == http.StatusTooManyRequests:
		return classify("Throttling", status)
	case status == http.StatusForbidden:
		return classify("AccessDenied", status)
	case status >= http.StatusInternalServerError:
		return interceptor.Unavailable, "try again later"
	}
	return interceptor.Invalid, "check the plugin's settings"
}

// An apiError is a service's answer without the SDK's layers of prefixes.
type apiError struct {
	smithy.APIError
	status int
}

func (e apiError) Error() string {
	message := e.ErrorMessage()
	if message == e.ErrorCode() {
		message = ""
	}
	return cloud.Line(e.ErrorCode() + ": " + cmp.Or(message, http.StatusText(e.status)))
}
