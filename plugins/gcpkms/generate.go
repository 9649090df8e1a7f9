package gcpkms

import (
	"context"

	kms "cloud.google.com/go/kms/apiv1"
	"cloud.google.com/go/kms/apiv1/kmspb"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

// GenerateKey implements [interceptor.KeyGenerator]. It makes a key, or a new
// version for a rotation, and waits until that is generated. Older versions stay
// enabled.
func (p *Interceptor) GenerateKey(
	ctx context.Context, req *interceptor.GenerateRequest,
) (*interceptor.PublicKey, error) {
	wanted, err := schemeFor(req.Algorithm, req.RSABits)
	if err != nil {
		return nil, err
	}
	s, err := p.selector(req.Identity)
	if err != nil {
		return nil, err
	}
	if s.version != "" {
		return nil, cloud.TiedToVersion(req.Identity, s.versionName(s.version))
	}
	create := p.createKey
	if req.Rotate {
		create = p.createVersion
	}
	made, err := create(ctx, req, s, wanted)
	if err != nil {
		return nil, err
	}
	v, err := p.readWhenGenerated(ctx, req.Identity, made)
	if err != nil {
		return nil, interceptor.Errorf(interceptor.KindOf(err), "the new version was made, but: %w", err).
			WithHint("once it is enabled, adopt it with: %s", cloud.AdoptCommand(req))
	}
	if v.Info.Algorithm != req.Algorithm {
		return nil, cloud.Invalid("%s was made for %s, since the key was changed meanwhile", v.Name, v.Info.Algorithm).
			WithHint("disable that version, and try again")
	}
	p.versions.Add(req.Identity, v)
	return v.Describe(), nil
}

// createKey makes a key with its first version. Cloud KMS refuses a name that is taken.
func (p *Interceptor) createKey(
	ctx context.Context, req *interceptor.GenerateRequest, s selector, wanted scheme,
) (listing, error) {
	template := &kmspb.CryptoKeyVersionTemplate{Algorithm: wanted.name, ProtectionLevel: kmspb.ProtectionLevel_SOFTWARE}
	if p.settings.HSM {
		template.ProtectionLevel = kmspb.ProtectionLevel_HSM
	}
	_, err := cloud.CallOnce(ctx, p.client, "creating "+s.keyName(),
		func(c *kms.KeyManagementClient) (*kmspb.CryptoKey, error) {
			return c.CreateCryptoKey(ctx, &kmspb.CreateCryptoKeyRequest{
				Parent: s.ring, CryptoKeyId: s.id,
				CryptoKey: &kmspb.CryptoKey{Purpose: kmspb.CryptoKey_ASYMMETRIC_SIGN, VersionTemplate: template},
			})
		})
	switch {
	case err == nil:
		return listing{name: s.versionName("1"), algorithm: wanted.name}, nil
	case statusOf(err) == "ALREADY_EXISTS":
		return listing{}, cloud.KeyExists(req.Identity, s.keyName())
	case statusOf(err) == "NOT_FOUND":
		return listing{}, interceptor.Errorf(interceptor.NotFound, "no key ring %s", s.ring).
			WithHint("check its name, or make it with: gcloud kms keyrings create")
	case statusOf(err) == "INVALID_ARGUMENT" && p.settings.HSM:
		return listing{}, cloud.Unsupported("%w", err).
			WithHint("Cloud HSM lacks some algorithms and locations; try --algorithm %s", interceptor.ECDSAP256)
	}
	return listing{}, cloud.MayExist(req, err)
}

// createVersion adds a version to a key. It takes its algorithm from the key's
// template, so that is changed first if need be.
func (p *Interceptor) createVersion(
	ctx context.Context, req *interceptor.GenerateRequest, s selector, wanted scheme,
) (listing, error) {
	name := s.keyName()
	key, err := cloud.Call(ctx, p.client, "reading "+name, func(c *kms.KeyManagementClient) (*kmspb.CryptoKey, error) {
		return c.GetCryptoKey(ctx, &kmspb.GetCryptoKeyRequest{Name: name})
	})
	if err != nil {
		return listing{}, err
	}
	if key.GetPurpose() != kmspb.CryptoKey_ASYMMETRIC_SIGN {
		return listing{}, cloud.Unsupported("%s is for %s, not for signing", name, key.GetPurpose()).
			WithHint("use a key whose purpose is ASYMMETRIC_SIGN")
	}
	if err := p.settings.checkProtection(name, key.GetVersionTemplate().GetProtectionLevel()); err != nil {
		return listing{}, err
	}
	if !serves(key.GetVersionTemplate(), req) {
		if err := p.changeTemplate(ctx, name, wanted); err != nil {
			return listing{}, err
		}
	}
	made, err := cloud.CallOnce(ctx, p.client, "adding a version to "+name,
		func(c *kms.KeyManagementClient) (listing, error) {
			v, err := c.CreateCryptoKeyVersion(ctx,
				&kmspb.CreateCryptoKeyVersionRequest{Parent: name, CryptoKeyVersion: &kmspb.CryptoKeyVersion{}})
			if err != nil {
				return listing{}, err
			}
			return newListing(s, v)
		})
	return made, cloud.MayExist(req, err)
}

// serves reports whether a version made from the template is what req asks for.
func serves(template *kmspb.CryptoKeyVersionTemplate, req *interceptor.GenerateRequest) bool {
	s, err := schemeNamed("the template", template.GetAlgorithm())
	return err == nil && s.algorithm == req.Algorithm && (req.RSABits == 0 || req.RSABits == s.rsaBits)
}

func (p *Interceptor) changeTemplate(ctx context.Context, name string, wanted scheme) error {
	template := &kmspb.CryptoKeyVersionTemplate{Algorithm: wanted.name}
	_, err := cloud.Call(ctx, p.client, "changing the algorithm of "+name,
		func(c *kms.KeyManagementClient) (*kmspb.CryptoKey, error) {
			return c.UpdateCryptoKey(ctx, &kmspb.UpdateCryptoKeyRequest{
				CryptoKey:  &kmspb.CryptoKey{Name: name, VersionTemplate: template},
				UpdateMask: &fieldmaskpb.FieldMask{Paths: []string{"version_template.algorithm"}},
			})
		})
	return err
}
