package awskms

import (
	"context"
	"errors"
	"time"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/awsclient"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

// KMS is only eventually consistent. For seconds or minutes after a change, some
// of its servers do not know a new key, or show an alias as it was before.
const (
	// signingPatience bounds a signature's wait for that. It is short, since the
	// same answers also come for a key that is gone for good.
	signingPatience = time.Second
	// aliasPatience bounds the wait for a new key's alias to show.
	aliasPatience = 15 * time.Second

	lagHint = "KMS can take minutes to show a new key or alias, so after such a change wait and try again"
)

// errOtherKey marks an alias that names another key than the expected one.
var errOtherKey = errors.New("not the pinned key")

// mayBeLag reports whether err is one that KMS gives for a change that has not spread.
func mayBeLag(err error) bool {
	return interceptor.KindOf(err) == interceptor.NotFound || awsclient.Code(err) == "KMSInvalidStateException" ||
		errors.Is(err, errOtherKey)
}

// mentionLag adds to the hint of an error that may pass by itself. A refusal is
// one, since a policy's kms:ResourceAliases follows an alias up to five minutes late.
func mentionLag(err error) error {
	if !mayBeLag(err) && interceptor.KindOf(err) != interceptor.Denied {
		return err
	}
	return interceptor.Errorf(interceptor.KindOf(err), "%w", err).WithHint("%s; %s", interceptor.HintOf(err), lagHint)
}

// briefly repeats try while its error may be lag, for a caller who waits for a signature.
func briefly[T any](ctx context.Context, try func() (T, error)) (T, error) {
	waiting, cancel := context.WithTimeout(ctx, signingPatience)
	defer cancel()
	return cloud.While(waiting, mayBeLag, try)
}

// awaitAlias gives the identity's alias time to show a new key, for the sake of
// the next command. The alias is set either way, so this cannot fail, and it
// leaves half of the call's time unused.
func (p *Interceptor) awaitAlias(ctx context.Context, identity, keyARN string) {
	patience := aliasPatience
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, _ = cloud.While(ctx, mayBeLag, func() (*key, error) {
		k, err := p.lookUp(ctx, identity)
		if err == nil && k.Name != keyARN {
			return nil, errOtherKey
		}
		return k, err
	})
}
