package interceptor

import (
	"context"
	"errors"
	"fmt"
)

// A Kind classifies an error. It survives the plugin boundary, and decides the
// audit outcome, the exit code and the HTTP status.
type Kind string

// The kinds. An error that has none counts as Unavailable.
const (
	// NotFound means that the key, token or object does not exist.
	NotFound Kind = "not_found"
	// Denied is a veto: policy forbids the request.
	Denied Kind = "denied"
	// Unavailable means that the back end could not do the work now.
	Unavailable Kind = "unavailable"
	// Throttled means that the back end asked for fewer requests.
	Throttled Kind = "throttled"
	// Invalid means that the request, the settings or a credential is wrong.
	Invalid Kind = "invalid"
	// Unsupported means that the back end can never do what was asked.
	Unsupported Kind = "unsupported"
)

// ErrNotImplemented is the answer to an optional call that an interceptor
// lacks. Unlike other errors of kind [Unsupported], it lets the host ask the
// next interceptor.
var ErrNotImplemented error = Errorf(Unsupported, "the interceptor does not implement this call")

// An Error has a [Kind], and may have a hint, a proof and the name of a setting.
// Its text goes into logs and the audit chain, so it must hold no secret.
type Error struct {
	kind    Kind
	err     error
	hint    string
	proof   Proof
	setting string
}

// Errorf returns an error of the given kind, formatted as by [fmt.Errorf].
func Errorf(kind Kind, format string, args ...any) *Error {
	return &Error{kind: kind, err: fmt.Errorf(format, args...)}
}

// WithHint returns a copy of e that tells the user the next step.
func (e *Error) WithHint(format string, args ...any) *Error {
	c := *e
	c.hint = fmt.Sprintf(format, args...)
	return &c
}

// WithProof returns a copy of e with a proof for the audit entry.
func (e *Error) WithProof(proof Proof) *Error {
	c := *e
	c.proof = proof
	return &c
}

// WithSetting returns a copy of e that names the setting at fault, so that the
// host can point at its line in the configuration. The name is relative to the
// plugin's config table, with dots between nested names, as in "keys.release".
func (e *Error) WithSetting(name string) *Error {
	c := *e
	c.setting = name
	return &c
}

// Error returns the cause, without the hint.
func (e *Error) Error() string { return e.err.Error() }

// Unwrap returns the formatted error, and through it whatever %w wrapped.
func (e *Error) Unwrap() error { return e.err }

// KindOf returns the kind of the outermost [Error] in err's chain,
// [Unavailable] if there is none, and "" if err is nil.
func KindOf(err error) Kind {
	if err == nil {
		return ""
	}
	if e, ok := errors.AsType[*Error](err); ok {
		return e.kind
	}
	return Unavailable
}

// HintOf returns the outermost hint in err's chain, or "".
func HintOf(err error) string {
	hint := outermost(err, func(e *Error) bool { return e.hint != "" }).hint
	if hint == "" && errors.Is(err, context.DeadlineExceeded) {
		return "check that the back end is reachable, or raise the interceptor's timeout"
	}
	return hint
}

// ProofOf returns the outermost proof in err's chain, or nil.
func ProofOf(err error) Proof {
	return outermost(err, func(e *Error) bool { return e.proof != nil }).proof
}

// SettingOf returns the outermost name of a setting in err's chain, or "".
func SettingOf(err error) string {
	return outermost(err, func(e *Error) bool { return e.setting != "" }).setting
}

// outermost returns the first [Error] in err's chain that matches, or an empty one.
func outermost(err error, matches func(*Error) bool) Error {
	for e, ok := errors.AsType[*Error](err); ok; e, ok = errors.AsType[*Error](e.err) {
		if matches(e) {
			return *e
		}
	}
	return Error{}
}
