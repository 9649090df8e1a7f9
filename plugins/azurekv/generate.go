package azurekv

import (
	"cmp"
	"context"
	"errors"
	"math/big"
	"slices"

	"github.com/Azure/azure-sdk-for-go/sdk/security/keyvault/azkeys"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

var rsaSizes = []int{2048, 3072, 4096}

// GenerateKey implements [interceptor.KeyGenerator]. It makes a key, or a new
// version for a rotation, that can only sign and verify. Older versions stay
// enabled.
func (p *Interceptor) GenerateKey(
	ctx context.Context, req *interceptor.GenerateRequest,
) (*interceptor.PublicKey, error) {
	if err := cmp.Or(checkAlgorithm(req.Algorithm), checkRSABits(req)); err != nil {
		return nil, err
	}
	s, err := p.vault.selector(req.Identity)
	if err != nil {
		return nil, err
	}
	if s.version != "" {
		return nil, cloud.TiedToVersion(req.Identity, p.vault.id(s))
	}
	old, err := p.predecessor(ctx, req, s)
	if err != nil {
		return nil, err
	}
	create := func() (azkeys.CreateKeyResponse, error) {
		return cloud.CallOnce(ctx, p.client, "creating "+p.vault.id(s),
			func(c *azkeys.Client) (azkeys.CreateKeyResponse, error) {
				return c.CreateKey(ctx, s.name, p.vault.keyParameters(req, old), nil)
			})
	}
	answer, err := create()
	// A vault of the Standard tier has no HSM, so the disabled version was in none.
	api, _ := errors.AsType[apiError](err)
	if api.Code == "BadParameter" && !p.vault.hsm && old.Key != nil && old.Key.KID == nil {
		old.Key = nil
		answer, err = create()
	}
	if err != nil {
		return nil, p.describeRefusedKey(req, s, err)
	}
	v, err := p.vault.newVersion(s, answer.KeyBundle)
	if err != nil {
		return nil, cloud.MayExist(req, err)
	}
	if req.Algorithm.Check(v.Public) != nil {
		return nil, strangeAnswer("key for " + string(req.Algorithm))
	}
	p.versions.Add(req.Identity, v)
	info := v.Describe()
	info.Algorithm = req.Algorithm
	return info, nil
}

func checkRSABits(req *interceptor.GenerateRequest) error {
	switch {
	case req.RSABits == 0:
		return nil
	case !req.Algorithm.IsRSA():
		return cloud.Invalid("a key for %s has no RSA size", req.Algorithm).WithHint("leave the size out")
	case !slices.Contains(rsaSizes, req.RSABits):
		return cloud.Unsupported("Azure Key Vault has no RSA key of %d bits", req.RSABits).
			WithHint("use one of the sizes %v", rsaSizes)
	}
	return nil
}

// predecessor returns the latest version for a rotation. For a first key it
// checks that the name is free, since the vault would just add a version.
func (p *Interceptor) predecessor(
	ctx context.Context, req *interceptor.GenerateRequest, s selector,
) (azkeys.KeyBundle, error) {
	old, err := p.fetch(ctx, req.Identity, s)
	switch {
	case req.Rotate && cloud.IsUnusable(err):
		// The vault tells only the tags of a disabled version. It may have been in an HSM.
		old = azkeys.KeyBundle{Key: &azkeys.JSONWebKey{Kty: new(azkeys.KeyTypeECHSM)}}
		all, err := p.listAll(ctx, s)
		if len(all) > 0 {
			old.Tags = all[0].Tags
		}
		return old, err
	case req.Rotate:
		return old, err
	case err == nil || cloud.IsUnusable(err):
		return azkeys.KeyBundle{}, cloud.KeyExists(req.Identity, p.vault.id(s))
	case interceptor.KindOf(err) == interceptor.NotFound:
		return azkeys.KeyBundle{}, nil
	}
	return azkeys.KeyBundle{}, err
}

// keyParameters describes a new version. It keeps the tags and the RSA size of
// the old one, and is in an HSM if that was.
func (v *vault) keyParameters(req *interceptor.GenerateRequest, old azkeys.KeyBundle) azkeys.CreateKeyParameters {
	oldKey := valueOf(old.Key)
	ec, rsa := azkeys.KeyTypeEC, azkeys.KeyTypeRSA
	if v.hsm || inHSM(valueOf(oldKey.Kty)) {
		ec, rsa = azkeys.KeyTypeECHSM, azkeys.KeyTypeRSAHSM
	}
	parameters := azkeys.CreateKeyParameters{
		KeyOps: []*azkeys.KeyOperation{new(azkeys.KeyOperationSign), new(azkeys.KeyOperationVerify)},
		Tags:   old.Tags,
	}
	if curve, ok := newCurves[req.Algorithm]; ok {
		parameters.Kty, parameters.Curve = &ec, &curve
		return parameters
	}
	oldBits := new(big.Int).SetBytes(oldKey.N).BitLen()
	if !slices.Contains(rsaSizes, oldBits) {
		oldBits = interceptor.DefaultRSABits
	}
	parameters.Kty, parameters.KeySize = &rsa, new(int32(cmp.Or(req.RSABits, oldBits)))
	return parameters
}

func (p *Interceptor) describeRefusedKey(req *interceptor.GenerateRequest, s selector, err error) error {
	api, _ := errors.AsType[apiError](err)
	switch {
	case api.isAboutDeletedKey():
		return cloud.Invalid("the name of %s still belongs to a deleted key", p.vault.id(s)).
			WithHint("bring it back with az keyvault key recover, free the name with az keyvault key purge, "+
				"or give %q another name under keys", req.Identity)
	case api.Code == "BadParameter" && p.vault.hsm:
		return cloud.Unsupported("%w", err).
			WithHint("keys in an HSM need the Premium tier or a Managed HSM")
	}
	return cloud.MayExist(req, err)
}
