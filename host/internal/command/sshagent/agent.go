// Package sshagent is an ssh-agent whose keys are a host's identities.
package sshagent

import (
	"bytes"
	"context"
	"crypto"
	"fmt"
	"slices"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/format"
	"github.com/sealhost/sealhost/host/internal/format/subject"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// An Agent offers the active keys of some identities. It looks them up for each
// request, so a rotation or a revocation needs no restart.
type Agent struct {
	Service    api.Service
	Identities []string
	// Report is told why a request failed, since the protocol's answer cannot say.
	Report func(error)
}

// Check returns an error unless every identity has a key to offer. It pins a PEM
// key that is used for the first time.
func (a *Agent) Check(ctx context.Context) error {
	for _, identity := range a.Identities {
		if _, err := api.NewSigner(ctx, a.Service, identity, "ssh-agent"); err != nil {
			return err
		}
	}
	return nil
}

func (a *Agent) activeKey(ctx context.Context, identity string) (ssh.PublicKey, error) {
	key, err := api.ActiveKey(ctx, a.Service, identity)
	if err != nil {
		return nil, err
	}
	if err := key.Algorithm.CheckClassical(); err != nil {
		return nil, err
	}
	return ssh.NewPublicKey(key.Public())
}

// ownerOf returns the identity whose active key this is. Failing that, it returns
// one that once had the key, so that the use of a revoked key is recorded.
func (a *Agent) ownerOf(ctx context.Context, key ssh.PublicKey) (string, error) {
	matches := func(k *registry.Key) bool { return k != nil && sameKey(k.Public(), key) }
	former := ""
	for _, identity := range a.Identities {
		ring, err := a.Service.Keyring(ctx, identity)
		switch {
		case err != nil:
			a.Report(err)
		case matches(ring.Active()):
			return identity, nil
		case slices.ContainsFunc(ring.Keys, matches):
			former = identity
		}
	}
	if former == "" {
		return "", notOffered(key)
	}
	return former, nil
}

func sameKey(ours crypto.PublicKey, theirs ssh.PublicKey) bool {
	public, err := ssh.NewPublicKey(ours)
	return err == nil && bytes.Equal(public.Marshal(), theirs.Marshal())
}

func notOffered(key ssh.PublicKey) error {
	return interceptor.Errorf(interceptor.NotFound, "the agent does not offer the key %s", ssh.FingerprintSHA256(key)).
		WithHint("after a rotation, get the new one with: sealhost key show ID --format ssh")
}

func (a *Agent) sign(
	ctx context.Context, key ssh.PublicKey, data []byte, flags agent.SignatureFlags,
) (*ssh.Signature, error) {
	identity, err := a.ownerOf(ctx, key)
	if err != nil {
		return nil, err
	}
	what := subject.SSH(data)
	signer, err := api.NewSigner(ctx, a.Service, identity, what)
	if err != nil {
		return nil, err
	}
	if !sameKey(signer.Public(), key) {
		return nil, notOffered(key)
	}
	signature, err := format.SSH(signer, data, flags)
	if err != nil {
		return nil, fmt.Errorf("%s did not sign the %s %w", identity, what, err)
	}
	return signature, nil
}

// A client is the agent as one connection sees it.
type client struct {
	*Agent
	ctx context.Context // ends when the client hangs up
}

var _ agent.ExtendedAgent = client{}

// List reports the identities that have lost their key, and offers the others.
func (c client) List() (keys []*agent.Key, _ error) {
	for _, identity := range c.Identities {
		key, err := c.activeKey(c.ctx, identity)
		if err != nil {
			c.Report(err)
			continue
		}
		keys = append(keys, &agent.Key{Format: key.Type(), Blob: key.Marshal(), Comment: identity})
	}
	return keys, nil
}

func (c client) Sign(key ssh.PublicKey, data []byte) (*ssh.Signature, error) {
	return c.SignWithFlags(key, data, 0)
}

func (c client) SignWithFlags(key ssh.PublicKey, data []byte, flags agent.SignatureFlags) (*ssh.Signature, error) {
	signature, err := c.sign(c.ctx, key, data, flags)
	if err != nil {
		c.Report(err)
	}
	return signature, err
}

func (c client) refuse(what string) error {
	err := interceptor.Errorf(interceptor.Unsupported, "this agent does not %s", what).
		WithHint("it offers the identities that it was started with, until it ends")
	c.Report(err)
	return err
}

func (c client) Add(agent.AddedKey) error       { return c.refuse("add keys") }
func (c client) Remove(ssh.PublicKey) error     { return c.refuse("remove keys") }
func (c client) RemoveAll() error               { return c.refuse("remove keys") }
func (c client) Lock([]byte) error              { return c.refuse("lock") }
func (c client) Unlock([]byte) error            { return c.refuse("unlock") }
func (c client) Signers() ([]ssh.Signer, error) { return nil, c.refuse("hand out signers") }

// Extension reports nothing, since ssh tries one at each login and does without.
func (client) Extension(string, []byte) ([]byte, error) { return nil, agent.ErrExtensionUnsupported }
