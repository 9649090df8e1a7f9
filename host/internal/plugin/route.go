package plugin

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sealhost/sealhost/host/internal/plugin/supervisor"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/rpc"
)

// A Route is an interceptor and the identities that it is asked about.
type Route struct {
	Name string
	// Patterns is empty if it is asked about all.
	Patterns []string
	Opaque   interceptor.Algorithm
	// Fallback marks the route that signs when no pattern covers an identity.
	Fallback bool
	Impl     interceptor.Interceptor

	// The rest is set for a plugin only. Bundled is its name, if it is one of ours.
	Process *supervisor.Plugin
	Bundled string
	Start   rpc.Options
	locate  func(setting string) string
	// admit, if set, decides whether an identity may get a key here.
	admit func(identity string) error
}

// IsPEM reports whether the route's keys are in files or in the environment.
func (r *Route) IsPEM() bool { return r.Bundled == pemPlugin }

// MayVeto reports whether the route could be a policy. The bundled plugins only
// hold keys, so one that is not needed for a signature cannot stop it.
func (r *Route) MayVeto() bool { return r.Bundled == "" }

// CheckNewKey returns an error if the identity may get no key in this route.
func (r *Route) CheckNewKey(identity string) error {
	if r.admit == nil {
		return nil
	}
	return r.admit(identity)
}

// HasOpaque reports whether the route is configured with this opaque algorithm.
func (r *Route) HasOpaque(algorithm interceptor.Algorithm) bool {
	return r.Opaque != "" && strings.EqualFold(string(r.Opaque), string(algorithm))
}

// Wrap says which interceptor err came from, and which line of the
// configuration if it is about a setting.
func (r *Route) Wrap(err error) error {
	if err == nil {
		return nil
	}
	if setting := interceptor.SettingOf(err); setting != "" && r.locate != nil {
		if at := r.locate(setting); at != "" {
			return fmt.Errorf("%s: interceptor %s: %w", at, r.Name, err)
		}
	}
	return fmt.Errorf("interceptor %s: %w", r.Name, err)
}

// SignIfCan asks CanSign, and Sign if that says yes: in one message if the plugin
// can. With yes, the other results are those of Sign.
func (r *Route) SignIfCan(
	ctx context.Context, req *interceptor.SignRequest,
) (yes bool, sig *interceptor.Signature, err error) {
	if r.Process != nil {
		yes, sig, err = r.Process.SignIfCan(ctx, req)
		if !errors.Is(err, interceptor.ErrNotImplemented) {
			return yes, sig, err
		}
	}
	if yes, err = r.Impl.CanSign(ctx, &req.Request); !yes || err != nil {
		return false, nil, err
	}
	sig, err = r.Impl.Sign(ctx, req)
	return true, sig, err
}

// PublicKey asks for the key that the interceptor has for an identity.
func (r *Route) PublicKey(ctx context.Context, identity string) (*interceptor.PublicKey, error) {
	impl, ok := r.Impl.(interceptor.PublicKeyer)
	if !ok {
		return nil, interceptor.ErrNotImplemented
	}
	key, err := impl.PublicKey(ctx, &interceptor.KeyRequest{Identity: identity})
	if err == nil && key == nil {
		err = errNoKey
	}
	return key, r.Wrap(err)
}

var errNoKey = errors.New("it answered with neither a key nor an error")
