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
	settings settings
	listed   map[string]selector
	client   *cloud.Lazy[kms.KeyManagementClient]
	versions *cloud.Versions[detail]
}

// New returns an interceptor that is not yet configured.
func New() *Interceptor { return &Interceptor{} }

// Configure implements [interceptor.Configurer].
func (p *Interceptor) Configure(_ context.Context, req *interceptor.ConfigureRequest) error {
	if err := req.Decode(&p.settings); err != nil {
		return err
	}
	if err := p.settings.check(); err != nil {
		return err
	}
	listed, err := p.settings.selectors()
	if err != nil {
		return err
	}
	p.listed = listed
	p.client = cloud.NewLazy(p.settings.newClient, describe, errCredentials)
	p.versions = cloud.NewVersions(cloud.VersionSource[detail]{Current: p.currentVersion, All: p.allVersions})
	return nil
}

// CanSign reports whether the identity is listed under "keys" or has a key.
func (p *Interceptor) CanSign(ctx context.Context, req *interceptor.Request) (bool, error) {
	if _, listed := p.listed[req.Identity]; listed {
		return true, nil
	}
	return p.versions.Has(ctx, req.Identity)
}

// CanVerify is always false, since Cloud KMS does not verify signatures.
func (p *Interceptor) CanVerify(context.Context, *interceptor.Request) (bool, error) {
	return false, nil
}

// Verify gives no verdict. The host verifies with the pinned key.
func (p *Interceptor) Verify(context.Context, *interceptor.VerifyRequest) (bool, error) {
	return false, interceptor.Errorf(interceptor.Unsupported, "Cloud KMS does not verify signatures").
		WithHint("verify with the pinned public key")
}

// PublicKey implements [interceptor.PublicKeyer]. It always asks Cloud KMS, and
// returns the newest enabled version unless the settings name one.
func (p *Interceptor) PublicKey(ctx context.Context, req *interceptor.KeyRequest) (*interceptor.PublicKey, error) {
	v, err := p.versions.Current(ctx, req.Identity)
	if err != nil {
		return nil, err
	}
	return v.Describe(), nil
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
