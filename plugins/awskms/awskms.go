// Package awskms is the interceptor for keys in AWS KMS.
//
// An identity's key is the one that the setting "keys" names, or else the one
// behind alias/<identity>. An alias is only ever resolved: signatures are asked
// for by key ARN, so an alias that moves cannot change the key that signs.
package awskms

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/kms"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/awsclient"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

// maxSignature is the size of the largest signature that KMS takes.
const maxSignature = 6144

type settings struct {
	awsclient.Settings
	// Keys maps an identity to a key ID, an ARN or `alias/NAME`. The default is `alias/` and the identity.
	Keys map[string]string `json:"keys"`
	// Verify has the back end check signatures too, so that verifying needs its credentials.
	Verify bool `json:"verify"`
}

// An Interceptor signs with AWS KMS. It must be configured before use.
type Interceptor struct {
	cloud.Claimer
	client *cloud.Lazy[kms.Client]
	keys   *cloud.Cache[*key]
}

// New returns an interceptor that is not yet configured.
func New() *Interceptor { return &Interceptor{} }

// Configure implements [interceptor.Configurer].
func (p *Interceptor) Configure(_ context.Context, req *interceptor.ConfigureRequest) error {
	var s settings
	if err := req.Decode(&s); err != nil {
		return err
	}
	listed, err := cloud.ParseKeys(s.Keys, checkName)
	if err != nil {
		return err
	}
	p.keys = cloud.NewCache(p.lookUp)
	p.Claimer = cloud.Claimer{Listed: listed, Verifies: s.Verify, Has: p.keys.Has}
	p.client, err = awsclient.New(s.Settings, func(cfg aws.Config) *kms.Client {
		return kms.NewFromConfig(cfg, func(o *kms.Options) {
			if s.Endpoint != "" {
				o.BaseEndpoint = &s.Endpoint
			}
		})
	})
	return err
}

// PublicKey implements [interceptor.PublicKeyer]. It always asks KMS.
func (p *Interceptor) PublicKey(ctx context.Context, req *interceptor.KeyRequest) (*interceptor.PublicKey, error) {
	k, err := p.keys.Fresh(ctx, req.Identity)
	if err != nil {
		return nil, err
	}
	return k.Describe(), nil
}

// Sign implements [interceptor.Interceptor]. The proof has the key's ARN and
// the request's ID, by which CloudTrail finds the call.
func (p *Interceptor) Sign(ctx context.Context, req *interceptor.SignRequest) (*interceptor.Signature, error) {
	k, err := p.pinned(ctx, req.Identity, req.KeyID)
	if err != nil {
		return nil, err
	}
	message, form, err := prepare(k, req.Algorithm, req.Payload)
	if err != nil {
		return nil, err
	}
	sign := func(c *kms.Client) (*kms.SignOutput, error) {
		return c.Sign(ctx, &kms.SignInput{
			KeyId: &k.Name, Message: message, MessageType: form, SigningAlgorithm: schemes[req.Algorithm].signing,
		}, regionOf(k.Name))
	}
	doing := "signing with " + k.Name
	out, err := briefly(ctx, func() (*kms.SignOutput, error) { return cloud.Call(ctx, p.client, doing, sign) })
	if err != nil {
		p.keys.Doubt(req.Identity, err)
		return nil, mentionLag(err)
	}
	if len(out.Signature) == 0 || aws.ToString(out.KeyId) != k.Name {
		return nil, cloud.Unavailable("the answer holds no signature by %s", k.Name).WithHint(cloud.ProxyHint)
	}
	proof := interceptor.Proof{"key_arn": k.Name}
	if id, _ := awsmiddleware.GetRequestIDMetadata(out.ResultMetadata); id != "" {
		proof["request_id"] = cloud.Line(id)
	}
	return &interceptor.Signature{Bytes: out.Signature, Algorithm: req.Algorithm, Proof: proof}, nil
}

// Verify implements [interceptor.Interceptor] by asking KMS.
func (p *Interceptor) Verify(ctx context.Context, req *interceptor.VerifyRequest) (bool, error) {
	k, err := p.pinned(ctx, req.Identity, req.KeyID)
	if err != nil {
		return false, err
	}
	message, form, err := prepare(k, req.Algorithm, req.Payload)
	if err != nil || len(req.Signature) == 0 || len(req.Signature) > maxSignature {
		return false, err
	}
	out, err := cloud.Call(ctx, p.client, "verifying with "+k.Name, func(c *kms.Client) (*kms.VerifyOutput, error) {
		return c.Verify(ctx, &kms.VerifyInput{
			KeyId: &k.Name, Message: message, MessageType: form, SigningAlgorithm: schemes[req.Algorithm].signing,
			Signature: req.Signature,
		}, regionOf(k.Name))
	})
	if awsclient.Code(err) == "KMSInvalidSignatureException" {
		return false, nil
	} else if err != nil {
		p.keys.Doubt(req.Identity, err)
		return false, err
	}
	if !out.SignatureValid { // KMS says no only by the exception above
		return false, cloud.Unavailable("the answer holds no verdict by %s", k.Name).WithHint(cloud.ProxyHint)
	}
	return true, nil
}

// pinned returns the identity's key, if it is the one that keyID names.
func (p *Interceptor) pinned(ctx context.Context, identity, keyID string) (*key, error) {
	suits := func(k *key) bool { return keyID == "" || k.KeyID == keyID }
	return briefly(ctx, func() (*key, error) {
		k, err := p.keys.Get(ctx, identity, suits)
		if err == nil && !suits(k) {
			return nil, cloud.Invalid("the key of %q is now %s, which is %w", identity, k.Name, errOtherKey).
				WithHint("%s; or else point it back at the pinned key or, if the change was meant, run: "+
					"sealhost key rotate %s", lagHint, identity)
		}
		return k, err
	})
}
