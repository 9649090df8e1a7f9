package notary

import (
	"context"
	"crypto/ed25519"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/notary/witness"
	"github.com/sealhost/sealhost/interceptor"
)

// A pen signs checkpoints with one key.
type pen struct {
	signer                       Signer
	identity, keyID, verifierKey string
}

func (n *Notary) penOf(ctx context.Context, identity string) (*pen, error) {
	key, err := n.Signer.SigningKey(ctx, identity, interceptor.Checkpoint, "")
	if err != nil {
		return nil, err
	}
	public, ok := key.Public().(ed25519.PublicKey)
	if !ok {
		return nil, interceptor.Errorf(interceptor.Invalid, "checkpoints take an Ed25519 key, and that of %q is for %s",
			identity, key.Algorithm)
	}
	verifierKey, err := audit.VerifierKey(identity, public)
	return &pen{n.Signer, identity, key.ID, verifierKey}, err
}

func (p *pen) sign(ctx context.Context, origin string, whole tlog.Tree) (*audit.Checkpoint, error) {
	return audit.SignCheckpoint(origin, whole, p.verifierKey, func(text []byte) ([]byte, error) {
		sig, err := p.signer.Sign(ctx, &api.SignRequest{
			Identity: p.identity, Purpose: interceptor.Checkpoint, Subject: witness.Subject(origin, whole.N),
			Payload: interceptor.Payload{Message: text}, KeyID: p.keyID,
		})
		if err != nil {
			return nil, err
		}
		return sig.Bytes, nil
	})
}
