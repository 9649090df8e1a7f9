// Package remote is the interceptor that signs through a sealhost server, for a
// host that stands in front of another. The local host still checks
// each signature against its own pin, and both chains record it.
package remote

import (
	"cmp"
	"context"
	"crypto"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/client"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

type settings struct {
	// URL is the other server's.
	URL string `json:"url"`
	// TokenSource is as under `[client]`.
	TokenSource string `json:"token_source"`
	// CACert is as under `[client]`.
	CACert string `json:"ca_cert"`
	// ClientCert is as under `[client]`.
	ClientCert string `json:"client_cert"`
	// ClientKey is as under `[client]`.
	ClientKey string `json:"client_key"`
	// Verify has the other server's pins check signatures too.
	Verify bool `json:"verify"`
	// Wait is as under `[client]`. The host adds it to the timeout of a signature.
	Wait string `json:"wait_for_approval"`
}

const maxTries = 4

// An Interceptor signs through a server. It must be configured before use.
type Interceptor struct {
	cloud.Claimer
	server *client.Client
	keys   *cloud.Cache[*key]
}

type key struct {
	interceptor.PublicKey
	parsed crypto.PublicKey
}

// New returns an interceptor that is not yet configured.
func New() *Interceptor { return &Interceptor{} }

// Configure implements [interceptor.Configurer].
func (p *Interceptor) Configure(_ context.Context, req *interceptor.ConfigureRequest) (err error) {
	var s settings
	if err := req.Decode(&s); err != nil {
		return err
	}
	if s.URL == "" {
		return cloud.Invalid(`setting "url" is missing`).WithSetting("url")
	}
	if s.TokenSource == "" && s.ClientCert == "" {
		s.TokenSource = "env:SEALHOST_TOKEN"
	}
	opts := client.Options{
		TokenSource: s.TokenSource, CACert: s.CACert, ClientCert: s.ClientCert, ClientKey: s.ClientKey,
		Tries: maxTries, Timeout: math.MaxInt64, MaxWait: math.MaxInt64, // the call's deadline is the limit
		Waiting: func(notice string) { fmt.Fprintln(os.Stderr, "[WARN]", notice) },
	}
	if opts.WaitForApproval, err = time.ParseDuration(cmp.Or(s.Wait, "0")); err != nil || opts.WaitForApproval < 0 {
		return cloud.Invalid(`setting "wait_for_approval" must be a time with a unit, such as "30m"`).
			WithSetting("wait_for_approval")
	}
	p.keys = cloud.NewCache(p.lookUp)
	p.Claimer = cloud.Claimer{Verifies: s.Verify, Has: p.keys.Has}
	p.server, err = client.New(s.URL, opts)
	return err
}

// Sign sends only a digest where the algorithm allows it. A certificate goes whole
// if it can, so that the server sees which run it is of.
func (p *Interceptor) Sign(ctx context.Context, req *interceptor.SignRequest) (*interceptor.Signature, error) {
	k, err := p.keys.Get(ctx, req.Identity, func(k *key) bool { return interceptor.KeyID(k.SPKI) == req.KeyID })
	if err != nil {
		return nil, err
	}
	input, err := req.Algorithm.Input(req.Payload)
	if err != nil {
		return nil, err
	}
	sent := &api.SignRequest{
		Identity: req.Identity, Purpose: req.Purpose, Subject: req.Subject, Metadata: req.Metadata.Map(),
		Payload: req.Payload, Algorithm: req.Algorithm, KeyID: interceptor.KeyID(k.SPKI),
	}
	// Under RSA the server judges the algorithm, as it may have gained one.
	if req.Algorithm.Check(k.parsed) != nil || (req.KeyID != "" && sent.KeyID != req.KeyID) {
		return nil, errOtherKey(req.Identity)
	}
	if req.Algorithm.Hash() != 0 && req.Purpose != interceptor.Certificate {
		sent.Payload = interceptor.Payload{Digest: input}
	}
	sig, err := p.server.Sign(ctx, sent)
	if errors.Is(err, api.ErrRotated) {
		err = errOtherKey(req.Identity)
	}
	if err != nil {
		p.keys.Doubt(req.Identity, err)
		return nil, err
	}
	return &interceptor.Signature{Bytes: sig.Bytes, Algorithm: sig.Algorithm, Proof: interceptor.Proof{
		"server": p.server.URL(), "audit_seq": strconv.FormatInt(sig.AuditSeq, 10),
	}}, nil
}

func errOtherKey(identity string) error {
	return cloud.Invalid("the server signs for %q with another key or algorithm than the pinned one", identity).
		WithHint("if it was replaced on purpose: sealhost key rotate %s", identity)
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

func (p *Interceptor) lookUp(ctx context.Context, identity string) (*key, error) {
	if err := cloud.CheckIdentity(identity); err != nil {
		return nil, err
	}
	shown, maxMessage, err := p.server.PublicKey(ctx, identity)
	if err != nil {
		return nil, err
	}
	k := &key{interceptor.PublicKey{SPKI: shown.SPKI, Algorithm: shown.Algorithm, Usage: shown.Usage}, shown.Public()}
	if k.Algorithm.Hash() == 0 {
		k.MaxMessage = maxMessage
	} else if k.Algorithm.IsRSA() {
		k.Only = shown.Algorithms()
	}
	return k, nil
}
