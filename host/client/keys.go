package client

import (
	"context"
	"slices"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

const maxKeyAnswer = 64 << 20

// ListKeys returns the keys of the caller's identities.
func (c *Client) ListKeys(ctx context.Context) ([]api.Key, error) {
	list, err := ask[api.KeyList](ctx, c, request{Route: api.ListKeys, maxAnswer: maxKeyAnswer})
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(list.Keys, func(k api.Key) bool { return isBad(k.Key) }) {
		return nil, c.badAnswer("a key in it is not valid")
	}
	return list.Keys, nil
}

// ChangeKey needs the action admin. It is sent once, since a second rotation is another change.
func (c *Client) ChangeKey(ctx context.Context, change *api.KeyChange) (*api.Key, error) {
	key, err := onceApproved(ctx, c, func(ctx context.Context) (*api.Key, error) {
		return post[api.Key](ctx, c, request{Route: api.ChangeKey, once: true}, change)
	})
	if err == nil && isBad(key.Key) {
		return nil, c.badAnswer("the key in it is not valid")
	}
	return key, err
}

func isBad(key *registry.Key) bool { return key == nil || key.Complete() != nil }

// Keyring returns every key that an identity has had, on the server's word.
func (c *Client) Keyring(ctx context.Context, identity string) (*registry.Keyring, error) {
	if err := registry.CheckIdentity(identity); err != nil {
		return nil, err
	}
	ring, err := ask[registry.Keyring](ctx, c, request{Route: api.GetKeyring, id: identity})
	if err != nil {
		return nil, c.explainMissing(identity, err)
	}
	if ring.Identity != identity || len(ring.Keys) == 0 || slices.ContainsFunc(ring.Keys, isBad) {
		return nil, c.badAnswer("it is no keyring of that identity")
	}
	if key := ring.Active(); key != nil {
		return ring, c.trust(ctx, identity, key)
	}
	return ring, nil
}

func (c *Client) trust(ctx context.Context, identity string, key *registry.Key) error {
	if c.opts.Trust == nil {
		return nil
	}
	return c.opts.Trust(ctx, identity, key)
}

func (c *Client) explainMissing(identity string, err error) error {
	if interceptor.KindOf(err) != interceptor.NotFound {
		return err
	}
	return interceptor.Errorf(interceptor.NotFound, "%s has no active key for %q", c.base, identity).
		WithHint("keys are made and pinned on the server; sealhost key list shows those of this caller")
}

// A shownKey is one that the server signs with.
type shownKey struct {
	*registry.Key
	maxMessage int
}

// PublicKey returns an identity's active key, and the size of the largest message
// that the server takes. It needs no token.
func (c *Client) PublicKey(ctx context.Context, identity string) (key *registry.Key, maxMessage int, err error) {
	if err := registry.CheckIdentity(identity); err != nil {
		return nil, 0, err
	}
	answer, err := ask[api.PublicKey](ctx, c, request{Route: api.GetPublicKey, id: identity, public: true})
	if err != nil {
		return nil, 0, c.explainMissing(identity, err)
	}
	spki, err := registry.ParsePEM([]byte(answer.PEM))
	if err != nil {
		return nil, 0, c.badAnswer("it has no public key")
	}
	key = &registry.Key{SPKI: spki, Algorithm: answer.Algorithm, Usage: answer.Usage, Status: registry.Active}
	key.OtherAlgorithms = answer.OtherAlgorithms
	if err := key.Complete(); err != nil {
		return nil, 0, err
	}
	if err := c.trust(ctx, identity, key); err != nil {
		return nil, 0, err
	}
	c.shown.Store(identity, &shownKey{key, answer.MaxMessage})
	return key, answer.MaxMessage, nil
}

// SigningKey implements [api.Signing]. The server judges the purpose when it signs.
func (c *Client) SigningKey(
	ctx context.Context, identity string, _ interceptor.Purpose, _ string,
) (*registry.Key, error) {
	key, err := c.keyFor(ctx, identity, "")
	return key.Key, err
}

// keyFor returns the identity's key. It asks the server, unless it has the one that
// is expected.
func (c *Client) keyFor(ctx context.Context, identity, expected string) (shownKey, error) {
	anyWillDo := c.batch != nil && expected == ""
	if last, ok := c.shown.Load(identity); ok && (anyWillDo || last.(*shownKey).ID == expected) {
		return *last.(*shownKey), nil
	}
	key, maxMessage, err := c.PublicKey(ctx, identity)
	if interceptor.KindOf(err) == interceptor.NotFound {
		if ring, _ := c.Keyring(ctx, identity); ring != nil && ring.Active() == nil {
			err = interceptor.Errorf(interceptor.Denied, "the key of %q is revoked", identity).
				WithHint("on the server: sealhost key rotate %s --generate", identity)
		}
	}
	if err == nil && expected != "" && key.ID != expected {
		err = api.Rotated(identity)
	}
	return shownKey{key, maxMessage}, err
}

// StateKeys returns the notary's statement of how some keys stand, unchecked.
func (c *Client) StateKeys(ctx context.Context, q *api.KeyQuestion) (*api.KeyAnswer, error) {
	answer, err := post[api.KeyAnswer](ctx, c, request{Route: api.StateKeys, maxAnswer: maxKeyAnswer}, q)
	if err == nil && answer.Statement == "" {
		return nil, c.badAnswer("it is no statement of keys")
	}
	return answer, noVerdict(err)
}
