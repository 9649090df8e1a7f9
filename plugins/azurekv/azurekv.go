// Package azurekv is the interceptor for keys in Azure Key Vault and Managed HSM.
//
// An identity's key is the one that the setting "keys" names, or else the one
// named after the identity. A key has versions, each a key pair. The one that
// signs is always the pinned one, so a rotation in Azure changes nothing until
// it is adopted with "sealhost key rotate".
package azurekv

import (
	"context"
	"net/http"
	"strconv"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/security/keyvault/azkeys"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

// An Interceptor signs with one vault. It must be configured before use.
type Interceptor struct {
	vault    *vault
	client   *cloud.Lazy[azkeys.Client]
	versions *cloud.Versions[detail]
}

// New returns an interceptor that is not yet configured.
func New() *Interceptor { return &Interceptor{} }

// Configure implements [interceptor.Configurer].
func (p *Interceptor) Configure(_ context.Context, req *interceptor.ConfigureRequest) error {
	var s settings
	if err := req.Decode(&s); err != nil {
		return err
	}
	v, err := newVault(s)
	if err != nil {
		return err
	}
	p.vault = v
	p.client = cloud.NewLazy(v.newClient, describe, errCredentials, errNoCredentials)
	p.versions = cloud.NewVersions(cloud.VersionSource[detail]{Current: p.currentVersion, All: p.allVersions})
	return nil
}

// CanSign reports whether the identity is listed under "keys" or has a key.
func (p *Interceptor) CanSign(ctx context.Context, req *interceptor.Request) (bool, error) {
	if _, listed := p.vault.listed[req.Identity]; listed {
		return true, nil
	}
	return p.versions.Has(ctx, req.Identity)
}

// CanVerify is [Interceptor.CanSign] if "verify" is set, and else false.
func (p *Interceptor) CanVerify(ctx context.Context, req *interceptor.Request) (bool, error) {
	if !p.vault.verify {
		return false, nil
	}
	return p.CanSign(ctx, req)
}

// PublicKey implements [interceptor.PublicKeyer]. It always asks the vault, and
// returns the latest version unless the settings name one.
func (p *Interceptor) PublicKey(ctx context.Context, req *interceptor.KeyRequest) (*interceptor.PublicKey, error) {
	v, err := p.versions.Current(ctx, req.Identity)
	if err != nil {
		return nil, err
	}
	return v.Describe(), nil
}

// Sign implements [interceptor.Interceptor]. The proof has the version's URL and
// the request's ID.
func (p *Interceptor) Sign(ctx context.Context, req *interceptor.SignRequest) (*interceptor.Signature, error) {
	v, err := p.versions.Pinned(ctx, req.Identity, req.KeyID)
	if err != nil {
		return nil, err
	}
	s, digest, err := prepare(v, req.Algorithm, req.Payload)
	if err != nil {
		return nil, err
	}
	var raw *http.Response
	answer, err := cloud.Call(ctx, p.client, "signing with "+v.Name,
		func(c *azkeys.Client) (azkeys.SignResponse, error) {
			parameters := azkeys.SignParameters{Algorithm: &s.name, Value: digest}
			return c.Sign(policy.WithCaptureResponse(ctx, &raw), v.Detail.name, v.Detail.version, parameters, nil)
		})
	if err != nil {
		p.versions.Doubt(req.Identity, v, err)
		return nil, err
	}
	signature, ok := fromService(v.Public, answer.Result)
	if !ok || !v.Detail.covers(parseID(answer.KID)) {
		return nil, strangeAnswer("signature by " + v.Name)
	}
	proof := interceptor.Proof{
		"key_version": v.Name,
		"key_type":    string(v.Detail.keyType),
		"exportable":  strconv.FormatBool(v.Detail.exportable),
	}
	if id := requestID(raw); id != "" {
		proof["request_id"] = id
	}
	return &interceptor.Signature{Bytes: signature, Algorithm: req.Algorithm, Proof: proof}, nil
}

// Verify implements [interceptor.Interceptor] by asking the vault.
func (p *Interceptor) Verify(ctx context.Context, req *interceptor.VerifyRequest) (bool, error) {
	v, err := p.versions.Pinned(ctx, req.Identity, req.KeyID)
	if err != nil {
		return false, err
	}
	s, digest, err := prepare(v, req.Algorithm, req.Payload)
	if err != nil {
		return false, err
	}
	signature, ok := toService(v.Public, req.Signature)
	if !ok {
		return false, nil
	}
	answer, err := cloud.Call(ctx, p.client, "verifying with "+v.Name,
		func(c *azkeys.Client) (azkeys.VerifyResponse, error) {
			parameters := azkeys.VerifyParameters{Algorithm: &s.name, Digest: digest, Signature: signature}
			return c.Verify(ctx, v.Detail.name, v.Detail.version, parameters, nil)
		})
	if err != nil {
		p.versions.Doubt(req.Identity, v, err)
		return false, err
	}
	if answer.Value == nil {
		return false, strangeAnswer("verdict by " + v.Name)
	}
	return *answer.Value, nil
}
