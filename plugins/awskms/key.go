package awskms

import (
	"context"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/kms/types"
	"github.com/cloudflare/circl/sign"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

// maxRaw is the size of the largest message that KMS takes.
const maxRaw = 4096

// schemes has KMS's names for each algorithm, and for a new key of it.
var schemes = map[interceptor.Algorithm]struct {
	spec    types.KeySpec
	signing types.SigningAlgorithmSpec
}{
	interceptor.Ed25519:   {types.KeySpecEccNistEdwards25519, types.SigningAlgorithmSpecEd25519Sha512},
	interceptor.ECDSAP256: {types.KeySpecEccNistP256, types.SigningAlgorithmSpecEcdsaSha256},
	interceptor.ECDSAP384: {types.KeySpecEccNistP384, types.SigningAlgorithmSpecEcdsaSha384},
	interceptor.ECDSAP521: {types.KeySpecEccNistP521, types.SigningAlgorithmSpecEcdsaSha512},
	interceptor.RSAPSS:    {types.KeySpecRsa3072, types.SigningAlgorithmSpecRsassaPssSha256},
	interceptor.RSAPKCS1:  {types.KeySpecRsa3072, types.SigningAlgorithmSpecRsassaPkcs1V15Sha256},
	interceptor.MLDSA65:   {types.KeySpecMlDsa65, types.SigningAlgorithmSpecMlDsaShake256},
	interceptor.MLDSA87:   {types.KeySpecMlDsa87, types.SigningAlgorithmSpecMlDsaShake256},

	interceptor.RSAPSSSHA384:   {types.KeySpecRsa3072, types.SigningAlgorithmSpecRsassaPssSha384},
	interceptor.RSAPSSSHA512:   {types.KeySpecRsa3072, types.SigningAlgorithmSpecRsassaPssSha512},
	interceptor.RSAPKCS1SHA384: {types.KeySpecRsa3072, types.SigningAlgorithmSpecRsassaPkcs1V15Sha384},
	interceptor.RSAPKCS1SHA512: {types.KeySpecRsa3072, types.SigningAlgorithmSpecRsassaPkcs1V15Sha512},
}

// namePattern matches a key ID, an alias, or the ARN of either in any partition.
var namePattern = regexp.MustCompile(
	`^((mrk-)?[0-9a-fA-F-]{32,36}|alias/[\w/-]+|arn:[a-z0-9-]+:kms:[a-z0-9-]+:\d+:(key|alias)/[\w/-]+)$`)

// aliasEscapes spells what an alias may not hold. No identity has a slash, so
// no two share an alias. A slash never comes first, so none falls under the
// reserved alias/aws/.
var aliasEscapes = strings.NewReplacer("@", "-at/", ".", "-dot/")

func checkName(identity, name string) (string, error) {
	if !namePattern.MatchString(name) {
		return "", cloud.Invalid("the entry %q under keys does not name a KMS key", identity).
			WithHint(`write a key's ID or ARN, "alias/NAME", or an alias's ARN`)
	}
	return name, nil
}

// name returns what KMS calls the identity's key.
func (p *Interceptor) name(identity string) (string, error) {
	if name, listed := p.Listed[identity]; listed {
		return name, nil
	}
	return "alias/" + aliasEscapes.Replace(identity), cloud.CheckIdentity(identity)
}

// regionOf sends a request to the region in name, if name is an ARN.
func regionOf(name string) func(*kms.Options) {
	return func(o *kms.Options) {
		if parsed, err := arn.Parse(name); err == nil {
			o.Region = parsed.Region
		}
	}
}

// A key is a KMS key that can sign. Its name is its ARN.
type key = cloud.Version[struct{}]

func (p *Interceptor) lookUp(ctx context.Context, identity string) (*key, error) {
	name, err := p.name(identity)
	if err != nil {
		return nil, err
	}
	return p.fetch(ctx, identity, name)
}

func (p *Interceptor) fetch(ctx context.Context, identity, name string) (*key, error) {
	var region string
	out, err := cloud.Call(ctx, p.client, "reading the KMS key "+name,
		func(c *kms.Client) (*kms.GetPublicKeyOutput, error) {
			return c.GetPublicKey(ctx, &kms.GetPublicKeyInput{KeyId: &name}, regionOf(name),
				func(o *kms.Options) { region = o.Region })
		})
	if interceptor.KindOf(err) == interceptor.NotFound {
		missing := interceptor.Errorf(interceptor.NotFound, "no KMS key %s in %s", name, region)
		if !strings.HasPrefix(name, "alias/") {
			return nil, missing.WithHint("check the entry %q under keys, the region and the account", identity)
		}
		return nil, missing.WithHint("%s; or else check the region and the account, or run: sealhost key generate %s",
			lagHint, identity)
	} else if err != nil {
		return nil, mentionLag(err)
	}
	return newKey(out)
}

func newKey(out *kms.GetPublicKeyOutput) (*key, error) {
	name := aws.ToString(out.KeyId)
	if !arn.IsARN(name) || !namePattern.MatchString(name) {
		return nil, cloud.Unavailable("the answer to GetPublicKey names no key").WithHint(cloud.ProxyHint)
	}
	if out.KeyUsage != types.KeyUsageTypeSignVerify {
		return nil, cloud.Unsupported("%s is for %s, not for signing", name, cloud.Line(string(out.KeyUsage))).
			WithHint("use a key whose usage is SIGN_VERIFY")
	}
	public, err := interceptor.ParsePublicKey(out.PublicKey)
	if err != nil {
		return nil, cloud.Unsupported("%s (%s): %w", name, cloud.Line(string(out.KeySpec)), err).
			WithHint("use an Ed25519, NIST ECDSA, RSA, ML-DSA-65 or ML-DSA-87 key")
	}
	k, err := cloud.NewVersion(name, public, struct{}{})
	if err == nil && k.Info.Algorithm == interceptor.Ed25519 {
		k.Info.MaxMessage = maxRaw
	}
	return k, err
}

// prepare returns what KMS must be given to sign or verify the payload.
func prepare(k *key, algorithm interceptor.Algorithm, payload interceptor.Payload) ([]byte, types.MessageType, error) {
	input, err := k.Input(algorithm, payload)
	if err != nil {
		return nil, "", err
	}
	if algorithm.Hash() != 0 {
		return input, types.MessageTypeDigest, nil
	}
	if len(input) > 0 && len(input) <= maxRaw {
		return input, types.MessageTypeRaw, nil
	}
	if public, ok := k.Public.(sign.PublicKey); ok {
		encoded, err := public.MarshalBinary()
		return cloud.ExternalMu(encoded, input), types.MessageTypeExternalMu, err
	}
	if len(input) == 0 {
		return []byte{}, types.MessageTypeRaw, nil // the SDK takes nil for a missing member
	}
	return nil, "", cloud.Unsupported("AWS KMS signs at most %d bytes with Ed25519, and the message has %d",
		maxRaw, len(input)).
		WithHint("certify with --prehash, or use an ECDSA, RSA or ML-DSA key")
}
