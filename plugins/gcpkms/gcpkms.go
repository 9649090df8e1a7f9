// Package gcpkms is the interceptor for keys in Google Cloud KMS.
//
// An identity's key is the one that the setting "keys" names, or else the one
// named after the identity in the key ring. A key has versions, each a key pair.
// The one that signs is always the pinned one, so a new version changes nothing
// until it is adopted with "sealhost key rotate".
package gcpkms

import (
	"context"

	kms "cloud.google.com/go/kms/apiv1"
	"cloud.google.com/go/kms/apiv1/kmspb"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

// An Interceptor signs with Cloud KMS. It must be configured before use.
type Interceptor struct {
	cloud.Claimer
	settings settings
	listed   map[string]selector
	client   *cloud.Lazy[kms.KeyManagementClient]
	versions *cloud.Versions[listing, detail]
}

// New returns an interceptor that is not yet configured.
func New() *Interceptor { return &Interceptor{} }

// Configure implements [interceptor.Configurer].
func (p *Interceptor) Configure(_ context.Context, req *interceptor.ConfigureRequest) (err error) {
	if err := req.Decode(&p.settings); err != nil {
		return err
	}
	if err := p.settings.check(); err != nil {
		return err
	}
	p.client = &cloud.Lazy[kms.KeyManagementClient]{Open: p.settings.newClient, Describe: describe}
	p.versions = cloud.NewVersions(cloud.Source[listing, detail]{Current: p.current, Enabled: p.enabled, Read: p.read})
	p.Claimer = cloud.Claimer{Listed: p.settings.Keys, Has: p.versions.Has} // Cloud KMS does not verify signatures
	p.listed, err = cloud.ParseKeys(p.settings.Keys, p.settings.parseSelector)
	return err
}

// Verify gives no verdict. The host verifies with the pinned key.
func (p *Interceptor) Verify(context.Context, *interceptor.VerifyRequest) (bool, error) {
	return false, cloud.Unsupported("Cloud KMS does not verify signatures").
		WithHint("verify with the pinned public key")
}

// PublicKey implements [interceptor.PublicKeyer]. It always asks Cloud KMS, and
// returns the newest enabled version unless the settings name one.
func (p *Interceptor) PublicKey(ctx context.Context, req *interceptor.KeyRequest) (*interceptor.PublicKey, error) {
	return p.versions.Current(ctx, req.Identity)
}

// Sign implements [interceptor.Interceptor]. The proof has the version's name,
// which is the resourceName in Cloud Audit Logs, and its protection level.
func (p *Interceptor) Sign(ctx context.Context, req *interceptor.SignRequest) (*interceptor.Signature, error) {
	v, err := p.versions.Pinned(ctx, req.Identity, req.KeyID)
	if err != nil {
		return nil, err
	}
	request, err := signRequest(v, req.Algorithm, req.Payload)
	if err != nil {
		return nil, err
	}
	answer, err := cloud.Call(ctx, p.client, "signing with "+v.Name,
		func(c *kms.KeyManagementClient) (*kmspb.AsymmetricSignResponse, error) {
			answer, err := c.AsymmetricSign(ctx, request)
			if err != nil {
				return nil, err
			}
			return answer, checkSignature(request, answer)
		})
	if err != nil {
		p.versions.Doubt(req.Identity, v, err)
		return nil, err
	}
	if err := p.settings.checkProtection(v.Name, answer.GetProtectionLevel()); err != nil {
		return nil, err
	}
	proof := interceptor.Proof{"key_version": v.Name, "protection_level": answer.GetProtectionLevel().String()}
	return &interceptor.Signature{Bytes: answer.GetSignature(), Algorithm: req.Algorithm, Proof: proof}, nil
}
