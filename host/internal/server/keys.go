package server

import (
	"cmp"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/access/approval"
	"github.com/sealhost/sealhost/host/internal/format"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// stateKeys is for any known caller. What it tells is no secret, but each answer
// is a signature and an entry, which a stranger must not be able to cause.
func stateKeys(c *call) error {
	question, err := decode[api.KeyQuestion](c)
	if err != nil {
		return err
	}
	if err := c.hold(c.load.enterSigning(c.maxInFlight)); err != nil {
		return err
	}
	answer, err := c.host.StateKeys(c.ctx, question)
	if err != nil {
		return err
	}
	return reply(c, answer)
}

func listKeys(c *call) error {
	list, err := c.host.Keys.List(c.ctx, c.caller.Has)
	if err != nil {
		return notTheCallersFault(err)
	}
	return reply(c, api.KeyList{Keys: list})
}

func toChange(c *call) (*api.SignRequest, error) {
	change, err := decode[api.KeyChange](c)
	if err != nil {
		return nil, err
	}
	return aboutChange(change), nil
}

func aboutChange(change *api.KeyChange) *api.SignRequest {
	return &api.SignRequest{Identity: change.Identity, Subject: "key " + change.Action}
}

func changeKey(c *call) error {
	change, err := decode[api.KeyChange](c)
	if err != nil {
		return err
	}
	permit := func(identities ...string) error { return c.caller.PermitFor(api.ActionAdmin, identities...) }
	var key *api.Key
	if err = cmp.Or(registry.CheckIdentity(change.Identity), permit(change.Identity)); err == nil {
		key, err = c.host.Administer(c.ctx, change, permit)
	}
	if interceptor.KindOf(err) == interceptor.Denied && !approval.Waits(err) {
		return c.refuse(api.ActionAdmin, aboutChange(change), err)
	} else if err != nil {
		return err
	}
	return reply(c, key)
}

// keyring returns that of the identity in the path.
func (c *call) keyring() (*registry.Keyring, error) {
	identity := c.r.PathValue("id")
	if err := registry.CheckIdentity(identity); err != nil {
		return nil, err
	}
	ring, err := c.host.Keyring(c.ctx, identity)
	if err != nil {
		return nil, public(err, "such identity")
	}
	return ring, nil
}

func getKeyring(c *call) error {
	ring, err := c.keyring()
	if err != nil {
		return err
	}
	for _, key := range ring.Keys {
		key.Usage = c.host.Keys.Usage(ring.Identity, key)
	}
	return reply(c, ring)
}

func getPublicKey(c *call) error {
	const envelopeBytes = 8 << 10 // room in a body for all but the data
	ring, err := c.keyring()
	if err != nil {
		return err
	}
	key := ring.Active()
	if key == nil || key.Opaque() {
		return interceptor.Errorf(interceptor.NotFound, "the identity has no active public key")
	}
	return reply(c, api.PublicKey{
		Identity: ring.Identity, PEM: string(key.PEM()), Algorithm: key.Algorithm, KeyID: key.ID,
		MaxMessage: int(min(max(c.maxBody-envelopeBytes, c.maxBody/2)/4*3, interceptor.MaxMessage)),
		Usage:      c.host.Keys.Usage(ring.Identity, key), OtherAlgorithms: key.OtherAlgorithms,
	})
}

func getKeySet(c *call) error {
	ring, err := c.keyring()
	if err != nil {
		return err
	}
	set, err := format.KeySet(ring)
	if err != nil {
		return err
	}
	// A proxy's copy would keep a revoked key, and lack the one after a rotation.
	c.w.Header().Set("Cache-Control", "no-cache")
	return c.send(jsonType, append(set, '\n'))
}
