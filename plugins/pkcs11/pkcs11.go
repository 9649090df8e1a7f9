// Package pkcs11 is the interceptor for keys on PKCS#11 tokens: HSMs, smart
// cards and SoftHSM. Its settings are in docs/reference/settings.md.
package pkcs11

import (
	"context"
	"errors"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/pkcs11"
)

// An Interceptor signs with the key whose label is the identity, or with the
// one that its settings name for it.
type Interceptor struct {
	module *pkcs11.Module
	keys   map[string]pkcs11.URI
	// home is the token, if any, for identities that keys does not list.
	home   pkcs11.URI
	verify bool
}

// New returns an interceptor that must be configured before use.
func New() *Interceptor { return &Interceptor{} }

// CanSign reports whether the identity is listed or has a key on the token.
func (p *Interceptor) CanSign(ctx context.Context, req *interceptor.Request) (bool, error) {
	if _, listed := p.keys[req.Identity]; listed {
		return true, nil
	}
	u, err := p.locate(req.Identity)
	if errors.Is(err, pkcs11.ErrNoKey) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return p.module.Has(ctx, u)
}

// Sign signs on the token.
func (p *Interceptor) Sign(ctx context.Context, req *interceptor.SignRequest) (*interceptor.Signature, error) {
	u, err := p.locate(req.Identity)
	if err != nil {
		return nil, err
	}
	signature, err := p.module.Sign(ctx, u, req)
	return signature, p.hint(err, req.Identity)
}

// CanVerify is CanSign if the setting verify is true. Otherwise it is no, and
// needs neither the token nor its PIN.
func (p *Interceptor) CanVerify(ctx context.Context, req *interceptor.Request) (bool, error) {
	if !p.verify {
		return false, nil
	}
	return p.CanSign(ctx, req)
}

// Verify judges a signature by the key that the token has now.
func (p *Interceptor) Verify(ctx context.Context, req *interceptor.VerifyRequest) (bool, error) {
	u, err := p.locate(req.Identity)
	if err != nil {
		return false, err
	}
	return p.module.Verify(ctx, u, req)
}

// PublicKey returns the public half of the identity's key.
func (p *Interceptor) PublicKey(ctx context.Context, req *interceptor.KeyRequest) (*interceptor.PublicKey, error) {
	u, err := p.locate(req.Identity)
	if err != nil {
		return nil, err
	}
	public, err := p.module.PublicKey(ctx, u)
	return public, p.hint(err, req.Identity)
}

// GenerateKey makes the identity's key on the token.
func (p *Interceptor) GenerateKey(
	ctx context.Context, req *interceptor.GenerateRequest,
) (*interceptor.PublicKey, error) {
	u, err := p.locate(req.Identity)
	if err != nil {
		return nil, err
	}
	return p.module.Generate(ctx, u, req)
}

// Close logs out and unloads the module.
func (p *Interceptor) Close() error {
	if p.module == nil {
		return nil
	}
	return p.module.Close()
}

func (p *Interceptor) locate(identity string) (pkcs11.URI, error) {
	if p.module == nil {
		return pkcs11.URI{}, interceptor.Errorf(interceptor.Invalid, "the pkcs11 interceptor is not configured")
	}
	if u, listed := p.keys[identity]; listed {
		return u, nil
	}
	if p.home.Token == (pkcs11.Token{}) || identity == "" {
		return pkcs11.URI{}, interceptor.Errorf(interceptor.NotFound, "%w is listed for %q", pkcs11.ErrNoKey, identity).
			WithHint("add it to the setting keys, or set token to find keys by their label")
	}
	u := p.home
	u.Label = identity
	return u, nil
}

// hint puts the identity into the next step for a missing key. For a listed
// identity the module's own hint stays, which may be to correct the URI.
func (p *Interceptor) hint(err error, identity string) error {
	if _, listed := p.keys[identity]; listed || !errors.Is(err, pkcs11.ErrNoKey) {
		return err
	}
	return interceptor.Errorf(interceptor.NotFound, "%w", err).
		WithHint("run sealhost key generate %s, or give an existing key's URI in the setting keys", identity)
}
