package client

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"strings"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/interceptor"
)

// A Signer is a [crypto.Signer] for one key of an identity on a server.
type Signer = api.Signer

// Signer returns a signer for the identity's active Ed25519, ECDSA or RSA key.
// Its signatures are made under ctx, and their entries have the subject. The key
// is taken on the server's word: to pin it, compare its ID or set [Options.Trust].
func (c *Client) Signer(ctx context.Context, identity, subject string) (*Signer, error) {
	return api.NewSigner(ctx, c, identity, subject)
}

// Sign returns a signature that the identity's key verifies. A message that is too
// large for a request is sent as its digest, where the algorithm has one.
func (c *Client) Sign(ctx context.Context, req *api.SignRequest) (*api.Signature, error) {
	attempt := func() (*api.Signature, error) {
		key, err := c.keyFor(ctx, req.Identity, strings.ToLower(req.KeyID))
		if err != nil {
			return nil, err
		}
		return c.signWith(ctx, key, *req)
	}
	if req.KeyID != "" {
		return attempt()
	}
	return api.AcrossRotations(attempt)
}

// SignStream signs what r holds. Under ECDSA and RSA, only its digest is sent.
func (c *Client) SignStream(ctx context.Context, req *api.SignRequest, r io.Reader) (*api.Signature, error) {
	key, err := c.keyFor(ctx, req.Identity, strings.ToLower(req.KeyID))
	if err != nil {
		return nil, err
	}
	read := *req
	read.Algorithm = cmp.Or(req.Algorithm, key.Algorithm)
	if hash := read.Algorithm.Hash(); hash != 0 {
		h := hash.New()
		_, err = io.Copy(h, r)
		read.Digest = h.Sum(nil)
	} else {
		read.Message, err = io.ReadAll(io.LimitReader(r, int64(min(key.maxMessage, interceptor.MaxMessage))+1))
	}
	if err != nil {
		return nil, invalid("%w", err)
	}
	// The stream cannot be read again, so a key that follows must take the same form.
	next := key
	return api.AcrossRotations(func() (sig *api.Signature, err error) {
		if next.Key == nil {
			if next, err = c.keyFor(ctx, req.Identity, strings.ToLower(req.KeyID)); err != nil {
				return nil, err
			}
		}
		defer func() { next.Key = nil }()
		if next.ID != key.ID && next.Under(read.Algorithm) == nil {
			return nil, api.Rotated(req.Identity)
		}
		return c.signWith(ctx, next, read)
	})
}

func (c *Client) signWith(ctx context.Context, key shownKey, req api.SignRequest) (*api.Signature, error) {
	if err := req.CheckWords(); err != nil {
		return nil, err
	}
	// The server judges the algorithm, so that a refusal is on record.
	algorithm := cmp.Or(req.Algorithm, key.Algorithm)
	if algorithm == key.Algorithm {
		req.Algorithm = ""
	}
	switch tooLarge := len(req.Message) > key.maxMessage; {
	case len(req.Digest) > 0 || req.OpenPGP != nil:
		req.Message = nil
	case tooLarge && algorithm.Hash() == 0:
		return nil, invalid("the server takes messages of at most %d bytes, and %s signs them whole",
			key.maxMessage, algorithm).
			WithHint("use an ECDSA or RSA key, which signs a digest; or raise max_body_bytes under [server]")
	case tooLarge:
		digest, _ := algorithm.Input(req.Payload) // any message has one
		req.Payload = interceptor.Payload{Digest: digest}
	case req.Message == nil:
		req.Message = []byte{} // an empty message is still sent
	}
	req.KeyID = key.ID
	sig, err := onceApproved(ctx, c, func(ctx context.Context) (*api.Signature, error) {
		return c.postSign(ctx, &req, key.maxMessage)
	})
	switch answer := statusOf(err); {
	case answer.Status == http.StatusConflict && answer.Kind != "":
		c.shown.Delete(req.Identity)
		return nil, api.Rotated(req.Identity)
	case err != nil:
		return nil, err
	case len(sig.Bytes) == 0:
		return nil, c.badAnswer("it has no signature")
	case !algorithm.Verify(key.Public(), signed(&req, algorithm, sig), sig.Bytes):
		return nil, c.badAnswer("its signature does not verify with the key that it showed")
	}
	sig.Algorithm, sig.KeyID = algorithm, key.ID
	return sig, nil
}

// signed returns what the answer to a request must be a signature of.
func signed(req *api.SignRequest, algorithm interceptor.Algorithm, sig *api.Signature) interceptor.Payload {
	if req.OpenPGP == nil {
		return req.Payload
	}
	digest, _ := req.OpenPGP.Sum(algorithm, sig.OpenPGPSuffix) // the server has taken its form
	return api.OpenPGPPayload(algorithm, digest)
}

// RecordRefusal implements [api.Signing]. A server records only what reaches it.
func (*Client) RecordRefusal(context.Context, api.Action, *api.SignRequest, error) error { return nil }
