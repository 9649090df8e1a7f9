// Package vault is the interceptor for keys in the Transit engine of HashiCorp
// Vault and OpenBao.
//
// An identity's key is the one that the setting "keys" names, or else the one
// named after the identity. A Transit key has versions, each a key pair. The
// one that signs is always the pinned one, so a rotation in Vault changes
// nothing until it is adopted with "sealhost key rotate".
package vault

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

// maxSignature is well above the size of any signature that Transit makes.
const maxSignature = 4096

var mountPattern = regexp.MustCompile(`^\w[\w.@-]*(/\w[\w.@-]*)*$`)

type settings struct {
	// Address is the server's URL, or `unix:///path` for an agent. The default is `VAULT_AGENT_ADDR`, then
	// `VAULT_ADDR`.
	Address string `json:"address"`
	// TokenSource is a source, or `none`. The default is `VAULT_TOKEN`, if that is set.
	TokenSource string `json:"token_source"`
	// Mount is where Transit is enabled, by default `transit`.
	Mount string `json:"mount"`
	// Namespace is by default `VAULT_NAMESPACE`.
	Namespace string `json:"namespace"`
	// CACert is a PEM file of authorities, by default `VAULT_CACERT`. `VAULT_SKIP_VERIFY` is ignored.
	CACert string `json:"ca_cert"`
	// Keys maps an identity to `NAME`, or `NAME:3` for that version alone. The default is the identity.
	Keys map[string]string `json:"keys"`
	// Verify has the back end check signatures too, so that verifying needs its credentials.
	Verify bool `json:"verify"`
}

// An Interceptor signs with Transit. It must be configured before use.
type Interceptor struct {
	cloud.Claimer
	client *client
	mount  string
	listed map[string]selector
	keys   *cloud.Cache[*key]
}

// New returns an interceptor that is not yet configured.
func New() *Interceptor { return &Interceptor{} }

// Configure implements [interceptor.Configurer].
func (p *Interceptor) Configure(_ context.Context, req *interceptor.ConfigureRequest) error {
	var s settings
	err := req.Decode(&s)
	if err != nil {
		return err
	}
	p.mount = strings.Trim(cmp.Or(s.Mount, "transit"), "/")
	if !mountPattern.MatchString(p.mount) {
		return cloud.Invalid(`setting "mount" is not the path of an engine`).WithSetting("mount").
			WithHint(`write it like "transit" or "team/transit"`)
	}
	if p.listed, err = cloud.ParseKeys(s.Keys, parseSelector); err != nil {
		return err
	}
	p.keys = cloud.NewCache(p.lookUp)
	p.Claimer = cloud.Claimer{Listed: s.Keys, Verifies: s.Verify, Has: p.keys.Has}
	p.client, err = newClient(s)
	return err
}

// PublicKey implements [interceptor.PublicKeyer]. It always asks the server,
// and returns the latest version unless the settings name one.
func (p *Interceptor) PublicKey(ctx context.Context, req *interceptor.KeyRequest) (*interceptor.PublicKey, error) {
	k, err := p.keys.Fresh(ctx, req.Identity)
	if err != nil {
		return nil, err
	}
	return k.current.Describe(), nil
}

// An operation is the body of a request to sign or to verify.
type operation struct {
	Input              []byte `json:"input"`
	Prehashed          bool   `json:"prehashed,omitzero"`
	HashAlgorithm      string `json:"hash_algorithm,omitzero"`
	SignatureAlgorithm string `json:"signature_algorithm,omitzero"`
	SaltLength         string `json:"salt_length,omitzero"`
	KeyVersion         int    `json:"key_version,omitzero"`
	Signature          string `json:"signature,omitzero"`
}

// Sign implements [interceptor.Interceptor]. The proof has the key's path and
// version, and the request's ID, by which the server's audit log finds the call.
func (p *Interceptor) Sign(ctx context.Context, req *interceptor.SignRequest) (*interceptor.Signature, error) {
	k, v, err := p.pinned(ctx, req.Identity, req.KeyID)
	if err != nil {
		return nil, err
	}
	body, err := newOperation(v, req.Algorithm, req.Payload)
	if err != nil {
		return nil, err
	}
	body.KeyVersion = v.Detail
	var reply struct {
		RequestID string `json:"request_id"`
		Data      struct {
			Signature string `json:"signature"`
		} `json:"data"`
	}
	if err := p.client.call(ctx, p.path("sign", k.name), body, &reply); err != nil {
		p.keys.Doubt(req.Identity, err)
		return nil, err
	}
	encoded, ok := strings.CutPrefix(reply.Data.Signature, prefix(v))
	signature, err := base64.StdEncoding.DecodeString(encoded)
	if !ok || err != nil || len(signature) == 0 {
		return nil, strangeAnswer(p.path("sign", k.name), fmt.Sprintf("signature by version %d", v.Detail))
	}
	proof := interceptor.Proof{
		"key":         p.path("keys", k.name),
		"key_version": strconv.Itoa(v.Detail),
		"exportable":  strconv.FormatBool(k.exportable),
		"request_id":  cloud.Line(reply.RequestID),
	}
	if p.client.namespace != "" {
		proof["namespace"] = p.client.namespace
	}
	return &interceptor.Signature{Bytes: signature, Algorithm: req.Algorithm, Proof: proof}, nil
}

// Verify implements [interceptor.Interceptor] by asking the server.
func (p *Interceptor) Verify(ctx context.Context, req *interceptor.VerifyRequest) (bool, error) {
	k, v, err := p.pinned(ctx, req.Identity, req.KeyID)
	if err != nil {
		return false, err
	}
	body, err := newOperation(v, req.Algorithm, req.Payload)
	if err != nil || len(req.Signature) > maxSignature {
		return false, err
	}
	body.Signature = prefix(v) + base64.StdEncoding.EncodeToString(req.Signature)
	var reply struct {
		Data struct {
			Valid *bool `json:"valid"`
		} `json:"data"`
	}
	err = p.client.call(ctx, p.path("verify", k.name), body, &reply)
	switch {
	case serverSays(err, "supplied signature"): // is invalid, or contains extra data
		return false, nil
	case err != nil:
		p.keys.Doubt(req.Identity, err)
		return false, err
	case reply.Data.Valid == nil:
		return false, strangeAnswer(p.path("verify", k.name), "verdict")
	}
	return *reply.Data.Valid, nil
}

// GenerateKey implements [interceptor.KeyGenerator]. The key cannot be
// exported. A rotation adds a version, so it cannot change the key's type or size.
func (p *Interceptor) GenerateKey(
	ctx context.Context, req *interceptor.GenerateRequest,
) (*interceptor.PublicKey, error) {
	newType, err := keyType(req)
	if err != nil {
		return nil, err
	}
	s, err := p.selector(req.Identity)
	if err != nil {
		return nil, err
	}
	path := p.path("keys", s.name)
	old, err := p.keys.Fresh(ctx, req.Identity)
	switch {
	case err != nil && (req.Rotate || interceptor.KindOf(err) != interceptor.NotFound):
		return nil, err
	case err == nil && !req.Rotate:
		return nil, cloud.KeyExists(req.Identity, path)
	case s.version != 0:
		return nil, cloud.Unsupported("the settings tie %q to version %d of %s", req.Identity, s.version, path).
			WithHint("remove the version from its entry under keys")
	case !req.Rotate:
		// Creating a key that exists changes nothing, so this is safe to repeat.
		err = p.client.call(ctx, path, map[string]string{"type": newType}, nil)
	case req.Algorithm.Check(old.current.Public) != nil:
		return nil, cloud.Unsupported("%s cannot change its type to %s", path, req.Algorithm).
			WithHint("make a new Transit key, list it under keys, and run: sealhost key rotate %s", req.Identity)
	case req.RSABits != 0 && newType != old.keyType:
		return nil, cloud.Unsupported("%s cannot change its type from %s to %s",
			path, cloud.Line(old.keyType), newType).
			WithHint("make a new Transit key, list it under keys, and run: sealhost key rotate %s", req.Identity)
	default:
		err = p.client.callOnce(ctx, path+"/rotate", struct{}{}, nil)
	}
	if err != nil {
		return nil, err
	}
	return p.generated(ctx, req, old)
}

// generated reads back a new key, or the successor of old.
func (p *Interceptor) generated(
	ctx context.Context, req *interceptor.GenerateRequest, old *key,
) (*interceptor.PublicKey, error) {
	k, err := p.keys.Fresh(ctx, req.Identity)
	if err == nil && old != nil && k.current.KeyID == old.current.KeyID {
		err = cloud.Unavailable("the server still shows the old version")
	}
	if err == nil {
		err = req.Algorithm.Check(k.current.Public) // another process may have made it first
	}
	if err != nil {
		return nil, interceptor.Errorf(interceptor.KindOf(err), "reading back the new key: %w", err).
			WithHint("adopt it with: %s", cloud.AdoptCommand(req))
	}
	info := k.current.Describe()
	info.Algorithm = req.Algorithm
	return info, nil
}

// path returns the API path of an action on a key.
func (p *Interceptor) path(action, name string) string { return p.mount + "/" + action + "/" + name }
