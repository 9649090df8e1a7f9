package gcpkms

import (
	"cmp"
	"context"
	"crypto"
	"encoding/pem"
	"errors"
	"slices"
	"strconv"
	"strings"

	kms "cloud.google.com/go/kms/apiv1"
	"cloud.google.com/go/kms/apiv1/kmspb"
	"github.com/cloudflare/circl/sign/mldsa/mldsa65"
	"github.com/cloudflare/circl/sign/mldsa/mldsa87"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

type (
	version = cloud.Version[detail]
	detail  struct{ externalMu bool }
)

// A listing is what is known of a version before its public key is read. The
// algorithm of a version that the settings name is not known.
type listing struct {
	number    int
	name      string
	state     kmspb.CryptoKeyVersion_CryptoKeyVersionState
	algorithm kmspb.CryptoKeyVersion_CryptoKeyVersionAlgorithm
}

func newListing(s selector, v *kmspb.CryptoKeyVersion) (listing, error) {
	key, digits, _ := strings.Cut(v.GetName(), versionsPath)
	number, err := strconv.Atoi(digits)
	if err != nil || !sameResource(s.keyName(), key) {
		return listing{}, damagedError("the answer names no version of the key")
	}
	return listing{number, s.versionName(strconv.Itoa(number)), v.GetState(), v.GetAlgorithm()}, nil
}

// list returns the versions that the settings allow, the newest first. A version
// that they name is taken to be enabled, which spares the permission to list.
func (p *Interceptor) list(ctx context.Context, identity string) ([]listing, error) {
	s, err := p.selector(identity)
	if err != nil {
		return nil, err
	}
	if s.version != "" {
		return []listing{{name: s.versionName(s.version), state: kmspb.CryptoKeyVersion_ENABLED}}, nil
	}
	all, err := cloud.Call(ctx, p.client, "listing the versions of "+s.keyName(),
		func(c *kms.KeyManagementClient) (all []listing, _ error) {
			request := &kmspb.ListCryptoKeyVersionsRequest{Parent: s.keyName()}
			for v, err := range c.ListCryptoKeyVersions(ctx, request).All() {
				if err != nil {
					return nil, err
				}
				l, err := newListing(s, v)
				if err != nil {
					return nil, err
				}
				all = append(all, l)
			}
			return all, nil
		})
	if interceptor.KindOf(err) == interceptor.NotFound {
		return nil, interceptor.Errorf(interceptor.NotFound, "no Cloud KMS key %s", s.keyName()).
			WithHint("check the project, the location and the key ring, or run: sealhost key generate %s", identity)
	}
	if err != nil {
		return nil, err
	}
	if len(all) == 0 {
		return nil, cloud.Unusable(cloud.Invalid("%s has no version", s.keyName()).
			WithHint("add one with: gcloud kms keys versions create"))
	}
	slices.SortFunc(all, func(a, b listing) int { return cmp.Compare(b.number, a.number) })
	return all, nil
}

// current returns the newest enabled version, since a signing key has no
// primary one. It waits for a version to be generated only if none is enabled.
func (p *Interceptor) current(ctx context.Context, identity string) (*version, error) {
	all, err := p.list(ctx, identity)
	if err != nil {
		return nil, err
	}
	for _, state := range []kmspb.CryptoKeyVersion_CryptoKeyVersionState{
		kmspb.CryptoKeyVersion_ENABLED, kmspb.CryptoKeyVersion_PENDING_GENERATION,
	} {
		i := slices.IndexFunc(all, func(l listing) bool { return l.state == state })
		if i >= 0 {
			return p.readWhenGenerated(ctx, identity, all[i])
		}
	}
	return nil, cloud.Unusable(cloud.Invalid("%s is %s, and no other version is enabled", all[0].name, all[0].state).
		WithHint(stateHint))
}

func (p *Interceptor) enabled(ctx context.Context, identity string) ([]listing, error) {
	all, err := p.list(ctx, identity)
	return slices.DeleteFunc(all, func(l listing) bool { return l.state != kmspb.CryptoKeyVersion_ENABLED }), err
}

// readWhenGenerated is read, repeated for as long as the deadline allows while
// the version is being generated.
func (p *Interceptor) readWhenGenerated(ctx context.Context, identity string, l listing) (*version, error) {
	beingGenerated := func(err error) bool { return errors.Is(err, errBeingGenerated) }
	return cloud.While(ctx, beingGenerated, func() (*version, error) { return p.read(ctx, identity, l) })
}

// read fetches a version's public key.
func (p *Interceptor) read(ctx context.Context, _ string, l listing) (*version, error) {
	answer, err := p.fetchPublicKey(ctx, l)
	if err != nil {
		return nil, err
	}
	v, err := p.newVersion(l.name, answer)
	if err != nil {
		return nil, cloud.Unusable(err)
	}
	return v, nil
}

// fetchPublicKey asks for the format that suits the algorithm: Cloud KMS refuses
// the default one for ML-DSA, and that of NIST for all else.
func (p *Interceptor) fetchPublicKey(ctx context.Context, l listing) (*kmspb.PublicKey, error) {
	fetch := func(format kmspb.PublicKey_PublicKeyFormat) (*kmspb.PublicKey, error) {
		request := &kmspb.GetPublicKeyRequest{Name: l.name, PublicKeyFormat: format}
		return cloud.Call(ctx, p.client, "reading "+l.name, func(c *kms.KeyManagementClient) (*kmspb.PublicKey, error) {
			answer, err := c.GetPublicKey(ctx, request)
			if err != nil {
				return nil, err
			}
			return answer, checkPublicKey(request, answer)
		})
	}
	if l.algorithm == kmspb.CryptoKeyVersion_CRYPTO_KEY_VERSION_ALGORITHM_UNSPECIFIED {
		answer, err := fetch(kmspb.PublicKey_PUBLIC_KEY_FORMAT_UNSPECIFIED)
		if interceptor.KindOf(err) != interceptor.Invalid {
			return answer, err
		}
		answer, nistErr := fetch(kmspb.PublicKey_NIST_PQC)
		if interceptor.KindOf(nistErr) == interceptor.Invalid {
			return nil, err
		}
		return answer, nistErr
	}
	s, err := schemeNamed(l.name, l.algorithm)
	if err != nil {
		return nil, cloud.Unusable(err)
	}
	if s.isMLDSA() {
		return fetch(kmspb.PublicKey_NIST_PQC)
	}
	return fetch(kmspb.PublicKey_PUBLIC_KEY_FORMAT_UNSPECIFIED)
}

func (p *Interceptor) newVersion(name string, answer *kmspb.PublicKey) (*version, error) {
	s, err := schemeNamed(name, answer.GetAlgorithm())
	if err != nil {
		return nil, err
	}
	if err := p.settings.checkProtection(name, answer.GetProtectionLevel()); err != nil {
		return nil, err
	}
	public, err := parsePublicKey(s, answer)
	if err != nil || !s.suits(public) {
		return nil, cloud.Unavailable("the answer about %s holds no public key for %s", name, s.name).
			WithHint(cloud.ProxyHint)
	}
	v, err := cloud.NewVersion(name, public, detail{externalMu: s.externalMu})
	if err != nil {
		return nil, err
	}
	v.Info.Algorithm = s.algorithm
	if s.algorithm.IsRSA() {
		v.Info.Only = []interceptor.Algorithm{s.algorithm}
	}
	v.Info.MaxMessage = s.maxMessage(answer.GetProtectionLevel())
	return v, nil
}

func parsePublicKey(s scheme, answer *kmspb.PublicKey) (crypto.PublicKey, error) {
	switch s.algorithm {
	case interceptor.MLDSA65:
		return mldsa65.Scheme().UnmarshalBinaryPublicKey(answer.GetPublicKey().GetData())
	case interceptor.MLDSA87:
		return mldsa87.Scheme().UnmarshalBinaryPublicKey(answer.GetPublicKey().GetData())
	}
	block, _ := pem.Decode([]byte(answer.GetPem()))
	if block == nil {
		return nil, errors.New("no PEM block")
	}
	return interceptor.ParsePublicKey(block.Bytes)
}
