package runs

import (
	"errors"
	"fmt"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/interceptor"
)

func failf(reason certificate.Reason, format string, args ...any) error {
	return &certificate.Failure{Reason: reason, Detail: fmt.Sprintf(format, args...)}
}

// reasonOf returns the reason of the Failure in err's chain, or "".
func reasonOf(err error) certificate.Reason {
	if f, ok := errors.AsType[*certificate.Failure](err); ok {
		return f.Reason
	}
	return ""
}

func invalid(format string, args ...any) *interceptor.Error {
	return interceptor.Errorf(interceptor.Invalid, format, args...)
}

func denied(format string, args ...any) *interceptor.Error {
	return interceptor.Errorf(interceptor.Denied, format, args...)
}

// classify gives a kind to a Failure that ends a call.
func classify(err error) error {
	switch reasonOf(err) {
	case "":
		return err
	case certificate.NotFound:
		return interceptor.Errorf(interceptor.NotFound, "%w", err).WithHint("check --run-id and --root")
	case certificate.PathEscape:
		return denied("%w", err).WithHint("put what the link points to in its place, or remove the link")
	}
	return denied("%w", err)
}
