// Package cloud holds what the plugins for network services share: retries,
// a cache of key look-ups, and checks on what goes to a service and comes back.
package cloud

import (
	"cmp"
	"crypto/tls"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/interceptor"
)

const (
	maxLine = 400
	// ProxyHint is for an answer that the service itself would not give.
	ProxyHint = "check the endpoint and any proxy on the way to it"
)

var identityPattern = regexp.MustCompile(`^[A-Za-z0-9._@-]+$`)

// CheckIdentity returns an error unless a key's name can be made of identity.
func CheckIdentity(identity string) error {
	if !identityPattern.MatchString(identity) {
		return Invalid("%q is not an identity", Line(identity)).
			WithHint("use only ASCII letters, digits, '.', '_', '-' and '@'")
	}
	return nil
}

// CheckURL returns an error unless value is a bare HTTP or HTTPS address. The
// error does not repeat the value, which may hold a password.
func CheckURL(setting, value string) error {
	u, err := url.Parse(value)
	if err != nil || (u.Scheme != "https" && u.Scheme != "http") || u.Host == "" ||
		u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return Invalid("%s must be an https or http URL without a user or a query", setting).
			WithHint(`write it as "https://host:port"`)
	}
	return nil
}

// InSetting marks err as the fault of a setting. It returns nil if err is nil.
func InSetting(name string, err error) error {
	if err == nil {
		return nil
	}
	return interceptor.Errorf(interceptor.KindOf(err), "%w", err).WithSetting(name)
}

// ParseKeys reads the setting "keys", which has an entry for each identity that it lists.
func ParseKeys[S any](keys map[string]string, parse func(identity, entry string) (S, error)) (map[string]S, error) {
	listed := map[string]S{}
	for _, identity := range slices.Sorted(maps.Keys(keys)) {
		parsed, err := parse(identity, keys[identity])
		if err := cmp.Or(CheckIdentity(identity), err); err != nil {
			return nil, InSetting("keys."+identity, err)
		}
		listed[identity] = parsed
	}
	return listed, nil
}

// Invalid returns an error of that kind.
func Invalid(format string, args ...any) *interceptor.Error {
	return interceptor.Errorf(interceptor.Invalid, format, args...)
}

// Unsupported returns an error of that kind.
func Unsupported(format string, args ...any) *interceptor.Error {
	return interceptor.Errorf(interceptor.Unsupported, format, args...)
}

// Unavailable returns an error of that kind.
func Unavailable(format string, args ...any) *interceptor.Error {
	return interceptor.Errorf(interceptor.Unavailable, format, args...)
}

// Line makes a service's text fit for an error: short, printable and one line.
func Line(text string) string {
	return interceptor.Excerpt(strings.Join(strings.Fields(text), " "), maxLine)
}

// NoAnswer describes a request that got no answer that could be read. The hint
// is for a server whose certificate is not trusted.
func NoAnswer(doing string, err error, trustHint string) error {
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return Invalid("%s: %w", doing, oneLine{err}).WithHint("%s", trustHint)
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return Invalid("%s: %w", doing, err).
			WithHint("check the address's scheme and port")
	}
	return Unavailable("%s: %w", doing, oneLine{err}).
		WithHint("check that the service is up and reachable, or raise the plugin's timeout")
}

type oneLine struct{ error }

func (e oneLine) Error() string { return Line(e.error.Error()) }
func (e oneLine) Unwrap() error { return e.error }
