// Package remote is the interceptor that signs through a sealhost server, for
// machines that should have no access to a key. The local host still checks
// each signature against its own pin, and both chains record it.
package remote

import (
	"context"
	"crypto"
	"encoding/hex"
	"encoding/pem"
	"net/url"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/client"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

type settings struct {
	URL         string `json:"url"`
	TokenSource string `json:"token_source"`
	CACert      string `json:"ca_cert"`
	ClientCert  string `json:"client_cert"`
	ClientKey   string `json:"client_key"`
	Verify      bool   `json:"verify"`
	// Wait is also read by the host, which adds it to the timeout of Sign.
	Wait string `json:"wait_for_approval"`
}

// An Interceptor signs through a server. It must be configured before use.
type Interceptor struct {
	server *upstream
	verify bool
	keys   *cloud.Cache[*key]
}

type key struct {
	interceptor.PublicKey
	parsed crypto.PublicKey
	// maxData is the most that the server takes in a request.
	maxData int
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
	p.verify, p.keys = s.Verify, cloud.NewCache(p.lookUp)
	p.server, err = newUpstream(s)
	return err
}

// CanSign reports whether the server has a key for the identity.
func (p *Interceptor) CanSign(ctx context.Context, req *interceptor.Request) (bool, error) {
	return p.keys.Has(ctx, req.Identity)
}

// Sign sends only a digest where the algorithm allows it. A certificate goes whole
// if it can, so that the server sees which run it is of.
func (p *Interceptor) Sign(ctx context.Context, req *interceptor.SignRequest) (*interceptor.Signature, error) {
	k, err := p.keys.Get(ctx, req.Identity, func(k *key) bool { return interceptor.KeyID(k.SPKI) == req.KeyID })
	if err != nil {
		return nil, err
	}
	input, err := req.Algorithm.Input(req.Payload)
	switch {
	case err != nil:
		return nil, err
	case k.Algorithm != req.Algorithm || (req.KeyID != "" && interceptor.KeyID(k.SPKI) != req.KeyID):
		return nil, interceptor.Errorf(interceptor.Invalid, "the server signs for %q with another key or algorithm (%s) than the pinned one", req.Identity, k.Algorithm).
			WithHint("if it was replaced on purpose: sealhost key rotate %s", req.Identity)
	case k.MaxMessage > 0 && len(input) > k.MaxMessage:
		return nil, interceptor.Errorf(interceptor.Invalid, "the server takes messages of at most %d bytes", k.MaxMessage)
	}
	body := signRequest{Identity: req.Identity, Subject: req.Subject, Purpose: req.Purpose}
	switch {
	case req.Algorithm.Hash() == 0:
		body.Data = &input
	case req.Purpose == interceptor.Certificate && len(req.Digest) == 0 && len(req.Message) <= k.maxData:
		body.Data = &req.Message
	default:
		body.Digest = &input
	}
	encoded, err := json.Marshal(body, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return nil, err
	}
	answer, err := p.server.sign(ctx, &client.Request{Path: "/v1/sign", Body: encoded, Private: true})
	if err != nil {
		p.keys.Doubt(req.Identity, err)
		return nil, err
	}
	signature, err := hex.DecodeString(answer.Signature)
	if err != nil || len(signature) == 0 {
		return nil, interceptor.Errorf(interceptor.Unavailable, "the server's answer has no signature")
	}
	return &interceptor.Signature{Bytes: signature, Algorithm: answer.Algorithm, Proof: interceptor.Proof{
		"server": p.server.url, "audit_seq": strconv.FormatInt(answer.AuditSeq, 10),
	}}, nil
}

type signRequest struct {
	Identity string              `json:"identity"`
	Data     *[]byte             `json:"data,omitzero"`
	Digest   *[]byte             `json:"digest,omitzero"`
	Subject  string              `json:"subject"`
	Purpose  interceptor.Purpose `json:"purpose"`
}

type signAnswer struct {
	Algorithm interceptor.Algorithm `json:"algorithm"`
	Signature string                `json:"signature"`
	AuditSeq  int64                 `json:"audit_seq"`
}

// CanVerify is [Interceptor.CanSign] if "verify" is set, and else false.
func (p *Interceptor) CanVerify(ctx context.Context, req *interceptor.Request) (bool, error) {
	if !p.verify {
		return false, nil
	}
	return p.CanSign(ctx, req)
}

// Verify checks with the key that the server has now.
func (p *Interceptor) Verify(ctx context.Context, req *interceptor.VerifyRequest) (bool, error) {
	k, err := p.keys.Fresh(ctx, req.Identity)
	if err != nil {
		return false, err
	}
	return req.Algorithm.Verify(k.parsed, req.Payload, req.Signature), nil
}

// PublicKey implements [interceptor.PublicKeyer]. It always asks the server.
func (p *Interceptor) PublicKey(ctx context.Context, req *interceptor.KeyRequest) (*interceptor.PublicKey, error) {
	k, err := p.keys.Fresh(ctx, req.Identity)
	if err != nil {
		return nil, err
	}
	return new(k.PublicKey), nil
}

type keyAnswer struct {
	PublicKey  string                `json:"public_key"`
	Algorithm  interceptor.Algorithm `json:"algorithm"`
	MaxMessage int                   `json:"max_message"`
	Usage      []interceptor.Purpose `json:"usage"`
}

func (p *Interceptor) lookUp(ctx context.Context, identity string) (*key, error) {
	if err := cloud.CheckIdentity(identity); err != nil {
		return nil, err
	}
	answer, err := ask[keyAnswer](ctx, p.server, &client.Request{Path: "/v1/identity/" + url.PathEscape(identity) + "/public_key"})
	if interceptor.KindOf(err) == interceptor.NotFound {
		return nil, interceptor.Errorf(interceptor.NotFound, "%s has no active key for %q", p.server.url, identity).
			WithHint("keys are made and pinned on the server")
	} else if err != nil {
		return nil, err
	}
	block, _ := pem.Decode([]byte(answer.PublicKey))
	if block == nil {
		return nil, interceptor.Errorf(interceptor.Unavailable, "the server's answer has no public key")
	}
	k := &key{PublicKey: interceptor.PublicKey{SPKI: block.Bytes, Algorithm: answer.Algorithm, Usage: answer.Usage}}
	if k.parsed, err = interceptor.ParsePublicKey(block.Bytes); err != nil {
		return nil, err
	}
	if k.maxData = answer.MaxMessage; k.Algorithm.Hash() == 0 {
		k.MaxMessage = answer.MaxMessage
	}
	return k, nil
}
