package awskms

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/kms/types"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/awsclient"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

const (
	// cleanUpTime is how long cleaning up may outlast the call's deadline. A
	// plugin that takes much longer is ended as stuck.
	cleanUpTime = 1500 * time.Millisecond
	// deletionDays is the shortest wait before a deletion that KMS allows.
	deletionDays = 7
)

// GenerateKey implements [interceptor.KeyGenerator]. It makes a key and points
// the identity's alias at it. After a rotation the old key stays enabled.
func (p *Interceptor) GenerateKey(
	ctx context.Context, req *interceptor.GenerateRequest,
) (*interceptor.PublicKey, error) {
	spec, err := keySpec(req)
	if err != nil {
		return nil, err
	}
	alias, err := p.vacantAlias(ctx, req)
	if err != nil {
		return nil, err
	}
	out, err := cloud.CallOnce(ctx, p.client, "creating a KMS key", func(c *kms.Client) (*kms.CreateKeyOutput, error) {
		return c.CreateKey(ctx, &kms.CreateKeyInput{
			KeySpec: spec, KeyUsage: types.KeyUsageTypeSignVerify, Description: new("sealhost " + req.Identity),
		})
	})
	if err == nil && out.KeyMetadata == nil {
		err = cloud.Unavailable("the answer to CreateKey names no key")
	}
	if interceptor.KindOf(err) == interceptor.Unavailable {
		return nil, cloud.Unavailable("%w", err).
			WithHint(`the key may exist even so: look for one described as "sealhost %s" that has no alias`,
				req.Identity)
	} else if err != nil {
		return nil, err
	}
	keyARN := aws.ToString(out.KeyMetadata.Arn)
	k, err := cloud.While(ctx, mayBeLag, func() (*key, error) { return p.fetch(ctx, req.Identity, keyARN) })
	if mayBeLag(err) || interceptor.KindOf(err) == interceptor.Unavailable {
		return nil, errNotReady(req, alias, keyARN, err)
	} else if err != nil {
		return nil, p.scheduleDeletion(ctx, keyARN, err)
	}
	if err := p.pointAlias(ctx, req, alias, keyARN); err != nil {
		return nil, err
	}
	p.awaitAlias(ctx, req.Identity, keyARN)
	p.keys.Set(req.Identity, k)
	info := k.Describe()
	info.Algorithm = req.Algorithm
	return info, nil
}

// keySpec returns KMS's name for the kind of key that req asks for.
func keySpec(req *interceptor.GenerateRequest) (types.KeySpec, error) {
	scheme, ok := schemes[req.Algorithm]
	if !ok {
		return "", cloud.Unsupported("AWS KMS has no algorithm %q", req.Algorithm).
			WithHint("use one of %v", interceptor.Algorithms())
	}
	if !req.Algorithm.IsRSA() || req.RSABits == 0 {
		return scheme.spec, nil
	}
	spec := types.KeySpec(fmt.Sprintf("RSA_%d", req.RSABits))
	if !slices.Contains(spec.Values(), spec) {
		return "", cloud.Unsupported("AWS KMS has no RSA keys of %d bits", req.RSABits).
			WithHint("use --rsa-bits 2048, 3072 or 4096")
	}
	return spec, nil
}

// vacantAlias returns the identity's alias, if it may be given to a new key.
func (p *Interceptor) vacantAlias(ctx context.Context, req *interceptor.GenerateRequest) (string, error) {
	name, err := p.name(req.Identity)
	if err != nil {
		return "", err
	}
	_, err = p.keys.Fresh(ctx, req.Identity)
	code := awsclient.Code(err)
	exists := err == nil || code == "DisabledException" || code == "KMSInvalidStateException"
	switch {
	case !exists && (req.Rotate || interceptor.KindOf(err) != interceptor.NotFound):
		return "", err
	case exists && !req.Rotate:
		return "", cloud.KeyExists(req.Identity, name)
	case !strings.HasPrefix(name, "alias/"):
		return "", cloud.Unsupported("the settings tie %q to %s, so a new key cannot take its place",
			req.Identity, name).
			WithHint(`list the identity as "alias/NAME" under keys, or make the key in AWS and list that`)
	}
	return name, nil
}

// pointAlias points the alias at a new key, and abandons the key if KMS refuses.
func (p *Interceptor) pointAlias(ctx context.Context, req *interceptor.GenerateRequest, alias, keyARN string) error {
	request := func(c *kms.Client) (none struct{}, err error) {
		if req.Rotate {
			_, err = c.UpdateAlias(ctx, &kms.UpdateAliasInput{AliasName: &alias, TargetKeyId: &keyARN})
		} else {
			_, err = c.CreateAlias(ctx, &kms.CreateAliasInput{AliasName: &alias, TargetKeyId: &keyARN})
		}
		return none, err
	}
	unsure := false // whether a try may have worked without our hearing so
	_, err := cloud.While(ctx, mayBeLag, func() (struct{}, error) {
		return cloud.Retry(ctx, func() (struct{}, error) {
			none, err := cloud.Send(ctx, p.client, "pointing "+alias+" at a new key", request)
			unsure = unsure || interceptor.KindOf(err) == interceptor.Unavailable
			return none, err
		})
	})
	switch {
	case err == nil:
		return nil
	case unsure:
	case mayBeLag(err):
		return errNotReady(req, alias, keyARN, err)
	case awsclient.Code(err) == "AlreadyExistsException": // though it did not show a moment ago
		taken := cloud.Invalid("%w", err).
			WithHint("%s; then use the alias's key with: sealhost key pin %s", lagHint, req.Identity)
		return p.scheduleDeletion(ctx, keyARN, taken)
	default:
		return p.scheduleDeletion(ctx, keyARN, err)
	}
	if k, _ := p.keys.Fresh(ctx, req.Identity); k != nil && k.Name == keyARN {
		return nil
	}
	return interceptor.Errorf(interceptor.KindOf(err), "%w; the new key %s was kept", err, keyARN).
		WithHint("if %s points at that key, pin it; if not, schedule the key's deletion", alias)
}

// errNotReady reports a new key that KMS does not show yet. The key is sound, so
// it is kept, and the hint has the steps that remain.
func errNotReady(req *interceptor.GenerateRequest, alias, keyARN string, cause error) error {
	point, adopt := "create-alias", "pin"
	if req.Rotate {
		point, adopt = "update-alias", "rotate"
	}
	return cloud.Unavailable("KMS has made the key %s, but did not show it in time: %w", keyARN, cause).
		WithHint("in a few minutes, run: aws kms %s --alias-name %s --target-key-id %s; "+
			"then: sealhost key %s %s --algorithm %s",
			point, alias, keyARN, adopt, req.Identity, req.Algorithm)
}

// scheduleDeletion schedules the deletion of a key that was just made and that no alias
// names, and returns cause with what became of the key.
func (p *Interceptor) scheduleDeletion(ctx context.Context, keyARN string, cause error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTime)
	defer cancel()
	_, err := cloud.Call(ctx, p.client, "deleting "+keyARN,
		func(c *kms.Client) (*kms.ScheduleKeyDeletionOutput, error) {
			return c.ScheduleKeyDeletion(ctx,
				&kms.ScheduleKeyDeletionInput{KeyId: &keyARN, PendingWindowInDays: aws.Int32(deletionDays)})
		})
	if err != nil {
		return fmt.Errorf("%w; the unused key %s remains, so schedule its deletion", cause, keyARN)
	}
	return fmt.Errorf("%w; the unused key %s will be deleted in %d days", cause, keyARN, deletionDays)
}
