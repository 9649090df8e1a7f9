package pkcs11

import (
	"errors"
	"fmt"
	"strings"

	"github.com/eclipse-keypont/pkcs11-go/cryptoki"

	"github.com/sealhost/sealhost/interceptor"
)

// ErrNoKey is wrapped by the error for a key that its token does not hold.
// A missing token is not a missing key.
var ErrNoKey = errors.New("no key")

var (
	// errLost marks a failure that a new connection may cure.
	errLost = errors.New("the token failed")
	// errNoToken marks a token that the library does not list.
	errNoToken = errors.New("no token")
	// errAway marks a token that was there before and may be about to return.
	errAway = errors.New("the token is gone")
)

const (
	checkDevice = "check the device and its connection; the next call logs in again"
	lookUpCode  = "the vendor's log or documents say what that code means there"
)

// A callError is a token's answer to a call.
type callError struct {
	call string
	err  error
}

func (e callError) Unwrap() error { return e.err }
func (e callError) Error() string {
	return e.call + " gave " + strings.TrimPrefix(e.err.Error(), "pkcs11: ")
}

// gave names the call that an error is of.
func gave(call string, err error) error {
	if err == nil {
		return nil
	}
	return callError{call, err}
}

// code returns the token's return value in err, or CKR_OK if there is none.
func code(err error) cryptoki.Error {
	rv, _ := errors.AsType[cryptoki.Error](err)
	return rv
}

// explain gives a kind to an error of the token. Vendors report
// a broken connection in many ways, so whatever is not known to be permanent
// counts as one.
func explain(err error, format string, args ...any) error {
	doing := fmt.Sprintf(format, args...)
	switch code(err) {
	case cryptoki.CKR_MECHANISM_INVALID, cryptoki.CKR_MECHANISM_PARAM_INVALID, cryptoki.CKR_FUNCTION_NOT_SUPPORTED,
		cryptoki.CKR_CURVE_NOT_SUPPORTED, cryptoki.CKR_DOMAIN_PARAMS_INVALID, cryptoki.CKR_KEY_SIZE_RANGE,
		cryptoki.CKR_KEY_TYPE_INCONSISTENT, cryptoki.CKR_KEY_FUNCTION_NOT_PERMITTED,
		cryptoki.CKR_TEMPLATE_INCONSISTENT, cryptoki.CKR_TEMPLATE_INCOMPLETE,
		cryptoki.CKR_ATTRIBUTE_TYPE_INVALID, cryptoki.CKR_ATTRIBUTE_VALUE_INVALID:
		return interceptor.Errorf(interceptor.Unsupported, "the token does not support %s: %w", doing, err).
			WithHint("choose an algorithm that the token and the key allow; " +
				"pkcs11-tool --list-mechanisms shows the token's")
	case cryptoki.CKR_TOKEN_WRITE_PROTECTED, cryptoki.CKR_SESSION_READ_ONLY,
		cryptoki.CKR_ATTRIBUTE_READ_ONLY, cryptoki.CKR_ACTION_PROHIBITED:
		return interceptor.Errorf(interceptor.Unsupported, "the token does not allow %s: %w", doing, err).
			WithHint("manage its keys with the vendor's tool, then run sealhost key pin or key rotate")
	case cryptoki.CKR_DATA_LEN_RANGE, cryptoki.CKR_DATA_INVALID:
		return invalid("the token refused the message when %s: %w", doing, err).WithHint(lookUpCode)
	case cryptoki.CKR_FUNCTION_REJECTED:
		return interceptor.Errorf(interceptor.Denied, "the token rejected %s: %w", doing, err)
	case cryptoki.CKR_SESSION_COUNT:
		return interceptor.Errorf(interceptor.Throttled, "the token has no free session for %s: %w", doing, err).
			WithHint("lower max_sessions, here or in the token's other clients")
	case cryptoki.CKR_OK, cryptoki.CKR_DEVICE_ERROR, cryptoki.CKR_DEVICE_REMOVED, cryptoki.CKR_TOKEN_NOT_PRESENT:
		return interceptor.Errorf(interceptor.Unavailable, "%w when %s: %w", errLost, doing, err).WithHint(checkDevice)
	default:
		return interceptor.Errorf(interceptor.Unavailable, "%w when %s: %w", errLost, doing, err).WithHint(lookUpCode)
	}
}

// isStale reports whether err says that an object's handle has died.
func isStale(err error) bool {
	rv := code(err)
	return rv == cryptoki.CKR_OBJECT_HANDLE_INVALID || rv == cryptoki.CKR_KEY_HANDLE_INVALID
}

// withoutRetry keeps err from being retried.
func withoutRetry(err error) error {
	if !errors.Is(err, errLost) {
		return err
	}
	return interceptor.Errorf(interceptor.Unavailable, "%s", err.Error()).
		WithHint("check the device, and list its keys before you try again: the change may have been made")
}

func invalid(format string, args ...any) *interceptor.Error {
	return interceptor.Errorf(interceptor.Invalid, format, args...)
}
