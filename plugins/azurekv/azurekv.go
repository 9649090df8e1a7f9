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
	cloud.Claimer
	vault    *vault
	client   *cloud.Lazy[azkeys.Client]
	versions *cloud.Versions[selector, detail]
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
	p.client = &cloud.Lazy[azkeys.Client]{Open: v.newClient, Describe: describe}
	p.versions = cloud.NewVersions(cloud.Source[selector, detail]{Current: p.current, Enabled: p.list, Read: p.read})
	p.Claimer = cloud.Claimer{Listed: s.Keys, Verifies: s.Verify, Has: p.versions.Has}
	return nil
}

// PublicKey implements [interceptor.PublicKeyer]. It always asks the vault, and
// returns the latest version unless the settings name one.
func (p *Interceptor) PublicKey(ctx context.Context, req *interceptor.KeyRequest) (*interceptor.PublicKey, error) {
	return p.versions.Current(ctx, req.Identity)
}

// Sign implements [interceptor.Interceptor]. The proof has the version's URL and
// the request's ID.
func (p *Interceptor) Sign(ctx context.Context, req *interceptor.SignRequest) (*interceptor.Signature, error) {
	v, err := p.versions.Pinned(ctx, req.Identity, req.KeyID)
	if err != nil {
		return nil, err
	}
	scheme, digest, err := prepare(v, req.Algorithm, req.Payload)
	if err != nil {
		return nil, err
	}
	var raw *http.Response
	answer, err := cloud.Call(ctx, p.client, "signing with "+v.Name,
		func(c *azkeys.Client) (azkeys.SignResponse, error) {
			parameters := azkeys.SignParameters{Algorithm: &scheme, Value: digest}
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
	scheme, digest, err := prepare(v, req.Algorithm, req.Payload)
	if err != nil {
		return false, err
	}
	signature, ok := toService(v.Public, req.Signature)
	if !ok {
		return false, nil
	}
	answer, err := cloud.Call(ctx, p.client, "verifying with "+v.Name,
		func(c *azkeys.Client) (azkeys.VerifyResponse, error) {
			parameters := azkeys.VerifyParameters{Algorithm: &scheme, Digest: digest, Signature: signature}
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
