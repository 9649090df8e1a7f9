package keysync

import (
	"context"
	"encoding/hex"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// subject is that of the entries in which statements are signed.
const subject = "key statement"

// A KeyReader says how keys stand now, by the registry and the chain with its archives.
type KeyReader interface {
	FullKeyring(ctx context.Context, identity string) (*registry.Keyring, error)
	RevokedAmong(ctx context.Context, keyIDs []string) ([]string, error)
}

// A Signer runs the signing sequence.
type Signer interface {
	Sign(ctx context.Context, req *api.SignRequest) (*api.Signature, error)
}

// A Source answers questions, on the server.
type Source struct {
	Keys   KeyReader
	Signer Signer
	// Notary is the identity under [audit], or empty.
	Notary string
}

// Answer has the notary sign how the keys stand. Like any signature, that fails
// if the chain has gone back, so a restored backup does not speak for the present.
func (s *Source) Answer(ctx context.Context, q *api.KeyQuestion) (*api.KeyAnswer, error) {
	if s.Notary == "" {
		return nil, interceptor.Errorf(interceptor.Unsupported,
			"this server has no notary, so nothing vouches for its keys").
			WithHint("it needs identity under [audit]")
	}
	if err := checkQuestion(q); err != nil {
		return nil, err
	}
	text, err := s.state(ctx, q)
	if err != nil {
		return nil, interceptor.Errorf(interceptor.Unavailable, "the server cannot tell how its keys stand: %w", err)
	}
	sig, err := s.Signer.Sign(ctx, &api.SignRequest{
		Identity: s.Notary, Purpose: interceptor.Checkpoint, Subject: subject,
		Payload: interceptor.Payload{Message: signedText(text)},
	})
	if err != nil { // whatever the cause, it is not the asker's
		return nil, interceptor.Errorf(interceptor.Unavailable, "the server's notary cannot sign: %w", err)
	}
	return &api.KeyAnswer{
		Statement: text, Notary: s.Notary, KeyID: sig.KeyID,
		Signature: hex.EncodeToString(sig.Bytes), AuditSeq: sig.AuditSeq,
	}, nil
}

// state fails for a keyring that cannot be read, since leaving it out would say
// that the server has no such identity.
func (s *Source) state(ctx context.Context, q *api.KeyQuestion) (string, error) {
	said := statement{Question: *q}
	for _, identity := range q.Identities {
		ring, err := s.Keys.FullKeyring(ctx, identity)
		if interceptor.KindOf(err) == interceptor.NotFound {
			continue
		} else if err != nil {
			return "", err
		}
		said.Keyrings = append(said.Keyrings, ring)
	}
	var err error
	if said.Revoked, err = s.Keys.RevokedAmong(ctx, q.KeyIDs); err != nil {
		return "", err
	}
	text, err := json.Marshal(said)
	return string(text), err
}
