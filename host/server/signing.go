package server

import (
	"cmp"
	"encoding/hex"
	"net/http"

	"github.com/sealhost/sealhost/host"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	defaultIdentity = "system_id"
	maxSubject      = 1024
	// envelopeBytes is room in a body for all but the data.
	envelopeBytes = 8 << 10
)

type signRequest struct {
	Identity string              `json:"identity"`
	Data     []byte              `json:"data"`
	Digest   []byte              `json:"digest"`
	Subject  string              `json:"subject"`
	Purpose  interceptor.Purpose `json:"purpose"`
}

func sign(c *call) error {
	body, err := decode[signRequest](c)
	if err != nil {
		return err
	}
	req := &host.SignRequest{
		Identity: cmp.Or(body.Identity, defaultIdentity), Purpose: cmp.Or(body.Purpose, interceptor.Blob), Subject: body.Subject,
		Payload: interceptor.Payload{Message: body.Data, Digest: body.Digest},
	}
	switch req.Purpose {
	case interceptor.Blob:
		err = c.authorize(actionSign, req, req.Identity)
	case interceptor.Certificate:
		err = c.authorize(actionCertify, req, req.Identity)
	case interceptor.Receipt, interceptor.Checkpoint:
		err = c.refuse(actionSign, req, interceptor.Errorf(interceptor.Denied, "the server signs only its own %ss", req.Purpose).
			WithHint("seal through /v1/psi/seal; sign a local chain's checkpoints with a local key"))
	default:
		err = invalid("purpose must be blob or certificate")
	}
	if err == nil {
		err = c.checkPayload(req)
	}
	if err == nil {
		err = c.hold(c.load.enterSigning(c.maxInFlight))
	}
	if err == nil && req.Purpose == interceptor.Certificate {
		err = c.nameRun(req)
	}
	if err != nil {
		return err
	}
	sig, err := c.host.Sign(c.ctx, req)
	if err != nil {
		return notTheCallersFault(err)
	}
	return reply(c, struct {
		Algorithm interceptor.Algorithm `json:"algorithm"`
		KeyID     string                `json:"key_id"`
		Signature string                `json:"signature"`
		AuditSeq  int64                 `json:"audit_seq"`
	}{sig.Algorithm, sig.KeyID, hex.EncodeToString(sig.Bytes), sig.AuditSeq})
}

// checkPayload finds all that can be wrong with the request itself.
func (c *call) checkPayload(req *host.SignRequest) error {
	switch {
	case (req.Message == nil) == (req.Digest == nil) || (req.Digest != nil && len(req.Digest) == 0):
		return invalid("the body needs either data or digest")
	case len(req.Subject) > maxSubject:
		return invalid("the subject is longer than the limit of 1,024 bytes")
	case req.Digest != nil:
		if ring, err := c.host.Registry().Keyring(req.Identity); err == nil && ring.Active() != nil {
			_, err := ring.Active().Algorithm.Input(req.Payload)
			return err
		}
	}
	return registry.CheckIdentity(req.Identity)
}

// nameRun refuses what is no certificate, and makes a certificate's run its subject.
func (c *call) nameRun(req *host.SignRequest) error {
	ring, err := c.host.Registry().Keyring(req.Identity)
	if err != nil {
		return err
	}
	runID, err := certificate.RunOf(cmp.Or(ring.Active(), ring.Keys[len(ring.Keys)-1]).Algorithm, req.Payload)
	if err != nil {
		return c.refuse(actionCertify, req, interceptor.Errorf(interceptor.Denied, "the data is %v", err).
			WithHint("the purpose certificate is for what sealhost certify sends; sign anything else as a blob"))
	}
	req.Subject, req.SubjectClaimed = cmp.Or(runID, req.Subject), runID == ""
	return nil
}

// notTheCallersFault is for an error after the request was found good. A wrong
// PIN or a key that left its pin is then no reason to change the request.
func notTheCallersFault(err error) error {
	if statusOf(err) == http.StatusBadRequest {
		return &statusError{http.StatusBadGateway, err}
	}
	return err
}

// keyring returns that of the identity in the path of a public route.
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

func getPublicKey(c *call) error {
	ring, err := c.keyring()
	if err != nil {
		return err
	}
	key := ring.Active()
	if key == nil || key.Opaque() {
		return interceptor.Errorf(interceptor.NotFound, "the identity has no active public key")
	}
	return reply(c, struct {
		Identity   string                `json:"identity_id"`
		PublicKey  string                `json:"public_key"`
		Algorithm  interceptor.Algorithm `json:"algorithm"`
		KeyID      string                `json:"key_id"`
		MaxMessage int64                 `json:"max_message"`
		Usage      []interceptor.Purpose `json:"usage"`
	}{ring.Identity, string(key.PEM()), key.Algorithm, key.ID, min(max(c.maxBody-envelopeBytes, c.maxBody/2)/4*3, interceptor.MaxMessage), c.host.KeyUsage(ring.Identity, key)})
}

func (c *call) authorizeSeal() error {
	issuer := c.cfg.PSI.Identity
	req := &host.SignRequest{Identity: issuer, Purpose: interceptor.Receipt}
	if err := c.authorize(actionSeal, req); err != nil {
		return err
	}
	if issuer == "" {
		return interceptor.Errorf(interceptor.NotFound, "this server issues no receipts").WithHint("it needs identity under [psi]")
	}
	return c.authorize(actionSeal, req, issuer)
}

func seal(c *call) error {
	if err := c.authorizeSeal(); err != nil {
		return err
	}
	body, err := decode[struct {
		Digest string `json:"digest"`
	}](c)
	if err != nil {
		return err
	}
	if _, err := psi.ParseDigest(body.Digest); err != nil {
		return err
	}
	if err := c.hold(c.load.enterSigning(c.maxInFlight)); err != nil {
		return err
	}
	receipt, err := c.host.Seal(c.ctx, body.Digest)
	if err != nil {
		return notTheCallersFault(err)
	}
	return reply(c, receipt)
}

func getReceiptProof(c *call) error {
	id := c.r.URL.Query().Get("receipt_id")
	if id == "" {
		return invalid("receipt_id is missing")
	}
	proof, err := c.host.ReceiptProof(c.ctx, id)
	if err != nil {
		return public(err, "such receipt")
	}
	return reply(c, proof)
}

func getTrustAnchor(c *call) error {
	if c.cfg.PSI.Identity == "" {
		return interceptor.Errorf(interceptor.NotFound, "this server issues no receipts")
	}
	anchor, err := c.host.TrustAnchor(c.ctx)
	if err != nil {
		return public(err, "key for receipts")
	}
	return reply(c, anchor)
}
