package azurekv

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/rsa"
	"fmt"
	"math/big"
	"slices"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/security/keyvault/azkeys"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/ecsig"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

type version = cloud.Version[detail]

type detail struct {
	selector
	keyType    azkeys.KeyType
	exportable bool
}

// valueOf reads a member that an answer may lack.
func valueOf[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}

func inHSM(keyType azkeys.KeyType) bool {
	return keyType == azkeys.KeyTypeECHSM || keyType == azkeys.KeyTypeRSAHSM
}

func isDisabled(attributes *azkeys.KeyAttributes) bool {
	return attributes != nil && attributes.Enabled != nil && !*attributes.Enabled
}

// fetch reads the version that s names, or else the latest.
func (p *Interceptor) fetch(ctx context.Context, identity string, s selector) (azkeys.KeyBundle, error) {
	answer, err := cloud.Call(ctx, p.client, "reading "+p.vault.id(s),
		func(c *azkeys.Client) (azkeys.GetKeyResponse, error) {
			return c.GetKey(ctx, s.name, s.version, nil)
		})
	if interceptor.KindOf(err) == interceptor.NotFound {
		return azkeys.KeyBundle{}, interceptor.Errorf(interceptor.NotFound, "no key %s", p.vault.id(s)).
			WithHint("check the name, recover the key if it was deleted, or run: sealhost key generate %s", identity)
	}
	return answer.KeyBundle, err
}

func (p *Interceptor) read(ctx context.Context, identity string, s selector) (*version, error) {
	bundle, err := p.fetch(ctx, identity, s)
	if err != nil {
		return nil, err
	}
	return p.vault.newVersion(s, bundle)
}

func (p *Interceptor) current(ctx context.Context, identity string) (*version, error) {
	s, err := p.vault.selector(identity)
	if err != nil {
		return nil, err
	}
	return p.read(ctx, identity, s)
}

// list returns the enabled versions that the settings allow, the newest first.
func (p *Interceptor) list(ctx context.Context, identity string) ([]selector, error) {
	s, err := p.vault.selector(identity)
	if err != nil {
		return nil, err
	}
	if s.version != "" {
		return []selector{s}, nil
	}
	all, err := p.listAll(ctx, s)
	var enabled []selector
	for _, v := range all {
		if !isDisabled(v.Attributes) {
			enabled = append(enabled, parseID(v.KID))
		}
	}
	return enabled, err
}

// listAll returns a key's versions, the newest first.
func (p *Interceptor) listAll(ctx context.Context, s selector) ([]*azkeys.KeyProperties, error) {
	doing := "looking among the older versions of " + p.vault.id(s)
	all, err := cloud.Call(ctx, p.client, doing, func(c *azkeys.Client) (all []*azkeys.KeyProperties, _ error) {
		for pager := c.NewListKeyPropertiesVersionsPager(s.name, nil); pager.More(); {
			page, err := pager.NextPage(ctx)
			if err != nil {
				return nil, err
			}
			all = append(all, page.Value...)
		}
		return all, nil
	})
	if err != nil {
		return nil, err
	}
	all = slices.DeleteFunc(all, func(v *azkeys.KeyProperties) bool {
		return v == nil || !s.covers(parseID(v.KID))
	})
	created := func(v *azkeys.KeyProperties) time.Time { return valueOf(valueOf(v.Attributes).Created) }
	slices.SortStableFunc(all, func(a, b *azkeys.KeyProperties) int { return created(b).Compare(created(a)) })
	return all, nil
}

// newVersion reads the vault's answer about the key or version that asked names.
// Dates of validity are left to the vault, whose clock decides.
func (v *vault) newVersion(asked selector, bundle azkeys.KeyBundle) (*version, error) {
	key := valueOf(bundle.Key)
	d := detail{
		selector: parseID(key.KID), keyType: valueOf(key.Kty),
		exportable: valueOf(valueOf(bundle.Attributes).Exportable),
	}
	if !asked.covers(d.selector) {
		return nil, strangeAnswer("version of " + v.id(asked))
	}
	name := v.id(d.selector)
	public, err := publicKey(key)
	if err != nil {
		return nil, cloud.Unusable(cloud.Unsupported("%s %w", name, err).
			WithHint("use an RSA key, or an EC key on P-256, P-384 or P-521"))
	}
	if err := v.checkUse(name, bundle); err != nil {
		return nil, cloud.Unusable(err)
	}
	made, err := cloud.NewVersion(name, public, d)
	if err != nil {
		return nil, cloud.Unusable(err)
	}
	return made, nil
}

func (v *vault) checkUse(name string, bundle azkeys.KeyBundle) error {
	signs := func(operation *azkeys.KeyOperation) bool { return valueOf(operation) == azkeys.KeyOperationSign }
	switch {
	case isDisabled(bundle.Attributes):
		return cloud.Invalid("%s is disabled", name).WithHint(stateHint)
	case !slices.ContainsFunc(bundle.Key.KeyOps, signs):
		return cloud.Unsupported("%s is not for signing", name).
			WithHint("add sign to its permitted operations")
	case v.hsm && !inHSM(valueOf(bundle.Key.Kty)):
		return cloud.Invalid("%s is a software key, and the settings demand an HSM", name).
			WithHint("rotate to a new version with --generate, or remove hsm = true")
	}
	return nil
}

// publicKey reads a JSON Web Key. Its numbers may have leading zeros or lack them.
func publicKey(key azkeys.JSONWebKey) (crypto.PublicKey, error) {
	number := func(b []byte) *big.Int { return new(big.Int).SetBytes(b) }
	switch keyType := valueOf(key.Kty); keyType {
	case azkeys.KeyTypeRSA, azkeys.KeyTypeRSAHSM:
		exponent := number(key.E)
		if exponent.BitLen() < 2 || exponent.BitLen() > 31 {
			return nil, fmt.Errorf("has an RSA exponent of %d bits", exponent.BitLen())
		}
		return &rsa.PublicKey{N: number(key.N), E: int(exponent.Int64())}, nil
	case azkeys.KeyTypeEC, azkeys.KeyTypeECHSM:
		curveName := cloud.Line(string(valueOf(key.Crv)))
		curve, ok := curves[valueOf(key.Crv)]
		if !ok {
			return nil, fmt.Errorf("is on the curve %s", curveName)
		}
		point, _ := ecsig.Join(curve, number(key.X), number(key.Y)) // an empty point is refused next
		public, err := ecdsa.ParseUncompressedPublicKey(curve, append([]byte{4}, point...))
		if err != nil {
			return nil, fmt.Errorf("is no point on %s", curveName)
		}
		return public, nil
	default:
		return nil, fmt.Errorf("is of type %s", cloud.Line(string(keyType)))
	}
}
